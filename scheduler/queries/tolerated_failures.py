"""The instances that are OK although a step with `allow_failure` has failed."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.records import Request
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.schedule.instance import InstanceRange


class ToleratedFailures(Struct):
    """The instances of one job in a request that ended OK with a tolerated failure."""

    job: str
    first: str
    last: str
    instances: int
    detail: str  # of the first instance


def can_tolerate_failure(jobs: Iterable[JobDefinition | None]) -> bool:
    """Return whether one of `jobs` has a step with `allow_failure`."""
    return any(step.allow_failure for job in jobs if job for step in job.steps)


def list_tolerated_failures(snapshot: ProjectSnapshot, request: Request) -> list[ToleratedFailures]:
    """Return the tolerated failures of `request`, with one entry for each job."""
    failures_by_job = defaultdict(list)
    for span in snapshot.get_request(request.id).spec.spans:  # a job may have been renamed meanwhile
        for (boundary, priority), detail in read_tolerated_failures(snapshot, span).items():
            if priority == request.priority:
                failures_by_job[span.job].append((boundary, detail))
    summaries = []
    for job, failures in failures_by_job.items():
        (first, detail), (last, _) = min(failures), max(failures)
        get_instance = snapshot.get_timeline(job).get_instance
        summaries.append(ToleratedFailures(job, get_instance(first).id, get_instance(last).id, len(failures), detail))
    return summaries


def list_tolerated_boundaries(snapshot: ProjectSnapshot, span: InstanceRange) -> list[int]:
    """Return the boundaries in `span` whose signal was set by an execution with a tolerated failure."""
    return [
        boundary
        for boundary, priority in read_tolerated_failures(snapshot, span)
        if (signal := snapshot.get_signals(span.job).get(boundary)) and signal.compete_priority == priority
    ]


def read_tolerated_failures(snapshot: ProjectSnapshot, span: InstanceRange) -> dict[tuple[int, str], str]:
    """Return the text of each tolerated failure in `span`, by the boundary and the priority of its execution.

    Only a job that has `allow_failure` is read, so that others cost no query.
    """
    record = snapshot.jobs.get(span.job)
    return (
        snapshot.reader.read_tolerated_failures(*span) if record and can_tolerate_failure([record.definition]) else {}
    )
