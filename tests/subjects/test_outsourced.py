"""Stored tables under real encryption, in one process."""

import itertools

import numpy as np
import pytest

from cipherpool_core.errors import ForbiddenError, StudyError, VerificationError
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.lower.stored import Wire
from cipherpool_core.registry import admit
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.lifecycles.base import FAILURE
from cipherpool_core.study import Study
from cipherpool_core.subjects.table import messages as kinds
from cipherpool_core.subjects.table.admission import formulate
from cipherpool_core.subjects.table.inquiry import Inquiry
from cipherpool_core.subjects.table.storage import PAGE_ROWS, Page, Segment, checks
from oracle import cases
from oracle.products import stored_case
from plan.pooling import batches
from support import study
from support.play import Play

ROWS = [{"g": "a", "x": 7001}, {"g": "b", "x": -13}, {"g": None, "x": 5}, {"g": "a", "x": None}]


def stored(query="SELECT SUM(x) FROM t", **changes):
    return study(**{"protocol": "outsourced", "parties": ["north"], "query": query, **changes})


def filled(data, *files):
    play = Play(data)
    play.approve()
    for rows in files:
        play.contribute(play.scope.proposer, Rows(batches=batches(play.scope.study, rows, 5000)))
    return play


def latest(play, kind):
    envelope = next(m.envelope for m in reversed(play.log) if m.envelope.kind == kind.name)
    parcel = (envelope, play.bodies[envelope.id])
    return play.opened(parcel)


def ask(play, change=lambda query: query):
    """The evaluator works on `change(query)`."""
    storage, asked, owner = play.scope.parameters, formulate(play.scope), play.scope.proposer
    inquiry = Inquiry(storage, asked, latest(play, kinds.CONTENTS), latest(play, kinds.TABLE_KEY).load(storage))
    for chunk in inquiry.chunks:
        answers = []
        for query in chunk.queries:
            play.post(*play.parcels(owner, kinds.QUERY(change(query), part=play.next_batch(owner)))[0])
            play.serve()
            answers.append(latest(play, kinds.ANSWER))
        inquiry.take(chunk, answers)
    return asked.plan.decode(inquiry.totals())


@pytest.mark.lengthy
def test_random_questions_agree_with_the_oracle_under_encryption():
    def small(case):
        try:
            formulas = formulate(admit(Study.from_data(case.study))).formulas
        except StudyError:
            return False
        return any(map(any, case.expected)) and sum(len(x.terms) for x in formulas) < 40

    drawn = list(itertools.islice(filter(small, cases(3, 100, stored_case)), 3))
    assert len(drawn) == 3
    for case in drawn:
        answer = ask(filled(case.study, *case.rows.values()))
        case.check(answer.columns, answer.rows)


@pytest.mark.parametrize("query", ["SELECT COUNT(*), SUM(x), SUM(x * x) FROM t", "SELECT x * x - x FROM t"])
def test_values_at_their_bounds_over_several_pages_and_files(query):
    tables = {"t": {"columns": {"x": {"type": "integer", "min": 1 - 2**40, "max": 2**40 - 1}}}}
    files = [[2**40 - 1] * PAGE_ROWS + [1 - 2**40, 5], [], [1 - 2**40] * 3]
    values = [x for own in files for x in own]
    answer = ask(filled(stored(query, tables=tables), *([{"x": x} for x in own] for own in files)))
    totals = [(len(values), sum(values), sum(x * x for x in values))]
    assert list(answer.rows) == (totals if "SUM" in query else [(x * x - x,) for x in values])


@pytest.mark.parametrize(
    "change",
    [
        lambda query: {"pages": query.pages[:1]},
        lambda query: {"pages": query.pages[:1] * 2},
        lambda query: {"pages": [page[::-1] for page in query.pages]},
        lambda query: {"outputs": [((2, terms[0][1]),) for terms in query.outputs]},
        lambda query: {"outputs": query.outputs[:1]},
    ],
    ids=["a page left out", "a page twice", "other columns", "another coefficient", "an output left out"],
)
def test_the_owner_notices_an_evaluator_that_computes_something_else(change):
    play = filled(stored(), ROWS, ROWS)
    assert ask(play).rows == ((2 * 6993,),)
    with pytest.raises(VerificationError, match="fails its checks"):
        ask(play, lambda query: query.model_copy(update=change(query)))


