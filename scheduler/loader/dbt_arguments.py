"""Validates the `arguments` of a group's `dbt` key."""

from tidegate.signals.errors import InputError

_RESERVED_OPTIONS = {
    **dict.fromkeys(("--select", "-s", "--models", "-m", "--selector", "--exclude"), "use `select` and `exclude`"),
    **dict.fromkeys(("--event-time-start", "--event-time-end"), "each run gets the range of its windows"),
    **dict.fromkeys(("--target-path", "--log-path"), "each job has its own; `manifest` says where the manifest is"),
    **dict.fromkeys(("--empty", "--sample"), "an instance would be OK without its data"),
    **dict.fromkeys(("--full-refresh", "-f"), "set DBT_FULL_REFRESH in `env`, which microbatch models ignore"),
    "--project-dir": "use `project_directory`",
}


def parse_dbt_arguments(arguments: list[str]) -> tuple[str, ...]:
    """Return `arguments`, or raise InputError if one is an option that Tidegate controls."""
    for argument in arguments:
        if (option := argument.partition("=")[0]) in _RESERVED_OPTIONS:
            raise InputError(f"{option} is not allowed here; {_RESERVED_OPTIONS[option]}")
    return tuple(arguments)
