"""A gateway with low limits."""

import httpx
import pytest

from cipherpool import Client, Device
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool.errors import LimitError, RateError, UnavailableError
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from support import ROWS, expected, open_collection, study
from support.inside import down

LOW = {"rate": 15, "storage_bytes": 2_000_000, "open_studies": 3}


@pytest.fixture(scope="module")
def own(tmp_path_factory, settings):
    with Stack(tmp_path_factory.mktemp("own"), every_server(), settings=settings(gateway=LOW)) as stack:
        stack.connect()
        stack.members = stack.enrol([*ROWS, "vendor", "hasty"])
        yield stack


def alone(member):
    """A study to which the member uploads two chunks."""
    study_id = member.propose(study(protocol="prefhe", parties=[member.name, "hasty"], min_parties=1))
    member.approve(study_id)
    return study_id


def test_a_caller_that_is_too_fast_is_told_so_and_the_others_are_not(own):
    hasty = own.members["hasty"]
    hasty.status()
    for token in (hasty._session._token, "wrong"):
        with httpx.Client(headers={"authorization": f"Bearer {token}"}, trust_env=False) as http:
            answers = (http.get(f"{own.urls['http']}/v1/identities") for _ in range(2000))
            refusal = next(answer for answer in answers if answer.status_code == 429)
        assert (refusal.headers["retry-after"], refusal.json()["title"]) == ("1", "too-many-requests")
        assert own.members["north"]._session.transport.call(
            op.LIST_IDENTITIES, m.Empty(), own.members["north"]._session._token, 10
        )
    assert all(hasty.identities() for _ in range(40))  # The SDK waits, and tries again.
    impatient = Client(hasty.home, patience=0)
    with pytest.raises(RateError):
        all(impatient.identities() for _ in range(2000))


def test_storage_is_limited_for_each_identity_and_can_be_freed(own, files):
    north = own.members["north"]
    first, second = alone(north), alone(north)
    north.contribute(first, files["north"])
    with pytest.raises(LimitError, match="north would have more than its limit of 2"):
        north.contribute(second, files["north"])
    assert north.status().stored_bytes > 1_000_000
    north.withdraw(first)
    north.contribute(second, files["north"])


def test_open_studies_are_limited_for_each_proposer(own):
    ids = [alone(own.members["south"]) for _ in range(3)]
    with pytest.raises(LimitError, match="at most 3 open studies"):
        alone(own.members["south"])
    own.members["south"].cancel(ids[0])
    alone(own.members["south"])


def test_a_backlog_of_reports_holds_devices_off_until_it_clears(own):
    tables = {"t": {**study()["tables"]["t"], "max_rows": 10_000}}
    study_id, token = open_collection(own.members["vendor"], tables=tables)
    with Device(own.urls["grpc"], token) as device, Device(own.urls["grpc"], token, patience=0) as impatient:
        first, second = (list(device.seal([{"g": "a", "x": 1}] * count)) for count in (6000, 1))
        with down(own, "aggregator-1"), down(own, "aggregator-2"), pytest.raises(RateError, match="too far behind"):
            list(map(impatient.send, first + second))
        list(map(device.send, first + second))
    own.members["vendor"].close(study_id)
    assert own.members["vendor"].result(study_id).rows[0][1:] == ("a", 6001, 6001)


def test_a_later_run_resumes_an_upload_that_broke_off(own, files, monkeypatch):
    west, sent = own.members["west"], []
    study_id = alone(west)
    client = Client(west.home, patience=2)
    call = client._session.transport.call

    def flaky(operation, request, *rest):
        if operation is op.PUT_CHUNK and request.index == 1 and broken:
            raise UnavailableError("the line went dead")
        reply = call(operation, request, *rest)
        sent.extend([request.index] if operation is op.PUT_CHUNK else [])
        return reply

    monkeypatch.setattr(client._session.transport, "call", flaky)
    broken = True
    with pytest.raises(UnavailableError):
        client.contribute(study_id, files["west"])
    broken = False
    client.contribute(study_id, files["west"])
    assert sent == [0, 1]
    assert not list(west.home.path.glob("studies/*/*"))
    west.close(study_id)
    assert west.result(study_id).rows == expected({"west": ROWS["west"]})
