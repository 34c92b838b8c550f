"""Each scenario over each transport. `python -m loadtest` starts the servers, and gives this file its plan."""

from itertools import product

from grpc.experimental.gevent import init_gevent

from loadtest.plan import ON_REQUEST, SCHEMES, USERS
from loadtest.steps import Steps  # noqa: F401 - Locust looks for the shape here
from loadtest.users import LoginUser, ReportUser, StudyUser

init_gevent()  # After Locust has patched the standard library, and before any channel. Else a call blocks all users.


# Locust finds its users among a file's names.
for scenario, transport in product(USERS | ON_REQUEST, SCHEMES):
    base = {"login": LoginUser, "reports": ReportUser}.get(scenario, StudyUser)
    name = f"{scenario} over {transport}"
    globals()[name] = type(name, (base,), {"scenario": scenario, "transport": transport})
