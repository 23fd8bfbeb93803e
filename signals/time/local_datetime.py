"""The pendulum datetimes for templates. Import this inside a function, since pendulum is slow to import."""

from datetime import datetime, timedelta
from functools import cache
from io import BytesIO
from math import floor
from typing import Any, Self

import pendulum

from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE, to_date, to_day_number
from tidegate.signals.time.zone_names import Zone, find_zone, load_zone
from tidegate.signals.time.zone_offsets import get_zone_offsets

_UNITS_WITHIN_DAY = ("second", "minute", "hour")


class _PendulumZone(pendulum.Timezone):
    source: Zone


class LocalDateTime(pendulum.DateTime):
    """Calendar arithmetic that agrees with window boundaries at offset transitions.

    pendulum resolves a skipped or repeated wall time by the `fold` of the value that it started from, which can move
    the result to the previous day. Here a skipped time moves forward, a repeated one gets fold 0, and the first
    instant of a day counts as midnight.
    """

    @classmethod
    def from_instant(cls, instant: float, zone: Zone) -> Self:
        """Return the local time in `zone` at `instant`, in seconds since the epoch."""
        second = floor(instant)
        offsets = get_zone_offsets(zone)
        wall_time = second + offsets.get_offset(second)
        day, time = to_date(wall_time // DAY), wall_time % DAY
        return cls(
            *(day.year, day.month, day.day, time // HOUR, time % HOUR // MINUTE, time % MINUTE),
            tzinfo=_convert_zone(zone),
            fold=int(offsets.find_first_instant(wall_time) != second),
        )

    def in_timezone(self, tz: Any) -> Self:
        """Return the same instant in the zone `tz`."""
        return super().in_timezone(self._resolve_zone(tz))

    def add(self, years: int = 0, months: int = 0, weeks: int = 0, days: int = 0, *args: Any, **kwargs: Any) -> Self:
        """Return the time after a duration. Days and larger units are added to the wall time."""
        if self.tz is None or not (years or months or weeks or days):
            return super().add(years, months, weeks, days, *args, **kwargs)
        return self._get_nominal_time().add(years, months, weeks, days, *args, **kwargs)._localize(self.tz)

    def set(self, *args: Any, tz: Any = None, **kwargs: Any) -> Self:
        """Return a copy with the given fields replaced, localized in `tz` or in its own zone."""
        zone = self.tz if tz is None else self._resolve_zone(tz)
        if zone is None:
            return super().set(*args, **kwargs)
        wall_time = self.naive().set(*args, **kwargs)
        if wall_time.date() == self.date():
            return wall_time._localize(zone, self.fold)
        return self._get_nominal_time().set(*args, **kwargs)._localize(zone)

    def start_of(self, unit: str) -> Self:
        """Return the first instant of the enclosing `unit`, even if the zone skips or repeats midnight."""
        if unit in _UNITS_WITHIN_DAY or not isinstance(self.tz, _PendulumZone):
            return super().start_of(unit)
        return self.from_instant(_get_day_start(self.naive().start_of(unit), self.tz.source), self.tz.source)

    def end_of(self, unit: str) -> Self:
        """Return the last microsecond of the enclosing `unit`."""
        if unit in _UNITS_WITHIN_DAY or not isinstance(self.tz, _PendulumZone):
            return super().end_of(unit)
        next_start = _get_day_start(self.naive().end_of(unit).add(days=1), self.tz.source)
        return self.from_instant(next_start, self.tz.source).subtract(microseconds=1)

    def _get_nominal_time(self) -> Self:
        """Return the naive wall time, which is midnight for the first instant of a day whose midnight was skipped."""
        wall_time = self.naive()
        return wall_time.start_of("day") if self.timestamp() == self.start_of("day").timestamp() else wall_time

    def _localize(self, zone: Any, fold: int = 0) -> Self:
        """Return this naive value in `zone`. `fold` selects the occurrence of a repeated time."""
        fields = self.year, self.month, self.day, self.hour, self.minute, self.second, self.microsecond
        is_skipped = zone.utcoffset(datetime(*fields, fold=1)) - zone.utcoffset(datetime(*fields)) > timedelta()
        return self.create(*fields, tz=zone, fold=1 if is_skipped else fold)

    def _resolve_zone(self, tz: Any) -> Any:
        """Load a named zone from tzdata, where pendulum would read the operating system's rules."""
        if not isinstance(tz, str) or tz == "local":
            return pendulum._safe_timezone(tz)
        name = find_zone(tz)
        return self.tz if name == self.timezone_name else _convert_zone(load_zone(name))


@cache
def _convert_zone(zone: Zone) -> _PendulumZone:
    converted = _PendulumZone.from_file(BytesIO(zone.tzif), key=zone.key)
    converted.source = zone
    return converted


def _get_day_start(day: datetime, zone: Zone) -> int:
    return get_zone_offsets(zone).find_first_instant(to_day_number(day.year, day.month, day.day) * DAY)
