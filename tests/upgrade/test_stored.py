"""What release 0.1.0 stored opens today, and nothing is lost to a later release, or to going back from it."""

import json
import tarfile
from contextlib import contextmanager

import httpx
import pytest

import cipherpool
from cipherpool import Budgets, Client, Home, Status
from cipherpool._internal.local.stack import Stack
from cipherpool.errors import InputError, ParkedError, StudyError
from cipherpool_core.release import RELEASE
from support import cli, wait_for
from support.inside import down, entries, keyring, sql
from support.later import LATER, LONG_NAME, later_release
from support.released import (
    ANSWER,
    FIXTURES,
    HOLDERS,
    ITS_ANSWER,
    RELEASED,
    ROWS,
    SECRET,
    SERVERS,
    begin,
    store_studies,
    study,
)


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(FIXTURES / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@contextmanager
def running(folder):
    with Stack(folder, SERVERS) as stack:
        stack.connect()
        homes = (folder / "members").iterdir()
        yield stack, {home.name: Client(home, url=stack.urls["grpc"]) for home in homes}


def check_results(members, ids):
    for name in RELEASED:
        assert members["south"].result(ids[name]).rows == ANSWER, name
    assert members["south"].result(ids["records"], question=1).rows == ITS_ANSWER


def check_table_and_secret(members, total):
    north = members["north"]
    assert north.tables.query("SELECT SUM(x) FROM t").rows == ((total,),)
    request = north.secrets.request("vault", "a drill")
    for holder in HOLDERS:
        members[f"{holder}-custodian"].secrets.approve(request.id)
    assert north.secrets.recover("vault", wait=60).content == SECRET


def finish(members, study_id):
    members["south"].contribute(study_id, ROWS["south"], dataset=False)
    assert members["north"].result(study_id, wait=60).rows == ANSWER


def check_exports(folder, doubts=0):
    assert cipherpool.verify_audit(folder / "audit.jsonl").status is Status.RELEASED
    found = cipherpool.verify_transcript(folder / "transcript.zip")
    assert (len(found.checked), found.findings, len(found.notes)) == (4, (), doubts)


def test_the_files_of_a_member_open_with_no_server(folder):
    exports = folder / "exports"
    check_exports(exports)
    shares = [path.read_text() for path in exports.glob("*.share")]
    assert cipherpool.combine_shares((exports / "vault.locked").read_bytes(), shares) == SECRET
    assert [(x.name, x.total) for x in Budgets(Home(folder / "members" / "south")).list()] == [("visits", 3)]
    with later_release():
        assert cipherpool.verify_audit(exports / "audit.jsonl").contributed == tuple(ROWS)


@pytest.mark.lengthy
def test_nothing_is_lost_to_an_upgrade_or_to_going_back(folder):
    old = json.loads((folder / "ids.json").read_text())
    with running(folder) as (stack, members):
        check_results(members, old)
        check_table_and_secret(members, 40)
        catalogue = members["north"].hosted.catalogue("host")
        assert (catalogue.queries_left, catalogue.schemes, catalogue.epsilon_left) == (4, ("ot",), {"t": 10})
        new = store_studies(members, folder / "new")
        doomed = begin(members, [])
        assert {server.release for server in stack.admin.status().servers} == {RELEASE}

    with later_release(), running(folder) as (stack, members):
        north, south = members["north"], members["south"]
        with pytest.raises(StudyError, match="too short"):
            north.propose(study())
        # What this release stored has its plan with it.
        check_results(members, new)
        check_exports(folder / "new", doubts=1)
        finish(members, new["open"])
        north.cancel(doomed)
        # What 0.1.0 stored needs no plan, or else it is parked.
        north.tables.append("t", ROWS["south"])
        check_table_and_secret(members, 89)
        with pytest.raises(ParkedError, match=r"cannot open this study of 0\.1\.0"):
            south.result(old["prefhe"])
        with pytest.raises(ParkedError, match="Nothing was sent"):
            south.contribute(old["open"], ROWS["south"], dataset=False)
        wait_for(
            lambda: {x.name for x in south.show(old["open"]).holdups} == {"south", "auth", "keyserver", "evaluator"}
        )
        assert f"keyserver and evaluator run {LATER}" in south.show(old["open"]).detail
        assert old["open"] in [x["scope"] for x in entries(stack.roles["keyserver"]) if x["event"] == "study parked"]
        metrics = httpx.get(f"{stack.roles['keyserver'].facts['monitor']}/metrics", trust_env=False).text
        assert "cipherpool_parked_studies 1.0" in metrics
        said = cli("--home", stack.admin.home.path, "status", status=1)
        assert "keyserver has parked 1 study" in said
        assert keyring(stack, "keyserver").key(old["open"])
        theirs = begin(members, ["north"], name=LONG_NAME)
        # Only its owner's signature ends a parked study.
        assert keyring(stack, "aggregator-1").key(old["records"])
        north.cancel(old["records"])
        wait_for(lambda: keyring(stack, "aggregator-1").key(old["records"]) is None)

    with running(folder) as (stack, members):
        wait_for(lambda: {server.release for server in stack.admin.status().servers} == {RELEASE})
        finish(members, old["open"])
        finish(members, theirs)
        for name in RELEASED:
            assert members["south"].result(old[name]).rows == ANSWER
        assert members["south"].result(new["open"]).rows == ANSWER
        check_table_and_secret(members, 89)
        check_mixed_releases(stack, members)


def check_mixed_releases(stack, members):
    """A study between releases that plan it differently is refused before anyone contributes."""
    north, south = members["north"], members["south"]
    with later_release(servers=False), pytest.raises(InputError, match=f"gateway runs release {RELEASE}.*differently"):
        north.propose(study(name=LONG_NAME))
    study_id = north.propose(study(name=LONG_NAME))
    with later_release(servers=False), pytest.raises(StudyError, match=f"north proposed .* {RELEASE}.*differently"):
        south.approve(study_id)

    with later_release(members=False), down(stack, "evaluator"):
        pass
    wait_for(lambda: north.show(study_id).releases["evaluator"] == LATER)
    for member in (north, south):
        member.approve(study_id)
    with pytest.raises(ParkedError, match=f"(?s)Nothing was sent. evaluator has had .* parked.*evaluator runs {LATER}"):
        north.contribute(study_id, ROWS["north"])
    assert sql(stack, "auth", "SELECT 1 FROM chunks WHERE scope = :id AND kind = 'contribution'", id=study_id) == []

    with down(stack, "evaluator"):
        pass
    wait_for(lambda: not north.show(study_id).holdups)
    north.contribute(study_id, ROWS["north"])
    finish(members, study_id)
