"""Studies through the SDK and real servers."""

from collections import Counter
from datetime import datetime, timedelta, timezone
from unittest.mock import Mock

import pandas as pd
import pytest

import oracle
from cipherpool import Client, Home, Status
from cipherpool.errors import (
    DataError,
    ForbiddenError,
    InputError,
    NotFoundError,
    StateError,
    StudyError,
    StudyFailedError,
    TrustError,
)
from cipherpool_core.plan import compiler
from cipherpool_core.protocols.prefhe import recipient
from cipherpool_core.protocols.shares.messages import STUDY_KEY
from cipherpool_core.runtime import fold
from support import ROWS, expected, pool, study, write_csv
from support.inside import sql
from support.joins import TEXT, joined, sides


def approved(members, names=ROWS, **changes):
    study_id = members["north"].propose(study(**changes))
    for name in names:
        members[name].approve(study_id)
    return study_id


@pytest.mark.parametrize("release", ["masked", "reencrypt"])
@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_members_visit_one_at_a_time(stack, members, files, scheme, release):
    def visit(name):
        return Client(members[name].home.path, url=stack.urls[scheme])

    study_id = visit("analyst").propose(study(recipients=["analyst", "south"], release=release))
    for name in ("analyst", *ROWS):
        assert visit(name).show(study_id[:8]).status is Status.PROPOSED
        visit(name).approve(study_id)
    stages = set()
    for name, file in files.items():
        report = visit(name).contribute(study_id, file, progress=lambda stage, done: stages.add(stage))
        assert report.rows == len(ROWS[name])
    assert stages == {"Reading", "Uploading"}
    for name in ("analyst", "south"):
        result = visit(name).result(study_id)
        assert (result.columns, result.rows) == (("g", "n", "total"), expected(ROWS))
    with pytest.raises(ForbiddenError, match="not a recipient"):
        visit("north").result(study_id)
    assert (study_id, "released") in [(summary.id, summary.status) for summary in visit("west").studies()]


@pytest.mark.lengthy
def test_random_studies_match_the_oracle(stack, tmp_path):
    cases = list(oracle.cases(seed=2, count=8))
    members = stack.enrol(sorted({party for case in cases for party in case.rows}))
    for number, case in enumerate(cases):
        first = members[case.study["parties"][0]]
        study_id = first.propose({**case.study, "release": "masked" if number % 4 else "reencrypt"})
        for party in case.rows:
            members[party].approve(study_id)
        (table,) = case.study["tables"].values()
        for party, rows in case.rows.items():
            cells = [[line, *(row[name] for name in table["columns"])] for line, row in enumerate(rows)]
            file = write_csv(tmp_path / "rows.csv", cells, ["line", *table["columns"]])
            members[party].contribute(study_id, file, mapping={"total_rows": "keep"})
        result = first.result(study_id)
        case.check(result.columns, result.rows)


def test_two_interleaved_studies_do_not_mix(members, tmp_path):
    tables = [ROWS, {party: [("a", len(party)), ("b", 5)] for party in ROWS}]
    ids = [approved(members), approved(members)]
    for party in ROWS:
        for study_id, rows in zip(ids, tables, strict=True):
            members[party].contribute(study_id, pd.DataFrame(rows[party], columns=["g", "x"]))
    assert [members["west"].result(study_id).rows for study_id in ids] == [expected(rows) for rows in tables]
    logs = [members["west"]._open(study_id).messages for study_id in ids]
    assert len({m.envelope.digest for log in logs for m in log if m.envelope.kind == STUDY_KEY.name}) == 2
    with pytest.raises(InputError, match="studies go by totals"):
        members["west"].show("totals")


