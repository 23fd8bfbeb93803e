"""Reads holiday dates from the `holidays` library, which is imported only when a calendar names a source."""

import datetime
import re
import warnings
from collections.abc import Collection, Iterable
from functools import cache
lazy from difflib import get_close_matches

from tidegate.signals.errors import InputError
from tidegate.signals.schedule.business_calendar import HOLIDAY_YEARS, HolidayData, encode_holidays
from tidegate.signals.time.wall_time import to_day_number


@cache
def load_holidays(source: str) -> HolidayData:
    """Return the public holidays of `source`, such as `US`, `US-NY` or `NYSE`. Raise InputError if it is unknown."""
    from holidays.version import __version__

    source = source.strip().upper()
    with warnings.catch_warnings(action="ignore"):  # see `has_complete_data`
        dates = _read_holiday_dates(source, HOLIDAY_YEARS)
    days = (to_day_number(date.year, date.month, date.day) for date in dates if date.year in HOLIDAY_YEARS)
    return HolidayData(source, tuple(map(int, re.findall(r"\d+", __version__))), encode_holidays(days))


@cache
def has_complete_data(source: str, year: int) -> bool:
    """Return whether the valid `source` has holidays in `year`, and does not warn that some are missing."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        has_dates = year in HOLIDAY_YEARS and any(date.year == year for date in _read_holiday_dates(source, [year]))
    return has_dates and not any(warning.category is UserWarning for warning in caught)


def _read_holiday_dates(source: str, years: Iterable[int]) -> list[datetime.date]:
    # Not a lazy import: freezegun would resolve that in every process.
    import holidays
    from holidays.registry import COUNTRIES, FINANCIAL

    code, separator, subdivision = source.partition("-")
    class_names = {name.upper(): names[0] for names in (*COUNTRIES.values(), *FINANCIAL.values()) for name in names}
    if code not in class_names:
        fix = _suggest_name(code, class_names) or "use a country such as US, a subdivision such as US-NY, or a market"
        raise InputError(f"unknown country or market {code[:64]!r}: {fix}")
    create_holidays = getattr(holidays, class_names[code])
    entity = create_holidays()
    subdivisions = {name.upper(): name for name in (*entity.subdivisions, *entity.subdivisions_aliases)}
    if separator and subdivision not in subdivisions:
        fix = f"use one of {', '.join(entity.subdivisions)}" if subdivisions else f"it has none, so write {code}"
        raise InputError(f"{code} has no subdivision {subdivision[:64]!r}: {fix}")
    return list(create_holidays(subdiv=subdivisions.get(subdivision), years=years))


def _suggest_name(name: str, candidates: Collection[str]) -> str | None:
    matches = get_close_matches(name[:64], candidates, n=1, cutoff=0.75)
    return f"did you mean {matches[0]}?" if matches else None
