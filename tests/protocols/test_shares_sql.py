"""The SQL of a clean room under `shares`, with real keys, and what each role can and cannot get out of it."""

from random import Random

import numpy as np
import pytest

import cipherpool
from cipherpool_core.errors import LimitError, StudyError, VerificationError
from cipherpool_core.plan.encode.keyed import KeyedRows
from cipherpool_core.protocols.shares import messages as kinds
from cipherpool_core.protocols.shares import sharding
from cipherpool_core.protocols.shares.release import rehearsal
from cipherpool_core.registry import admit
from cipherpool_core.runtime.lifecycles.sharded import ShardedState
from cipherpool_core.study import Study
from oracle.clean_room import MONEY, TEXT, Question, draw_rows, study_of
from plan.pooling import prepared
from support.play import Play

JOINED = "FROM customers c JOIN purchases p USING (email)"
TOP = "SELECT sku, COUNT(*) FROM sales GROUP BY 1 ORDER BY 2 DESC LIMIT 1"
MEDIAN = "SELECT MEDIAN(amount) FROM sales"


@pytest.fixture(autouse=True)
def _little_padding(monkeypatch):
    monkeypatch.setattr(sharding, "_LEAST_PADDED", 32)
    monkeypatch.setattr(sharding, "_MOST_DUMMIES", 8)


def sales(name, east, west):
    return {party: {"sales": [{name: x} for x in own]} for party, own in (("east", east), ("west", west))}


@pytest.mark.parametrize(
    "query",
    [
        "SELECT segment, SUM(COALESCE(amount, 70000)) FROM customers FULL JOIN sales USING (email) GROUP BY 1",
        "SELECT COUNT(*) FROM customers WHERE email NOT IN (SELECT email FROM purchases WHERE amount > 10)",
        "SELECT COUNT(DISTINCT email), MAX(amount) FROM sales",
        f"SELECT city, MIN(amount) {JOINED} GROUP BY 1",
        f"SELECT MEDIAN(amount::double) {JOINED}",
        "SELECT category, MEDIAN(amount::double) FROM sales GROUP BY ROLLUP (category)",
    ],
)
def test_the_servers_answer_as_duckdb_does(query):
    question = Question(query, draw_rows(Random(4), study_of(query)))
    question.check(Play(question.study).answer(question.rows))