def test_a_damaged_answer_gives_an_error_and_no_number():
    def damaged(answer):
        blob = bytearray(answer.ciphertexts[0])
        blob[100_003] ^= 1
        return kinds.Answer(ciphertexts=[bytes(blob), *answer.ciphertexts[1:]])

    play = filled(stored(), ROWS)
    play.rewrite(kinds.ANSWER, damaged)
    with pytest.raises(VerificationError, match="fails its checks"):
        ask(play)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lane": 9}, "a lane"),
        ({"pages": [[999_999, 3]]}, "no piece message"),
        ({"pages": [[0]]}, "malformed"),
        ({"outputs": [((1, (0,)), (1, (0, 0)))]}, "malformed"),
        ({"outputs": [((1, (0,)),)] * 65}, "malformed"),
    ],
)
def test_the_evaluator_refuses_a_query_that_cannot_be_run(change, words):
    with pytest.raises(VerificationError, match=words):
        ask(filled(stored(), ROWS), lambda query: query.model_copy(update=change))


def test_no_server_can_read_the_key_or_end_the_table():
    play = filled(stored(), ROWS)
    for message in play.log:
        if message.envelope.kind in (kinds.TABLE_KEY.name, kinds.CONTENTS.name):
            assert [name for name in play.keys if fold.may_read(play.scope, message.envelope, name)] == ["north"]
            assert play.opened((message.envelope, play.bodies[message.envelope.id])).pack() not in play.bodies.values()
    for name in ("auth", "evaluator"):
        with pytest.raises(ForbiddenError, match="Only its owner"):
            play.say(name, FAILURE)


def test_the_stored_format_stays_as_it_is():
    storage = admit(Study.from_data(stored())).parameters
    categories = [Wire("is", "g", code) for code in (0, 1, None)]
    assert storage.wires == (Wire("present"), *categories, Wire("value", "x"), Wire("valid", "x"))
    page = Page(Segment(first=30, rows=9000, nonce=bytes(32)), 8187)
    assert (storage.lanes, storage.part(page, 4, 1)) == (2, 30 + 3 * (6 * 2 + 4 * 2 + 1))
    assert np.array_equal(checks(page, 4, 1)[:2], [1428971147, 1545975389])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (stored(parties=["north", "south"]), "one owner"),
        (stored(recipients=["analyst"]), "one owner"),
        (stored(privacy={"min_group": 2}), "does not apply"),
        (stored("SELECT COUNT(*) FROM t WHERE x > 5"), "category"),
        (stored("SELECT COUNT(*) FROM t GROUP BY x / 100000"), "cannot be computed"),
        (stored("SELECT MAX(x) FROM t"), "over a stored table"),
        (stored("SELECT SUM(x * x * x) FROM t", max_bits=41), "max_bits of 60"),
        (stored("SELECT SUM(x * x * x * x * x * x * x) FROM t"), "multiplies too much"),
        (
            stored(tables={"t": {"columns": {"x": {"type": "integer", "min": 0, "max": 1}, "k": {"type": "key"}}}}),
            "text key",
        ),
        (stored(tables={"t": {"columns": {"x": {"type": "category", "values": list(range(600))}}}}), "limit is 500"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, words):
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(data))


def test_explain_gives_the_real_size_and_what_the_evaluator_sees():
    play = filled(stored(), ROWS)
    account = explain(play.scope)
    uploaded = sum(m.envelope.size for m in play.log if m.envelope.kind == kinds.PIECE.name)
    assert uploaded == pytest.approx(account.upload_bytes, rel=0.02)
    assert "the columns and category values that it uses" in " ".join(str(account).split())
