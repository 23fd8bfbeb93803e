"""The statements that a `rewind` adds to its commit, after the deletion of its signals."""

from sqlalchemy import Delete, Update, and_, case, exists

from tidegate.scheduler.model.records import Rewind
from tidegate.scheduler.store.tables import alerts, executions, signals
from tidegate.signals.priority import format_fire_priority


def build_rewind_statements(rewind: Rewind) -> list[Update | Delete]:
    """Return the statements that cancel premature executions, correct their times and delete their sent alerts."""
    columns = executions.c
    has_signal = exists().where(signals.c.job_id == columns.job_id, signals.c.boundary == columns.boundary)
    has_result = (columns.state == "ok") | (columns.state == "failed") | (columns.state == "skipped")
    # A window that is due by now may have a signal again, from a new fire in this commit.
    is_fire = columns.priority.startswith(format_fire_priority(0)[0])
    is_premature = and_(has_result, columns.requested_at > rewind.now, is_fire | ~has_signal)
    # The executions and their logs are kept, since their steps did run.
    cancellations = [
        executions.update()
        .where(
            columns.job_id == instance_range.job,
            columns.boundary.between(instance_range.first, instance_range.last),
            is_premature,
        )
        .values(state="cancelled", reason=rewind.reason)
        for instance_range in rewind.spans
    ]
    # `retention` selects by `ended_at`. Each execution keeps its duration.
    shift = columns.ended_at - rewind.now
    shifted_times = {
        column: case((column > rewind.now, column - shift), else_=column)
        for column in (columns.requested_at, columns.started_at, columns.ended_at)
    }
    shifted = executions.update().where(columns.ended_at > rewind.now).values(shifted_times)
    # A sent alert's key would suppress the same alert when its window is actually due.
    sent_alerts = alerts.delete().where(alerts.c.raised_at > rewind.now, alerts.c.next_try_at.is_(None))
    return [*cancellations, shifted, sent_alerts]
