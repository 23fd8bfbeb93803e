"""Converts a schedule's fires to instants, and computes the boundary and ID of each.

Away from offset transitions this is arithmetic on one offset. Near them Debian cron's rule applies: a job whose minute
or hour starts with `*` fires at every matching wall time; any other fires once, at the first occurrence of a repeated
time or at the first instant after a gap. Ranges are half-open, and select by boundary.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tidegate.signals.schedule.business_calendar import list_business_days
from tidegate.signals.schedule.cron import parse_cron
from tidegate.signals.schedule.instance import Period, Schedule
from tidegate.signals.schedule.instance_ids import PERIOD_SECONDS, format_day_digits, format_id, get_period_start
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE
from tidegate.signals.time.zone_names import load_zone
from tidegate.signals.time.zone_offsets import OffsetTransition, get_zone_offsets

_EVERY_PERIOD: dict[Period, str] = {"minute": "* * * * *", "hour": "@hourly", "day": "@daily", "month": "@monthly"}


class FireTimeColumns(NamedTuple):
    """Fires in time order. Columns are several times faster to build than rows."""

    boundaries: list[int]
    fire_times: list[int]
    ids: list[str]


class FireTimeGenerator:
    def __init__(self, schedule: Schedule) -> None:
        self.offsets = get_zone_offsets(load_zone(schedule.timezone, schedule.pinned_offsets))
        self._period = schedule.period
        self._period_seconds = PERIOD_SECONDS[schedule.period]
        self._cron = parse_cron(_get_cron_text(schedule))
        self._in_every_period = not schedule.has_fires
        self._day_interval = None if schedule.every is None or schedule.every.is_elapsed else schedule.every
        self._calendar, self._business_day = schedule.calendar, schedule.business_day
        # Its boundaries and fire times are seconds after midnight, and its IDs have no date.
        self._regular_day = _build_regular_day(self._cron.hours, self._cron.minutes, schedule.period)
        interval = min(schedule.every.seconds, 31 * DAY) if schedule.every else DAY // len(self._regular_day.ids)
        self.typical_interval = max(interval, self._period_seconds)

    def generate_within(self, start: int, end: int) -> FireTimeColumns:
        """Return the fires whose boundaries are in [start, end)."""
        columns = FireTimeColumns([], [], [])
        boundaries, fire_times, ids = columns
        for low, high, offset in self._split_by_offset(start, end):
            if offset is None:
                for boundary, fires_at, instance_id in self._iter_near_transition(low, high):
                    boundaries.append(boundary)
                    fire_times.append(fires_at)
                    ids.append(instance_id)
            else:
                self._append_regular_fires(columns, low, high, offset)
        return columns

    def count_within(self, start: int, end: int) -> int:
        """Return the number of fires whose boundaries are in [start, end)."""
        total = 0
        for low, high, offset in self._split_by_offset(start, end):
            if offset is None:
                total += sum(1 for _ in self._iter_near_transition(low, high))
            else:
                total += self._count_regular_fires(low, high, offset)
        return total

    def _append_regular_fires(self, columns: FireTimeColumns, start: int, end: int, offset: int) -> None:
        boundaries, fire_times, ids = columns
        day_boundaries, day_fire_times, day_ids = self._regular_day
        days = [
            (day * DAY - offset, format_day_digits(day), time_slice)
            for day, time_slice in self._list_days(day_boundaries, start + offset, end + offset)
        ]
        boundaries += [midnight + time for midnight, _, time_slice in days for time in day_boundaries[time_slice]]
        fire_times += [midnight + time for midnight, _, time_slice in days for time in day_fire_times[time_slice]]
        ids += [date + time for _, date, time_slice in days for time in day_ids[time_slice]]

    def _count_regular_fires(self, start: int, end: int, offset: int) -> int:
        days = self._list_days(self._regular_day.boundaries, start + offset, end + offset)
        return sum(time_slice.stop - time_slice.start for _, time_slice in days)

    def _split_by_offset(self, start: int, end: int) -> Iterator[tuple[int, int, int | None]]:
        """Yield the subranges of [start, end), each with its offset, or with None near a transition."""
        transitions = self.offsets.list_transitions(start - DAY, end + self._period_seconds)
        if self._period == "month":
            yield start, end, None
            return
        for transition in transitions:
            low, high = max(start, transition.at - self._period_seconds), min(end, transition.repeat_ends + 1)
            if low < high:
                if start < low:
                    yield start, low, transition.before
                yield low, high, None
                start = high
        if start < end:
            yield start, end, self.offsets.get_offset(start)

    def _iter_near_transition(self, start: int, end: int) -> Iterator[tuple[int, int, str]]:
        # A repeated period lasts up to twice as long, and its first fire determines the later ones.
        margin = 2 * self._period_seconds
        seen_ids = set()
        previous_boundary = start - 2 * margin
        for fires_at, transition in self._iter_fire_times(start - margin, end + margin):
            wall_time = get_period_start(self._period, fires_at + transition.after)
            fold = fires_at < transition.repeat_ends and self._period_seconds < DAY
            instance_id = format_id(self._period, wall_time, fold)
            if instance_id in seen_ids:
                continue
            seen_ids.add(instance_id)
            boundary = wall_time - transition.after
            if fold:
                boundary = max(boundary, transition.at)
            elif boundary < transition.repeat_ends:
                # Chatham goes back from 03:45 to 02:45, so its hour 03 first starts before hour 02b does.
                first = self.offsets.find_first_instant(wall_time)
                boundary = first if first > previous_boundary else boundary
            previous_boundary = boundary
            if start <= boundary < end:
                yield boundary, fires_at, instance_id

    def _list_offset_spans(self, start: int, end: int) -> list[tuple[OffsetTransition, int]]:
        """Return the transitions that apply in [start, end), each with the instant until which its offset holds."""
        offset = self.offsets.get_offset(start - DAY - 1)
        transitions = [
            OffsetTransition(start - DAY - 1, offset, offset),
            *self.offsets.list_transitions(start - DAY, end),
        ]
        return list(zip(transitions, [*(later.at for later in transitions[1:]), end], strict=True))

    def _iter_fire_times(self, start: int, end: int) -> Iterator[tuple[int, OffsetTransition]]:
        """Yield each fire in [start, end) with the last transition before it. An instant may occur twice."""
        for transition, until in self._list_offset_spans(start, end):
            if transition.at >= start and self._should_fire_at_transition(transition):
                yield transition.at, transition
            since = max(start, transition.at if self._cron.follows_real_time else transition.repeat_ends)
            for wall_time in self._iter_wall_times(since + transition.after, until + transition.after):
                yield wall_time - transition.after, transition

    def _should_fire_at_transition(self, transition: OffsetTransition) -> bool:
        if self._cron.follows_real_time:
            # A transition may start an hour at minute 30.
            day = (transition.at + transition.after) // DAY
            return self._in_every_period and bool(self._list_fire_days(day, day))
        return any(
            True for _ in self._iter_wall_times(transition.at + transition.before, transition.at + transition.after)
        )

    def _iter_wall_times(self, start: int, end: int) -> Iterator[int]:
        times = self._regular_day.fire_times
        for day, time_slice in self._list_days(times, start, end):
            for time in times[time_slice]:
                yield day * DAY + time

    def _list_days(self, times: list[int], start: int, end: int) -> list[tuple[int, slice]]:
        """Return the days with fires in the wall time range [start, end), each with its slice of `times`."""
        full_slice = slice(0, len(times))
        days = [(day, full_slice) for day in self._list_fire_days(start // DAY, (end - 1) // DAY)]
        for edge in (0, -1) if days else ():
            day = days[edge][0]
            days[edge] = day, slice(bisect_left(times, start - day * DAY), bisect_left(times, end - day * DAY))
        return days

    def _list_fire_days(self, first: int, last: int) -> list[int]:
        """Return the day numbers in [first, last] that have fires."""
        if interval := self._day_interval:
            step = interval.seconds // DAY
            days = list(range(first + (interval.phase // DAY - first) % step, last + 1, step))
        else:
            days = self._cron.list_days(first, last)
        if self._calendar is None or not days:
            return days
        business_days = set(list_business_days(self._calendar, first, last, self._business_day))
        return [day for day in days if day in business_days]


def _get_cron_text(schedule: Schedule) -> str:
    """Return a cron for the times of day at which `schedule` fires, on at least the days on which it does."""
    if schedule.every is not None:
        hour, seconds = divmod(schedule.every.phase % DAY, HOUR)
        return f"{seconds // MINUTE} {hour} * * *"
    return schedule.cron or _EVERY_PERIOD["day" if schedule.business_day else schedule.period]


@lru_cache(maxsize=2048)
def _build_regular_day(hours: tuple[int, ...], minutes: tuple[int, ...], period: Period) -> FireTimeColumns:
    times = [hour * HOUR + minute * MINUTE for hour in hours for minute in minutes]
    date_length = len(format_day_digits(0))
    return FireTimeColumns(
        [get_period_start(period, time) for time in times],
        times,
        [format_id(period, time)[date_length:] for time in times],
    )
