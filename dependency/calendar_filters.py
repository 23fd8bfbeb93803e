"""A rule's `hours`, `days` and `weekdays`, matched against boundaries in the upstream's zone."""

from calendar import monthrange
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tidegate.dependency.intervals import Interval, get_zone_at, get_zone_intervals, intersect_intervals
from tidegate.dependency.rule import LAST_DAY
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE


class CalendarFilter(NamedTuple):
    timeline: Timeline
    hours: tuple[int, ...] | None
    days: tuple[int, ...] | None
    weekdays: tuple[int, ...] | None

    def matches_boundary(self, boundary: int) -> bool:
        """Return whether the local date and hour of `boundary` match the filter."""
        local = datetime.fromtimestamp(boundary, get_zone_at(self.timeline, boundary))
        return self._matches_date(local) and (self.hours is None or local.hour in self.hours)

    def split_interval(self, interval: Interval) -> Iterator[tuple[Interval, bool]]:
        """Yield the hours or days of `interval`, each with whether its instances match."""
        for zone, part in get_zone_intervals(self.timeline):
            start, end = intersect_intervals(part, interval)
            while start < end:
                boundary = self.timeline.find_after(start).boundary
                cut = min(end, self._find_last_equivalent_boundary(boundary, zone))
                yield (start, cut), self.matches_boundary(boundary)
                start = cut

    def _find_last_equivalent_boundary(self, boundary: int, zone: ZoneInfo) -> int:
        """Return the last boundary in the same hour or, if the hour cannot matter, the same day."""
        local = datetime.fromtimestamp(boundary, zone)
        unit = HOUR if self.hours is not None and self._matches_date(local) else DAY
        elapsed = (local.hour * HOUR + local.minute * MINUTE + local.second) % unit
        last = self.timeline.find_before(boundary - elapsed + unit).boundary
        clock_changes = datetime.fromtimestamp(last, zone).utcoffset() != local.utcoffset()
        return boundary if clock_changes else last

    def _matches_date(self, local: datetime) -> bool:
        if self.weekdays is not None and local.weekday() not in self.weekdays:
            return False
        if self.days is None or local.day in self.days:
            return True
        return LAST_DAY in self.days and local.day == monthrange(local.year, local.month)[1]
