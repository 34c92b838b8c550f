"""The keys of open studies."""

import sqlalchemy as sa
from alembic import op

revision = "keyring_1"
down_revision = None
branch_labels = ("keyring",)


def upgrade() -> None:
    op.create_table(
        "owner",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("fingerprint", sa.String, nullable=False),
    )
    op.create_table(
        "study_keys",
        sa.Column("scope", sa.String, primary_key=True),
        sa.Column("wrapped", sa.LargeBinary, nullable=False),
        sa.Column("releases", sa.Integer, nullable=False),
        sa.Column("made", sa.Double, nullable=False),
    )
