"""Compares a cron expression's meaning in Tidegate with its meaning in Debian's cron."""

import re
from collections.abc import Iterator

from tidegate.signals.schedule.cron import parse_cron
from tidegate.signals.time.wall_time import to_day_number

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
# Each field's name, lowest and highest value, and value names.
_FIELDS = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day of month", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("day of week", 0, 7, _WEEKDAYS),
)
_TERM = re.compile(r"(?:\*|(?P<first>[a-z0-9]++)(?:-(?P<last>[a-z0-9]++)|(?![-/])))(?:/(?P<step>[a-z0-9]*+))?")
_SAMPLE_DAYS = to_day_number(2024, 1, 1), to_day_number(2025, 12, 31)


def describe_differences(cron: str) -> Iterator[str]:
    """Yield a note for each field of `cron`, a valid expression, that Debian's cron rejects or reads differently."""
    if cron.startswith("@"):
        return
    for index, field in enumerate(cron.split()):
        name, lowest, highest, value_names = _FIELDS[index]
        subject = f"the {name} `{field}`"
        values = _parse_debian_field(field, lowest, highest, value_names)
        if values is None:
            yield f"{subject} works here, but Debian's cron refuses it, and ignores a crontab that contains it"
        elif not values:
            yield f"{subject} wraps around here, but matches nothing in Debian's cron: check that the job should run"
        elif _get_matches(index, field) != _get_matches(index, value_list := ",".join(map(str, sorted(values)))):
            yield f"{subject} means `{value_list}` to Debian's cron, but not here: write that to keep the same times"


def _parse_debian_field(field: str, lowest: int, highest: int, value_names: tuple[str, ...]) -> set[int] | None:
    """Return None for a syntax error. A descending range is empty, and text after a complete term is ignored."""
    numbers = {name: str(number) for number, name in enumerate(value_names, lowest)}
    values: set[int] = set()
    for term in field.split(","):
        if not (match := _TERM.match(term)):
            return None
        ends = match["first"] or str(lowest), match["last"] or match["first"] or str(highest)
        try:
            first, last = (int(numbers.get(end, end)) for end in ends)
            values.update(range(first, last + 1, int("1" if match["step"] is None else match["step"])))
        except ValueError:
            return None
        if not (lowest <= first <= highest and lowest <= last <= highest):
            return None
        if match.end() < len(term):
            break
    return values


def _get_matches(index: int, field: str) -> object:
    cron = parse_cron(" ".join(field if position == index else "*" for position in range(len(_FIELDS))))
    return cron.minutes, cron.hours, cron.list_days(*_SAMPLE_DAYS)
