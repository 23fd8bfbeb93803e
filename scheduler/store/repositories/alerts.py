"""The outbox of alerts that have not been sent yet."""

import msgspec
from msgspec import Struct
from sqlalchemy import exists, func, select

from tidegate.scheduler.model.definitions import NotificationTarget
from tidegate.scheduler.store.database import Repository
from tidegate.scheduler.store.tables import alerts

# This exceeds every retry delay, so a later `next_try_at` was set by a clock that was ahead.
_RETRY_HORIZON_SECONDS = 3600.0
_RECOVERED_PREFIX = "recovered "


class UnsentAlert(Struct):
    key: str
    raised_at: float
    target: NotificationTarget
    event: str  # JSON
    attempt_count: int


class AlertRepository(Repository):
    def list_due_alerts(self, now: float, limit_per_target: int) -> list[UnsentAlert]:
        """Return the alerts to send at `now`. The limit is per target, so an unreachable one starves no other."""
        columns = alerts.c
        rank = func.row_number().over(partition_by=columns.target, order_by=(columns.next_try_at, columns.raised_at))
        is_due = (columns.next_try_at <= now) | (columns.next_try_at > now + _RETRY_HORIZON_SECONDS)
        # A `recovered` alert must not overtake the alert that it ends, whose key it contains.
        previous = alerts.alias()
        is_early = exists().where(
            columns.key.startswith(_RECOVERED_PREFIX),
            previous.c.key == func.substr(columns.key, len(_RECOVERED_PREFIX) + 1),
            previous.c.next_try_at.is_not(None),
        )
        due = (
            select(*columns["key", "raised_at", "target", "event", "tries"], rank.label("target_rank"))
            .where(columns.next_try_at.is_not(None), is_due, ~is_early)
            .subquery()
        )
        query = select(*list(due.c)[:-1]).where(due.c.target_rank <= limit_per_target).order_by(due.c.target_rank)
        return [
            UnsentAlert(key, raised_at, msgspec.json.decode(target, type=NotificationTarget), event, attempt_count)
            for key, raised_at, target, event, attempt_count in self._connection.execute(query)
        ]

    def record_send_attempt(self, alert: UnsentAlert, error: str | None, next_try_at: float | None) -> None:
        """Count one attempt to send `alert`. It is not retried if `next_try_at` is None."""
        update = alerts.update().where(alerts.c.key == alert.key)
        self._connection.execute(update.values(tries=alert.attempt_count + 1, error=error, next_try_at=next_try_at))
