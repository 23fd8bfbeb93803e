"""Add users, web sessions, and the reason of an audit entry."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("audit", sa.Column("reason", sa.Text(), nullable=True))
    op.create_table(
        "users",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("token_hash", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
    op.create_index("users_by_token", "users", ["token_hash"], unique=True)
    op.create_table(
        "sessions",
        sa.Column("cookie_hash", sa.Text(), primary_key=True),
        sa.Column("token_hash", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
