"""Text that describes a schedule, and why it has no instance at some time."""

from tidegate.signals.schedule.instance import Schedule
from tidegate.signals.schedule.instance_ids import PERIOD_SECONDS
from tidegate.signals.time.wall_time import DAY, to_date


def format_schedule(schedule: Schedule) -> str:
    """Return `schedule` without its zone, such as `0 6 * * * on business day 3 of nyse` or `every 90m`."""
    text = schedule.cron or (f"every {schedule.every}" if schedule.every else f"each {schedule.period}")
    return f"{text} {format_business_days(schedule)}".rstrip()


def format_business_days(schedule: Schedule) -> str:
    """Return the days that the calendar of `schedule` allows, or "" if it has no calendar."""
    if schedule.calendar is None:
        return ""
    if schedule.business_day is None:
        return f"on business days of {schedule.calendar.name}"
    day = "the last business day" if schedule.business_day == -1 else f"business day {schedule.business_day}"
    return f"on {day} of {schedule.calendar.name}"


def explain_missing_instance(schedule: Schedule, first_wall_time: int, last_wall_time: int) -> str | None:
    """Return how `calendar` or `every` excludes the wall times in the range, or None if `schedule` has neither."""
    day = first_wall_time // DAY
    is_one_day = day == last_wall_time // DAY and PERIOD_SECONDS[schedule.period] <= DAY
    if schedule.calendar and is_one_day and (reason := schedule.calendar.find_closure_reason(day)):
        return f"{to_date(day)} is closed in the calendar {schedule.calendar.name}, as {reason}"
    if schedule.every:
        return f"the job fires every {schedule.every}, counted from its `start`"
    return f"the job's schedule is {format_schedule(schedule)}" if schedule.calendar else None
