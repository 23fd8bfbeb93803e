"""Record the batch of an execution, and the last member of an attempt's batch."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("executions", sa.Column("batch", sa.Text))
    op.add_column("attempts", sa.Column("batch_last", sa.BigInteger))
