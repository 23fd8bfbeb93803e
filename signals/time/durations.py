"""Parses and formats durations."""

import re
from typing import Literal

from tidegate.signals.errors import InputError
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE

_MILLISECONDS = {
    name: milliseconds
    for names, milliseconds in (
        ("ms msec msecs millisecond milliseconds", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 1000 * MINUTE),
        ("h hr hrs hour hours", 1000 * HOUR),
        ("d day days", 1000 * DAY),
        ("w wk wks week weeks", 7000 * DAY),
    )
    for name in names.split()
}
_VARIABLE_LENGTH_UNIT = re.compile(r"mos?|mon|months?|y|yrs?|years?")
_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+) *([a-z]+)[ ,]*", re.ASCII)
_NUMBER = re.compile(r"\d+(\.\d+)?", re.ASCII)
_MAX_LENGTH = 100
_MAX_DAYS = 36500


def parse_duration(text: str) -> float:
    """Return the number of seconds in `text`, such as `90m`, `1h30m` or `2 hours`."""
    normalized = " ".join(text.lower().split())
    if len(normalized) > _MAX_LENGTH:
        raise InputError(f"the duration is too long (over {_MAX_LENGTH} characters): use a form such as 1h30m")
    if normalized.startswith("-"):
        raise InputError(f"the duration {text!r} is negative: remove the minus sign")
    if _NUMBER.fullmatch(normalized):
        if float(normalized) == 0:
            return 0.0
        raise InputError(f"the duration {text!r} has no unit: write {normalized}s, {normalized}m or {normalized}h")
    if not normalized or _PART.sub("", normalized):
        raise InputError(f"{text!r} is not a duration: give each number a unit, as in 30s, 1h30m or 2d")
    milliseconds = 0.0
    for number, unit in _PART.findall(normalized):
        if _VARIABLE_LENGTH_UNIT.fullmatch(unit):
            raise InputError(f"the duration {text!r} is not fixed, as months and years vary: use days, such as 30d")
        if unit not in _MILLISECONDS:
            raise InputError(f"the duration {text!r} has the unknown unit {unit!r}: use ms, s, m, h, d or w")
        milliseconds += float(number) * _MILLISECONDS[unit]
    if milliseconds > _MAX_DAYS * DAY * 1000:
        raise InputError(f"the duration {text!r} is too long: the maximum is {_MAX_DAYS}d")
    return round(milliseconds / 1000, 9)


def parse_span(text: str) -> tuple[int, Literal["m", "h", "d", "w"]]:
    """Return the positive duration `text` as a count and a unit.

    The unit is `d` or `w`, which count calendar days, only if `text` is a whole number of days and has no shorter unit.
    """
    seconds = parse_duration(text)
    if not seconds or seconds % MINUTE:
        raise InputError(f"the duration {text!r} must be a whole number of minutes, and at least 1m")
    shortest_unit = min(_MILLISECONDS[unit] for _, unit in _PART.findall(" ".join(text.lower().split()))) // 1000
    if shortest_unit > DAY and not seconds % (7 * DAY):
        return int(seconds // (7 * DAY)), "w"
    if shortest_unit >= DAY and not seconds % DAY:
        return int(seconds // DAY), "d"
    return (int(seconds // MINUTE), "m") if seconds % HOUR else (int(seconds // HOUR), "h")


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded to at most two units, such as `1h30m`, `2.5s` or `40ms`."""
    if seconds < 0:
        return "-" + format_duration(-seconds)
    if 0 < round(seconds * 1000) < 1000:
        return f"{round(seconds * 1000)}ms"
    if round(seconds, 1) < MINUTE:
        return f"{round(seconds, 1):g}s"
    if round(seconds) < HOUR:
        return _format_two_units(round(seconds), 60, "m", "s")
    if round(seconds / MINUTE) < DAY // MINUTE:
        return _format_two_units(round(seconds / MINUTE), 60, "h", "m")
    return _format_two_units(round(seconds / HOUR), 24, "d", "h")


def _format_two_units(amount: int, ratio: int, large_unit: str, small_unit: str) -> str:
    large, small = divmod(amount, ratio)
    return f"{large}{large_unit}{small}{small_unit}" if small else f"{large}{large_unit}"
