"""Record on each attempt where it runs."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# A running attempt is where the last scheduler ran its attempts, unless its row in `deliveries` shows otherwise.
_SET_LOCATIONS = """
    UPDATE attempts SET location = COALESCE(
        (
            SELECT CASE
                WHEN deliveries.queue IS NOT NULL THEN 'workers'
                ELSE COALESCE(deliveries.location, (SELECT NULLIF(place, 'workers') FROM counters), '')
            END
            FROM executions, deliveries
            WHERE executions.job_id = attempts.job_id
                AND executions.boundary = attempts.boundary
                AND executions.number = attempts.number
                AND deliveries.log = COALESCE(attempts.started_as, attempts.job_id) || '/' || executions.instance_id
                    || '/' || attempts.number || '-' || attempts.step || '-' || attempts.attempt || '.log'
        ),
        (SELECT place FROM counters)
    )
    WHERE state = 'running'
"""


def upgrade() -> None:
    op.add_column("attempts", sa.Column("location", sa.Text))
    op.execute(_SET_LOCATIONS)
