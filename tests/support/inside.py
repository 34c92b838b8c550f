"""What an operator can do to a running stack: read its databases and logs, stop it, and restore it."""

import json
import shutil
from contextlib import contextmanager
from functools import cache

import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from cipherpool._internal.connection import transport
from cipherpool_auth.gateway import MIGRATIONS
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.session import Session
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.settings import NodeSettings, Settings
from cipherpool_service.storage.database import Database
from cipherpool_service.storage.keyring import Keyring
from harness.deployment import revive


def _settings(role, form=Settings):
    return form.load({key: value for key, value in role.settings.items() if key in form.model_fields})


@cache
def _engine(url):
    return sa.create_engine(
        url if url.startswith("sqlite") else "postgresql+psycopg://",
        poolclass=sa.NullPool,
        connect_args={"timeout": 30} if url.startswith("sqlite") else conninfo_to_dict(url),
    )


def sql(stack, name, statement, **parameters):
    with _engine(_settings(stack.roles[name]).database_url).begin() as connection:
        result = connection.execute(sa.text(statement), parameters)
        return list(map(tuple, result)) if result.returns_rows else None


def database(stack, name):
    return Database(_settings(stack.roles[name]).database_url, MIGRATIONS)


def identity(stack, name):
    settings = _settings(stack.roles[name])
    return Credentials(settings.directory, settings.secret_file).identity


def session(stack, name):
    url, gateway = GatewayUrl.parse(stack.urls["grpc"]), stack.roles["auth"].facts["fingerprint"]
    card = next(card for card in stack.admin.identities() if card.name == name)
    return Session(transport.connect(url), url, identity(stack, name), card, gateway, 5)


def keyring(stack, name):
    return Keyring(_settings(stack.roles[name], NodeSettings).key_database_url, identity(stack, name))


def everything(stack, name):
    """The role's files and logs, and every cell of its databases."""
    role = stack.roles[name]
    held = [path.read_bytes() for path in role.folder.rglob("*") if path.is_file()]
    for url in filter(None, map(role.settings.get, ("database", "key_database"))):
        with _engine(url).connect() as connection:
            for table in sa.inspect(connection).get_table_names():
                cells = (cell for row in connection.exec_driver_sql(f"SELECT * FROM {table}") for cell in row)
                held += [cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells]
    return b"".join(held)


def entries(role):
    return [json.loads(line) for line in role.log.read_text().splitlines(keepends=True) if line.endswith("\n")]


@contextmanager
def down(stack, name, **changes):
    role = stack.roles[name]
    role.process.kill()
    role.process.wait()
    try:
        yield
    finally:
        ports = {f"{s}_port": int(role.facts[s].rpartition(":")[2]) for s in ("http", "grpc") if name == "auth"}
        revive(stack, name, **ports, **changes).await_ready()


def back_up(stack, backends, name, folder):
    if backends:
        backends.postgres.back_up(stack.roles[name].settings["database"], folder / name)
    else:
        shutil.copytree(stack.roles[name].folder / "data", folder / name)


def restore(stack, backends, name, folder):
    if backends:
        backends.postgres.restore(stack.roles[name].settings["database"], folder / name)
    else:
        shutil.rmtree(stack.roles[name].folder / "data")
        shutil.copytree(folder / name, stack.roles[name].folder / "data")
