"""Validates the keys of a job's schedule."""

from functools import lru_cache
from typing import get_args

from msgspec.structs import replace

from tidegate.signals.errors import InputError
from tidegate.signals.schedule.business_calendar import BusinessCalendar
from tidegate.signals.schedule.cron import Cron, parse_cron
from tidegate.signals.schedule.description import format_schedule
from tidegate.signals.schedule.elapsed_fire_times import create_generator
from tidegate.signals.schedule.instance import FireInterval, Period, Schedule
from tidegate.signals.schedule.instance_ids import PERIOD_SECONDS
from tidegate.signals.time.durations import parse_span
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE, to_day_number
from tidegate.signals.time.zone_names import find_zone

_PERIODS: tuple[Period, ...] = get_args(Period)  # shortest first
_STABLE_ZONE_RULES_RANGE = to_day_number(2101, 1, 1) * DAY, to_day_number(2129, 1, 1) * DAY
# A schedule must fire within the holiday data, and also after it, where only the weekend is closed.
_CALENDAR_SAMPLE_YEARS = range(2030, 2058), range(2101, 2129)
_UNIT_SECONDS = {"m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MAX_INTERVAL_DAYS = 366


@lru_cache(maxsize=16384)
def make_schedule(
    cron: str | None,
    period: str | None,
    timezone: str,
    every: FireInterval | None = None,
    calendar: BusinessCalendar | None = None,
    business_day: int | None = None,
) -> Schedule:
    """Return the schedule, inferring `period` if it is None. Raise InputError if it is invalid."""
    zone = find_zone(timezone)
    if business_day is not None:
        _check_business_day(cron, every, calendar)
    if every is not None:
        schedule = _make_interval_schedule(every, period, zone)
    elif cron is not None:
        schedule = _make_cron_schedule(cron, period, zone, fires_monthly=business_day is not None)
    elif period is not None:
        schedule = Schedule(None, _find_period(period), zone)
    else:
        raise InputError('a job needs a `cron`, such as "0 2 * * *", or a `period`, such as day')
    # A month that never fires has no fire day that could be closed.
    if calendar is None or (schedule.period == "month" and not schedule.has_fires and business_day is None):
        return schedule
    schedule = replace(schedule, calendar=calendar, business_day=business_day)
    if not all(_has_fire_within(schedule, years) for years in _CALENDAR_SAMPLE_YEARS):
        raise InputError(
            f"the schedule {format_schedule(schedule)!r} never fires, or only on `open` dates: "
            "choose days that the calendar does not close"
        )
    return schedule


def parse_interval(text: str) -> FireInterval:
    """Return the value of `every`, with the phase 0. Raise InputError if it is invalid."""
    count, unit = parse_span(text)
    if count * _UNIT_SECONDS[unit] > _MAX_INTERVAL_DAYS * DAY:
        raise InputError(f"{text!r} is longer than the limit of {_MAX_INTERVAL_DAYS}d: use a `cron`, such as @yearly")
    return FireInterval(count * _UNIT_SECONDS[unit], 0, is_elapsed=unit in ("m", "h"))


def _check_business_day(cron: str | None, every: FireInterval | None, calendar: BusinessCalendar | None) -> None:
    if calendar is None:
        raise InputError(
            "`business_day` needs a `calendar`: for Monday to Friday, declare calendars: {weekdays: {}} "
            "and add `calendar: weekdays`"
        )
    if every is not None:
        raise InputError('`business_day` cannot be combined with `every`: use a cron such as "0 6 * * *"')
    if cron is not None and not parse_cron(cron).day_field == parse_cron(cron).weekday_field == "*":
        raise InputError(
            f'`business_day` selects the day, so cron {cron!r} must have * in both day fields, as in "0 6 * * *"'
        )


def _has_fire_within(schedule: Schedule, years: range) -> bool:
    generator = create_generator(schedule)
    return any(
        generator.count_within(to_day_number(year, 1, 1) * DAY, to_day_number(year + 1, 1, 1) * DAY) for year in years
    )


def _make_interval_schedule(every: FireInterval, period: str | None, zone: str) -> Schedule:
    inferred = next(name for name in reversed(_PERIODS[:-1]) if not every.seconds % PERIOD_SECONDS[name])
    selected = inferred if period is None else _find_period(period)
    if every.seconds < PERIOD_SECONDS[selected]:
        raise InputError(
            f"`every: {every}` can fire twice in one {selected}, and those fires would share an ID: "
            f"use `period: {inferred}`, or a longer interval"
        )
    return Schedule(None, selected, zone, every=every)


def _make_cron_schedule(cron: str, period: str | None, zone: str, fires_monthly: bool) -> Schedule:
    cron = " ".join(cron.split())
    parsed = parse_cron(cron)
    inferred = _infer_period(parsed)
    selected = inferred if period is None else _find_period(period)
    is_too_long = _PERIODS.index(selected) > _PERIODS.index(inferred)
    if is_too_long and not (inferred == "day" and (fires_monthly or max(parsed.count_days_per_month()) == 1)):
        raise InputError(
            f"cron {cron!r} can fire twice in one {selected}, and those fires would share an ID: "
            f"use `period: {inferred}`, or a cron that fires once in each {selected}"
        )
    schedule = Schedule(cron, selected, zone)
    if _is_always_skipped(parsed, schedule):
        raise InputError(f"cron {cron!r} never fires in {zone}, where the clock skips that time: choose another hour")
    return schedule


def _is_always_skipped(cron: Cron, schedule: Schedule) -> bool:
    may_be_skipped = cron.follows_real_time and len(cron.months) <= 2 and max(cron.count_days_per_month()) == 1
    return may_be_skipped and create_generator(schedule).count_within(*_STABLE_ZONE_RULES_RANGE) == 0


def _infer_period(cron: Cron) -> Period:
    if len(cron.minutes) > 1:
        return "minute"
    return "hour" if len(cron.hours) > 1 else "day"


def _find_period(name: str) -> Period:
    for period in _PERIODS:
        if period == name:
            return period
    raise InputError(f"unknown period {name!r}: use minute, hour, day or month (a weekly cron has the period day)")
