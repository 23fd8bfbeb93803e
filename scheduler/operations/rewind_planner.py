"""Plans `rewind`: finds the windows that were fired or recorded while the clock was ahead."""

from msgspec import Struct

from tidegate.scheduler.engine.rewind import is_rewound
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.schedule.instance import Instance, InstanceRange


class RewoundJob(Struct):
    job: str
    first: str  # instance IDs
    last: str
    signals: int  # the count of removed signals


def plan_rewind(snapshot: ProjectSnapshot) -> dict[InstanceRange, RewoundJob]:
    """Return the range to rewind in each affected job, with its summary."""
    plan = {}
    for name, record in snapshot.jobs.items():
        timeline = snapshot.get_timeline(name)
        last_due = timeline.find_last_fired(snapshot.now)
        last_recorded = None if record.definition.external else snapshot.signal_cache.get_latest_boundary(name)
        last = max(boundary for boundary in (last_due.boundary, record.cursor, last_recorded) if boundary is not None)
        if last == last_due.boundary:
            continue
        first = _find_first_premature(snapshot, name, last_due)
        signal_count = (
            0
            if last_recorded is None
            else _count_signals(snapshot, InstanceRange(name, first.boundary, last), last_due)
        )
        if signal_count or (record.cursor is not None and record.cursor > last_due.boundary):
            summary = RewoundJob(name, first.id, timeline.find_at_or_before(last).id, signal_count)
            plan[InstanceRange(name, first.boundary, last)] = summary
    return plan


def _find_first_premature(snapshot: ProjectSnapshot, job: str, last_due: Instance) -> Instance:
    """Return the first instance to rewind. One that has become due since the wrong clock fired it counts too."""
    timeline, instance = snapshot.get_timeline(job), last_due
    while True:
        executions = snapshot.reader.read_executions(job, instance.boundary, instance.boundary)
        fires = [execution for execution in executions if get_priority_kind(execution.priority) == "schedule"]
        if not fires or fires[-1].requested_at <= snapshot.now:
            return timeline.find_after(instance.boundary)
        instance = timeline.find_before(instance.boundary)


def _count_signals(snapshot: ProjectSnapshot, instance_range: InstanceRange, last_due: Instance) -> int:
    boundaries = {
        signal.boundary
        for signal in snapshot.reader.read_signals(*instance_range)
        if is_rewound(signal, last_due.boundary, snapshot.now)
    }
    for claim in snapshot.get_signals(instance_range.job).claims.list_within(
        last_due.boundary + 1, instance_range.last
    ):
        boundaries.update(
            instance.boundary
            for instance in snapshot.get_timeline(instance_range.job).list_between(claim.first, claim.last)
        )
    return len(boundaries)
