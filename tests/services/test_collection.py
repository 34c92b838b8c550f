"""Prio on real servers: among named parties, and from devices that hold a token."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest

import cipherpool
from cipherpool import Device, Status
from cipherpool.errors import DataError, ForbiddenError, InputError, LimitError, LoginError, StateError, StudyError
from cipherpool_core.api import messages as m
from cipherpool_core.runtime.reports import SubmissionToken
from support import ROWS, expected, one_to_a_request, open_collection, roomy, study
from support.inside import sql
from support.later import later_release

ROW = {"g": "a", "x": 7}


@pytest.fixture
def url(stack):
    return stack.urls["http"]


@pytest.mark.parametrize("proof", ["prio3", "snip"])
def test_named_parties_get_the_answer(members, files, proof):
    study_id = members["north"].propose(study(protocol="prio", proof=proof))
    for party in ROWS:
        members[party].approve(study_id)
    members["north"].contribute(study_id, files["west"])
    for party in ROWS:
        members[party].contribute(study_id, files[party])
    result = members["south"].result(study_id)
    assert (result.rows, result.reports, result.rejected) == (expected(ROWS), 6, 0)


def test_one_call_or_one_request_reports_and_a_retry_counts_once(members, url):
    study_id, token = open_collection(members["north"], min_batch=2, max_rejected=1)
    assert cipherpool.submit(url, token, ROW) == 1
    with Device(url, token) as device:
        (body,) = device.seal([{"g": "b", "x": -5}, {"g": "a", "x": None}])
        (forged,) = (json.loads(text) for text in device.seal(ROW))
    forged["reports"][0]["id"] = "A" * 22 + "=="
    headers = {"authorization": f"Bearer {token}"}
    replies = [
        httpx.post(f"{url}/v1/reports", content=content, headers=headers, trust_env=False).json()
        for content in (body, body, json.dumps(forged))
    ]
    assert [(reply["accepted"], reply["repeated"]) for reply in replies] == [(2, 0), (0, 2), (1, 0)]
    members["north"].close(study_id)
    result = members["north"].result(study_id)
    assert [row[1:] for row in result.rows] == [("a", 2, 7), ("b", 1, -5)]
    assert (result.columns[0], result.reports, result.rejected) == ("window_start", 3, 1)
    assert json.loads(result.to_json())["rejected"] == 1
    with pytest.raises(StateError, match="takes no reports"):
        cipherpool.submit(url, token, ROW)


@pytest.mark.lengthy
def test_each_window_is_released_by_the_clock_or_withheld(stack, members):
    north = members["north"]
    study_id, token = open_collection(north, min_batch=2, open={"window": "5 seconds"})
    with Device(stack.urls["grpc"], token) as device:
        full, thin = (next(device.seal([ROW] * count)) for count in (2, 1))
        device.send(full)
        (first,) = north.result(study_id, wait=60).windows
        assert (first.end - first.start, first.reports, first.withheld) == (timedelta(seconds=5), 2, False)
        assert first.end.timestamp() <= time.time()
        assert (device.send(full), device.send(thin)) == (0, 1)
    later = north.result(study_id, wait=60, since=first.end)
    assert (later.rows, [(window.reports, window.withheld) for window in later.windows]) == ((), [(1, True)])
    assert north.show(study_id).status is Status.COLLECTING
    north.cancel(study_id)
    assert [row[1:] for row in north.result(study_id).rows] == [("a", 2, 14)]


def test_a_token_opens_its_own_study_and_only_a_party_gets_it(members, url, files):
    study_id, token = open_collection(members["north"], recipients=["analyst"])
    other, _ = open_collection(members["north"])
    with pytest.raises(ForbiddenError):
        members["analyst"].submission_token(study_id)
    with pytest.raises(LoginError):
        Device(url, SubmissionToken(other, SubmissionToken.parse(token).secret).code)
    with pytest.raises(InputError, match="token"):
        Device(url, token[:-2])
    with pytest.raises(StateError, match="token"):
        members["north"].contribute(study_id, files["north"])
    for route, bearer in (("collection", members["north"]._session._token), ("studies", token)):
        response = httpx.get(f"{url}/v1/{route}", headers={"authorization": f"Bearer {bearer}"}, trust_env=False)
        assert response.status_code == 401


def test_a_party_replaces_a_token_that_has_leaked_and_the_collection_goes_on(members, url):
    north = members["north"]
    study_id, leaked = open_collection(north, min_batch=1, recipients=["north", "analyst"])
    with Device(url, leaked) as device:
        device.submit(ROW)
        with pytest.raises(ForbiddenError):
            members["analyst"].submission_token(study_id, replace=True)
        token = north.submission_token(study_id, replace=True)
        with pytest.raises(LoginError, match="replaced"):
            device.submit(ROW)
    assert north.submission_token(study_id) == token != leaked
    cipherpool.submit(url, token, ROW)
    north.close(study_id)
    assert [row[1:] for row in north.result(study_id).rows] == [("a", 2, 14)]


def test_a_bad_row_a_misshapen_report_and_a_full_window_are_refused(members, url):
    with Device(url, open_collection(members["north"])[1]) as device:
        with pytest.raises(DataError, match="x"):
            device.submit([ROW, {"g": "a", "x": 10**7}])
        (report,) = m.SubmitRequest.model_validate_json(next(device.seal(ROW))).reports
        short = report.model_copy(update={"shares": report.shares[:1]})
        with pytest.raises(InputError, match="has shares of"):
            device.send(m.SubmitRequest(reports=[short]).model_dump_json())
        assert device.send(m.SubmitRequest(reports=[report]).model_dump_json()) == 1
        assert device.submit([ROW] * 99) == 99
        with pytest.raises(LimitError, match="next window"):
            device.submit(ROW)


def test_requests_that_arrive_together_each_get_their_own_reply(stack, members):
    study_id, token = open_collection(members["north"], tables=roomy(100_000))
    with Device(stack.urls["grpc"], token) as device, ThreadPoolExecutor(16) as threads:
        bodies = one_to_a_request(device, range(150))
        misshapen = json.dumps({"reports": [{"id": "A" * 22 + "==", "shares": []}]})

        def send(body):
            with pytest.raises(InputError, match="has shares of"):
                device.send(misshapen)
            return device.send(body)

        accepted = list(threads.map(send, [body for body in bodies for _ in range(2)]))
    assert [sorted(accepted[at : at + 2]) for at in range(0, 300, 2)] == [[0, 1]] * 150
    members["north"].close(study_id)
    assert members["north"].result(study_id).rows[0][1:] == ("a", 150, 149 * 150 // 2)


@pytest.mark.lengthy
def test_room_that_was_set_aside_is_given_back_so_that_a_window_takes_exactly_max_rows(stack, members):
    study_id, token = open_collection(members["north"], tables=roomy(6_100))
    with Device(stack.urls["grpc"], token) as device:
        *bodies, extra = one_to_a_request(device, [1] * 201)
        assert sum(map(device.send, bodies[:100])) == 100
        device.submit([{"g": "a", "x": 1}] * 5_900)
        assert sum(map(device.send, bodies[100:])) == 100
        with pytest.raises(LimitError, match="next window"):
            device.send(extra)
    members["north"].close(study_id)
    assert members["north"].result(study_id).rows[0][1:] == ("a", 6_100, 6_100)


def test_a_replica_of_the_first_release_leaves_the_room_of_one_batch_counted_at_most(stack, members):
    study_id, token = open_collection(members["north"], tables=roomy(100_000))
    with Device(stack.urls["grpc"], token) as device:
        for body in one_to_a_request(device, range(4)):
            device.send(body)
            # This is what that release does to the empty rows when it sends a batch on.
            sql(stack, "auth", "DELETE FROM submissions WHERE scope = :id AND position < 0", id=study_id)
    ((counted,),) = sql(stack, "auth", "SELECT reports FROM windows WHERE scope = :id", id=study_id)
    assert 4 < counted <= 4 + 6_000
    members["north"].cancel(study_id)
    assert not sql(stack, "auth", "SELECT 1 FROM reservations WHERE scope = :id", id=study_id)


def test_a_device_applies_the_rules_itself_unless_every_party_has_approved(stack, members):
    """Here the rules are those of a later release, which refuse both studies."""
    north, south = members["north"], members["south"]
    study_id, token = open_collection(north, parties=["north", "south"], min_parties=1)
    with later_release(servers=False):
        with pytest.raises(StudyError, match="too short"):
            Device(stack.urls["grpc"], token)
        with pytest.raises(StudyError, match="too short"):
            south.submission_token(study_id)
    south.approve(study_id)
    with later_release(servers=False), Device(stack.urls["grpc"], token) as device:
        assert device.submit({"g": "a", "x": 1}) == 1
