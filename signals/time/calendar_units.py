"""Calendar units counted from a boundary, as in `over: -1d` and `over: last 7d`."""

from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo

from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE, get_first_day_of_month, get_month, get_weekday
from tidegate.signals.time.zone_offsets import ZoneOffsets, get_zone_offsets

Unit = Literal["m", "h", "d", "w", "mo"]


def compute_unit_range(zone: ZoneInfo, boundary: int, count: int, unit: Unit) -> tuple[int, int]:
    """Return the [start, end) of the unit that is `count` units from the one that contains `boundary`.

    Hours and minutes are elapsed time. Days start at their first instant, and weeks on Monday.
    """
    offsets = get_zone_offsets(zone)
    wall_time = boundary + offsets.get_offset(boundary)
    if unit == "m" or unit == "h":
        length = MINUTE if unit == "m" else HOUR
        start = boundary - wall_time % length + count * length
        return start, start + length
    day = wall_time // DAY
    if boundary >= _get_day_start(offsets, day + 1):  # a transition moved the clock back across midnight
        day += 1
    if unit == "d":
        start_day, end_day = day + count, day + count + 1
    elif unit == "w":
        start_day = day - get_weekday(day) + 7 * count
        end_day = start_day + 7
    else:
        month = get_month(day) + count
        start_day, end_day = get_first_day_of_month(month), get_first_day_of_month(month + 1)
    return _get_day_start(offsets, start_day), _get_day_start(offsets, end_day)


def subtract_units(zone: ZoneInfo, instant: int, count: int, unit: Unit) -> int:
    """Return the instant that is `count` units before `instant`. The result never decreases as `instant` increases.

    Hours and minutes are elapsed time, and longer units keep the wall time. A repeated wall time counts as the end of
    its first occurrence, and a day that the earlier month lacks counts as the end of that month.
    """
    if unit == "m" or unit == "h":
        return instant - count * (MINUTE if unit == "m" else HOUR)
    offsets = get_zone_offsets(zone)
    wall_time = instant + offsets.get_offset(instant)
    for transition in offsets.list_transitions(instant - DAY, instant + 1):
        if instant < transition.repeat_ends:
            wall_time = transition.at + transition.before
    day = wall_time // DAY
    if instant == _get_day_start(offsets, day):  # a transition may have skipped midnight
        wall_time = day * DAY
    if unit != "mo":
        return offsets.find_first_instant(wall_time - count * (7 * DAY if unit == "w" else DAY))
    month = get_month(day)
    day_count = get_first_day_of_month(month) - get_first_day_of_month(month - count)
    return offsets.find_first_instant(min(wall_time - day_count * DAY, get_first_day_of_month(month - count + 1) * DAY))


@lru_cache(maxsize=16384)
def _get_day_start(offsets: ZoneOffsets, day: int) -> int:
    return offsets.find_first_instant(day * DAY)
