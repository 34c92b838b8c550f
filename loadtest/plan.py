"""What the runner asks of Locust, and what it gets back. The runner never imports Locust, which monkey-patches."""

from pathlib import Path

from pydantic import BaseModel

PLAN_VARIABLE = "LOADTEST_PLAN"
USERS = {
    "login": [1, 4, 16],
    "shares": [1, 2, 4],
    "shares-join": [1, 2, 4],
    "shares-model": [1, 2, 4],
    "agents": [1, 2, 4],
    "prefhe": [1, 2, 4],
    "prefhe-sgx": [1, 2, 4],
    "prio": [1, 2, 4],
    "unlynx": [1, 2, 4],
    "outsourced": [1, 2, 4],
    "secret": [1, 2, 4],
    "select": [1, 2, 4],
    "reports": [1, 4, 16],
}
"""The scenarios, and the numbers of users that each steps through by default."""

ON_REQUEST = {"prefhe-aes": [1]}
"""One operation takes minutes."""

SCHEMES = {"REST": "http", "gRPC": "grpc"}


class Plan(BaseModel):
    users: dict[str, list[int]]
    seconds: float
    urls: dict[str, str]
    """By transport."""

    ca: Path | None
    homes: Path
    guests: dict[str, str]
    """The members who log in, each with the id of the only study that names it."""

    processes: dict[str, list[int]]
    """The process ids of each thing whose CPU time is counted."""

    results: Path
    """Gets a line for each `Step`."""


class Step(BaseModel):
    """One number of users, in one scenario, over one transport."""

    scenario: str
    transport: str
    users: int
    operations: int
    failures: int
    seconds: float
    p50_ms: float
    p99_ms: float
    cores_busy: float
    cpu_seconds: dict[str, float]
    """For reports, this alone runs on to the release of their totals."""

    @property
    def rate(self) -> float:
        return self.operations / self.seconds
