"""Record which steps of an execution did not run or succeed, and why."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("executions", sa.Column("step_progress", sa.Text(), nullable=True))
