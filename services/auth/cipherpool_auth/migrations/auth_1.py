"""Identities, invites, challenges, the registry of studies, the servers' feeds and open collection."""

import sqlalchemy as sa
from alembic import op

revision = "auth_1"
down_revision = None
branch_labels = ("auth",)


def upgrade() -> None:
    op.create_table(
        "identities",
        sa.Column("root", sa.LargeBinary, primary_key=True),
        sa.Column("name", sa.String, unique=True),
        sa.Column("card", sa.LargeBinary, nullable=False),
        sa.Column("seen", sa.Double),
        sa.Column("admin", sa.Boolean, nullable=False),
    )
    op.create_table(
        "invites",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("issuer", sa.String, nullable=False),
        sa.Column("admin", sa.Boolean, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_table(
        "used_challenges",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_table(
        "studies",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("proposer", sa.String, nullable=False, index=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("deadline", sa.Double, index=True),
    )
    op.create_table(
        "participants",
        sa.Column("root", sa.LargeBinary, primary_key=True),
        sa.Column("scope", sa.String, primary_key=True),
    )
    op.create_table(
        "feeds",
        sa.Column("root", sa.LargeBinary, primary_key=True),
        sa.Column("scope", sa.String, primary_key=True),
        sa.Column("chain", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "windows",
        sa.Column("scope", sa.String, primary_key=True),
        sa.Column("round", sa.Integer, primary_key=True),
        sa.Column("reports", sa.BigInteger, nullable=False),
        sa.Column("waiting", sa.Integer, nullable=False),
        sa.Column("batches", sa.Integer, nullable=False),
        sa.Column("due", sa.Double, nullable=False, index=True),
    )
    op.create_table(
        "submissions",
        sa.Column("scope", sa.String, primary_key=True),
        sa.Column("round", sa.Integer, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("reports", sa.LargeBinary, nullable=False),
    )
