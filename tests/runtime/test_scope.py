"""Opening a signed study is apart from admitting it, and its digest covers all that the roles must agree on."""

import base64
import json
import zlib
from dataclasses import replace
from fractions import Fraction

import pytest

from cipherpool._internal.connection.holdups import spare_holders
from cipherpool._internal.offline import read_rows
from cipherpool_core.api.messages import Standing
from cipherpool_core.crypto import bfv, products
from cipherpool_core.errors import ParkedError, StudyError
from cipherpool_core.plan import compiler, serial
from cipherpool_core.plan.model import budget
from cipherpool_core.protocols.prio import admission as prio
from cipherpool_core.protocols.shares import layout, sharding
from cipherpool_core.protocols.unlynx import admission as unlynx
from cipherpool_core.registry import PROTOCOLS, admit, open_scope, sign_study
from cipherpool_core.runtime import defaults
from cipherpool_core.runtime.lifecycles import questions
from cipherpool_core.runtime.lifecycles.base import APPROVAL, Approval
from cipherpool_core.runtime.scope import SignedStudy
from cipherpool_core.runtime.subject import Query
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study, Table
from support.joins import joined
from support.later import later_release, restarted
from support.play import Play
from support.released import ANSWER, QUERY, QUESTION, ROWS, study

MINIMUM = {"privacy": {"min_group": 2, "reveal": "totals"}}
NOISY = {"privacy": {"epsilon": 1}, "query": "SELECT g, COUNT(*) FROM t GROUP BY g"}


def reopened(play, **changes):
    """The study with some fields of its manifest changed, and signed by its proposer."""
    text = json.dumps(json.loads(play.scope.signed.manifest) | changes, separators=(",", ":")).encode()
    signed = SignedStudy(manifest=text, signature=play.keys["north"].sign("proposal", text))
    return open_scope(signed, signed.id)


def encoded(content):
    return base64.urlsafe_b64encode(content).decode()


def with_plan(play, text):
    """A cheating proposer stores another plan than its query's, with the digest that goes with that."""
    digest = Terms(play.scope.study, play.scope.protocol, play.scope.servers, stored_plan=zlib.compress(text)).digest
    return reopened(play, compiled=encoded(zlib.compress(text)), terms=encoded(digest))


def without_noise(play):
    return with_plan(play, admit(Study.from_data(study(query=NOISY["query"]))).plan_text)


@pytest.mark.parametrize(
    "query",
    [
        QUERY.replace("sum_x", "other"),
        QUERY.replace("SUM(x)", "SUM(x) * 2"),
        QUERY + " HAVING SUM(x) > 1",
        QUERY + " ORDER BY sum_y",
        QUERY + " LIMIT 1",
    ],
)
def test_the_digest_covers_the_decoding(query):
    first, second = (admit(Study.from_data(study(query=sql))) for sql in (QUERY, query))
    assert first.plan.digest == second.plan.digest
    assert first.digest != second.digest


@pytest.mark.parametrize(
    ("changes", "owner", "name", "value"),
    [
        (NOISY, budget.Budget, "each", Fraction(2)),
        (NOISY | {"protocol": "prio"}, budget, "TAIL", 80),
        (NOISY | {"protocol": "unlynx"}, unlynx, "DELTA", "0.01"),
        ({"protocol": "prefhe"}, bfv, "PRIMES", bfv.PRIMES[::-1]),
        ({"protocol": "prefhe"}, bfv, "POOLED", bfv.BY_DEPTH[1]),
        (MINIMUM | {"protocol": "prefhe"}, bfv, "BY_DEPTH", dict.fromkeys(bfv.BY_DEPTH, bfv.BY_DEPTH[4])),
        ({}, layout, "WIDE", layout.WIDE[::-1]),
        (MINIMUM, products, "_SPARE_BITS", 80),
        (joined(), sharding, "SHARD_ENTRIES", 2**10),
        ({"protocol": "unlynx"}, unlynx, "TOTAL_BITS", 12),
        ({"protocol": "outsourced", "parties": ["north"], "deadline": None}, bfv, "STORED", bfv.POOLED),
    ],
)
def test_a_release_with_other_noise_or_parameters_parks_the_study(changes, owner, name, value):
    signed = Play(study(**changes)).scope.signed
    with restarted() as patch:
        patch.setattr(owner, name, value)
        scope = open_scope(signed, signed.id)
        with pytest.raises(ParkedError, match="does not find the plan and parameters that were signed"):
            _ = scope.parameters
        with pytest.raises(StudyError, match="plans it differently"):
            scope.admit()


def test_a_study_keeps_its_plan_under_another_planner_and_a_stricter_rule():
    play = Play(study())
    play.approve()
    with later_release():
        play.scope = open_scope(play.scope.signed, play.scope.id)
        with pytest.raises(StudyError, match="too short"):
            play.scope.admit()
        play.approve = lambda: None
        assert play.answer(ROWS).rows == ANSWER


