"""The text of a rule's `over`, `hours`, `days` and `weekdays`."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Literal, cast

from tidegate.dependency.rule import LAST_DAY, Lookback, Offset, OffsetRange, Over
from tidegate.signals.errors import InputError
from tidegate.signals.time.calendar_units import Unit
from tidegate.signals.time.durations import parse_span
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE

_MAX_YEARS = 20
_MIN_UNIT_SECONDS: dict[Unit, int] = {"m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "mo": 28 * DAY}
_MAX_UNIT_SECONDS: dict[Unit, int] = {**_MIN_UNIT_SECONDS, "mo": 31 * DAY}
_MAX_UNITS_PER_YEAR: dict[Unit, int] = {"m": 366 * 1440, "h": 366 * 24, "d": 366, "w": 53, "mo": 12}
_OFFSET = re.compile(r"([+-]?)\s*([0-9]{1,30})\s*(mo|m|h|d|w)")

_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
SHORT_WEEKDAYS = tuple(name[:3] for name in _WEEKDAY_NAMES)
_WEEKDAYS = {name[:size]: day for day, name in enumerate(_WEEKDAY_NAMES) for size in range(3, len(name) + 1)}
_HOURS = {f"{hour:0{width}}": hour for hour in range(24) for width in (1, 2)}
_DAYS = {f"{day:0{width}}": day for day in range(1, 32) for width in (1, 2)} | {"last": LAST_DAY}


def parse_over(text: str) -> Over:
    """Return the value of `over` that `text` denotes, or raise InputError."""
    cleaned = text.strip().lower()
    if cleaned in ("previous", "latest"):
        return cast(Literal["previous", "latest"], cleaned)
    if match := re.fullmatch(r"last\s*(\d.*)", cleaned):
        return _parse_lookback(match[1], text)
    first, last = (_parse_offset(end, text) for end in _split_range(cleaned))
    if _is_always_reversed(first, last):
        raise InputError(f"the range {text!r} runs backwards; write {format_over(OffsetRange(last, first))}")
    return OffsetRange(first, last)


def format_over(over: Over) -> str:
    """Return the text that `parse_over` reads as `over`."""
    if isinstance(over, str):
        return over
    if isinstance(over, Lookback):
        return f"last {over.length}{over.unit}"
    return "..".join(f"{end.count}{end.unit}" for end in dict.fromkeys((over.first, over.last)))


def parse_hours(items: Sequence[str]) -> tuple[int, ...]:
    """Return the sorted hours that `items` denote."""
    return _parse_values(items, _HOURS, "hours", "0 to 23, or a range such as 9..17")


def parse_days(items: Sequence[str]) -> tuple[int, ...]:
    """Return the sorted days of the month that `items` denote."""
    return _parse_values(items, _DAYS, "days", "1 to 31, last, or a range such as 25..last")


def parse_weekdays(items: Sequence[str], key: str = "weekdays") -> tuple[int, ...]:
    """Return the sorted weekdays that `items` denote. Monday is 0. An error names `key`."""
    return _parse_values(items, _WEEKDAYS, key, "a name such as mon, or a range such as mon..fri")


def format_hours(hours: Sequence[int]) -> list[str]:
    """Return `hours` as list items, with consecutive values joined into ranges."""
    return _format_ranges(hours)


def format_days(days: Sequence[int]) -> list[str]:
    """Return `days` as list items, with consecutive values joined into ranges."""
    return _format_ranges([day for day in days if day != LAST_DAY]) + ["last"] * (LAST_DAY in days)


def format_weekdays(weekdays: Sequence[int]) -> list[str]:
    """Return `weekdays` as list items, with consecutive values joined into ranges."""
    return _format_ranges(weekdays, SHORT_WEEKDAYS)


def _format_ranges(values: Sequence[int], names: Sequence[object] = range(32)) -> list[str]:
    results = []
    for _, pairs in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [str(names[value]) for _, value in pairs]
        results += [f"{run[0]}..{run[-1]}"] if len(run) > 2 else run
    return results


def _split_range(text: str) -> tuple[str, str]:
    first, dots, last = text.partition("..")
    return first.strip(), (last if dots else first).strip()


def _parse_offset(end: str, text: str) -> Offset:
    match = _OFFSET.fullmatch(end)
    if not match:
        raise InputError(
            f"cannot read {text!r} as `over`; write previous, latest, a duration such as last 7d, "
            "an offset such as -1d, "
            "or a range such as -6d..0d (the units are m, h, d, w and mo)"
        )
    offset = Offset(int(match[1] + match[2]), cast(Unit, match[3]))
    _check_distance(offset.count, offset.unit, text)
    return offset


def _parse_lookback(duration: str, text: str) -> Lookback:
    months = re.fullmatch(r"(0*[1-9][0-9]{0,9})\s*(?:mo|months?)", duration)
    lookback = Lookback(int(months[1]), "mo") if months else Lookback(*parse_span(duration))
    _check_distance(lookback.length, lookback.unit, text)
    return lookback


def _check_distance(count: int, unit: Unit, text: str) -> None:
    if abs(count) > _MAX_YEARS * _MAX_UNITS_PER_YEAR[unit]:
        raise InputError(f"{text!r} reaches more than {_MAX_YEARS} years away; check its number and unit")


def _is_always_reversed(first: Offset, last: Offset) -> bool:
    """Return whether `first` is after `last` on every date. `0mo..-1d` is reversed only on the first of a month."""
    if first.unit == last.unit:
        return first.count > last.count
    if (
        first.count >= 0 > last.count
        and _MAX_UNIT_SECONDS[first.unit] <= _MAX_UNIT_SECONDS[last.unit]
        and first.unit != "w"
    ):
        return True  # Such as `0d..-1mo`: today never starts before this month does.
    earliest_start = min((first.count - 1) * size[first.unit] for size in (_MIN_UNIT_SECONDS, _MAX_UNIT_SECONDS))
    latest_end = max((last.count + 1) * size[last.unit] for size in (_MIN_UNIT_SECONDS, _MAX_UNIT_SECONDS))
    return earliest_start >= latest_end


def _parse_values(items: Sequence[str], known: Mapping[str, int], key: str, expected: str) -> tuple[int, ...]:
    if not items:
        raise InputError(f"`{key}` is empty, so it would never match; remove it, or write {expected}")
    cycle = list(dict.fromkeys(known.values()))
    values: set[int] = set()
    for item in items:
        ends = _split_range(item.lower())
        if not all(end in known for end in ends):
            raise InputError(f"cannot read {item!r} in `{key}`; write {expected}")
        first, last = (cycle.index(known[end]) for end in ends)
        covered = cycle[first : last + 1] if first <= last else cycle[first:] + cycle[: last + 1]
        values.update(value for value in covered if value != LAST_DAY or "last" in ends)
    return tuple(sorted(values))
