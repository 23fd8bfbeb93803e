"""Record versions, start times and commits, and how far each job's re-checks have been requested."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_MARK_PRIORITIES = """SELECT r.priority FROM requests r JOIN orders o ON o.id = r.id
    WHERE o.body LIKE '%"mark ok"%' OR o.body LIKE '%"mark failed"%'"""
_LAST_START = (
    "SELECT max(e.started_at) FROM executions e WHERE e.job_id = signals.job_id AND e.boundary = signals.boundary"
)


def upgrade() -> None:
    op.add_column("signals", sa.Column("version", sa.BigInteger(), nullable=False, server_default="1"))
    op.add_column("signals", sa.Column("started_at", sa.Double(), nullable=True))
    op.add_column("executions", sa.Column("git_commit", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("rechecked_until", sa.Double(), nullable=True))
    condition = sa.text("version <> 1")
    op.create_index(
        "signals_versioned", "signals", ["job_id", "boundary"], sqlite_where=condition, postgresql_where=condition
    )
    # A mark has no start time. If the executions were pruned, the end of the window is the earliest possible one.
    op.execute(
        f"UPDATE signals SET started_at = coalesce(({_LAST_START}), boundary) "
        f"WHERE compete_priority NOT IN ({_MARK_PRIORITIES})"
    )
