"""Store the outputs of attempts."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for table in ("attempts", "deliveries"):
        op.add_column(table, sa.Column("outputs", sa.Text))
