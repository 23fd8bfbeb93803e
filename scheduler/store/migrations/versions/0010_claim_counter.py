"""Count the claims of workers, so that a restored copy of the store is detected."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("estate", sa.Column("claim_counter", sa.BigInteger))
