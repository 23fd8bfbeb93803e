"""Business calendars. A calendar contains its holiday dates, so a stored schedule never depends on installed data."""

import zlib
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from tidegate.signals.time.wall_time import get_first_day_of_month, get_month, get_weekday, to_day_number

HOLIDAY_YEARS = range(1900, 2101)
DEFAULT_WEEKEND = (5, 6)

_FIRST_HOLIDAY = to_day_number(HOLIDAY_YEARS.start, 1, 1)
_HOLIDAY_DAY_COUNT = to_day_number(HOLIDAY_YEARS.stop, 1, 1) - _FIRST_HOLIDAY


class HolidayData(Struct, frozen=True):
    """The holidays of a country, a subdivision or a market, as one release of the `holidays` library has them."""

    source: str
    release: tuple[int, ...]
    bitmap: bytes  # from `encode_holidays`

    def includes_day(self, day: int) -> bool:
        """Return whether the day number `day` is a holiday."""
        index = day - _FIRST_HOLIDAY
        return 0 <= index < _HOLIDAY_DAY_COUNT and bool(_decompress_bitmap(self.bitmap)[index // 8] >> index % 8 & 1)

    def has_same_days(self, other: HolidayData) -> bool:
        """Return whether both have the same holidays. The compressed bytes may differ between builds of zlib."""
        return _decompress_bitmap(self.bitmap) == _decompress_bitmap(other.bitmap)


class BusinessCalendar(Struct, frozen=True, omit_defaults=True):
    """The days on which a job may fire. `open` overrides the weekend and the holidays."""

    name: str
    holidays: HolidayData | None = None
    weekend: tuple[int, ...] = DEFAULT_WEEKEND  # Monday is 0
    closed: tuple[int, ...] = ()  # day numbers, sorted
    open: tuple[int, ...] = ()

    def find_closure_reason(self, day: int) -> str | None:
        """Return why the day number `day` is closed, or None if it is a business day."""
        if day in self.open:
            return None
        if get_weekday(day) in self.weekend:
            return "a weekend day"
        if self.holidays and self.holidays.includes_day(day):
            return "a holiday"
        return "a `closed` date" if day in self.closed else None


def encode_holidays(days: Iterable[int]) -> bytes:
    """Return the day numbers `days`, which are within `HOLIDAY_YEARS`, as a compressed bitmap of about 2 KB."""
    bitmap = bytearray(_HOLIDAY_DAY_COUNT // 8 + 1)
    for day in days:
        index = day - _FIRST_HOLIDAY
        bitmap[index // 8] |= 1 << index % 8
    return zlib.compress(bitmap)


def list_business_days(calendar: BusinessCalendar, first: int, last: int, position: int | None = None) -> list[int]:
    """Return the business days in [first, last]. `position` selects one in each month, and -1 is the last."""
    days: list[int] = []
    for month in range(get_month(first), get_month(last) + 1):
        month_days = _list_business_days_of_month(calendar, month)
        if position is not None:
            month_days = (month_days[position - (position > 0)],) if abs(position) <= len(month_days) else ()
        days += [day for day in month_days if first <= day <= last]
    return days


@lru_cache(maxsize=8192)
def _list_business_days_of_month(calendar: BusinessCalendar, month: int) -> tuple[int, ...]:
    days = range(get_first_day_of_month(month), get_first_day_of_month(month + 1))
    return tuple(day for day in days if calendar.find_closure_reason(day) is None)


@lru_cache(maxsize=1024)
def _decompress_bitmap(bitmap: bytes) -> bytes:
    return zlib.decompress(bitmap)
