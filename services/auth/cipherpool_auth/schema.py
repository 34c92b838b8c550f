"""The gateway's own tables. A change here needs a migration."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, MetaData, String, Table

metadata = MetaData()

identities = Table(
    "identities",
    metadata,
    Column("root", LargeBinary, primary_key=True),
    Column("name", String, unique=True),  # In lower case. NULL once revoked, which frees the name.
    Column("card", LargeBinary, nullable=False),
    Column("seen", Double),  # When a server last called, or any key was revoked. Otherwise NULL.
    Column("admin", Boolean, nullable=False),
)

invites = Table(
    "invites",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("name", String, nullable=False),
    Column("role", String, nullable=False),
    Column("issuer", String, nullable=False),
    Column("admin", Boolean, nullable=False),
    Column("expires", Double, nullable=False),
)

used_challenges = Table(
    "used_challenges",
    metadata,
    Column("id", String, primary_key=True),
    Column("expires", Double, nullable=False),
)

studies = Table(
    "studies",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False),
    Column("proposer", String, nullable=False, index=True),
    Column("created", Double, nullable=False),
    Column("deadline", Double, index=True),  # NULL once it no longer matters.
)

participants = Table(
    "participants",
    metadata,
    Column("root", LargeBinary, primary_key=True),
    Column("scope", String, primary_key=True),
)

# A row exists for as long as a server has not stored all of a study's log.
feeds = Table(
    "feeds",
    metadata,
    Column("root", LargeBinary, primary_key=True),
    Column("scope", String, primary_key=True),
    Column("chain", LargeBinary, nullable=False),
)

# A row exists for as long as a window of an open collection has reports and is not over.
windows = Table(
    "windows",
    metadata,
    Column("scope", String, primary_key=True),
    Column("round", Integer, primary_key=True),
    Column("reports", BigInteger, nullable=False),
    Column("waiting", Integer, nullable=False),  # How many of the reports are not yet in a batch.
    Column("batches", Integer, nullable=False),
    Column("due", Double, nullable=False, index=True),  # When to send a short batch, or end the window.
)

submissions = Table(
    "submissions",
    metadata,
    Column("scope", String, primary_key=True),
    Column("round", Integer, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("reports", LargeBinary, nullable=False),
)

# The tables below have no migration. They are made if they are missing, and an earlier release ignores them.
releases = Table(
    "releases",
    metadata,
    Column("root", LargeBinary, primary_key=True),
    Column("release", String, nullable=False),
)

# The troubles that each server has reported. A row counts for as long as the server repeats it.
troubles = Table(
    "troubles",
    metadata,
    Column("root", LargeBinary, primary_key=True),
    Column("scope", String, primary_key=True),  # The study that is parked, or empty for a full disk.
    Column("detail", String, nullable=False),
    Column("since", Double, nullable=False),
    Column("reported", Double, nullable=False),
)

ties = Table(
    "ties",
    metadata,
    Column("root", LargeBinary, primary_key=True),  # The server's.
    Column("endorsement", LargeBinary, nullable=False, default=b""),
    Column("installed_with", String, nullable=False, default=""),  # Names, separated by commas.
)

# A row exists once an open collection's first token has been replaced.
tokens = Table(
    "tokens",
    metadata,
    Column("scope", String, primary_key=True),
    Column("salt", LargeBinary, nullable=False),
)

# A row exists while a window has room set aside for placeholders.
reservations = Table(
    "reservations",
    metadata,
    Column("scope", String, primary_key=True),
    Column("round", Integer, primary_key=True),
)

# The results that their recipients have read and kept.
expiries = Table(
    "expiries",
    metadata,
    Column("envelope", LargeBinary, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
)

# Why a party's agent has left an open study to a person.
referrals = Table(
    "referrals",
    metadata,
    Column("scope", String, primary_key=True),
    Column("root", LargeBinary, primary_key=True),
    Column("reason", String, nullable=False),
    Column("since", Double, nullable=False),
)

publications = Table(
    "publications",
    metadata,
    Column("root", LargeBinary, primary_key=True),
    Column("signed", LargeBinary, nullable=False),
)

ADDED = (releases, troubles, ties, tokens, reservations, expiries, referrals, publications)
