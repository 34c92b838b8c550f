import itertools
import os
from contextlib import nullcontext

import pytest

from cipherpool._internal.local.stack import Stack, every_server
from harness.backends import Backends
from support import ROWS, write_csv

_serial = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--integration", action="store_true", help="Run the servers on PostgreSQL and Redis.")
    parser.addoption("--cluster", action="store_true", help="Test the chart on the cluster that KUBECONFIG names.")
    parser.addoption("--slow", action="store_true", help="Run a study under prefhe-aes, at full security.")
    parser.addoption("--faults", type=int, default=20, help="The fewest faults that the fault test injects.")
    parser.addoption("--seed", type=int, default=0, help="For the fault test.")


def pytest_ignore_collect(collection_path, config):
    name = collection_path.name
    return (name in ("integration", "cluster", "slow") and not config.getoption(name)) or None


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("CIPHERPOOL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CIPHERPOOL_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def backends(request):
    """PostgreSQL and Redis under --integration, and otherwise None."""
    with Backends() if request.config.getoption("integration") else nullcontext() as running:
        yield running


@pytest.fixture(scope="session")
def settings(backends):
    """Makes the function that gives each role its settings."""

    def having(gateway=None, servers=None, **everyone):
        return lambda server: {
            **(backends.settings(server) if backends else {}),
            **everyone,
            **((gateway if server.role == "auth" else servers) or {}),
        }

    return having


@pytest.fixture(scope="session")
def stack(tmp_path_factory, settings):
    """Real servers, shared by the tests that do them no harm."""
    with Stack(tmp_path_factory.mktemp("stack"), every_server(), settings=settings(gateway={"rate": 5000})) as running:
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


@pytest.fixture
def new_database(backends, tmp_path):
    return backends.postgres.new_database if backends else lambda: f"sqlite:///{tmp_path}/db{next(_serial)}"


@pytest.fixture
def unshrunk(monkeypatch):
    """Shrinking adds noise of its own, which would hide a missing flood."""
    monkeypatch.setattr("cipherpool_core.crypto.bfv.Context.shrink", lambda context, ciphertext: ciphertext)
