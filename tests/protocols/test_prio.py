"""Prio between real ledgers, with senders and aggregators that cheat."""

import os
import sqlite3
from array import array
from collections import Counter
from contextlib import suppress

import pytest

from cipherpool_core.errors import (
    ForbiddenError,
    LimitError,
    StateError,
    StudyError,
    StudyFailedError,
    VerificationError,
)
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.encode.rows import Rows, prepare
from cipherpool_core.plan.model.circuit import DROPPED, Row
from cipherpool_core.protocols.prio import client
from cipherpool_core.protocols.prio import messages as prio
from cipherpool_core.protocols.prio.messages import pack_elements, unpack_elements
from cipherpool_core.protocols.prio.validity import Range
from cipherpool_core.registry import admit
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.lifecycles.single import CLOSE
from cipherpool_core.runtime.lifecycles.windowed import WINDOW
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.protocol import lifecycle_of
from cipherpool_core.runtime.reports import Shares, deal
from cipherpool_core.study import Study
from oracle import cases
from plan.pooling import batches
from support import study
from support.play import Play

QUERY = "SELECT g, COUNT(*), SUM(x), VAR_POP(x) FROM t GROUP BY g ORDER BY g"
HONEST = [{"g": "a", "x": 4}, {"g": "a", "x": 10}, {"g": "b", "x": -3}]
ANSWER = (("a", 2, 14, 9), ("b", 1, -3, 0))
SEVEN = Row(0, [(), (7,)])


def started(aggregators=None, **changes):
    """A study that tolerates any number of rejected reports, unless `max_rejected` is given."""
    data = {"protocol": "prio", "parties": ["north", "liar"], "query": QUERY, "max_rejected": "any", **changes}
    play = Play(study(**data), aggregators)
    play.approve()
    return play


def contribute(play, party, rows):
    play.contribute(party, prepare(play.scope.plan, party, {"t": batches(play.scope.study, rows)}, by_row=True))


def report(play, wires=lambda wires: wires, shares=lambda shares: shares, id=None):
    """The row ('a', 7), with its wires changed before the proof is made, or its shares after."""
    scope, parameters, id = play.scope, play.scope.parameters, id or os.urandom(16)
    native = parameters.prio(scope.id)
    (honest,) = native.encode(array("Q", parameters.validity.numbers(SEVEN, None)).tobytes())
    (made,) = native.shard([pack_elements(wires(unpack_elements(honest)))], [id], os.urandom(native.coin_bytes))
    keys = {name: play.read(prio.STUDY_KEY, sender=name) for name in parameters.aggregators}
    return client.seal(scope, keys, [id], [shares(made)])[0]


def dealt(play, reports, sender="liar"):
    return deal(prio.REPORTS, play.scope.parameters.aggregators, reports, play.next_batch(sender))


def send(play, drafts, sender="liar", round=0):
    for draft in drafts:
        play.post(*play.parcels(sender, draft, Unit(round))[0])


def outcome(play):
    """Ends the liar's upload, has north contribute, and gives the answer with the number rejected."""
    checksum = b""
    for envelope in (m.envelope for m in play.log if (m.envelope.kind, m.envelope.to) == ("reports", "aggregator-1")):
        shares = play.opened((envelope, play.bodies[envelope.id]))
        checksum = prio.chained(checksum, prio.batch_checksum(id for id, _ in getattr(shares, "reports", ())))
    send(play, [prio.UPLOAD(prio.Upload(first=0, last=2**30, checksum=checksum or bytes(32)))])
    contribute(play, "north", HONEST)
    release = play.release()
    return play.scope.plan.decode(release.totals).rows, release.rejected


def shifted(values, by):
    return [value + by.get(at, 0) for at, value in enumerate(values)]


def cheats(play):
    validity = play.scope.parameters.validity
    count, seen, total, squares = validity.outputs[:4]
    value = total - 1  # The wire before the first product is x itself, and its top bit is before that.
    top, x = validity.parts[-8].weights[-1], 7 + 2 * validity.parts[-8].weights[-1]
    other = validity.outputs[4:8]
    too_large = {value - 1: 2, value: 2 * top, total: 2 * top, squares: x * x - 49}
    return {
        "out of range": {"wires": lambda w: shifted(w, too_large)},
        "two groups": {"wires": lambda w: shifted(w, dict(zip(other, (1, 1, 7, 49), strict=True)))},
        "counted twice": {"wires": lambda w: shifted(w, {count: 1, seen: 1, total: 7, squares: 49})},
        "a wrong square": {"wires": lambda w: shifted(w, {squares: 1})},
        "a wrong sum": {"wires": lambda w: shifted(w, {total: 1})},
        # Under snip this is the triple's c. Under prio3 it is another element of the proof or the wires.
        "a bad triple": {"shares": lambda s: [flip(s[0], 16 * (validity.wires + 5)), *s[1:]]},
        "an empty share": {"shares": lambda s: [s[0], b"", *s[2:]]},
    }


