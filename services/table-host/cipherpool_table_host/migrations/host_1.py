"""What each client has spent."""

import sqlalchemy as sa
from alembic import op

revision = "host_1"
down_revision = None
branch_labels = ("host",)


def upgrade() -> None:
    op.create_table(
        "spending",
        sa.Column("client", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("scope", sa.String, nullable=False),
    )
