import itertools
import os

import pytest

from cipherpool._internal.stack import Stack, every_seat
from support import ROWS, write_csv

_serial = itertools.count()


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("CIPHERPOOL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CIPHERPOOL_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """Real servers, shared by the tests that do them no harm."""
    with Stack(tmp_path_factory.mktemp("stack"), every_seat()) as running:
        running.connect()
        yield running


@pytest.fixture(scope="session")
def members(stack):
    return stack.enrol([*ROWS, "analyst", "stranger"])


@pytest.fixture
def new_name():
    return lambda: f"guest{next(_serial)}"


@pytest.fixture
def files(tmp_path):
    return {party: write_csv(tmp_path / f"{party}.csv", rows) for party, rows in ROWS.items()}
