"""Lets a loop over the ranges of many jobs cost a few queries, instead of a few for each job."""

from collections.abc import Iterable, Iterator

from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.schedule.instance_ids import PERIOD_SECONDS

_MAX_CHUNK_JOBS = 500
_MAX_CHUNK_INSTANCES = 5000  # bounds the memory; a longer range is read on its own


def estimate_instance_count(snapshot: ProjectSnapshot, instance_range: InstanceRange) -> int:
    """Return the number of periods in `instance_range`, which a sparse schedule does not fill."""
    job, first, last = instance_range
    record = snapshot.jobs.get(job)  # a request may name a job that `forget` has since deleted
    return (last - first) // PERIOD_SECONDS[record.definition.schedule.period] + 1 if record else 0


def iter_prefetched_ranges(
    snapshot: ProjectSnapshot, ranges: Iterable[InstanceRange | None]
) -> Iterator[InstanceRange]:
    """Yield `ranges` in order, except None. The signals, executions and attempts in each are read in bulk."""
    for chunk in _split_ranges(snapshot, filter(None, ranges)):
        snapshot.reader.prefetch_ranges(chunk)
        yield from chunk


def _split_ranges(snapshot: ProjectSnapshot, ranges: Iterable[InstanceRange]) -> Iterator[list[InstanceRange]]:
    chunk: list[InstanceRange] = []
    chunk_instance_count = 0
    for instance_range in ranges:
        instance_count = estimate_instance_count(snapshot, instance_range)
        if len(chunk) == _MAX_CHUNK_JOBS or chunk_instance_count + instance_count > _MAX_CHUNK_INSTANCES:
            yield chunk
            chunk, chunk_instance_count = [], 0
        chunk.append(instance_range)
        chunk_instance_count += instance_count
    yield chunk
