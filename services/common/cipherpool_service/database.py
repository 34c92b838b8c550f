"""A role's own database, and the migrations that bring it up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from cipherpool_core.errors import InputError

MIGRATIONS = Path(__file__).parent / "migrations"


def _prepare_sqlite(connection: Any, record: object) -> None:
    connection.isolation_level = None  # Transactions are begun by hand, below.
    for pragma in ("page_size=16384", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


class Database:
    def __init__(self, path: Path, *own_migrations: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": 60},
            hide_parameters=True,
            max_overflow=64,
        )
        sa.event.listen(self.engine, "connect", _prepare_sqlite)
        # SQLite's own wait for its one writer sleeps in long steps. A lock hands over at once.
        self._writer = Lock()
        self._migrate([MIGRATIONS / "versions", *own_migrations])

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self._writer, self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _migrate(self, folders: list[Path]) -> None:
        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        config.set_main_option("path_separator", "newline")
        config.set_main_option("version_locations", "\n".join(map(str, folders)).replace("%", "%%"))
        with self.write() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "heads")
            except CommandError as error:
                raise InputError(f"The database belongs to a newer release, or to another role: {error}") from None
