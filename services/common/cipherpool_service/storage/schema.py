"""The tables that every role has. A change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
)

metadata = MetaData()
SERIAL = BigInteger().with_variant(Integer, "sqlite")

owner = Table(
    "owner",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("fingerprint", String, nullable=False),
)

scopes = Table(
    "scopes",
    metadata,
    Column("id", String, primary_key=True),
    Column("signed", LargeBinary, nullable=False),
    Column("progress", LargeBinary, nullable=False),
    Column("status", String, nullable=False, index=True),
    Column("head", Integer, nullable=False),
    Column("chain", LargeBinary, nullable=False),
    Column("expires", Double, nullable=False),
    Column("releases", Integer, nullable=False),  # How many this role has made. The keyring counts them too.
    Column("done", Boolean, nullable=False),  # This role has nothing more to do, and keeps no key.
)

messages = Table(
    "messages",
    metadata,
    Column("scope", String, ForeignKey("scopes.id"), primary_key=True),
    Column("sequence", Integer, primary_key=True),
    Column("kind", String, nullable=False),
    Column("round", Integer, nullable=False),
    Column("part", Integer, nullable=False),
    Column("sender", String, nullable=False),
    Column("reader", String, nullable=False),
    Column("envelope", LargeBinary, nullable=False),
    Column("received", Double, nullable=False),
    Column("request", String, nullable=False),
    Column("chain", LargeBinary, nullable=False),
    UniqueConstraint("scope", "kind", "round", "part", "sender", "reader", name="one_message_per_address"),
)

chunks = Table(
    "chunks",
    metadata,
    Column("envelope", LargeBinary, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("address", LargeBinary, nullable=False, index=True),
    Column("scope", String, nullable=False),
    Column("kind", String, nullable=False),
    Column("sender", String, nullable=False),
    Column("size", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("chunks_by_origin", "scope", "kind", "sender"),
    Index("chunks_by_sender", "sender", "scope", "size"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", SERIAL, primary_key=True),
    Column("scope", String, ForeignKey("scopes.id"), nullable=False),
    Column("round", Integer, nullable=False),
    Column("step", String, nullable=False),
    Column("part", Integer, nullable=False),
    Column("due", Double, index=True),  # When it may next be claimed. NULL until it is ready, and once over.
    Column("over", Boolean, nullable=False),
    Column("fence", Integer, nullable=False),  # Counts claims. Only the latest claim may complete the job.
    Column("attempts", Integer, nullable=False),  # Counts claims, less those that an outage cut short.
    Column("kept", LargeBinary),
    Column("replayed", LargeBinary),  # The report ids that another job had claimed before this one.
    Column("request", String),
    Index("jobs_by_state", "scope", "over", "step", "round"),
    UniqueConstraint("scope", "round", "step", "part", name="one_job_per_step"),
)

report_ids = Table(
    "report_ids",
    metadata,
    Column("scope", LargeBinary, primary_key=True),  # The first half of the study's id.
    Column("id", LargeBinary, primary_key=True),
    sqlite_with_rowid=False,
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", SERIAL, primary_key=True),
    Column("scope", String, nullable=False),
    Column("envelope", LargeBinary, nullable=False),
    Column("request", String, nullable=False),
    sqlite_autoincrement=True,
)
