"""Record where a local attempt runs, and whether the store was restored from a dump."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    with op.batch_alter_table("deliveries") as table:
        table.add_column(sa.Column("location", sa.Text))
        table.add_column(sa.Column("detached", sa.Boolean))
    op.create_table(
        "restore_marker",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("row_identity", sa.Text, nullable=False),
    )
