"""`abandon`: an operator ends the wait for detached attempts."""

import time
from collections.abc import Callable
from contextlib import suppress

from tidegate.scheduler.model.records import AuditEntry
from tidegate.scheduler.operations.detached_results import collect_results, find_state_directories
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import resolve_id_range
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.store import LeadershipLost, split_attempt_key


def build_attempt_filter(
    snapshot: ProjectSnapshot, jobs: list[str], named_jobs: set[str], instance_id: str | None
) -> Callable[[str, str], bool]:
    """Return the `is_selected` of `abandon_attempts` for `instance_id`, or any instance, of `jobs`."""
    ids_by_job: dict[str, set[str] | None] = dict.fromkeys(jobs)
    if instance_id is not None:
        for job in jobs:
            _, first, last = resolve_id_range(snapshot, job, instance_id, is_exact=job in named_jobs)
            ids_by_job[job] = {instance.id for instance in snapshot.get_timeline(job).list_between(first, last)}
    return lambda job, attempt_id: (ids := ids_by_job.get(job, ())) is None or attempt_id in ids


def abandon_attempts(project: Project, is_selected: Callable[[str, str], bool], actor: str, reason: str | None) -> int:
    """Stop the selected attempts that this machine can reach, and record the others as lost. Return their count.

    `is_selected` takes an attempt's job and instance ID.
    """
    store = project.get_store()
    with store.open_write_transaction() as session:
        locations_by_key = {
            key: location
            for key, location in session.detached_attempts.get_locations_by_key().items()
            if is_selected(*split_attempt_key(key))
        }
        session.remote_attempts.stop_attempts(locations_by_key)
    for location, state_directory in find_state_directories(project, locations_by_key).items():
        while True:
            with suppress(LeadershipLost):  # another collector opened the directory at the same moment
                collect_results(project, location, state_directory, locations_by_key.keys().isdisjoint)
                break
    for key, location in locations_by_key.items():
        attempt_job, attempt_instance_id = split_attempt_key(key)
        entry = AuditEntry(time.time(), actor, "abandon", attempt_job, f"{attempt_instance_id}, in {location}", reason)
        with store.open_write_transaction() as session:
            session.detached_attempts.report_abandoned(key, location, actor)
            session.requests.insert_audit_entry(entry)
    if locations_by_key:
        store.wake_leader()
    return len(locations_by_key)