def flip(share, at):
    return share[:at] + bytes([share[at] ^ 1]) + share[at + 1 :]


@pytest.mark.parametrize("proof", ["prio3", "snip"])
def test_cheating_reports_are_left_out_and_the_total_stays_exact(proof):
    play = started(3, proof=proof)
    bad = [report(play, **how) for how in cheats(play).values()]
    garbled = report(play)
    bad.append(garbled.model_copy(update={"shares": [*garbled.shares[:2], os.urandom(80)]}))
    bad.append(report(play).model_copy(update={"id": os.urandom(16)}))
    send(play, dealt(play, [*bad[:4], report(play), *bad[4:]]))
    assert outcome(play) == ((("a", 3, 21, 6), ANSWER[1]), len(bad))


@pytest.mark.parametrize("proof", ["prio3", "snip"])
def test_a_replay_counts_once(proof):
    play = started(proof=proof)
    once = report(play)
    send(play, dealt(play, [once, once]))
    send(play, dealt(play, [once]))
    send(play, dealt(play, [report(play, id=once.id)]))
    assert outcome(play) == ((("a", 3, 21, 6), ANSWER[1]), 3)


def test_a_party_that_keeps_shares_from_one_aggregator_is_left_out():
    play = started(min_parties=1)
    both, one = dealt(play, [report(play), report(play)])
    send(play, [both, prio.REPORTS(Shares(reports=one.body.reports[1:]), one.to, one.part)])
    send(play, dealt(play, [report(play)])[:1])
    part = play.next_batch("liar")
    for name in play.scope.parameters.aggregators:
        play.post(*play.forge("liar", b"not even sealed", kind="reports", part=part, to=name))
    assert outcome(play) == (ANSWER, 2)
    assert play.release().parties == ("north",)


def test_the_gateway_cannot_single_a_party_out_by_hiding_the_others_batches():
    play = started()
    post, play.post = play.post, lambda envelope, body: envelope.kind == "reports" or post(envelope, body)
    contribute(play, "liar", HONEST)
    play.post = post
    contribute(play, "north", HONEST)
    with pytest.raises(StudyFailedError, match="upload of liar did not reach"):
        play.serve()


def test_max_rejected_stops_an_aggregator_that_narrows_the_answer():
    play = started(max_rejected=0)
    send(play, dealt(play, [report(play)]))
    play.rewrite(
        prio.RESPONSES, lambda b: prio.Broadcast(reports=[b.reports[0], *((id, b"") for id, _ in b.reports[1:])])
    )
    with pytest.raises(StudyFailedError, match="2 rejected reports"):
        outcome(play)


def test_by_default_a_party_is_left_out_once_a_tenth_of_its_reports_is_rejected():
    """The recipient pads the study with rows of its own, and its aggregator rejects some of the other party's."""

    def narrowed(rejected):
        play = started(max_rejected=None)
        contribute(play, "north", HONEST * 30)
        play.serve()
        contribute(play, "liar", HONEST[:1] * 10)
        play.cheat("aggregator-1", prio.RESPONSES, lambda b: refusing(b, rejected))
        return play.release()

    def refusing(heard, count):
        return prio.Broadcast(reports=[(id, b"" if at < count else x) for at, (id, x) in enumerate(heard.reports)])

    assert narrowed(1).reports == 99
    with pytest.raises(StudyFailedError, match=r"upload of liar .* over 10% of it was rejected"):
        narrowed(2)


