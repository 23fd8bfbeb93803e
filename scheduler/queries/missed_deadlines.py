"""Finds the instances that are past their deadline."""

from operator import attrgetter

from msgspec import Struct

from tidegate.scheduler.model.fire_rules import get_deadline_time, is_bound_by_deadline
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances


class Late(Struct):
    """An instance that has missed its deadline, or is forecast to miss it."""

    job: str
    instance: str
    deadline: str
    seconds: float | None  # past the deadline, so far or as forecast; None if it is not expected to become OK
    detail: str
    forecast: bool  # the deadline is still to come


def find_missed_deadlines(unresolved: UnresolvedInstances) -> list[Late]:
    """Return the unfinished instances that are past their deadline, the most overdue first."""
    snapshot, late_instances = unresolved.snapshot, []
    for execution in unresolved.open:
        job = snapshot.get_job(execution.job_id)
        if job.deadline is None:
            continue
        timeline = snapshot.get_timeline(job.name)
        instance = timeline.find_at_or_before(execution.boundary)
        deadline_at = get_deadline_time(job, instance)
        if deadline_at is None or deadline_at > snapshot.now:
            continue
        # The latest instance whose deadline has passed is late under any kind of execution.
        if is_bound_by_deadline(execution) or instance == timeline.find_last_fired(snapshot.now - job.deadline):
            deadline, detail = timeline.format_iso(int(deadline_at)), execution.reason or f"it is {execution.state}"
            late_instances.append(Late(job.name, instance.id, deadline, snapshot.now - deadline_at, detail, False))
    return sorted(late_instances, key=attrgetter("seconds"), reverse=True)
