"""Store each zone's rules, so that a change of them is detected. The next scheduler fills the table."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "zone_rules",
        sa.Column("zone", sa.Text(), nullable=False),
        sa.Column("tzif", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("zone"),
    )