def test_labels_meet_across_shards(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_ENTRIES", 64)
    query = "SELECT sku, COUNT(*) FROM sales GROUP BY 1"
    (study := study_of(query))["tables"]["sales"]["max_rows"] = 100
    question = Question(query, sales("sku", [f"item {n}" for n in range(60)], [f"item {n}" for n in range(50, 70)]))
    question.check((play := Play(study)).answer(question.rows))
    assert ShardedState.of(play.progress).shards >= 2


def test_nobody_can_read_the_label_of_a_row_that_is_not_shown():
    play = Play(study_of(TOP))
    assert play.answer(sales("sku", ["common", "rare secret"], ["common"])).rows == (("common", 2),)
    first, second = (play.read(kinds.OPENING, "east", server).labels for server in ("keyserver", "evaluator"))
    opened = (np.frombuffer(first, np.uint8) ^ np.frombuffer(second, np.uint8)).reshape(
        -1, play.scope.plan.labels.width
    )
    assert [bytes(row[1:7]) for row in opened if not row[50:].any()] == [b"common"]
    uploads = [play.read(kinds.VALUES, "evaluator", party).bits for party in ("east", "west")]
    assert not any(b"common" in seen or b"secret" in seen for seen in (first, second, *uploads))


def test_a_recipient_cannot_run_a_server_that_locks_labels():
    study = study_of(TOP, recipients=["analyst"], servers={"keyserver": {"operator": "analyst"}})
    with pytest.raises(StudyError, match="the labels of groups that are not shown"):
        admit(Study.from_data(study))


@pytest.mark.parametrize(("query", "name", "value"), [(TOP, "sku", "a"), (MEDIAN, "amount", 1)])
def test_a_party_that_sends_too_few_bits_is_named(query, name, value):
    play = Play(study_of(query))
    play.cheat("west", kinds.VALUES, lambda body: body.model_copy(update={"bits": body.bits[:-1]}))
    with pytest.raises(VerificationError, match="from west"):
        play.answer(sales(name, [value], [value]))


def test_a_party_cannot_claim_more_rows_than_the_circuit_takes():
    play = Play(study_of(MEDIAN))
    play.cheat("west", kinds.CONTRIBUTION, lambda body: body.model_copy(update={"samples": 10**9}))
    with pytest.raises(VerificationError, match="from west"):
        play.answer(sales("amount", [1], [2]))


def test_a_server_that_cuts_its_labels_is_caught():
    play = Play(study_of(TOP))
    play.cheat("evaluator", kinds.OPENING, lambda body: body.model_copy(update={"labels": body.labels[:-101]}))
    with pytest.raises(VerificationError, match="do not fit together"):
        play.answer(sales("sku", ["a"], ["a"]))


@pytest.mark.parametrize(("query", "words"), [(MEDIAN, "rows for a quantile"), (TOP, "different labels")])
def test_a_party_that_has_too_much_for_the_release_step_is_told_when_it_checks_its_table(monkeypatch, query, words):
    monkeypatch.setattr(rehearsal, "MAX_TRAFFIC", 6_000_000)
    (study := study_of(query))["tables"]["sales"] |= {"max_rows": 5000, "columns": {"amount": MONEY, "sku": TEXT}}
    rows = [{"amount": 1, "sku": f"item {n}"} for n in range(5000)]
    assert cipherpool.check(study, rows[:300]).rows == 300
    with pytest.raises(LimitError, match=f"east has 5,000 {words}"):
        cipherpool.check(study, rows)


def test_a_recipient_cannot_garble_a_circuit_that_takes_in_single_values():
    servers = {"keyserver": {"operator": "east"}, "evaluator": {"operator": "west"}}
    with pytest.raises(StudyError, match=r"the values behind a quantile\n.*ROUND"):
        admit(Study.from_data(study_of(MEDIAN, servers=servers)))
    assert admit(Study.from_data(study_of(MEDIAN.replace("amount", "ROUND(amount, -2)"), servers=servers))).plan.garbled


def test_a_party_whose_flags_are_not_bits_learns_nothing_of_which_keys_are_shared(monkeypatch):
    """With flags of 2, 4 and 8, the count of all keys would be 13, 11 or 7, and so name the shared one."""
    honest = KeyedRows.by_key

    def crafted(table, *given):
        for own in honest(table, *given):
            yield own * 2 ** np.cumsum(own, axis=1) if table._party == "east" else own

    monkeypatch.setattr(KeyedRows, "by_key", crafted)
    with pytest.raises(VerificationError):
        Play(study_of("SELECT COUNT(DISTINCT email) FROM sales")).answer(sales("email", "abc", "b"))


def test_each_total_of_a_noisy_join_gets_its_own_noise():
    study = study_of(f"SELECT SUM(amount), SUM(amount + 0), COUNT(DISTINCT email) {JOINED}", {"epsilon": 1})
    (play := Play(study)).approve()
    for party, table in (("bank", "customers"), ("shop", "purchases")):
        play.contribute(
            party, prepared(play.scope.study, play.scope.plan, party, {table: [{"email": "a", "amount": 5}]})
        )
    plan, found = play.scope.plan, play.totals()
    first, second = (
        found[span[at]]
        for layout, span in zip(plan.layouts, plan.circuit.spans, strict=True)
        for at in range(1, len(span))
    )
    assert len({first, second, 500}) == 3
    assert max(abs(first), abs(second)) < 100 * max(play.scope.noise.scales)
