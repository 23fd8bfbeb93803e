"""What is stored about a batch, and the rules for which instances may share one."""

from collections.abc import Iterable
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec import Struct

from tidegate.signals.schedule.instance import Instance, InstanceRange
from tidegate.signals.schedule.timeline import FOREVER, Timeline

BatchRule = int | Literal["day", "week", "month", "all"]

MAX_BATCH_SIZE = 10_000  # bounds the memory and the iteration time of the scheduler; a year of hours fits
UNAVAILABLE_VALUE = "unavailable-in-batch"
UNAVAILABLE_VARIABLES = ("TG_INSTANCE", "TG_WINDOW_DATE", "TG_FIRES_AT")


class SplitRange(Struct, frozen=True, omit_defaults=True):
    """A part of a failed batch. `root` and `root_size` are the first boundary and the size of that batch."""

    root: int
    root_size: int
    first: int
    last: int
    depth: int
    ordinal: int = 0  # in breadth-first order, in which the failed batch is 1; 0 until a resume assigns it
    has_succeeded: bool = False  # some other part of the failed batch has

    @property
    def run_limit(self) -> int:
        """The number of runs after which splitting stops if none has succeeded: 4 ceil(log2 N) + 1."""
        return 4 * (self.root_size - 1).bit_length() + 1


class BatchRecord(Struct, frozen=True, omit_defaults=True):
    """An execution's latest run. Its attempts are recorded under the member at the boundary `first`."""

    first: int
    last: int
    size: int
    earliest: int  # the lowest `first` of all runs of its members
    prior_attempts: int = 0  # the attempts of its current or next run have higher positions
    split: SplitRange | None = None  # the range to which its current or next run is confined


@lru_cache(maxsize=256)
def decode_batch(batch_json: str) -> BatchRecord:
    """Return the record that `Execution.batch` holds."""
    return msgspec.json.decode(batch_json, type=BatchRecord)


@lru_cache(maxsize=256)
def encode_batch(batch: BatchRecord) -> str:
    """Return the value of `Execution.batch` for `batch`."""
    return msgspec.json.encode(batch).decode()


def get_size_limit(rule: BatchRule) -> int:
    """Return the maximum number of members of a batch under `rule`."""
    return rule if isinstance(rule, int) else MAX_BATCH_SIZE


def get_calendar_bounds(rule: BatchRule, timeline: Timeline, instance: Instance) -> tuple[int, int]:
    """Return the half-open interval in which the windows of a batch with `instance` must start."""
    if isinstance(rule, int) or rule == "all":
        return -FOREVER, FOREVER
    zone = timeline.get_offsets_at(instance.boundary).zone
    first_day = datetime.fromtimestamp(instance.window_start, zone).date()
    if rule == "month":
        first_day = first_day.replace(day=1)
        next_day = (first_day + timedelta(days=31)).replace(day=1)
    elif rule == "week":
        first_day -= timedelta(days=first_day.weekday())
        next_day = first_day + timedelta(days=7)
    else:
        next_day = first_day + timedelta(days=1)
    start, end = (int(datetime.combine(day, time(), zone).timestamp()) for day in (first_day, next_day))
    return min(start, instance.window_start), max(end, instance.window_start + 1)


def count_runs(rule: BatchRule, timeline: Timeline, ranges: Iterable[InstanceRange]) -> int:
    """Return the number of batches that the non-adjacent `ranges` form if every instance is ready and none fails."""
    run_count = 0
    for _, first, last in ranges:
        while (instance := timeline.find_at_or_after(first)).boundary <= last:
            unit_end = get_calendar_bounds(rule, timeline, instance)[1]
            unit_last = last if unit_end >= last else min(last, timeline.find_at_or_after(unit_end).boundary)
            run_count += -(-timeline.count_between(instance.boundary, unit_last) // get_size_limit(rule))
            first = unit_last + 1
    return run_count
