"""A role's own database, PostgreSQL or SQLite, and the migrations that bring it up to date."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
import tenacity
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.dialects import postgresql, sqlite

from cipherpool_core.api.address import is_loopback
from cipherpool_core.api.network import with_roots
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import InputError, UnavailableError
from cipherpool_core.text import stamp
from cipherpool_service.storage.schema import owner
from cipherpool_service.telemetry.logs import log

MIGRATIONS = Path(__file__).parent / "migrations"
MAILBOX = MIGRATIONS / "mailbox"
START_SECONDS = 60
MEMORY = "sqlite://"
"""The URL of an in-memory database, for an enclave, which trusts no disk. Readers and writers share one connection."""

_CONNECTION = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 5, "tcp_user_timeout": 60_000}
_LIMITS = """
    SELECT set_config('lock_timeout', '5s', true), set_config('idle_in_transaction_session_timeout', '2min', true),
        CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
"""
"""A stuck study must not come to hold every thread, a replica that hangs must release its locks, and an acknowledged
commit must be on disk. A pooler may give each transaction another session, so each sets these and prepares nothing."""

_PRAGMAS = ("page_size=16384", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "wal_autocheckpoint=256")
_INCREMENTAL = 2
_SHRINK_PAGES = 128
_LOG_BYTES = 6 << 20
_FULL = ("database or disk is full", "disk I/O error")  # SQLite gives the second for a quota, or a failing disk.
_DISK_FULL = "53100"
_FULL_SECONDS = 5.0
"""A small write may succeed on a disk that is full, so it counts as full until nothing has failed for this long."""

patient = tenacity.retry(
    retry=tenacity.retry_if_exception_type(UnavailableError),
    wait=tenacity.wait_fixed(1),
    stop=lambda state: (state.seconds_since_start or 0) > START_SECONDS,
    before_sleep=lambda state: log.warning("waiting for the database"),
    reraise=True,
)
"""A decorator that retries a server's database calls at start-up, when no loop exists yet to try them again."""


def _prepare_sqlite(connection: Any, record: object) -> None:
    connection.isolation_level = None  # Transactions are begun by hand, below.
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
    # Zeroing deleted data would write all of it to the WAL. Where `shrink` works, no free page is left to zero.
    shrinks = connection.execute("PRAGMA auto_vacuum").fetchone() == (_INCREMENTAL,)
    connection.execute(f"PRAGMA secure_delete={'FAST' if shrinks else 'ON'}")


