"""Resolves selectors to the jobs of a snapshot."""

from typing import Literal

from tidegate.scheduler.model.formatting import format_job_names
from tidegate.scheduler.model.job_selectors import JobSelection, normalize_selector
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.errors import InputError

# The jobs that a command accepts. A selector leaves out the others, unless it is the exact name of one.
type JobScope = Literal[
    "recorded",  # every job, including the removed ones
    "removed",  # the same, but a removed job's name selects only that job, even if a group or matrix now has the name
    "current",  # the jobs that have not been removed
    "valid",  # the same, and a match with errors in the jobs file raises them
    "runnable",  # the same, without external jobs
]


def resolve_jobs(
    snapshot: ProjectSnapshot, selection: JobSelection, scope: JobScope = "recorded", default_all: bool = False
) -> list[str]:
    """Return the selected jobs, each once, or raise `InputError` if a selector or the whole selection has none.

    With `default_all`, a `selection` without selectors selects every job, of which there may be none.
    """
    if selection.all_jobs and selection.selectors:
        raise InputError(f"give --all or {format_job_names(list(selection.selectors))}, not both")
    if not (selection.selectors or selection.all_jobs or default_all):
        raise InputError("name at least one job, or give --all")
    excluded = resolve_excluded_jobs(snapshot, selection)
    if selection.selectors:
        names = [*_resolve_selector(snapshot, selector, scope, excluded) for selector in selection.selectors]
    else:
        candidates = dict.fromkeys([*snapshot.jobs, *snapshot.definitions.locations])
        names = _filter_by_scope(snapshot, [name for name in candidates if name not in excluded], scope)
    if not names and selection.exclude:
        raise InputError("--exclude leaves none of the selected jobs")
    if not (names or default_all):
        raise InputError("--all matches no job that this command accepts")
    return list(dict.fromkeys(names))


def resolve_excluded_jobs(snapshot: ProjectSnapshot, selection: JobSelection) -> set[str]:
    """Return the jobs that `selection` excludes, or raise `InputError` for an exclusion that matches none."""
    return {*snapshot.find_matching_jobs(selector) for selector in selection.exclude}


def get_named_jobs(selection: JobSelection) -> set[str]:
    """Return the selectors of `selection`, normalized. A job whose name is among them was requested by name."""
    return set(map(normalize_selector, selection.selectors))


def _resolve_selector(snapshot: ProjectSnapshot, selector: str, scope: JobScope, excluded: set[str]) -> list[str]:
    name, matches = normalize_selector(selector), snapshot.find_matching_jobs(selector)
    is_removed = name in snapshot.jobs and snapshot.jobs[name].removed
    if matches == [name] or name in snapshot.definitions.locations or (is_removed and scope == "removed"):
        if name in excluded:
            return []
        # A removed job may be marked by name, to release what still waits for it.
        snapshot.resolve_job_name(name, require_valid=scope == "runnable" or (scope == "valid" and not is_removed))
        if scope == "runnable" and snapshot.get_job(name).external:
            raise InputError(f"{name} is external and runs nothing; set its signals with `tidegate mark ok {name} ID`")
        return [name]
    included = [match for match in matches if match not in excluded]
    names = _filter_by_scope(snapshot, included, scope)
    if included and not names:
        record = snapshot.jobs[snapshot.resolve_job_name(included[0])]  # raises the errors of an invalid job
        reason = "no longer in the jobs file" if record.removed else "external, so `tidegate mark ok` sets its signals"
        raise InputError(
            f"{selector!r} matches no job that this command accepts: {format_job_names(included)}; "
            f"{included[0]} is {reason}"
        )
    return names


def _filter_by_scope(snapshot: ProjectSnapshot, names: list[str], scope: JobScope) -> list[str]:
    jobs = snapshot.jobs
    if scope in ("recorded", "removed"):
        return [name for name in names if name in jobs]
    if scope == "current":
        return [name for name in names if name in jobs and not jobs[name].removed]
    # To skip an invalid job would report success for a part of the selection.
    names = [snapshot.resolve_job_name(name, require_valid=True) for name in names if not snapshot.is_removed(name)]
    return [name for name in names if not (scope == "runnable" and snapshot.get_job(name).external)]
