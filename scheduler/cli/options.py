"""Options that several commands share, and the project that they select."""

import re
import time
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from tidegate.scheduler.cli.remote.routing import RoutedCommand, ServiceContext
from tidegate.scheduler.model.operation_options import OptionField, RangeOptions, SelectorOptions, list_option_fields
from tidegate.signals.errors import InputError
lazy from tidegate.scheduler.api import Tidegate
lazy from tidegate.scheduler.loader.file_discovery import find_jobs_file
lazy from tidegate.scheduler.loader.project_loader import load_definitions
lazy from tidegate.scheduler.model.job_selectors import SelectorIndex, is_literal_name
lazy from tidegate.scheduler.project.project import Project
lazy from tidegate.scheduler.query_api import Queries
lazy from tidegate.signals.time.date_formats import find_candidate_dates

LAST_WARNING = "tidegate.warning"  # in the context's `meta`; printed after the command's output


def _store_option(ctx: click.Context, parameter: click.Parameter, value: object) -> None:
    if value not in (None, False):
        ctx.meta[f"tidegate.{parameter.name}"] = value


def _combine_decorators[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply_decorators(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_decorators


# Accepted both before and after the command's name.
shared_options = _combine_decorators(
    click.option(
        "-c",
        "--config",
        type=click.Path(),
        metavar="FILE",
        expose_value=False,
        callback=_store_option,
        help="The jobs file. Default: $TIDEGATE_CONFIG, else ./tidegate.yaml.",
    ),
    click.option(
        "--url",
        metavar="URL",
        expose_value=False,
        callback=_store_option,
        help="Send the command to this service, with $TIDEGATE_TOKEN. Default: $TIDEGATE_URL.",
    ),
    click.option("--json", is_flag=True, expose_value=False, callback=_store_option, help="Print JSON."),
)
no_wait = click.option("--no-wait", "wait", flag_value=False, default=True, help="Only record the request.")


def declare_options[F: Callable[..., Any]](declaration: type) -> Callable[[F], F]:
    """Return a decorator that adds the options of `declaration`, a class in `operation_options`, to a command."""
    return _combine_decorators(*map(_build_click_option, list_option_fields(declaration)))


def _build_click_option(field: OptionField) -> Callable[[Any], Any]:
    settings_by_kind: dict[str, dict[str, Any]] = {
        "flag": {"is_flag": True},
        "integer": {"type": click.IntRange(*field.option.limits), "metavar": "N"},
        "text": {"metavar": "TEXT"},
        "assignments": {"multiple": True, "metavar": field.option.placeholder},
        "time": {"metavar": "T"},
        "names": {"multiple": True, "metavar": field.option.placeholder or ",".join(field.option.choices) or "NAME"},
    }
    flag = "--" + field.external_name.replace("_", "-")
    if field.kind == "assignments":
        flag = flag.removesuffix("s")  # each use sets one
    return click.option(flag, field.name, help=field.option.help, **settings_by_kind[field.kind])


time_range = declare_options(RangeOptions)
job_selection = declare_options(SelectorOptions)


def declare_command(name: str, *examples: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Return a decorator that creates the command `name`, with the shared options and `examples` in its help."""
    lines = "\n".join(f"  tidegate {example}" for example in examples)
    epilog = f"\b\nExample{'s' * (len(examples) > 1)}:\n{lines}"

    def apply_decorators(function: Callable[..., Any]) -> click.Command:
        return shared_options(click.command(name, RoutedCommand, epilog=epilog)(function))

    return apply_decorators


def get_config_option() -> str | None:
    """Return the value of `--config`, or None if it was not given."""
    path: str | None = click.get_current_context().meta.get("tidegate.config")
    return path


def is_json_output() -> bool:
    """Return whether `--json` was given."""
    return "tidegate.json" in click.get_current_context().meta


def open_project() -> Tidegate:
    """Return the selected project's API, which is closed when the command ends."""
    context = _get_project_and_actor()
    return _register_api(Tidegate(context.project, actor=context.actor), warn=True)


def open_queries(warn: bool = True) -> Queries:
    """Return the selected project's read-only API. With `warn`, errors in the jobs file cause a warning."""
    return _register_api(Queries(_get_project_and_actor().project), warn)


def _get_project_and_actor() -> ServiceContext:
    service_context: ServiceContext | None = click.get_current_context().obj
    return service_context or ServiceContext(Project(find_jobs_file(get_config_option())), None)


def _register_api[Q: Queries](api: Q, warn: bool) -> Q:
    """Close `api` with the command. Errors in other jobs do not stop a command, so they cause a warning."""
    ctx = click.get_current_context()
    ctx.call_on_close(api.close)
    if warn and (errors := api.project.get_definitions().errors):
        location, check_command = f"{errors[0].file}:{errors[0].line}", api.project.format_command("check")
        ctx.meta[LAST_WARNING] = f"warning: the jobs file has errors, from {location}; `{check_command}` lists them"
    return api


def normalize_name(text: str) -> str:
    """Return `text` as the jobs file would store it: in NFC, stripped, and without undecodable bytes."""
    # They become U+FFFD. The "?" of an encoder's replacement would be a wildcard.
    return unicodedata.normalize("NFC", re.sub(r"[\ud800-\udfff]", "\ufffd", text.strip()))


def split_jobs_and_instance(tidegate: Queries, arguments: Sequence[str]) -> tuple[list[str], str | None]:
    """Return the selectors and the optional instance ID in the `arguments` of `SELECTOR... [ID]`."""
    # With --all, a lone argument may be the ID.
    if len(arguments) < (1 if click.get_current_context().params.get("all") else 2):
        return list(arguments), None
    *selectors, last = arguments
    if SelectorIndex.from_definitions(tidegate.project.get_definitions()).find_jobs(last) or not is_literal_name(last):
        return list(arguments), None
    is_time = last[:1].isdigit() or last.lower() in ("", "today", "yesterday", "tomorrow", "now")
    return (selectors, last) if is_time or find_candidate_dates(last) else (list(arguments), None)


def complete_job(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the jobs, groups, matrices, tags and owners that start with `prefix`, for shell completion."""
    try:
        definitions = load_definitions(find_jobs_file(ctx.meta.get("tidegate.config")), time.time())
    except InputError:
        return []
    selectors = SelectorIndex.from_definitions(definitions).list_selectors()
    return [selector for selector in selectors if selector.startswith(prefix)]


_job_argument = partial(click.argument, type=normalize_name, shell_complete=complete_job)
job = _job_argument("job")
optional_jobs = _job_argument("jobs", metavar="[SELECTOR...]", nargs=-1)
jobs_then_instance = _job_argument("arguments", metavar="SELECTOR... [ID]", nargs=-1)
instance = click.argument("instance", metavar="ID")
optional_instance = click.argument("instance", metavar="[ID]", required=False)
