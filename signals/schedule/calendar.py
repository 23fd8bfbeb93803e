"""The instances of one schedule, shared by all jobs with that schedule. `Timeline` documents the methods."""

from bisect import bisect_left, bisect_right
from functools import lru_cache, partial
from typing import NamedTuple

from tidegate.signals.schedule.elapsed_fire_times import create_generator
from tidegate.signals.schedule.instance import Instance, Schedule
from tidegate.signals.schedule.instance_ids import parse_id
from tidegate.signals.time.wall_time import DAY

# Small chunks make a schedule's first lookup cheap, and let the cache hold one for each of thousands of schedules.
_CHUNK_INSTANCES = 16
_CACHED_CHUNKS = 16384
_CHUNKS_IN_SHORT_RANGE = 4

# Three times as fast as calling the class.
_instance_from_row = partial(tuple.__new__, Instance)


class _Chunk(NamedTuple):
    boundaries: list[int]
    instances: list[Instance]
    previous: int  # the last boundary before the chunk
    next_start: int  # no boundary lies between the chunk and this


class Calendar:
    def __init__(self, schedule: Schedule) -> None:
        self._period = schedule.period
        self._generator = create_generator(schedule)
        self._chunk_seconds = self._generator.typical_interval * _CHUNK_INSTANCES
        self.offsets = self._generator.offsets

    def find_at_or_before(self, time: int) -> Instance:
        """Return the last instance whose boundary is at or before `time`."""
        boundaries, instances, previous, _ = self._get_chunk(time // self._chunk_seconds)
        index = bisect_right(boundaries, time)
        return instances[index - 1] if index else self.find_at_or_before(previous)

    def find_at_or_after(self, time: int) -> Instance:
        """Return the first instance whose boundary is at or after `time`."""
        boundaries, instances, _, next_start = self._get_chunk(time // self._chunk_seconds)
        index = bisect_left(boundaries, time)
        return instances[index] if index < len(instances) else self.find_at_or_after(next_start)

    def find_last_fired(self, now: int) -> Instance:
        """Return the last instance whose fire time is at or before `now`."""
        instance = self.find_at_or_before(now)
        while instance.fires_at > now:
            instance = self.find_at_or_before(instance.window_start)
        return instance

    def list_between(self, first: int, last: int) -> list[Instance]:
        """Return the instances whose boundaries are in [first, last], oldest first."""
        if not self._is_short(first, last):
            return self._generate_chunk(first, last + 1).instances  # a long range would only flush the cache
        result = []
        for index in range(first // self._chunk_seconds, last // self._chunk_seconds + 1):
            boundaries, instances, _, _ = self._get_chunk(index)
            result += instances[bisect_left(boundaries, first) : bisect_right(boundaries, last)]
        return result

    def count_between(self, first: int, last: int) -> int:
        """Return the number of boundaries in [first, last]."""
        if self._is_short(first, last):
            return len(self.list_between(first, last))
        return self._generator.count_within(first, last + 1)

    def list_limited(self, first: int, last: int, limit: int, reverse: bool) -> list[Instance]:
        """Return the oldest `limit` instances in [first, last], or the newest, in descending order, if `reverse` is
        set.
        """
        result: list[Instance] = []
        while len(result) < limit and first <= last:
            span_seconds = (limit - len(result)) * self._generator.typical_interval
            if reverse:
                last = self.find_at_or_before(last).boundary
                result += reversed(self.list_between(max(first, last - span_seconds), last))
                last -= span_seconds + 1
            else:
                first = self.find_at_or_after(first).boundary
                result += self.list_between(first, min(last, first + span_seconds))
                first += span_seconds + 1
        return result[:limit]

    def find_by_id(self, text: str) -> Instance | None:
        """Return the instance whose ID is `text`, or None."""
        parsed = parse_id(text)
        if parsed is None or parsed.period != self._period:
            return None
        start = self.offsets.find_first_instant(parsed.wall)
        end = max((item.repeat_ends for item in self.offsets.list_transitions(start, start + DAY)), default=start)
        candidate = self.find_at_or_after(start)
        if candidate.id == text:
            return candidate
        return next((instance for instance in self.list_between(start, end) if instance.id == text), None)

    def _is_short(self, first: int, last: int) -> bool:
        return last - first < _CHUNKS_IN_SHORT_RANGE * self._chunk_seconds

    @lru_cache(maxsize=_CACHED_CHUNKS)  # noqa: B019 (one bound on memory for all calendars)
    def _get_chunk(self, index: int) -> _Chunk:
        start, end = index * self._chunk_seconds, (index + 1) * self._chunk_seconds
        chunk = self._generate_chunk(start, end)
        return (
            chunk if chunk.instances else chunk._replace(next_start=self._find_nearest_boundary(end, backwards=False))
        )

    def _generate_chunk(self, start: int, end: int) -> _Chunk:
        # Starting a little early usually finds the previous boundary at no extra cost.
        boundaries, fire_times, ids = self._generator.generate_within(start - self._generator.typical_interval, end)
        skip_count = bisect_left(boundaries, start)
        previous = boundaries[skip_count - 1] if skip_count else self._find_nearest_boundary(start, backwards=True)
        del boundaries[:skip_count], fire_times[:skip_count], ids[:skip_count]
        rows = zip(boundaries, [previous, *boundaries], fire_times, ids, strict=False)
        return _Chunk(boundaries, list(map(_instance_from_row, rows)), previous, end)

    def _find_nearest_boundary(self, time: int, backwards: bool) -> int:
        """Return the last boundary before `time`, or the first at or after it. It may be decades away."""
        width = self._chunk_seconds
        while True:
            start, end = (time - width, time) if backwards else (time, time + width)
            count = self._generator.count_within(start, end)
            if count == 0:
                time = start if backwards else end
                width *= 2
            elif count > _CHUNK_INSTANCES:
                width //= 4
            else:
                return self._generator.generate_within(start, end).boundaries[-1 if backwards else 0]


@lru_cache(maxsize=16384)
def get_calendar(schedule: Schedule) -> Calendar:
    """Return the shared calendar of `schedule`."""
    return Calendar(schedule)