@pytest.mark.parametrize("aggregators", [2, 3])
@pytest.mark.parametrize("counting", [0, 3, 4])
def test_min_batch_counts_the_rows_that_pass_the_filter(aggregators, counting):
    play = started(aggregators, min_batch=4, query="SELECT g, SUM(x) FROM t WHERE x > 5 GROUP BY g ORDER BY g")
    contribute(play, "liar", [{"g": "a", "x": 1}] * 20)
    contribute(play, "north", [{"g": g, "x": 9} for g in "abab"[:counting]])
    if counting == 4:
        assert play.scope.plan.decode(play.totals()).rows == (("a", 18), ("b", 18))
        return
    with pytest.raises(StudyFailedError, match="Fewer than 4 rows count"):
        play.serve()
    assert not play.progress.disclosed


def test_the_test_of_min_batch_shows_no_aggregator_the_number_of_rows():
    play = started(3, min_batch=2, query="SELECT SUM(x) FROM t WHERE x > 5")
    contribute(play, "liar", [{"g": "a", "x": 9}] * 5)
    contribute(play, "north", HONEST)
    play.serve()
    names = play.scope.parameters.aggregators
    shares = {(by, to): play.read(prio.PROBE, to, by).values[0] for by in names for to in names}
    assert sum(unpack_elements(shares[name, name])[0] for name in names) % prio.MODULUS == 6
    for name in names:
        assert sorted(len(shares[by, name]) for by in names) == [prio.ELEMENT, prio.ELEMENT, 32]
        assert (listed := play.read(prio.COMPARISON, name).too_few) == sorted(listed)


def test_an_aggregator_does_not_finish_while_it_owes_another_its_comparison(monkeypatch):
    play = started(min_batch=2, query="SELECT SUM(x) FROM t WHERE x > 5")
    store, crashed = play.stores["aggregator-2"], []

    def crash_in_compare(*args, claim=store.claim, **named):
        if (job := claim(*args, **named)) and job.step.name == "compare":
            crashed.append(job)
            return claim(*args, **named)
        return job

    contribute(play, "liar", [{"g": "a", "x": 9}] * 5)
    contribute(play, "north", HONEST)
    with monkeypatch.context() as patch:
        patch.setattr(store, "claim", crash_in_compare)
        play.serve()
    (job,) = crashed
    store.postpone(job, 0)
    play.serve()
    assert play.progress.status.ended
    assert play.scope.plan.decode(play.totals()).rows == ((55,),)


@pytest.mark.parametrize(
    "aggregate", ["SUM(x) FILTER (WHERE x > 5)", "SUM(CASE WHEN x > 5 THEN x END)", "MAX(x % 7) FILTER (WHERE x > 5)"]
)
def test_min_batch_also_counts_the_rows_of_an_aggregate_with_its_own_condition(aggregate):
    def totals(values):
        play = started(min_batch=4, query=f"SELECT {aggregate} FROM t")
        contribute(play, "liar", [{"g": "a", "x": 1}] * 20)
        contribute(play, "north", [{"g": "a", "x": x} for x in values])
        return play.scope.plan.decode(play.totals()).rows

    assert totals([]) == ((None,),)
    with pytest.raises(StudyFailedError, match="Fewer than 4 rows"):
        totals([777])


def test_a_square_that_is_itself_a_factor_is_tied_to_its_root():
    play = started(query="SELECT VAR_POP(x), VAR_POP(x * x) FROM t")
    validity = play.scope.parameters.validity
    assert sum(isinstance(part, Range) and len(part.weights) > 1 for part in validity.parts) == 1
    contribute(play, "liar", [])
    contribute(play, "north", HONEST[:2])
    assert play.scope.plan.decode(play.totals()).rows == ((9, 42**2),)


def test_batches_are_added_up_a_page_at_a_time(monkeypatch):
    monkeypatch.setattr("cipherpool_service.jobs.store.PAGE_BYTES", 700)
    play = started()
    for _ in range(7):
        send(play, dealt(play, [report(play)]))
    assert outcome(play)[0][0][:3] == ("a", 9, 63)
    with play.stores["aggregator-1"]._database.read() as connection:
        assert connection.exec_driver_sql("SELECT fence FROM jobs WHERE step = 'tally'").scalar() > 3


def test_a_party_cannot_send_more_rows_than_max_rows():
    play = started()
    send(play, dealt(play, [report(play) for _ in range(101)]))
    assert outcome(play) == (ANSWER, 101)


def test_only_a_partys_latest_upload_counts():
    play = started()
    contribute(play, "liar", [{"g": "b", "x": 999}])
    play.serve()
    contribute(play, "liar", [])
    send(play, dealt(play, [report(play)]))  # An upload that broke off.
    contribute(play, "north", HONEST)
    assert play.scope.plan.decode(play.totals()).rows == ANSWER


