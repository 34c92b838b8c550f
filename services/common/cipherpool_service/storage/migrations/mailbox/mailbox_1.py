"""The mailbox, the jobs and the outbox."""

import sqlalchemy as sa
from alembic import op

revision = "mailbox_1"
down_revision = None
branch_labels = ("mailbox",)

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "owner",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("fingerprint", sa.String, nullable=False),
    )
    op.create_table(
        "scopes",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("signed", sa.LargeBinary, nullable=False),
        sa.Column("progress", sa.LargeBinary, nullable=False),
        sa.Column("status", sa.String, nullable=False, index=True),
        sa.Column("head", sa.Integer, nullable=False),
        sa.Column("chain", sa.LargeBinary, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("releases", sa.Integer, nullable=False),
        sa.Column("done", sa.Boolean, nullable=False),
    )
    op.create_table(
        "messages",
        sa.Column("scope", sa.String, sa.ForeignKey("scopes.id"), primary_key=True),
        sa.Column("sequence", sa.Integer, primary_key=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("round", sa.Integer, nullable=False),
        sa.Column("part", sa.Integer, nullable=False),
        sa.Column("sender", sa.String, nullable=False),
        sa.Column("reader", sa.String, nullable=False),
        sa.Column("envelope", sa.LargeBinary, nullable=False),
        sa.Column("received", sa.Double, nullable=False),
        sa.Column("request", sa.String, nullable=False),
        sa.Column("chain", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("scope", "kind", "round", "part", "sender", "reader", name="one_message_per_address"),
    )
    op.create_table(
        "chunks",
        sa.Column("envelope", sa.LargeBinary, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("address", sa.LargeBinary, nullable=False, index=True),
        sa.Column("scope", sa.String, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("sender", sa.String, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Index("chunks_by_origin", "scope", "kind", "sender"),
        sa.Index("chunks_by_sender", "sender", "scope", "size"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("scope", sa.String, sa.ForeignKey("scopes.id"), nullable=False),
        sa.Column("round", sa.Integer, nullable=False),
        sa.Column("step", sa.String, nullable=False),
        sa.Column("part", sa.Integer, nullable=False),
        sa.Column("due", sa.Double, index=True),
        sa.Column("over", sa.Boolean, nullable=False),
        sa.Column("fence", sa.Integer, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("kept", sa.LargeBinary),
        sa.Column("replayed", sa.LargeBinary),
        sa.Column("request", sa.String),
        sa.Index("jobs_by_state", "scope", "over", "step", "round"),
        sa.UniqueConstraint("scope", "round", "step", "part", name="one_job_per_step"),
    )
    op.create_table(
        "report_ids",
        sa.Column("scope", sa.LargeBinary, primary_key=True),
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "outbox",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("scope", sa.String, nullable=False),
        sa.Column("envelope", sa.LargeBinary, nullable=False),
        sa.Column("request", sa.String, nullable=False),
        sqlite_autoincrement=True,
    )
    if op.get_bind().dialect.name == "postgresql":  # Ciphertext does not compress, and trying is slow.
        op.execute("ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE jobs ALTER kept SET STORAGE EXTERNAL")
