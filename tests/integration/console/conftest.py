from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from cipherpool._internal.local.stack import Stack, every_server, holder_servers, host_servers
from support.browser import Console, launch


@pytest.fixture(scope="module")
def stack(tmp_path_factory, request):
    more = [*holder_servers(["h1"]), *host_servers(["bank"])] if getattr(request.module, "GUARDS", False) else []
    with Stack(
        tmp_path_factory.mktemp("console"), [*(x for x in every_server() if x.role != "aggregator"), *more]
    ) as running:
        running.connect()
        yield running


@pytest.fixture(scope="module")
def members(stack):
    return stack.enrol(["north", "south", *stack.custodians]) | {"admin": stack.admin}


@pytest.fixture(scope="module")
def console_in():
    """Starts a console in a folder, and opens it."""
    with sync_playwright() as driver, ExitStack() as running:
        browser = running.enter_context(launch(driver))
        yield lambda home: Console(running, browser, home)


@pytest.fixture(scope="module")
def consoles(members, console_in):
    class Started(dict):
        def __missing__(self, name):
            return self.setdefault(name, console_in(members[name].home))

    return Started()
