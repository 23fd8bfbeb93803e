"""Parses a cron expression with the semantics of Debian's cron, in wall time.

croniter reads and matches one comma-separated term at a time. That keeps its results reusable between expressions,
and leaves the rule that joins the two day fields here: croniter ANDs them whenever `#` or `L` names a weekday.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import takewhile
from typing import NamedTuple

from croniter import CroniterError, croniter

from tidegate.signals.errors import InputError
from tidegate.signals.time.wall_time import get_first_day_of_month, get_month, get_weekday, to_date

_MAX_LENGTH = 1000
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 1,4,7,10 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY = range(5)
_FIELDS = (
    ("minute", "0-59"),
    ("hour", "0-23"),
    ("day of month", "1-31, L, LW or 15W"),
    ("month", "1-12 or jan-dec"),
    ("day of week", "0-7, sun-sat, fri#2 or 5L"),
)
# These 28 years contain every month with every length and first weekday that it can have.
_SAMPLE_MONTHS = range(2001 * 12, 2029 * 12)


class _MonthShape(NamedTuple):
    """The properties of a month that determine which of its days match."""

    length: int
    first_weekday: int


class Cron(NamedTuple):
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    months: tuple[int, ...]
    day_field: str
    weekday_field: str
    follows_real_time: bool

    def list_days(self, first: int, last: int) -> list[int]:
        """Return the day numbers in [first, last] on which the cron fires."""
        days: list[int] = []
        for month in range(get_month(first), get_month(last) + 1):
            if month % 12 + 1 in self.months:
                start = get_first_day_of_month(month)
                matching = _find_matching_days(self.day_field, self.weekday_field, _get_month_shape(month))
                days += [start + day for day in matching if first <= start + day <= last]
        return days

    def count_days_per_month(self) -> Iterator[int]:
        """Yield the number of matching days for each possible shape of each matching month."""
        for month in self.months:
            for shape in _list_month_shapes(month):
                yield len(_find_matching_days(self.day_field, self.weekday_field, shape))


@lru_cache(maxsize=16384)
def parse_cron(text: str) -> Cron:
    """Return the parsed expression. Raise InputError if `text` is invalid or never fires."""
    if len(text) > _MAX_LENGTH:
        raise InputError(f"the cron is longer than {_MAX_LENGTH} characters: use ranges and steps, such as 0-30/5")
    try:
        fields = split_fields(text)
        minutes, hours, _, months, _ = (parse_field_values(index, field) for index, field in enumerate(fields))
    except InputError as error:
        raise InputError(f"cron {text!r}: {error}") from None
    follows_real_time = fields[_MINUTE].startswith("*") or fields[_HOUR].startswith("*")
    cron = Cron(minutes, hours, months, fields[_DAY], fields[_WEEKDAY], follows_real_time)
    if not any(cron.count_days_per_month()):
        raise InputError(f"cron {text!r} never fires: none of its months has such a day (L is a month's last day)")
    return cron


def split_fields(text: str) -> list[str]:
    """Return the five fields of `text` in lower case, with an `@` alias expanded."""
    text = text.strip().lower()
    if text == "@reboot":
        raise InputError("it names no time, so it has no windows; give a time, such as @daily")
    if text.startswith("@") and text not in _MACROS:
        raise InputError(f"unknown name; use five fields or one of {', '.join(_MACROS)}")
    fields = ["*" if field == "?" else field for field in _MACROS.get(text, text).split()]
    if len(fields) != 5:
        message = f"it has {len(fields)} fields, and needs five (minute, hour, day of month, month, day of week)"
        if len(fields) in (6, 7):
            ends_in_year = len(fields) == 6 and re.match(r"\d{4}", fields[5])
            message += f"; with no seconds or year it is {' '.join(fields[:5] if ends_in_year else fields[1:6])!r}"
        raise InputError(message)
    return fields


@lru_cache(maxsize=4096)
def parse_field_values(index: int, field: str) -> tuple[int, ...]:
    """Return the sorted numbers that `field` lists, as the field at `index` of a cron."""
    return tuple(sorted({*_parse_term_values(index, term) for term in field.split(",")}))


@lru_cache(maxsize=4096)
def _parse_term_values(index: int, term: str) -> tuple[int, ...]:
    name, allowed = _FIELDS[index]
    if (index, term) == (_DAY, "lw"):
        return ()
    if re.search(r"\b[hr]\b", term):
        raise InputError(f"{term.upper()!r} selects a random {name}, which is not supported; use {allowed}")
    try:
        values = _expand_term(index, _translate_for_croniter(index, term))
    except CroniterError:
        raise InputError(f"{term!r} is not a valid {name}; use {allowed}, with * , - and /") from None
    low, high = croniter.RANGES[index]
    return tuple(range(low, high + 1) if "*" in values else (value for value in values if isinstance(value, int)))


def _translate_for_croniter(index: int, term: str) -> str:
    """Rewrite the terms that croniter reads differently from cron."""
    if index == _WEEKDAY and (last := re.fullmatch(r"(\d|[a-z]{3})l", term)):
        return f"l{_expand_term(index, last[1])[0]}"
    if range_match := re.fullmatch(r"(\w+)-(\w+)(/0*[1-9]\d*)?", term):
        if index == _WEEKDAY and range_match[1] in ("0", "00", "sun") and range_match[2] in ("7", "07"):
            return f"0-7{range_match[3] or ''}"
        if _expand_term(index, range_match[1]) == _expand_term(index, range_match[2]):
            return range_match[1]  # croniter expands 5-5 to the whole field
    return term


def _expand_term(index: int, term: str) -> list[int | str]:
    return list(croniter.expand(_build_single_field_cron(index, term))[0][index])


def _build_single_field_cron(index: int, term: str) -> str:
    """Return a cron for midnight on every day, with field `index` replaced by `term`."""
    fields = ["0", "0", "*", "*", "*"]
    fields[index] = term
    return " ".join(fields)


@lru_cache(maxsize=32768)
def _find_matching_days(day_field: str, weekday_field: str, shape: _MonthShape) -> tuple[int, ...]:
    """Return the zero-based matching days of a month."""
    by_day = {*_find_term_days(_DAY, term, shape) for term in day_field.split(",")}
    by_weekday = {*_find_term_days(_WEEKDAY, term, shape) for term in weekday_field.split(",")}
    needs_both = day_field.startswith("*") or weekday_field.startswith("*")
    return tuple(sorted(by_day & by_weekday if needs_both else by_day | by_weekday))


@lru_cache(maxsize=16384)
def _find_term_days(index: int, term: str, shape: _MonthShape) -> tuple[int, ...]:
    if term == "*":
        return tuple(range(shape.length))
    if term == "lw":
        return (max(day for day in range(shape.length) if (shape.first_weekday + day) % 7 < 5),)
    sample = to_date(
        get_first_day_of_month(next(month for month in _SAMPLE_MONTHS if _get_month_shape(month) == shape))
    )
    start = datetime(sample.year, sample.month, 1)
    fires = croniter(
        _build_single_field_cron(index, _translate_for_croniter(index, term)), start - timedelta(minutes=1)
    ).all_next(datetime)
    return tuple(takewhile(lambda day: day < shape.length, ((fire - start).days for fire in fires)))


@lru_cache(maxsize=4096)
def _get_month_shape(month: int) -> _MonthShape:
    start = get_first_day_of_month(month)
    return _MonthShape(get_first_day_of_month(month + 1) - start, get_weekday(start))


@cache
def _list_month_shapes(month_of_year: int) -> frozenset[_MonthShape]:
    return frozenset(map(_get_month_shape, _SAMPLE_MONTHS[month_of_year - 1 :: 12]))