def test_a_stored_plan_that_is_not_the_querys_is_not_admitted():
    play = Play(study(**NOISY))
    cheat = without_noise(play)
    assert cheat.noise is None
    with pytest.raises(StudyError, match="plans it differently"):
        cheat.admit()
    with pytest.raises(StudyError, match="plans it differently"):
        reopened(play, plan=encoded(bytes(32))).admit()


def test_a_stored_plan_is_not_trusted_on_the_word_of_a_release_that_did_not_check_it():
    """Release 0.1.0 approves by the query, and ignores the stored plan. Its members and servers may then upgrade."""
    play = Play(study(**NOISY))
    play.scope = without_noise(play)
    play.post(*play.parcels("north", APPROVAL(Approval()))[0])
    play.say("south", APPROVAL)
    with pytest.raises(ParkedError, match="not all who approved it have checked"):
        play.serve()
    assert play.keyrings["keyserver"].scopes() == []


@pytest.mark.parametrize("text", [b"{}", b"[]", b'[["os.system",{}]]', b'[["bounds",{"low":0,"high":1}]]', b"[" * 9999])
def test_a_plan_that_cannot_be_read_parks_its_study(text):
    scope = reopened(Play(study()), compiled=encoded(zlib.compress(text)))
    with pytest.raises(ParkedError):
        _ = scope.plan


def test_a_plan_that_is_missing_garbled_or_vast_is_neither_admitted_nor_opened():
    play = Play(study())
    vast = zlib.compress(play.scope.plan_text.replace(b'"groups":3', b'"groups":3000000000'))
    for compiled in (b"", b"not zlib", vast):
        scope = reopened(play, compiled=encoded(compiled))
        with pytest.raises(StudyError, match="plans it differently"):
            scope.admit()
        with pytest.raises(ParkedError):
            _ = scope.plan
    with pytest.raises(ValueError, match="larger than any release"):
        serial.load(zlib.decompress(vast), play.scope.study.tables)


def test_a_question_that_a_later_planner_refuses_parks_the_records():
    play = Play(study(protocol="unlynx", records=True, range_proof="none", queries=[QUESTION]))
    play.approve()
    for party, rows in ROWS.items():
        play.contribute(party, read_rows(play.scope, party, rows, None, None)[0])
    play.post(*play.parcels("north", questions.QUESTION(questions.Question(sql=QUESTION)))[0])
    with restarted() as patch:
        patch.setattr(compiler, "MAX_DECODING", 0)
        with pytest.raises(ParkedError, match="cannot plan a question that was approved"):
            play.serve()


def test_a_holder_that_parks_a_study_stops_no_contribution_while_enough_others_can_open_it():
    scope = Play(study(custody={"holders": ["h1", "h2", "h3"], "threshold": 2})).scope
    parked, unread = Standing(name="h1", trouble="parked"), Standing(name="h2", behind=True, release="9.0.0")
    assert spare_holders(scope, [parked, Standing(name="evaluator", trouble="parked")]) == {"h1"}
    assert spare_holders(scope, [parked, unread]) == set()


@pytest.mark.parametrize("changes", [{"version": 2}, {"study": study(protocol="newer")}, {"study": study(newer=1)}])
def test_a_study_of_a_newer_release_is_parked_and_not_called_forged(changes):
    with pytest.raises(ParkedError, match="Nothing of it has been deleted"):
        reopened(Play(study()), **changes)


def test_a_changed_default_is_written_into_new_studies_and_leaves_signed_ones_as_they_were():
    data = study(protocol="prio", open={"window": "1 day"}, tables={"t": {"columns": {"x": {"type": "boolean"}}}})
    play = Play(data | {"query": "SELECT COUNT(*) FROM t"})
    assert (play.scope.options.proof, play.scope.options.min_batch) == ("prio3", 100)

    class Options(prio.Options):
        proof: prio.Proof = "snip"

    with restarted() as patch:
        patch.setitem(PROTOCOLS, "prio", replace(PROTOCOLS["prio"], options=Options))
        patch.setattr(prio, "OPEN_MIN_BATCH", 500)
        old = open_scope(play.scope.signed, play.scope.id)
        assert (old.parameters.proof, old.parameters.min_batch) == ("prio3", 100)
        signed = sign_study(play.scope.study, play.cards, "north", play.keys["north"])
    new = open_scope(signed, signed.id)
    assert (new.parameters.proof, new.parameters.min_batch) == ("snip", 500)


def test_a_changed_default_protocol_or_row_limit_leaves_signed_studies_as_they_were(monkeypatch):
    class Smaller(Table):
        max_rows: int = 5

    class Later(Study):
        protocol: str = "prio"
        tables: dict[str, Smaller]

    data = study(tables={"t": {"columns": {"x": {"type": "boolean"}}}})
    monkeypatch.setattr(Query, "form", Later)
    assert Later.from_data(data).protocol == "prio"
    old = defaults.as_signed(data, PROTOCOLS[defaults.protocol_in(data)])
    assert (old.protocol, old.tables["t"].max_rows) == ("prefhe", 1_000_000)
    new = defaults.to_sign(Later.from_data(data | {"protocol": "prefhe"}), PROTOCOLS["prefhe"])
    assert new["tables"]["t"]["max_rows"] == 5
