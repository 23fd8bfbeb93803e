"""Record on each signal when it started and when its result changed, and which name a running attempt started under."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_EXECUTIONS_OF_SIGNAL = "FROM executions e WHERE e.job_id = signals.job_id AND e.boundary = signals.boundary"
# All instances of one `mark` get the time of its request. A mark is an OK execution that never started.
_MARKED_AT = "(SELECT requested_at FROM orders WHERE orders.id = e.request AND e.state = 'ok')"
_CHANGED_AT = f"CASE WHEN e.started_at IS NULL THEN {_MARKED_AT} WHEN e.state = 'ok' THEN e.ended_at END"


def _select_stamp(seconds: str) -> str:
    """Return SQL for the latest of `seconds` in microseconds. Pruned executions precede all others, and give 0."""
    return f"(SELECT coalesce(CAST(max({seconds}) * 1000000 AS BIGINT), 0) {_EXECUTIONS_OF_SIGNAL})"


def upgrade() -> None:
    op.add_column("signals", sa.Column("started_stamp", sa.BigInteger(), nullable=True))
    op.add_column("signals", sa.Column("changed_stamp", sa.BigInteger(), nullable=True))
    op.add_column("attempts", sa.Column("started_as", sa.Text(), nullable=True))
    # An outdated signal gets -1, below every change, since the execution that outdated it may have been pruned.
    started_stamp = _select_stamp(f"coalesce(e.started_at, {_MARKED_AT})")
    op.execute(
        f"UPDATE signals SET started_stamp = CASE WHEN outdated THEN -1 ELSE {started_stamp} END, "
        f"changed_stamp = {_select_stamp(_CHANGED_AT)}"
    )
    for column in ("started_stamp", "changed_stamp"):
        latest = f"(SELECT max({column}) FROM signals)"
        op.execute(f"UPDATE counters SET stamp = {latest} WHERE stamp < {latest}")
