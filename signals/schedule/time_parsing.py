"""Parses times and instance IDs from user input. pendulum is slow to import, so it is imported on demand."""

import re
from math import floor
from zoneinfo import ZoneInfo

from tidegate.signals.errors import InputError
from tidegate.signals.schedule.description import explain_missing_instance
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.instance_ids import ID_FORMS, PERIOD_SECONDS, ParsedId, parse_id
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.time.calendar_units import compute_unit_range
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE, YEARS, get_first_day_of_month, get_month, to_day_number
from tidegate.signals.time.zone_offsets import ZoneOffsets, get_zone_offsets
lazy from tidegate.signals.time.date_formats import ParsedDate, parse_written_date

_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_ID = re.compile(r"(\d\d){3,4}|(\d\d){5,6}b?", re.ASCII)
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", re.ASCII)
_DATE_TIME = re.compile(
    r"(\d{4})([-/]?)(\d\d)\2(\d\d)[t ](\d(?=:)|\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,]\d+)?)?)?"
    r" ?(z|utc|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?",
    re.ASCII,
)
# As a month's ID, 260303 is March 2603, and `--to 260303` would silently mean "until now".
_SHORT_YEAR = re.compile(r"2[1-9](0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", re.ASCII)
_NUMERIC_DATE = re.compile(r"\d\d?([-/.])\d\d?\1(\d\d){1,2}\b", re.ASCII)


def parse_range(text: str, zone: ZoneInfo, now: float) -> tuple[int, int]:
    """Return the first and last second that `text` covers: an instance ID, a date or a date-time.

    For an hour or a day that a transition skips, the last second is just before the first.
    """
    offsets = get_zone_offsets(zone)
    normalized = " ".join(text.lower().split())
    if normalized == "now":
        return floor(now), floor(now)
    if normalized in _DAYS_FROM_TODAY:
        start, end = compute_unit_range(zone, floor(now), _DAYS_FROM_TODAY[normalized], "d")
        return start, end - 1
    if match := _DATE_TIME.fullmatch(normalized):
        instant = _parse_instant(match, offsets, text)
        return instant, instant
    if _SHORT_YEAR.fullmatch(normalized):
        raise InputError(f"{text!r} is ambiguous, as it may be a day or a month: write it as YYYY-MM-DD or YYYY-MM")
    if match := _DATE.fullmatch(normalized):
        normalized = "".join(part.zfill(2) for part in match.groups() if part)
    if parsed := parse_id(normalized):
        start, end = (
            _get_second_fold_range(parsed, offsets, text) if parsed.fold else _get_first_fold_range(parsed, offsets)
        )
        return start, end - 1
    if not _ID.fullmatch(normalized) and not normalized.isdigit() and (parsed_date := parse_written_date(text, zone)):
        return _get_date_range(parsed_date, offsets, text)
    if _ID.fullmatch(normalized) or _NUMERIC_DATE.match(normalized):
        raise _build_invalid_time_error(text)
    raise InputError(
        f"{text!r} is not a time: use an instance ID (2026030314), a date (2026-03-03, 3 Mar 2026, today) "
        "or a date-time (2026-03-03T14:00)"
    )


def find_instance(timeline: Timeline, text: str, now: float) -> Instance:
    """Return the instance with the ID `text`, else the only one whose boundary or fire time `text` covers."""
    if instance := timeline.find_by_id(text.strip().lower()):
        return instance
    format_hint = f"this job's IDs have the form {ID_FORMS[timeline.period]}"
    try:
        first, last = parse_range(text, timeline.zone, now)
    except InputError as error:
        raise InputError(f"{error}; {format_hint}, such as {timeline.find_last_fired(now).id}") from None
    count = timeline.count_between(first, last)
    if count == 1:
        return timeline.find_at_or_after(first)
    if count == 0:
        if first == last and (fired := timeline.find_last_fired(first)).fires_at == first:
            return fired
        nearest = f"{timeline.find_before(first).id} and {timeline.find_after(last).id}"
        schedule, get_offset = timeline.get_schedule_at(first), timeline.get_offsets_at(first).get_offset
        reason = explain_missing_instance(schedule, first + get_offset(first), last + get_offset(last))
        if reason and schedule != timeline.schedule:
            reason = f"under the schedule of that time, which a later edit does not change, {reason}"
        raise InputError(f"there is no instance {text!r}: {reason or format_hint}, and the nearest are {nearest}")
    raise InputError(
        f"{text!r} covers {count} instances, {timeline.find_at_or_after(first).id} "
        f"to {timeline.find_at_or_before(last).id}: "
        f"name one ({format_hint}), or use --from and --to"
    )


def _parse_instant(match: re.Match[str], offsets: ZoneOffsets, text: str) -> int:
    # Not a lazy import: freezegun would resolve that, and pendulum would then subclass its fake `datetime`.
    import pendulum

    year, _, month, day, hour, minute, second, offset = match.groups()
    suffix = "Z" if offset in (None, "z", "utc") else offset
    try:
        parsed = pendulum.parse(f"{year}-{month}-{day}T{hour:0>2}:{minute or '00'}:{second or '00'}{suffix}")
    except ValueError:
        raise _build_invalid_time_error(text) from None
    if not isinstance(parsed, pendulum.DateTime) or parsed.year not in YEARS:
        raise _build_invalid_time_error(text)
    # With no offset it was read as UTC, which gives the wall time.
    return parsed.int_timestamp if offset else offsets.find_first_instant(parsed.int_timestamp)


def _get_date_range(parsed_date: ParsedDate, offsets: ZoneOffsets, text: str) -> tuple[int, int]:
    value = parsed_date.value
    if value.year not in YEARS:
        raise _build_invalid_time_error(text)
    wall_time = to_day_number(value.year, value.month, value.day) * DAY
    if parsed_date.precision != "time":
        start, end = _get_first_fold_range(ParsedId(parsed_date.precision, wall_time, False), offsets)
        return start, end - 1
    wall_time += value.hour * HOUR + value.minute * MINUTE + value.second
    instant = floor(value.timestamp()) if value.tzinfo else offsets.find_first_instant(wall_time)
    return instant, instant


def _get_first_fold_range(parsed: ParsedId, offsets: ZoneOffsets) -> tuple[int, int]:
    period, wall_time, _ = parsed
    next_wall_time = (
        get_first_day_of_month(get_month(wall_time // DAY) + 1) * DAY
        if period == "month"
        else wall_time + PERIOD_SECONDS[period]
    )
    start, end = offsets.find_first_instant(wall_time), offsets.find_first_instant(next_wall_time)
    if period in ("minute", "hour"):  # times after a backward transition belong to the `b` IDs
        end = next(
            (item.at for item in offsets.list_transitions(start + 1, end) if item.after < item.before),
            end,
        )
    return start, end


def _get_second_fold_range(parsed: ParsedId, offsets: ZoneOffsets, text: str) -> tuple[int, int]:
    for transition in offsets.list_transitions(parsed.wall - 2 * DAY, parsed.wall + 2 * DAY):
        start = parsed.wall - transition.after
        start, end = max(start, transition.at), start + PERIOD_SECONDS[parsed.period]
        if start < min(end, transition.repeat_ends):
            return start, end
    raise InputError(f"{text!r} does not exist: that time is not repeated in {offsets.zone.key}, so remove the b")


def _build_invalid_time_error(text: str) -> InputError:
    return InputError(
        f"{text!r} does not exist: check the month, day and time, and use a year from {YEARS[0]} to {YEARS[-1]}"
    )
