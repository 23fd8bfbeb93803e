"""The schedules of microbatch models."""

from datetime import UTC, datetime, timedelta
from math import ceil
from typing import Any

from tidegate.scheduler.loader.dbt.manifest import Node
from tidegate.scheduler.loader.schedule_builder import MAX_RECHECK_COUNT, MAX_RECHECK_DAYS
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Schedule
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE
from tidegate.signals.time.zone_names import load_zone

BATCH_SECONDS = {"hour": HOUR, "day": DAY, "month": 31 * DAY, "year": 366 * DAY}  # the longest of each size
_CRON_FORMATS = {"hour": "{0} * * * *", "day": "{0} {1} * * *", "month": "{0} {1} 1 * *", "year": "{0} {1} 1 1 *"}
_REFERENCE_TIME = 1_767_225_600  # 2026-01-01; it is fixed, so that definitions do not depend on the time of the load
_SAMPLED_WINDOW_COUNT = 48


class GroupSchedule:
    """The group's own schedule, from which those of its microbatch models derive."""

    def __init__(self, schedule: Schedule) -> None:
        timeline = Timeline.from_schedule(schedule)
        instances = [timeline.find_after(_REFERENCE_TIME)]
        while len(instances) < _SAMPLED_WINDOW_COUNT:
            instances.append(timeline.find_after(instances[-1].boundary))
        zone = load_zone(schedule.timezone)
        self._has_fires = schedule.has_fires
        self._first_fire = min(datetime.fromtimestamp(instance.fires_at, zone).time() for instance in instances)
        lengths = [instance.boundary - instance.window_start for instance in instances]
        self._shortest_window, self._longest_window = min(lengths), max(lengths)

    def build_window_keys(self, batch_size: str) -> dict[str, Any]:
        """Return the job keys for UTC windows of `batch_size`, which fire at the group's first time of day."""
        if batch_size == "year" and not self._has_fires:
            raise InputError("`batch_size: year` needs a `cron` on the group")
        cron = _CRON_FORMATS[batch_size].format(self._first_fire.minute, self._first_fire.hour)
        return {
            "cron": cron if self._has_fires else None,
            "period": "month" if batch_size == "year" else batch_size,
            "timezone": "UTC",
        }

    def is_slower_than(self, batch_size: str) -> bool:
        """Return whether a window of `batch_size` would not wait for the group's window that contains it."""
        return self._longest_window >= 2 * (28 * DAY if batch_size == "month" else BATCH_SECONDS[batch_size])

    def is_faster_than(self, batch_size: str) -> bool:
        """Return whether a window of `batch_size` contains at least two of the group's."""
        return 2 * self._longest_window <= BATCH_SECONDS[batch_size]

    def format_window_length(self) -> str | None:
        """Return the length of the group's windows, such as `1d`, or None if they differ in length."""
        if self._shortest_window >= 28 * DAY and self._longest_window <= 31 * DAY:
            return "1mo"
        if self._shortest_window != self._longest_window:
            return None
        day_count, remainder = divmod(self._longest_window, DAY)
        return f"{self._longest_window // MINUTE}m" if remainder else f"{day_count}d"


def get_batch_size(node: Node) -> str:
    """Return the `batch_size` of a microbatch model. Raise InputError if its windows cannot be built separately."""
    if node.config.get("full_refresh"):
        raise InputError("it has `full_refresh: true`, so building one window would drop the others")
    if (batch_size := str(node.config.get("batch_size"))) not in BATCH_SECONDS:
        raise InputError(f"its `batch_size` is {batch_size}, not one of {', '.join(BATCH_SECONDS)}")
    return batch_size


def compute_first_boundary(node: Node) -> datetime:
    """Return the end of the window that holds the model's `begin`, whose UTC offset dbt ignores."""
    try:
        begin = datetime.fromisoformat(str(node.config.get("begin")))
    except ValueError:
        raise InputError(f"its `begin` is {node.config.get('begin')!r}, which is not a date") from None
    if begin.year == datetime.max.year:
        raise InputError(f"its `begin` is in the year {begin.year}, in which no window can end")
    midnight = datetime(begin.year, begin.month, begin.day, tzinfo=UTC)
    match get_batch_size(node):
        case "hour":
            return midnight + timedelta(hours=begin.hour + 1)
        case "day":
            return midnight + timedelta(days=1)
        case "month":
            return (midnight.replace(day=1) + timedelta(days=31)).replace(day=1)
        case _:
            return datetime(begin.year + 1, 1, 1, tzinfo=UTC)


def list_recheck_delays(node: Node) -> list[int]:
    """Return a delay in seconds for each batch of `lookback`, or evenly spaced ones if `recheck` allows fewer."""
    batch_seconds, lookback = BATCH_SECONDS[get_batch_size(node)], node.config.get("lookback", 1)
    batch_count = min(lookback if isinstance(lookback, int) else 1, MAX_RECHECK_DAYS * DAY // batch_seconds)
    delay_count = min(batch_count, MAX_RECHECK_COUNT)
    return [ceil(index * batch_count / delay_count) * batch_seconds for index in range(1, delay_count + 1)]