def _engine(text: str, plain: bool) -> sa.Engine:
    if text == MEMORY:
        engine = sa.create_engine(
            text, connect_args={"check_same_thread": False}, hide_parameters=True, poolclass=sa.StaticPool
        )
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    if text.startswith("sqlite:///"):
        path = Path(text.removeprefix("sqlite:///"))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make {path.parent}: {error.strerror}.") from None
        url = sa.URL.create("sqlite", database=str(path))
        engine = sa.create_engine(url, connect_args={"timeout": 60}, hide_parameters=True, max_overflow=64)
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine

    import psycopg

    try:
        if not text.startswith(("postgresql://", "postgres://")):
            raise psycopg.ProgrammingError
        given: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(text)
    except psycopg.ProgrammingError:
        raise InputError("A database's URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH.") from None
    hosts = ",".join(given.get(key) or os.environ.get(f"PG{key.upper()}", "") for key in ("host", "hostaddr")).split(
        ","
    )
    remote = "service" in given or any(host and not host.startswith("/") and not is_loopback(host) for host in hosts)
    if (
        remote
        and not plain
        and given.setdefault("sslmode", "verify-full") not in ("require", "verify-ca", "verify-full")
    ):
        raise InputError("The database's URL allows plain text to another machine.", "Use sslmode=verify-full.")

    def choose_format(connection: sa.Connection, cursor: Any, *rest: object) -> None:
        """Asks for binary results, since text sends each byte as two hex digits. Reflection needs text, though."""
        if not connection.get_execution_options().get("reflects"):
            cursor.format = psycopg.pq.Format.BINARY

    engine = sa.create_engine(
        "postgresql+psycopg://",
        connect_args={**_CONNECTION, **with_roots(given), "prepare_threshold": None},
        hide_parameters=True,
        isolation_level="READ COMMITTED",
        pool_size=6,
        max_overflow=26,
        pool_use_lifo=True,
    )
    sa.event.listen(engine, "before_cursor_execute", choose_format)
    return engine


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Returns an INSERT in the connection's dialect, which supports ON CONFLICT.

    SQLAlchemy compiles such a statement afresh each time, so one that runs for every message is better written as text.
    """
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def matching(connection: sa.Connection, table: sa.Table, *, lock: bool = False, **values: object) -> sa.Result[Any]:
    """Returns the rows whose columns have these values. A list matches any of its items."""
    lists = tuple(name for name, value in values.items() if isinstance(value, list))
    return connection.execute(_matching(table, tuple(values), lists, lock), values)


@cache
def _matching(table: sa.Table, names: tuple[str, ...], lists: tuple[str, ...], lock: bool) -> sa.Select[Any]:
    """Builds the query for `matching`. It is cached, because building a statement takes longer than running it."""
    tests = (table.c[x].in_(sa.bindparam(x)) if x in lists else table.c[x] == sa.bindparam(x) for x in names)
    query = sa.select(table).where(*tests)
    return query.with_for_update() if lock else query


def _lock(connection: sa.Connection, name: str) -> None:
    if connection.dialect.name == "postgresql":
        key = int.from_bytes(digest("lock", name)[:8], "big", signed=True)
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.cast(key, sa.BigInteger))))


class Database:
    """A role's database. An outage, deadlock or lost race raises `UnavailableError`: the transaction can be retried."""

    def __init__(
        self, url: str, migrations: Sequence[Path] = (MAILBOX,), plain: bool = False, added: Sequence[sa.Table] = ()
    ) -> None:
        """`added` tables are made if they are missing. They have no migration, so older releases still start."""
        self.engine = _engine(url, plain)
        self.shared = self.engine.dialect.name == "postgresql"
        self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ") if self.shared else self.engine
        self._single = self.engine.execution_options(isolation_level="AUTOCOMMIT") if self.shared else self.engine
        # SQLite's own wait for its one writer sleeps in long steps. A lock hands over at once.
        self._writer: AbstractContextManager[object] = nullcontext() if self.shared else threading.Lock()
        self.in_memory = url == MEMORY
        self._full_since = self._failed_at = 0.0
        self._shrinks = False
        self._migrate(migrations, added)
        self._shrinks = MAILBOX in migrations and not (self.shared or self.in_memory) and self._make_shrinkable()

    @property
    def full_since(self) -> float:
        """Returns the time at which the database's disk became full, or 0 if it has room."""
        return self._full_since if time.time() - self._failed_at < _FULL_SECONDS else 0

    def shrink(self) -> bool:
        """Under SQLite, gives some free pages back to the file system, and says whether there may be more."""
        if not self._shrinks:
            return False
        with self._writer, self._errors(), self.engine.connect() as connection:
            if not (free := connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()):
                return False
            driver = connection.connection.driver_connection
            assert driver
            driver.executescript(f"PRAGMA incremental_vacuum({_SHRINK_PAGES})")  # `execute` would free only one.
            driver.executescript(f"PRAGMA wal_checkpoint({'PASSIVE' if free > _SHRINK_PAGES else 'TRUNCATE'})")
        return bool(free > _SHRINK_PAGES)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yields a connection that reads from one consistent snapshot."""
        with self._writer if self.in_memory else nullcontext(), self._transaction(self._reader, "BEGIN") as connection:
            yield connection

    @contextmanager
    def glance(self) -> Iterator[sa.Connection]:
        """Yields a connection for queries that need not see one snapshot. Each takes one round trip, and no more."""
        with self._writer if self.in_memory else nullcontext(), self._errors(), self._single.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self._writer:
            with self._transaction(self.engine, "BEGIN IMMEDIATE") as connection:
                yield connection
            self._trim_log()

    @contextmanager
    def one_at_a_time(self, name: str) -> Iterator[None]:
        """Holds a lock that keeps replicas from duplicating work. The lock can be lost, so nothing may depend on it."""
        if not self.shared:
            yield
            return
        with self.write() as connection:
            _lock(connection, name)
            yield

    @patient
    def check_owner(self, fingerprint: str) -> None:
        """Raises `InputError` if the database belongs to another server. The first server to use it owns it."""
        with self.write() as connection:
            connection.execute(insert(connection, owner).values(id=1, fingerprint=fingerprint).on_conflict_do_nothing())
            if (found := connection.scalar(sa.select(owner.c.fingerprint))) != fingerprint:
                raise InputError(f"The database belongs to the server {found}.", "Give each server its own.")

    @patient
    def server_id(self) -> int | None:
        """Returns the PostgreSQL server's system identifier, or None under SQLite or if the server withholds it."""
        with suppress(sa.exc.ProgrammingError), self.read() as connection:
            if self.shared:
                return int(connection.exec_driver_sql("SELECT system_identifier FROM pg_control_system()").scalar_one())
        return None

    def ping(self) -> None:
        with self.read() as connection:
            connection.execute(sa.select(1))

    @contextmanager
    def _transaction(self, engine: sa.Engine, begin: str) -> Iterator[sa.Connection]:
        with self._errors(), engine.begin() as connection:
            if self.shared:
                connection.exec_driver_sql(_LIMITS)
            else:
                connection.connection.cursor().execute(begin)
            yield connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError:
            raise UnavailableError("the database has no free connection") from None
        except sqlite3.OperationalError as error:
            raise self._outage(error, type(error).__name__) from None
        except sa.exc.DBAPIError as error:
            if not (error.connection_invalidated or isinstance(error, sa.exc.OperationalError | sa.exc.IntegrityError)):
                raise
            # The driver's text may quote a value, unless there was no statement yet.
            cause = type(error.orig).__name__ if error.statement else str(error.orig).partition("\n")[0]
            raise self._outage(error.orig, cause) from None

    def _trim_log(self) -> None:
        """Truncates SQLite's WAL, which keeps its largest size. The write is committed, so errors are ignored."""
        with suppress(OSError, UnavailableError):
            if self._shrinks and os.path.getsize(f"{self.engine.url.database}-wal") > _LOG_BYTES:
                with self._errors(), self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _outage(self, error: BaseException | None, cause: str) -> UnavailableError:
        if getattr(error, "sqlstate", "") != _DISK_FULL and str(error) not in _FULL:
            log.warning("database error", reason=cause)
            return UnavailableError("the database is unavailable")
        log.error("disk full")
        self._full_since, self._failed_at = self.full_since or time.time(), time.time()
        since = stamp(datetime.fromtimestamp(self._full_since, timezone.utc))
        return UnavailableError(f"its disk has been full since {since}", "Its operator must free some space.")

    def _make_shrinkable(self) -> bool:
        """Turns on incremental vacuum, and returns whether it is on.

        This rewrites a new file, or one of release 0.1.0, once. Without room for that, the file stays as it is.
        """
        with suppress(UnavailableError), self._errors():
            with self.engine.connect() as connection:
                if connection.exec_driver_sql("PRAGMA auto_vacuum").scalar() == _INCREMENTAL:
                    return True
                for statement in ("PRAGMA auto_vacuum=INCREMENTAL", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
                    connection.exec_driver_sql(statement)
            self.engine.dispose()  # Each connection chose its secure_delete mode when it was opened.
            return True
        return False

    @patient
    def _migrate(self, folders: Sequence[Path], added: Sequence[sa.Table]) -> None:
        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        config.set_main_option("path_separator", "newline")
        config.set_main_option("version_locations", "\n".join(map(str, folders)).replace("%", "%%"))
        with self.write() as connection:
            _lock(connection, "migrations")  # Replicas that start together take turns.
            config.attributes["connection"] = connection.execution_options(reflects=True)
            try:
                command.upgrade(config, "heads")
                for table in added:
                    table.create(connection, checkfirst=True)
            except CommandError as error:
                raise InputError(f"The database belongs to a newer release, or to another use: {error}") from None
            except sa.exc.ProgrammingError as error:
                raise InputError(f"The database cannot be migrated: {str(error.orig).splitlines()[0]}") from None
