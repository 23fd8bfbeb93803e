"""Builds the business calendars of the top-level `calendars`."""

from tidegate.dependency.rule_syntax import parse_weekdays
from tidegate.scheduler.loader import scalar_parsers as v
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.schedule_builder import parse_fixed_range
from tidegate.scheduler.loader.value_types import INVALID, Fields, Key, ListOf, MappingType, Scalar
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.business_calendar import BusinessCalendar
from tidegate.signals.time.wall_time import DAY, to_date
lazy from tidegate.signals.schedule.holiday_sources import load_holidays

MAX_CALENDAR_DATES = 5000


def _parse_weekend(items: list[str]) -> tuple[int, ...]:
    weekend = parse_weekdays(items, "weekend") if items else ()
    if len(weekend) == 7:
        raise InputError("all seven days are closed, so no job could fire; remove at least one")
    return weekend


def _parse_day(text: str) -> int:
    first, last = parse_fixed_range(text.strip(), "UTC")
    if last - first + 1 != DAY:
        raise InputError(f"{quote_value(text)} is not one day; write a date such as 2026-12-24")
    return first // DAY


def _parse_day_range(text: str) -> range:
    first, separator, last = text.partition("..")
    if days := range(_parse_day(first), _parse_day(last if separator else first) + 1):
        return days
    raise InputError(f"the range {quote_value(text)} runs backwards; swap its dates")


def _merge_day_ranges(ranges: list[range]) -> tuple[int, ...]:
    if (day_count := sum(map(len, ranges))) > MAX_CALENDAR_DATES:
        raise InputError(f"{day_count:,} dates are more than the limit of {MAX_CALENDAR_DATES:,}; remove some")
    return tuple(sorted({*days for days in ranges}))


_DATES = ListOf(Scalar(_parse_day_range, {"type": ["string", "integer"]}), _merge_day_ranges)
_HOLIDAYS = Scalar(lambda text: load_holidays(text), {"type": "string", "examples": ["US", "US-NY", "NYSE"]})

CALENDAR = MappingType(
    "calendar",
    {
        "holidays": Key(_HOLIDAYS, "A country, a subdivision or a market, whose holidays are closed. Default: none."),
        "weekend": Key(ListOf(v.TEXT, _parse_weekend), "The weekdays that are closed. Default [sat, sun]."),
        "closed": Key(_DATES, "More closed dates, or ranges such as 2026-12-24..2026-12-31."),
        "open": Key(_DATES, "Dates that are business days even if they are a holiday or in the weekend."),
    },
    hints=dict.fromkeys(("country", "market", "subdivision"), "did you mean 'holidays'?"),
)


def build_calendars(root: Fields, diagnostics: DiagnosticCollector) -> dict[str, BusinessCalendar]:
    """Return the calendars by name. One with errors lacks its invalid keys, so that its jobs are still checked."""
    calendars = {}
    for name, fields in root.values.get("calendars", {}).items():
        calendar = calendars[name] = BusinessCalendar(name, **({} if fields is INVALID else fields.values))
        if conflicts := set(calendar.closed) & set(calendar.open):
            message = f"the calendar {quote_value(name)} has {to_date(min(conflicts))} in both `closed` and `open`"
            diagnostics.add_error(fields.nodes["open"], message, "remove it from one")
    return calendars
