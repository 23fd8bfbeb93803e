"""Finds valid cron expressions that rarely mean what they do."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tidegate.signals.schedule.cron import parse_cron, parse_field_values, split_fields

_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_WEEKS_OF_MONTH = {"1-7": "#1", "8-14": "#2", "15-21": "#3", "22-28": "#4"}


class CronWarning(NamedTuple):
    """What a cron does, and the form that does what was probably meant."""

    message: str
    fix: str


@lru_cache(maxsize=16384)
def find_cron_warnings(cron: str) -> tuple[CronWarning, ...]:
    """Return the warnings for the valid expression `cron`."""
    return (*_check_steps(cron), *_check_day_fields(cron))


def _check_steps(cron: str) -> Iterator[CronWarning]:
    """Yield a warning for each `*/N` whose fires are not N apart, because the count restarts in every larger unit."""
    for index, (unit, larger_unit, cycle) in enumerate(
        (("minute", "hour", 60), ("hour", "day", 24), ("day", "month", 1))
    ):
        field = split_fields(cron)[index]
        if (match := re.fullmatch(r"\*/(\d+)", field)) and cycle % (step := int(match[1])):
            values = ",".join(map(str, parse_field_values(index, field)))
            fix = f"replace `cron` with `every: {step}{unit[0]}` and a `start`"
            if unit != "day" or parse_cron(cron).weekday_field == "*":  # else a list would change how the days combine
                fix += f"; to keep these times, write {values} for {field}"
            yield CronWarning(
                f"cron {cron!r} does not fire every {step} {unit}s: {field} restarts in each {larger_unit}, "
                f"so it matches only {unit} {values}",
                fix,
            )


def _check_day_fields(cron: str) -> Iterator[CronWarning]:
    if parse_cron(cron).day_field.startswith("*") or parse_cron(cron).weekday_field.startswith("*"):
        return
    minute, hour, day, month, weekday = split_fields(cron)
    weekdays = parse_field_values(4, weekday)
    is_plain = not re.search(r"[#l]", weekday)
    if is_plain and day in _WEEKS_OF_MONTH:
        terms = ",".join(_WEEKDAYS[value % 7] + _WEEKS_OF_MONTH[day] for value in weekdays)
        fix = f'to require both, write cron: "{minute} {hour} * {month} {terms}"'
    elif is_plain and (weekend := [name for value, name in enumerate(_WEEKDAYS) if value not in weekdays]):
        fix = (
            f'to require both, write cron: "{minute} {hour} {day} {month} *" '
            f"with a `calendar` that has weekend: [{', '.join(weekend)}]"
        )
    else:
        fix = "write * in one of the two fields"
    yield CronWarning(
        f"cron {cron!r} restricts both day fields, so it fires when either matches: on day {day} of the month, "
        f"and also on weekday {weekday}",
        fix,
    )
