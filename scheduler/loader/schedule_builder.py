"""Builds a job's schedule, its bounds such as `start` and `end`, and its `recheck` delays."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace
from yaml import Node

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.value_types import Fields
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.business_calendar import BusinessCalendar, list_business_days
from tidegate.signals.schedule.cron import parse_cron
from tidegate.signals.schedule.cron_warnings import find_cron_warnings
from tidegate.signals.schedule.instance import FireInterval, Period, Schedule
from tidegate.signals.schedule.time_parsing import parse_range
from tidegate.signals.schedule.validation import make_schedule
from tidegate.signals.time.calendar_units import Unit, compute_unit_range
from tidegate.signals.time.wall_time import DAY, MINUTE, get_first_day_of_month, get_month, to_date
from tidegate.signals.time.zone_names import load_zone
from tidegate.signals.time.zone_offsets import get_zone_offsets
lazy from tidegate.signals.schedule.holiday_sources import has_complete_data

TRIGGER_KEYS = ("cron", "every")
MAX_RECHECK_COUNT = 24
MAX_RECHECK_DAYS = 366
_CHECKED_MONTH_COUNT = 24
_PERIOD_UNITS: dict[Period, Unit] = {"minute": "m", "hour": "h", "day": "d", "month": "mo"}
_REFERENCE_TIMES = (1_000_000_000, 1_500_000_000)


class ScheduleBuilder:
    """Builds schedules against the file's calendars, and reports each warning once, however many jobs inherit it."""

    def __init__(self, calendars: Mapping[str, BusinessCalendar], now: float, diagnostics: DiagnosticCollector) -> None:
        self._calendars = calendars
        self._now = now
        self._diagnostics = diagnostics
        self._reported_warnings: set[tuple[Node, str]] = set()

    def check_shared_keys(self, fields: Fields, zone: str) -> None:
        """Report the errors in inherited schedule keys that no other key of a job could correct."""
        self._find_calendar(fields)
        if "cron" in fields.values:
            period = fields.values.get("period")
            try:
                # A job's `business_day` may reduce a daily cron to one fire in a month.
                make_schedule(fields.values["cron"], "day" if period == "month" else period, zone)
            except InputError as error:
                self._diagnostics.add_error(fields.nodes["cron"], str(error))

    def build_schedule(self, job: Fields, zone: str) -> Schedule | None:
        """Return the job's schedule in `zone`, or None after reporting that it is missing or invalid."""
        cron, period, business_day = (job.values.get(key) for key in ("cron", "period", "business_day"))
        calendar = self._find_calendar(job)
        node = next((job.nodes[key] for key in (*TRIGGER_KEYS, "period") if key in job.nodes), None)
        if node is None:
            fix = 'add cron: "0 2 * * *", `every: 90m` with a `start`, or `period: day` if it never fires by itself'
            self._diagnostics.add_error(job.node, "it has no schedule", fix)
            return None
        if all(key in job.nodes for key in TRIGGER_KEYS):
            self._diagnostics.add_error(job.nodes["every"], "it has both `cron` and `every`", "remove one")
            return None
        if job.is_invalid(*TRIGGER_KEYS, "business_day") or ("calendar" in job.nodes and calendar is None):
            return None
        every = self._build_interval(job, zone) if "every" in job.values else None
        if every is None and ("every" in job.values or (cron is None and period is None)):
            return None
        try:
            schedule = make_schedule(cron, period, zone, every, calendar, business_day)
        except InputError as error:
            self._diagnostics.add_error(node, str(error))
            return None
        for key, message, fix in (
            *_iter_warnings(schedule, self._now),
            *_iter_holiday_warnings(schedule, job, self._now),
        ):
            if (job.nodes[key], message) not in self._reported_warnings:
                self._reported_warnings.add((job.nodes[key], message))
                self._diagnostics.add_warning(job.nodes[key], message, fix)
        return None if job.is_invalid("period", "timezone") else schedule

    def _find_calendar(self, fields: Fields) -> BusinessCalendar | None:
        name = fields.values.get("calendar")
        if name is not None and name not in self._calendars:
            default_fix = f"declare it at the top of the main file, as in calendars: {{{name}: {{holidays: US}}}}"
            fix = self._diagnostics.suggest_fix(name, self._calendars, default_fix)
            self._diagnostics.add_error(fields.nodes["calendar"], f"unknown calendar {quote_value(name)}", fix)
        return None if name is None else self._calendars.get(name)

    def _build_interval(self, job: Fields, zone: str) -> FireInterval | None:
        """Return `every` with the phase of `start`, or None if that is missing or invalid."""
        if "start" not in job.nodes:
            message = "`every` is counted from `start`, and the job has none"
            self._diagnostics.add_error(
                job.nodes["every"], message, "add the first fire, as in start: 2026-01-01T06:00"
            )
        try:
            start = parse_fixed_range(job.values["start"], zone)[0]
        except KeyError, InputError:  # `build_bounds` reports an invalid `start`
            return None
        every: FireInterval = job.values["every"]
        wall_time = _find_written_wall_time(job.values["start"], zone, start)
        if wall_time % MINUTE:
            self._diagnostics.add_error(job.nodes["start"], "`every` fires on whole minutes", "remove the seconds")
            return None
        return replace(every, phase=(start if every.is_elapsed else wall_time) % every.seconds)


