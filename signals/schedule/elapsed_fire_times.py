"""The fires of an `every` in hours or minutes, which are a fixed number of seconds apart in any zone."""

from collections.abc import Iterator

from tidegate.signals.schedule.business_calendar import list_business_days
from tidegate.signals.schedule.fire_times import FireTimeColumns, FireTimeGenerator
from tidegate.signals.schedule.instance import Schedule
from tidegate.signals.schedule.instance_ids import format_id, get_period_start
from tidegate.signals.time.wall_time import DAY
from tidegate.signals.time.zone_offsets import OffsetTransition


class ElapsedFireTimeGenerator(FireTimeGenerator):
    """Replaces the wall times of a cron with multiples of an interval. IDs and boundaries follow the same rules."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        assert schedule.every is not None
        self._every = schedule.every

    def _append_regular_fires(self, columns: FireTimeColumns, start: int, end: int, offset: int) -> None:
        period = self._period
        fire_times = [*times for times in self._list_regular_fires(start, end, offset)]
        columns.fire_times.extend(fire_times)
        columns.boundaries.extend([get_period_start(period, time + offset) - offset for time in fire_times])
        columns.ids.extend([format_id(period, time + offset) for time in fire_times])

    def _count_regular_fires(self, start: int, end: int, offset: int) -> int:
        return sum(map(len, self._list_regular_fires(start, end, offset)))

    def _iter_fire_times(self, start: int, end: int) -> Iterator[tuple[int, OffsetTransition]]:
        for transition, until in self._list_offset_spans(start, end):
            for times in self._list_fires(max(start, transition.at), until, transition.after):
                yield from ((time, transition) for time in times)

    def _list_regular_fires(self, start: int, end: int, offset: int) -> list[range]:
        """Return the fire times whose boundaries are in [start, end)."""
        low, high = (edge + -(edge + offset) % self._period_seconds for edge in (start, end))
        return self._list_fires(low, high, offset)

    def _list_fires(self, start: int, end: int, offset: int) -> list[range]:
        """Return the fire times in [start, end) that are on business days, given the UTC offset in that range."""
        spans = [(start, end)]
        if self._calendar and start < end:
            days = list_business_days(self._calendar, (start + offset) // DAY, (end - 1 + offset) // DAY)
            spans = [(max(start, day * DAY - offset), min(end, (day + 1) * DAY - offset)) for day in days]
        seconds, phase = self._every.seconds, self._every.phase
        return [range(low + (phase - low) % seconds, high, seconds) for low, high in spans]


def create_generator(schedule: Schedule) -> FireTimeGenerator:
    """Return the generator for the kind of `schedule`."""
    is_elapsed = schedule.every is not None and schedule.every.is_elapsed
    return ElapsedFireTimeGenerator(schedule) if is_elapsed else FireTimeGenerator(schedule)
