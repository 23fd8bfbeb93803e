"""Page URLs, and the buttons that represent suggested commands."""

import shlex
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlencode

from tidegate.scheduler.model.suggested_command import SuggestedCommand


class Button(NamedTuple):
    """A link to a plan to confirm or, if it has a `body`, a button that posts it."""

    label: str
    url: str
    body: dict[str, object] | None = None
    question: str | None = None


_PLAN_LABELS = {"rerun": "Re-run", "resume": "Resume", "repair": "Repair", "mark ok": "Mark OK"}


@lru_cache(maxsize=4096)
def build_job_url(job: str) -> str:
    """Return the path of the job's page."""
    return f"/jobs/{quote(job, safe='')}"


def build_instances_url(job: str, first: str, last: str | None = None) -> str:
    """Return the URL of the instance `first`, or of the job's instances from `first` to `last`."""
    if last in (None, first):
        return f"{build_job_url(job)}/instances/{first}"
    return f"{build_job_url(job)}?from={first}&to={last}"


def with_query(path: str, **query: object) -> str:
    """Return `path` with the non-empty values of `query` as its query string."""
    parameters = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(parameters, doseq=True)}" if parameters else path


def build_plan_url(action: str, jobs: str | list[str], instance: str | None = None, /, **options: object) -> str:
    """Return the URL of the plan form, filled in with `action`, `jobs`, `instance` and `options`."""
    return with_query("/plan", action=action, jobs=jobs, **{"from": instance, "to": instance, **options})


def build_command_button(command: SuggestedCommand | None) -> Button | None:
    """Return the button for `command`, or None if it must be run in a terminal."""
    if command is None:
        return None
    operation, jobs, instance_id = command.operation, command.jobs, command.first
    if operation in _PLAN_LABELS:
        label = "Run without waiting" if command.ignore_deps else _PLAN_LABELS[operation]
        options = {"to": command.last or instance_id, "ignore_deps": command.ignore_deps, "upstream": command.upstream}
        return Button(label, build_plan_url(operation, list(jobs), instance_id, **options))
    if operation == "unpause":
        return Button("Unpause", f"/api{build_job_url(jobs[0])}/unpause", {}, f"Unpause {jobs[0]}?")
    if operation not in ("run", "cancel"):
        return None
    body: dict[str, object] = {"job": jobs[0], "instance": instance_id}
    if operation == "cancel":
        return Button("Free capacity", "/api/cancellations", body, f"Cancel {jobs[0]} {instance_id}?")
    question = f"Run {jobs[0]} {instance_id} now{', without waiting for its dependencies' * command.ignore_deps}?"
    return Button("Run now", "/api/runs", body | ({"ignore_deps": True} if command.ignore_deps else {}), question)


def format_command_line(command: SuggestedCommand) -> str:
    """Return `command` as a shell command line."""
    return shlex.join(["tidegate", *command.build_arguments()])