def _find_written_wall_time(text: str, zone: str, instant: int) -> int:
    """Return the wall time of `text`, which denotes `instant`. It is the written one even if `zone` skips it."""
    offsets = get_zone_offsets(load_zone(zone))
    with suppress(InputError):
        if offsets.find_first_instant(wall_time := parse_fixed_range(text, "UTC")[0]) == instant:
            return wall_time
    return instant + offsets.get_offset(instant)


def _iter_warnings(schedule: Schedule, now: float) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the message and the fix of each warning about `schedule`."""
    for message, fix in find_cron_warnings(schedule.cron) if schedule.cron else ():
        yield "cron", message, fix
    calendar, business_day = schedule.calendar, schedule.business_day
    if calendar is None:
        return
    if business_day is None:
        if schedule.cron and schedule.period in ("day", "month") and _is_monthly_cron(schedule.cron):
            message = f"cron {schedule.cron!r} does not fire in a month in which its day is closed"
            yield "calendar", message, "to fire in every month, write * in both day fields and add `business_day: 1`"
        return
    first_month = get_month(int(now) // DAY)
    for month in range(first_month, first_month + _CHECKED_MONTH_COUNT):
        first, end = get_first_day_of_month(month), get_first_day_of_month(month + 1)
        if not list_business_days(calendar, first, end - 1, business_day):
            message = f"{to_date(first):%Y-%m} has fewer than {abs(business_day)} business days, so it has no instance"
            yield "business_day", message, "count from the other end of the month: 1 is the first, and -1 the last"
            return


def _iter_holiday_warnings(schedule: Schedule, job: Fields, now: float) -> Iterator[tuple[str, str, str]]:
    """Yield a warning if the holiday data lacks the job's first or last year. Without `end`, that is next year."""
    if not (schedule.calendar and (holidays := schedule.calendar.holidays)):
        return
    years = {}
    for key in job.values.keys() & {"start", "end"}:
        with suppress(InputError):  # `build_bounds` reports it
            years[key] = to_date(parse_fixed_range(job.values[key], "UTC")[key == "end"] // DAY).year
    current_year = to_date(int(now) // DAY).year
    first_year = years.get("start", min(current_year, years.get("end", current_year)))
    for year in (first_year, years.get("end", max(first_year, current_year + 1))):
        if not has_complete_data(holidays.source, year):
            message = f"the holidays of {holidays.source} are missing or incomplete in {year}, so it would fire on them"
            fix = "narrow `start` and `end`, upgrade the `holidays` package, or list all holidays in `closed` instead"
            yield "calendar", message, fix
            return


def _is_monthly_cron(cron: str) -> bool:
    return max(parse_cron(cron).count_days_per_month()) == 1


def align_start(schedule: Schedule | None, start: int | None) -> int | None:
    """Return `start`, moved back to its instance's boundary if it is the first fire of an `every`."""
    if schedule is None or schedule.every is None or start is None:
        return start
    return compute_unit_range(load_zone(schedule.timezone), start, 0, _PERIOD_UNITS[schedule.period])[0]


def build_bounds(job: Fields, zone: str, diagnostics: DiagnosticCollector) -> tuple[int | None, int | None]:
    """Return the job's `start` and `end` as instants. A missing or invalid bound is None."""
    start, end = build_bound(job, "start", zone, diagnostics), build_bound(job, "end", zone, diagnostics)
    if start is not None and end is not None and end < start:
        diagnostics.add_error(job.nodes["end"], "`end` is before `start`, so the job has no instances", "swap them")
        return None, None
    return start, end


def build_bound(job: Fields, key: str, zone: str, diagnostics: DiagnosticCollector) -> int | None:
    """Return the first instant of the time in `key`, or the last for `end`. Return None if it is missing or invalid."""
    try:
        return parse_fixed_range(job.values[key], zone)[key == "end"] if key in job.values else None
    except InputError as error:
        diagnostics.add_error(job.nodes[key], f"{key}: {error}")
        return None


def parse_recheck_delays(delays: list[float]) -> tuple[float, ...]:
    """Return the distinct `delays` in ascending order, or raise InputError if they exceed a limit."""
    if len(delays) > MAX_RECHECK_COUNT:
        raise InputError(f"{len(delays)} delays are more than the limit of {MAX_RECHECK_COUNT}; remove some")
    if max(delays, default=0) > MAX_RECHECK_DAYS * 86400:
        raise InputError(f"a delay is longer than the limit of {MAX_RECHECK_DAYS}d; use `rerun` for older windows")
    return tuple(sorted(set(delays)))


@lru_cache(maxsize=4096)
def parse_fixed_range(text: str, zone: str) -> tuple[int, int]:
    """Return the time range of `text` in `zone`. Raise InputError if it depends on the current time."""
    first_range, second_range = (parse_range(text, load_zone(zone), now) for now in _REFERENCE_TIMES)
    if first_range != second_range:
        raise InputError(
            f"{quote_value(text)} would move each time that the file is read; write a date such as 2026-03-03"
        )
    return first_range
