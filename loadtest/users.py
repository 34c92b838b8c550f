"""What each kind of user does, through the SDK and with no retries, and how it checks the answer."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from locust import User, task
from locust.env import Environment
from locust.exception import StopUser

from cipherpool import Client, Device
from loadtest import workload
from loadtest.parties import Parties
from loadtest.plan import ON_REQUEST, Plan
from loadtest.workload import PARTIES, ROWS, WAIT, Row, check

Operation = Callable[[], None]
SEALED_PER_SECOND = 1500
"""A step that uses its reports up ends early. Its rate is still true."""


class ExhaustedError(Exception):
    pass


class CheckingUser(User):
    """Repeats one operation, with no pause, until the deadline. It finishes the one that it has begun."""

    abstract = True
    scenario: str
    transport: str

    def __init__(self, environment: Environment, operation: Operation, label: str, deadline: float) -> None:
        super().__init__(environment)
        self._operation, self._label, self._deadline = operation, label, deadline
        self.latencies: list[float] = []

    @classmethod
    @contextmanager
    def prepared(cls, environment: Environment, plan: Plan, users: int) -> Iterator[Sequence[Operation]]:
        """An operation for each user. The clock runs only inside the block."""
        raise NotImplementedError

    @classmethod
    def record(cls, environment: Environment, label: str, operation: Operation) -> float | None:
        """Tells Locust how it went, and returns the milliseconds of a success."""
        started, failure = time.perf_counter(), None
        try:
            operation()
        except ExhaustedError:
            raise StopUser from None
        except Exception as error:
            failure = error
        elapsed = (time.perf_counter() - started) * 1000
        environment.events.request.fire(  # type: ignore[no-untyped-call]
            request_type=cls.transport, name=label, response_time=elapsed, response_length=0, exception=failure
        )
        return None if failure else elapsed

    @task
    def operate(self) -> None:
        if (elapsed := self.record(self.environment, self._label, self._operation)) is not None:
            self.latencies.append(elapsed)
        if time.monotonic() >= self._deadline:
            raise StopUser


class LoginUser(CheckingUser):
    """A new connection, a challenge, a proof, and one call whose answer shows whose token it got."""

    abstract = True
    scenario = "login"

    @classmethod
    @contextmanager
    def prepared(cls, environment: Environment, plan: Plan, users: int) -> Iterator[Sequence[Operation]]:
        def login(guest: str) -> None:
            # The first call logs in. `Client.login` would retry, and write to the disk.
            with Client(plan.homes / guest, url=plan.urls[cls.transport], patience=0) as client:
                check([summary.id for summary in client.studies()], [plan.guests[guest]])

        yield [partial(login, guest) for guest in list(plan.guests)[:users]]


class StudyUser(CheckingUser):
    """Three parties, one after another, from the proposal to the answer. The scenario names the protocol."""

    abstract = True

    @classmethod
    @contextmanager
    def prepared(cls, environment: Environment, plan: Plan, users: int) -> Iterator[Sequence[Operation]]:
        def study(parties: Parties) -> None:
            fixed = {"select": [workload.HOSTED], "agents": [workload.HOSTED] * len(workload.OWNERS)}
            tables = fixed.get(cls.scenario) or [workload.random_rows(ROWS) for _ in PARTIES]
            counted = tables[:2] if cls.scenario == "shares-join" else tables
            wanted = workload.expected(row for rows in counted for row in rows)
            check(parties.run(plan.urls[cls.transport], cls.scenario, tables), wanted)

        crowd = [_parties(plan.homes, number) for number in range(users)]
        for parties in crowd:
            if (parties, cls.scenario) not in _warm and cls.scenario not in ON_REQUEST:
                _warm.add((parties, cls.scenario))
                cls.record(environment, f"{cls.scenario}, warming up", partial(study, parties))
        yield [partial(study, parties) for parties in crowd]


_warm: set[tuple[Parties, str]] = set()
"""A first study loads the protocol's libraries, and is not timed."""


@cache
def _parties(homes: Path, number: int) -> Parties:
    return Parties(homes)


class ReportUser(CheckingUser):
    """One report in each request, on a connection that it keeps. Each step has an open collection of its own."""

    abstract = True
    scenario = "reports"

    @classmethod
    @contextmanager
    def prepared(cls, environment: Environment, plan: Plan, users: int) -> Iterator[Sequence[Operation]]:
        acknowledged: list[Row] = []
        in_doubt: dict[str, Row] = {}

        def send(device: Device) -> None:
            if not sealed:
                raise ExhaustedError
            body, row = sealed.pop()
            in_doubt[body] = row
            check(device.send(body), 1)
            acknowledged.append(in_doubt.pop(body))

        def release() -> None:
            for body, row in in_doubt.items():  # A failed request may have been stored. Sent again, it counts once.
                sealer.send(body)
                acknowledged.append(row)
            owner.close(study_id)
            result = owner.result(study_id, wait=WAIT)
            check((workload.added(result.rows), result.rejected), (workload.expected(acknowledged), 0))

        url = plan.urls[cls.transport]
        with ExitStack() as stack:
            owner = stack.enter_context(Client(plan.homes / PARTIES[0], url=url, patience=0))
            study_id = owner.propose(workload.collection())
            owner.approve(study_id)
            token = owner.submission_token(study_id)
            # It waits for the aggregators' keys.
            sealer = stack.enter_context(Device(url, token, patience=WAIT, ca=plan.ca))
            sealed = _seal(sealer, workload.random_rows(users + math.ceil(SEALED_PER_SECOND * plan.seconds)))
            devices = [stack.enter_context(Device(url, token, patience=0, ca=plan.ca)) for _ in range(users)]
            yield [partial(send, device) for device in devices]
            cls.record(environment, "reports, released totals", release)


def _seal(device: Device, rows: Sequence[Row]) -> list[tuple[str, Row]]:
    """A body for each row. Sealing them as one table is much faster, and keeps their order."""
    reports = (report for body in device.seal(workload.as_table(rows)) for report in json.loads(body)["reports"])
    return [(json.dumps({"reports": [report]}), row) for report, row in zip(reports, rows, strict=True)]