def test_the_gateway_deletes_the_pieces_of_a_join_as_they_are_replaced_withdrawn_and_used(stack, members):
    def stored():
        where = "scope = :id AND kind IN ('names', 'values', 'pairing', 'shard-turn')"
        return sql(stack, "auth", f"SELECT kind FROM chunks WHERE {where} ORDER BY kind", id=study_id)

    north, south, tables = members["north"], members["south"], sides({"ann": 2, "bob": 3}, {"bob": 7, "cy": 1})
    study_id = north.propose(joined(key=TEXT))
    for member in (north, south):
        member.approve(study_id)
    for table in (tables["north"][:1], tables["north"][:1]):
        north.contribute(study_id, table)
        assert stored() == [("names",), ("values",)]
    north.withdraw(study_id)
    assert stored() == []
    north.contribute(study_id, tables["north"])
    south.contribute(study_id, tables["south"])
    assert north.result(study_id).rows == ((21,),)
    assert stored() == []


def test_a_party_replaces_or_withdraws_until_the_close(members, files, tmp_path):
    study_id = approved(members, min_parties=2)
    members["west"].contribute(study_id, files["west"])
    members["north"].contribute(study_id, files["west"])
    members["north"].contribute(study_id, files["north"])
    assert members["west"].withdraw(study_id).contributed == ("north",)
    with pytest.raises(StateError, match="needs 2 contributions"):
        members["north"].close(study_id)
    with pytest.raises(StateError, match="waiting for south and west"):
        members["north"].result(study_id)
    members["south"].contribute(study_id, files["south"])
    members["north"].close(study_id)
    result = members["west"].result(study_id)
    assert result.rows == expected({name: ROWS[name] for name in ("north", "south")})
    assert (result.contributors, result.notes) == (("north", "south"), ("No rows from west are in this.",))
    with pytest.raises(StateError, match="released"):
        members["west"].contribute(study_id, files["west"])
    with pytest.raises(StateError, match="released"):
        members["south"].withdraw(study_id)


@pytest.mark.lengthy
def test_at_the_deadline_a_study_closes_or_expires(members, files):
    deadline = (datetime.now(timezone.utc) + timedelta(seconds=8)).isoformat()
    closing, expiring = (approved(members, ["north", "south"], min_parties=n, deadline=deadline) for n in (1, 2))
    members["south"].contribute(closing, files["south"])
    assert members["north"].result(closing, wait=60).rows == expected({"south": ROWS["south"]})
    with pytest.raises(StudyFailedError, match="expired: it had 0 of the 2"):
        members["north"].result(expiring, wait=60)
    with pytest.raises(InputError, match="deadline has passed"):
        members["north"].propose(study(deadline=deadline))


def test_a_party_declines(members):
    study_id = approved(members, ["north"])
    members["south"].cancel(study_id, "our ethics board said no")
    with pytest.raises(StudyFailedError, match="cancelled: south says: our ethics board said no"):
        members["north"].result(study_id)


def test_a_bad_file_sends_nothing(members, tmp_path):
    study_id = approved(members)
    with pytest.raises(DataError, match=r"(?s)line 2.*line 3"):
        members["north"].contribute(study_id, write_csv(tmp_path / "bad.csv", [("a", -5000), ("a", 2_000_000)]))
    assert "contribution" not in [event.kind for event in members["north"].show(study_id).events]


def test_contributing_needs_approvals(members, files):
    study_id = approved(members, ["north"])
    with pytest.raises(StateError, match="You have not approved"):
        members["south"].contribute(study_id, files["south"])
    with pytest.raises(StateError, match="waiting for approval from south and west"):
        members["north"].contribute(study_id, files["north"])


def test_a_stranger_finds_nothing_and_proposes_nothing(members):
    study_id = approved(members)
    with pytest.raises(NotFoundError):
        members["stranger"].show(study_id)
    assert study_id not in [summary.id for summary in members["stranger"].studies()]
    with pytest.raises(StudyError, match="without being a party or recipient"):
        members["stranger"].propose(study())
    with pytest.raises(StudyError, match="east is not enrolled"):
        members["north"].propose(study(parties=["north", "east"]))


