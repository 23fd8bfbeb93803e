"""Record the digest of each signal's result, and count the instances that a repair clears without running them."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for column in ("digest", "previous_digest", "overlapped_stamps"):
        op.add_column("signals", sa.Column(column, sa.Text(), nullable=True))
    op.add_column("requests", sa.Column("unchanged", sa.BigInteger(), nullable=False, server_default="0"))
