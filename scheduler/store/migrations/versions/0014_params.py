"""Record the parameters of executions, and keep them in the signal for a resume."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("signals", sa.Column("params", sa.Text(), nullable=True))
    op.add_column("executions", sa.Column("params", sa.Text(), nullable=True))