def test_approval_stops_at_an_unconfirmed_or_substituted_key(stack, members, new_name, tmp_path):
    name, north = new_name(), members["north"]

    def enrol(folder):
        home = Home(tmp_path / folder)
        home.create_identity()
        Client.login(stack.urls["grpc"], stack.admin.invite(name), home)
        return home.fingerprint

    real = enrol("real")
    first = north.propose(study(recipients=[name]))
    with pytest.raises(TrustError, match=f"(?s)not confirmed.*{name}: {real}"):
        north.approve(first)
    north.home.trust(name, real)
    assert north.approve(first).approved == ("north",)

    stack.admin.revoke(name)
    impostor = enrol("impostor")
    second = north.propose(study(recipients=[name]))
    with pytest.raises(TrustError, match=f"(?s)has changed.*{impostor}"):
        north.approve(second)
    assert north.show(second).approved == ()
    with pytest.raises(NotFoundError):
        Client(tmp_path / "impostor").show(first)


def test_a_recipients_key_survives_a_rival_approval_and_is_deleted_after_use(members, files):
    north = members["north"]
    study_id = north.propose(study(recipients=["north"], release="reencrypt"))
    stale = north._open(study_id)
    for name in ROWS:
        members[name].approve(study_id)
    north._connection.runner(stale).run(recipient.make_recipient_key)
    for name in ROWS:
        members[name].contribute(study_id, files[name])
    assert north.result(study_id).rows == north.result(study_id).rows == expected(ROWS)
    assert [path.stem for path in (north.home.path / "studies" / study_id).iterdir()] == ["decrypt"]


def test_a_repeat_is_a_new_study_that_warns_of_subtraction(members, files):
    deadline = datetime.now(timezone.utc) + timedelta(days=30)
    first = approved(members, deadline=deadline.isoformat())
    second = members["south"].repeat(first, {"name": "next quarter"})
    state = members["west"].show(second)
    assert (state.study.name, state.study.query, state.approved) == ("next quarter", study()["query"], ())
    assert abs(state.study.deadline - deadline) < timedelta(minutes=5)
    assert f"repeats the study {first[:12]}" in str(members["west"].explain(second))
    assert "repeats" not in str(members["west"].explain(first))


def test_an_owner_may_have_no_rows_or_only_nulls(members, tmp_path):
    rows = {"north": [], "south": [("a", None), ("b", None)], "west": [("a", 4), ("b", 5)]}
    study_id = approved(members)
    for party in rows:
        members[party].contribute(study_id, write_csv(tmp_path / "rows.csv", rows[party]))
    assert members["north"].result(study_id).rows == (("a", 2, 4), ("b", 2, 5))


def test_a_body_that_went_with_its_study_gives_the_reason(members):
    study_id = approved(members)
    log = members["north"]._open(study_id)
    log.wait_while(lambda: not log.sent(STUDY_KEY), 60)
    members["south"].cancel(study_id, "no budget")
    with pytest.raises(StudyFailedError, match="cancelled: south says: no budget"):
        log.read(log.sent(STUDY_KEY)["keyserver"], STUDY_KEY)


def test_a_study_is_compiled_once_and_a_member_verifies_each_message_once(members, files, monkeypatch):
    compiled, folded = Mock(wraps=compiler.compile_plan), Mock(wraps=fold.advance)
    monkeypatch.setattr(compiler, "compile_plan", compiled)
    monkeypatch.setattr(fold, "advance", folded)
    study_id = pool(members, files, name="a study that no other test has compiled")
    assert members["north"].result(study_id).rows == expected(ROWS)
    times = Counter(call.args[2].id for call in folded.call_args_list)
    assert (compiled.call_count, max(times.values())) == (1, len(ROWS))


def test_a_log_is_known_by_its_subject_and_not_by_its_title(members, files):
    north = members["north"]
    impostor = north.propose(study(name="table kept"))
    north.tables.put("kept", files["north"], study())
    (table,) = north.tables.list()
    assert {x.id: x.subject for x in north.studies() if x.name == "table kept"} == {
        impostor: "study",
        table.id: "stored table",
    }
    assert north.show(table.id).study.query == ""
    north.tables.drop("kept")
    assert north.show(impostor).status is Status.PROPOSED
