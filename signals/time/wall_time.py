"""Calendar arithmetic with no zone.

A wall time is a local time, in seconds since local 1970-01-01 00:00. Day numbers also count from that date,
and month numbers from January of the year 0.
"""

from datetime import date
from functools import lru_cache

from tidegate.signals.errors import InputError

MINUTE = 60
HOUR = 3600
DAY = 86400

YEARS = range(1900, 3000)
# Wider than the accepted input, so that the instances at either end still have neighbours.
_COMPUTED_YEARS = range(YEARS.start - 100, YEARS.stop + 100)
_EPOCH = date(1970, 1, 1).toordinal()


def build_range_error() -> InputError:
    """Return the error for a time outside `YEARS`."""
    return InputError(f"the time is out of range: use the years {YEARS[0]} to {YEARS[-1]}")


def to_day_number(year: int, month: int, day: int) -> int:
    """Return the number of days from 1970-01-01 to the given date."""
    return date(year, month, day).toordinal() - _EPOCH


def to_date(day: int) -> date:
    """Return the date that is `day` days after the Unix epoch."""
    return date.fromordinal(day + _EPOCH)


def get_weekday(day: int) -> int:
    """Return the weekday of the day number `day`. Monday is 0."""
    return (day + 3) % 7


@lru_cache(maxsize=4096)
def get_month(day: int) -> int:
    """Return the month number that contains the day number `day`."""
    calendar_date = to_date(day)
    return calendar_date.year * 12 + calendar_date.month - 1


@lru_cache(maxsize=4096)
def get_first_day_of_month(month: int) -> int:
    """Return the day number on which the month number `month` starts."""
    if month // 12 not in _COMPUTED_YEARS:
        raise build_range_error()
    return to_day_number(month // 12, month % 12 + 1, 1)


_EARLIEST = to_day_number(_COMPUTED_YEARS.start, 1, 1) * DAY
_LATEST = to_day_number(_COMPUTED_YEARS.stop, 1, 1) * DAY


def check_in_range(time: int) -> None:
    """Raise InputError if `time`, in seconds since the epoch, is outside the supported years."""
    if not _EARLIEST <= time < _LATEST:
        raise build_range_error()
