"""Instance IDs: a wall time truncated to its period, with the suffix `b` for the second occurrence of a time."""

import re
from functools import lru_cache
from typing import NamedTuple

from tidegate.signals.schedule.instance import Period
from tidegate.signals.time.wall_time import (
    DAY,
    HOUR,
    MINUTE,
    YEARS,
    get_first_day_of_month,
    get_month,
    to_date,
    to_day_number,
)

ID_FORMS: dict[Period, str] = {"minute": "yyyyMMddHHmm", "hour": "yyyyMMddHH", "day": "yyyyMMdd", "month": "yyyyMM"}
# A month has its maximum length.
PERIOD_SECONDS: dict[Period, int] = {"minute": MINUTE, "hour": HOUR, "day": DAY, "month": 31 * DAY}

_PERIOD_BY_DIGITS = {len(form): period for period, form in ID_FORMS.items()}
_ID = re.compile(r"(\d{4})(\d\d)(?:(\d\d)(?:([01]\d|2[0-3])([0-5]\d)?(b)?)?)?", re.ASCII)
_TIMES_OF_DAY = [f"{hour:02}{minute:02}" for hour in range(24) for minute in range(60)]


class ParsedId(NamedTuple):
    period: Period
    wall: int
    fold: bool


def parse_id(text: str) -> ParsedId | None:
    """Return the period, wall time and fold of the ID `text`, or None if it is not a valid ID."""
    match = _ID.fullmatch(text)
    if not match or int(match[1]) not in YEARS:
        return None
    year, month, day, hour, minute, fold_suffix = match.groups()
    try:
        wall_time = (
            to_day_number(int(year), int(month), int(day or 1)) * DAY
            + int(hour or 0) * HOUR
            + int(minute or 0) * MINUTE
        )
    except ValueError:
        return None
    return ParsedId(_PERIOD_BY_DIGITS[len(text.removesuffix("b"))], wall_time, bool(fold_suffix))


def format_id(period: Period, wall_time: int, fold: bool = False) -> str:
    """Return the ID of the `period` that contains `wall_time`. `fold` selects its second occurrence."""
    text = (format_day_digits(wall_time // DAY) + _TIMES_OF_DAY[wall_time % DAY // MINUTE])[: len(ID_FORMS[period])]
    return text + "b" if fold else text


@lru_cache(maxsize=4096)
def format_day_digits(day: int) -> str:
    """Return the day number `day` as yyyyMMdd."""
    return to_date(day).isoformat().replace("-", "")


def get_period_start(period: Period, wall_time: int) -> int:
    """Return the wall time at which the `period` that contains `wall_time` starts."""
    if period == "month":
        return get_first_day_of_month(get_month(wall_time // DAY)) * DAY
    return wall_time - wall_time % PERIOD_SECONDS[period]
