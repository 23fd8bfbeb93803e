"""The `--state` filter of `status`."""

from collections.abc import Collection, Iterable

from tidegate.scheduler.queries.status import InstanceStatus


def filter_statuses(statuses: Iterable[InstanceStatus], states: Collection[str]) -> list[InstanceStatus]:
    """Return those of `statuses` that are in one of `states`, or all if it is empty. A stale instance is also OK."""
    return [row for row in statuses if not states or row.state in states or (row.stale and "stale" in states)]
