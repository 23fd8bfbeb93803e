"""The result of `diff`: how the jobs files differ from the store, and what loading them would make stale."""

import time
from typing import NamedTuple

from msgspec import Struct

from tidegate.dependency.instance_ranges import build_ranges
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.job_catalog import list_changed_keys
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot, build_definitions_error
from tidegate.scheduler.project.store_ownership import Ownership
from tidegate.scheduler.queries.request_preview import JobPlan, build_job_plans, estimate_duration

_SCHEDULE_KEYS = ("cron", "every", "period", "timezone", "calendar", "business_day")


class DefinitionDiff(Struct):
    """The names of the jobs that differ, and the cost of loading the files."""

    added: list[str]
    removed: list[str]
    changed: list[str]
    stale_count: int  # without the instances that are stale already
    estimated_seconds: float | None  # to repair those; None if none of their jobs has history or a `duration`


class DiffDetail(NamedTuple):
    """A `DefinitionDiff`, with what its text form adds."""

    summary: DefinitionDiff
    changes: dict[str, list[str]]  # a description of each changed key, by job
    stale_jobs: list[JobPlan]
    unestimated_jobs: list[str]
    definitions: dict[str, JobDefinition]  # of the jobs on either side


def compare_definitions(project: Project) -> DiffDetail:
    """Return the differences between the files and the store, or raise InputError if the files have errors."""
    definitions = project.get_definitions()
    if definitions.errors:
        raise build_definitions_error(definitions.errors)
    # Not `open_snapshot`, which substitutes the stored definitions for files that are older than them.
    store, now = project.get_store(), time.time()
    with store.open_read_transaction() as session:
        stored_definitions = Ownership(store, session, project.state, definitions).get_stored_definitions()
        before, snapshot = ProjectSnapshot(session, stored_definitions, now), ProjectSnapshot(session, definitions, now)
        old, new = (
            {name: record.definition for name, record in side.jobs.items() if not record.removed}
            for side in (before, snapshot)
        )
        ranges = []
        for name in new:
            stored_names = snapshot.reader.get_stored_names(name)  # more than one for a rename that is to be applied
            if stored_names[0] in old:
                old[name] = old.pop(stored_names[0])
            already_stale = {*before.stale.get(stored_name, ()) for stored_name in stored_names}
            ranges += build_ranges(snapshot.graph, name, snapshot.stale.get(name, set()) - already_stale)
        changes = {name: _describe_changes(old[name], job) for name, job in new.items() if old.get(name, job) != job}
        spec = RequestSpec("rerun", "diff", tuple(ranges))
        stale_jobs = build_job_plans(snapshot, spec)
        seconds, unestimated_jobs = estimate_duration(snapshot, stale_jobs, spec)
    added, removed = [name for name in new if name not in old], [name for name in old if name not in new]
    summary = DefinitionDiff(added, removed, list(changes), sum(plan.instances for plan in stale_jobs), seconds)
    return DiffDetail(summary, changes, stale_jobs, unestimated_jobs, old | new)


def _describe_changes(old: JobDefinition, new: JobDefinition) -> list[str]:
    descriptions = {"version": f"version {old.version} to {new.version}"}
    if schedule_keys := [key for key in _SCHEDULE_KEYS if getattr(old.schedule, key) != getattr(new.schedule, key)]:
        descriptions["schedule"] = f"schedule ({', '.join(schedule_keys)})"
    if old.name != new.name:
        descriptions["renamed_from"] = f"renamed from {old.name}"
    return [descriptions.get(key, key) for key in list_changed_keys(old, new)]
