"""Dates in any notation but ISO 8601, such as `3 Mar 2026` or `25.03.2026`.

dateparser returns its best guess. It is called once for each field order and language, so that the caller gets every
interpretation, and can reject a text that has several.
"""

import re
import threading
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from tidegate.signals.errors import InputError

_MAX_LENGTH = 100
_OTHER_LANGUAGES = "cs da de es fi fr hr id it ja ko nb nl pl pt ru sv tr uk zh"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)(?:s|r|rs|day|sday|nesday|rsday|urday)?\b")
_WORD = re.compile(r"[^\W\d_]{3}|[年년]")
# Each of these abbreviations names several offsets.
_AMBIGUOUS_ZONE = re.compile(r"\b(act|amt|ast|bst|cdt|cst|ect|gst|ist|sst)\b")
_TIME_AND_OFFSET = re.compile(r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[a-z]* ?[+-]\d\d?:?(?:\d\d)?(?![\d/.-]))?")
_parser_lock = threading.Lock()  # dateparser mutates its shared settings during a call


class ParsedDate(NamedTuple):
    value: datetime  # naive, unless the text has an offset
    precision: Literal["month", "day", "time"]

    def __str__(self) -> str:
        return self.value.isoformat()[: {"month": 7, "day": 10, "time": None}[self.precision]]


def parse_written_date(text: str, zone: ZoneInfo) -> ParsedDate | None:
    """Return the date in `text`, or None if there is none. Raise InputError if it is ambiguous."""
    normalized = " ".join(text.lower().split())
    abbreviation = _AMBIGUOUS_ZONE.search(normalized)
    candidates = find_candidate_dates(_AMBIGUOUS_ZONE.sub("", normalized))
    if not candidates:
        # 2024 is a leap year, so 29 February gets this message too.
        if not re.search(r"\d{4}", normalized) and any(
            date.precision == "day" for date in find_candidate_dates(f"{text} 2024")
        ):
            raise InputError(f"{text!r} has no year: add one, or write the date as YYYY-MM-DD")
        return None
    if len(candidates) > 1:
        choices = " or ".join(f"{date.value.day} {date.value:%B %Y} ({date})" for date in candidates)
        raise InputError(f"{text!r} is ambiguous, as it may be {choices}: write it as YYYY-MM-DD")
    (date,) = candidates
    weekday = _WEEKDAYS[date.value.weekday()]
    if (weekday_match := _WEEKDAY.search(normalized)) and not weekday.lower().startswith(weekday_match[1]):
        raise InputError(f"{text!r} names the wrong weekday: {date.value.date()} is a {weekday}")
    if abbreviation and date.value.tzinfo is None:
        return date._replace(value=_resolve_abbreviation(date.value, abbreviation[1].upper(), zone, text))
    return date


def find_candidate_dates(text: str) -> list[ParsedDate]:
    """Return the distinct interpretations of `text`, in English or else in the other supported languages."""
    numbers = re.findall(r"\d+", _TIME_AND_OFFSET.sub(" ", text))
    if len(text) > _MAX_LENGTH or not text.isprintable() or not numbers:
        return []
    has_full_year = any(len(number) == 4 for number in numbers)
    field_orders = ["YMD"] if len(numbers[0]) == 4 else ["DMY", "MDY"]
    if not has_full_year and re.match(r"\d\d[-/.]\d\d[-/.]\d\d\b", text):
        field_orders.append("YMD")
    candidates = _parse_in_languages(text, ["en"], field_orders, has_full_year)
    if not candidates and _WORD.search(text):
        candidates = _parse_in_languages(text, _OTHER_LANGUAGES.split(), field_orders, has_full_year)
    return [candidate for candidate in candidates if _matches_numbers(candidate, numbers)]


def _parse_in_languages(
    text: str, languages: Sequence[str], field_orders: Sequence[str], has_full_year: bool
) -> list[ParsedDate]:
    from dateparser.date import DateDataParser  # slow; not `lazy`, since freezegun resolves every lazy name

    settings: Any = {
        "PARSERS": ["absolute-time"],
        "REQUIRE_PARTS": ["month", "year"] if has_full_year else ["day", "month", "year"],
        "PREFER_DAY_OF_MONTH": "first",
        "RETURN_TIME_AS_PERIOD": True,
        "TIMEZONE": "UTC",
    }
    candidates: dict[ParsedDate, None] = {}
    for language in languages:
        for order in field_orders:
            try:
                with _parser_lock:
                    parser = DateDataParser([language], settings=settings | {"DATE_ORDER": order})
                    parsed = parser.get_date_data(text)
            except ValueError, OverflowError:
                continue
            if parsed.date_obj and parsed.period in ("month", "day", "time"):
                candidates[ParsedDate(parsed.date_obj, parsed.period)] = None
    return list(candidates)


def _matches_numbers(candidate: ParsedDate, numbers: Sequence[str]) -> bool:
    """Return False where dateparser has supplied a missing day, or swapped the fields of a year-first date."""
    value, input_numbers = candidate.value, [int(number) for number in numbers]
    if value.tzinfo is not None:
        return True
    if len(numbers[0]) == 4 and input_numbers[1:3] == [value.day, value.month] and value.day != value.month:
        return False
    return len(input_numbers) <= 2 if candidate.precision == "month" else value.day in input_numbers


def _resolve_abbreviation(wall_time: datetime, abbreviation: str, zone: ZoneInfo, text: str) -> datetime:
    for fold in (0, 1):
        if (local_time := wall_time.replace(tzinfo=zone, fold=fold)).tzname() == abbreviation:
            return local_time
    raise InputError(
        f"{text!r} is ambiguous, as several time zones use {abbreviation}, and {zone.key} does not on that date: "
        "write an offset such as +01:00"
    )