def test_nobody_takes_anothers_batch_numbers_or_deals_for_the_gateway():
    play = started()
    for sender, part in (("liar", play.next_batch("north")), ("auth", play.next_batch("auth"))):
        with pytest.raises(ForbiddenError):
            play.post(*play.forge(sender, kind="reports", part=part, to="aggregator-1"))


def test_a_party_cannot_open_batches_without_end():
    play = started()
    with pytest.raises(LimitError, match="1,000 batches"):
        play.post(*play.forge("liar", kind="reports", part=play.scope.batches("liar")[1000], to="aggregator-1"))


def test_min_batch_counts_valid_reports_only():
    play = started(min_batch=4)
    send(play, dealt(play, [report(play, **cheats(play)["a wrong sum"])]))
    with pytest.raises(StudyFailedError, match="3 valid reports, and its min_batch is 4"):
        outcome(play)
    assert "aggregate-share" not in {message.envelope.kind for message in play.log}


def test_aggregators_that_disagree_release_nothing():
    play = started()
    play.rewrite(prio.TALLY, lambda tally: tally.model_copy(update={"checksum": bytes(32)}))
    with pytest.raises(VerificationError, match="disagree"):
        outcome(play)


def test_a_share_that_is_off_gives_an_error_when_it_leaves_the_bounds():
    play = started(min_parties=1)

    def off(share):
        return share.model_copy(update={"elements": pack_elements(e + 2**70 for e in unpack_elements(share.elements))})

    play.rewrite(prio.AGGREGATE_SHARE, off)
    with pytest.raises(VerificationError):
        outcome(play)


def test_a_recipient_sees_whether_there_is_a_row_and_not_how_many():
    play = started(query="SELECT BOOL_OR(x > 0) FROM t")
    contribute(play, "liar", [])
    contribute(play, "north", HONEST)
    assert play.scope.plan.decode(play.totals()).rows == ((True,),)
    shares = [play.read(prio.AGGREGATE_SHARE, "north", name).elements for name in play.scope.parameters.aggregators]
    seen = {sum(column) % prio.MODULUS for column in zip(*map(unpack_elements, shares), strict=True)}
    assert min(seen - {0}) > 2**64


def test_a_dropped_row_is_a_report_like_any_other():
    play = started(query="SELECT COUNT(*), SUM(x) FROM t WHERE g = 'a'")
    contribute(play, "liar", [{"g": "b", "x": 1}] * 3)
    contribute(play, "north", HONEST)
    release = play.release()
    assert (play.scope.plan.decode(release.totals).rows, release.reports, release.rejected) == (((2, 14),), 6, 0)
    sizes = Counter((m.envelope.to, m.envelope.size) for m in play.log if m.envelope.kind == "reports")
    assert list(sizes.values()) == [2, 2]


class TestWindows:
    @pytest.fixture
    def play(self):
        return started(parties=["north"], open={"window": "10 seconds"}, min_batch=2)

    def round(self, play, number):
        """Recent windows, which are over."""
        return lifecycle_of(play.scope).round_at(play.now.timestamp()) - 10 + number

    def window(self, play, number, reports):
        round = self.round(play, number)
        send(play, dealt(play, reports, "auth"), "auth", round)
        send(play, [WINDOW(Note())], "auth", round)
        return play.release(round=round)

    def test_a_report_counts_in_one_window_and_a_thin_window_is_withheld(self, play):
        reports = [report(play) for _ in range(3)]
        assert play.scope.plan.decode(self.window(play, 5, reports[:2]).totals).rows == (("a", 2, 14, 0),)
        again = self.window(play, 6, reports)
        assert (again.totals, again.reports, again.rejected) == (None, 1, 2)

    def test_a_window_of_dropped_rows_or_of_many_rejected_reports_is_withheld(self):
        play = started(parties=["north"], open={"window": "10 seconds"}, min_batch=2, max_rejected=None)
        keys = {name: play.read(prio.STUDY_KEY, sender=name) for name in play.scope.parameters.aggregators}
        (dropped,) = client.make_reports(play.scope, keys, Rows(each=[DROPPED] * 9))
        bad = report(play, **cheats(play)["a wrong sum"])
        windows = ([report(play), *dropped], [report(play), report(play), bad], [report(play), report(play)])
        assert [self.window(play, at, x).totals is None for at, x in enumerate(windows, 5)] == [True, True, False]

    def test_a_window_cannot_be_reopened_or_ended_early(self, play):
        self.window(play, 5, [report(play), report(play)])
        for round in (4, 5):
            with pytest.raises(StateError, match="over"):
                send(play, dealt(play, [report(play)], "auth"), "auth", self.round(play, round))
        with pytest.raises(StateError, match="early"):
            send(play, [WINDOW(Note())], "auth", self.round(play, 50))

    def test_an_aggregator_refuses_a_window_from_before_it_joined(self, play):
        with pytest.raises(StateError, match="over"):
            self.window(play, -100, [report(play), report(play)])

    def test_a_restored_aggregator_does_not_release_a_window_again(self, play):
        """In league with the gateway, which would deal the same reports but one."""
        reports, before = [report(play) for _ in range(3)], (list(play.log), play.progress)
        backups = {name: sqlite3.connect(":memory:") for name in play.stores}
        live = {name: store._database.engine.raw_connection().driver_connection for name, store in play.stores.items()}
        for name in live:
            live[name].backup(backups[name])
        self.window(play, 5, reports)
        for name in live:
            backups[name].backup(live[name])
        play.log, play.progress = before
        with pytest.raises(StudyFailedError, match="restored from a backup"):
            self.window(play, 5, reports[:2])

    def test_a_party_cannot_contribute_by_name(self, play):
        with pytest.raises(ForbiddenError):
            play.contribute("north", Rows(each=[SEVEN]))
        play.say("north", CLOSE)
        play.serve()
        assert play.progress.status.ended
        assert [keyring.scopes() for keyring in play.keyrings.values()] == [[], []]


@pytest.mark.parametrize(("seed", "proof"), [(0, "prio3"), (1, "snip")])
@pytest.mark.lengthy
def test_random_studies_agree_with_the_oracle(seed, proof):
    ran = 0
    for case in cases(seed, 20):
        data = {**case.study, "protocol": "prio", "proof": proof}
        with suppress(StudyError):  # Too wide for a report, or for the field.
            if admit(Study.from_data(data)).parameters.validity.wires < 600:
                play = Play(data)
                play.approve()
                for party, rows in case.rows.items():
                    contribute(play, party, rows)
                answer = play.scope.plan.decode(play.totals())
                case.check(answer.columns, answer.rows)
                ran += 1
    assert ran >= 6


WIDE = {"t": {"max_rows": 10**9, "columns": {"x": {"type": "integer", "min": 0, "max": 2**62}}}}
ONE_OPERATOR = {"aggregator": {"operator": "acme"}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tables": WIDE, "query": "SELECT VARIANCE(x) FROM t"}, "overflow"),
        ({"query": "SELECT MEDIAN(x % 60000) FROM t"}, "more than"),
        ({"servers": ONE_OPERATOR}, "acme operates every aggregator"),
        ({"servers": {"aggregator-1": {"operator": "north"}}, "query": "SELECT BOOL_OR(x > 0) FROM t"}, "recipient"),
        ({"open": {"window": "1 hour"}, "query": "SELECT party, COUNT(*) FROM t GROUP BY party"}, "no party"),
        ({"open": {"window": "1 hour"}, "query": "SELECT SET_INTERSECTION(g) FROM t"}, "SET_INTERSECTION"),
        ({"open": {"window": "soon"}}, "length of time"),
        ({"open": {"window": "1 second"}}, "between"),
        ({"min_batch": 301}, "max_rows"),
        ({"max_rejected": "150%"}, "percentage"),
        ({"proof": "groth16"}, "proof"),
        ({"release": "masked"}, "release"),
    ],
)
def test_what_prio_cannot_do_safely_is_refused(changes, words):
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(study(protocol="prio", **changes)))


def test_explain_gives_the_default_min_batch_and_warns_of_fake_devices():
    named, opened = (
        " ".join(str(explain(admit(Study.from_data(study(protocol="prio", **changes))))).split())
        for changes in ({}, {"open": {"window": "1 day"}})
    )
    assert "fewer than 1 valid report" in named
    assert "fewer than 100 valid reports" in opened
    assert "Fake devices" in opened
    assert "Fake devices" not in named
