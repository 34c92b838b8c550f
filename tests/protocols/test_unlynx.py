"""Whole UnLynx studies in one process, with each role cheating in turn."""

import itertools
from collections import Counter

import pytest

from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import (
    DataError,
    ForbiddenError,
    StateError,
    StudyError,
    StudyFailedError,
    VerificationError,
)
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.protocols.unlynx import messages as kinds
from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.protocols.unlynx.cells import Field
from cipherpool_core.registry import admit
from cipherpool_core.runtime.lifecycles.questions import CONSENT, QUESTION, Question
from cipherpool_core.runtime.lifecycles.single import WITHDRAWAL
from cipherpool_core.runtime.need import Unit
from cipherpool_core.study import Study
from oracle import cases
from oracle.products import records_case
from plan.pooling import batches
from support import study
from support.play import Play

PROOFS = pytest.mark.parametrize("proof", ["bulletproofs", "pairing"])
VECTORS = {"north": [1, 1, 700], "south": [1, 1, -40], "west": [1, 0, 0]}
COLUMNS = {
    "town": {"type": "key", "normalise": ["case"]},
    "g": {"type": "category", "values": ["a", "b"]},
    "x": {"type": "integer", "min": -99, "max": 99},
}
RECORDS = {
    "north": [("oslo", "a", 5), ("århus", "a", -7), ("oslo", "b", None)],
    "south": [("oslo", "a", 30), (None, "b", 1)],
    "west": [],
}
BY_TOWN = "SELECT town, COUNT(*), SUM(x) FROM t WHERE g = 'a' OR town = 'OSLO' GROUP BY town"


def totals(**changes):
    return study(**{"protocol": "unlynx", "query": "SELECT SUM(x) FROM t", "recipients": ["north"], **changes})


def records(query=BY_TOWN, **changes):
    return totals(**{"records": True, "query": query, "tables": {"t": {"max_rows": 9, "columns": COLUMNS}}, **changes})


def uploaded(play, tables=None):
    play.approve()
    for party, rows in (
        tables or {p: [dict(zip(COLUMNS, x, strict=True)) for x in own] for p, own in RECORDS.items()}
    ).items():
        play.contribute(party, Rows(batches=batches(play.scope.study, rows)))
    return play


def say(play, name, kind, sql, round):
    play.post(*play.parcels(name, kind(Question(sql=sql)), Unit(round))[0])


def asked(play, round=0):
    recipient = play.scope.study.recipients[0]
    say(play, recipient, QUESTION, play.scope.study.query, round)
    return play.release(recipient, round)


def test_random_studies_agree_with_the_oracle():
    def small(case):
        try:
            return len(admit(Study.from_data(case.study | {"protocol": "unlynx"})).parameters.ranges) < 40
        except StudyError:
            return False

    drawn = list(itertools.islice(filter(lambda case: case.expected and small(case), cases(5, 200)), 4))
    assert len(drawn) == 4
    for case, proof in zip(drawn, itertools.cycle(["bulletproofs"] * 3 + ["pairing"])):
        answer = Play(case.study | {"protocol": "unlynx", "range_proof": proof}).answer(case.rows)
        case.check(answer.columns, answer.rows)


@pytest.mark.lengthy
def test_random_questions_to_records_agree_with_the_oracle():
    for case in cases(0, 8, records_case):
        answer = asked(uploaded(Play(case.study), case.rows)).answer
        case.check(answer.columns, answer.rows)


@PROOFS
@pytest.mark.parametrize("end", ["low", "high"])
def test_totals_at_their_bounds_are_exact(proof, end):
    tables = {"t": {"max_rows": 10**12, "columns": {"x": {"type": "integer", "min": 1 - 2**63, "max": 2**63 - 1}}}}
    play = Play(totals(tables=tables, range_proof=proof))
    value = getattr(play.scope.plan.circuit.group_slots[-1].bounds, end)
    assert play.pool(dict.fromkeys(VECTORS, (1, 1, value))) == [1, 1, 3 * value]
    assert "each limb of the sum of x" in " ".join(str(explain(play.scope)).split())
    sizes = [m.envelope.size for m in play.log if m.envelope.kind == kinds.UPLOAD.name]
    assert sizes[0] == pytest.approx(explain(play.scope).upload_bytes, abs=1024)


def test_a_recipient_sees_no_count_behind_a_zero_test():
    play = Play(totals())
    assert play.pool(VECTORS) == [1, 1, 660]
    group, switched = (
        play.scope.parameters.group,
        [play.read(kinds.SWITCHED, sender=x) for x in play.scope.parameters.aggregators],
    )
    shares = group.add([own.shares["north"][:192] for own in switched], 6)
    secret = kinds.Secret.unpack(play.kept["north"]["make_recipient_key"][0]).key
    assert group.logarithms(group.open(switched[0].totals.ciphertexts, shares, secret), [(0, 10**6)] * 3) == [
        None,
        None,
        660,
    ]
    assert play.verified().findings == ()
    assert len(play.verified().checked) == 4


def inflated(play):
    """Adds a huge value to the last ciphertext, and keeps the proof."""

    def change(upload):
        group = play.scope.parameters.group
        more = group.multiples([0] * (len(upload.numbers) // group.point_bytes - 1) + [10**12])
        return upload.model_copy(update={"numbers": group.add([upload.numbers, more], len(more) // group.point_bytes)})

    return change


@PROOFS
@pytest.mark.parametrize("verifiers", ["all", "trusted"])
def test_a_party_whose_proof_fails_is_left_out_and_named(proof, verifiers):
    play = Play(totals(range_proof=proof, verifiers=verifiers, min_parties=2))
    play.cheat("south", kinds.UPLOAD, inflated(play))
    assert play.pool(VECTORS) == [1, 1, 700]
    assert (play.release().parties, play.release().notes) == (("north", "west"), ["The proof of south failed."])
    assert [finding.name for finding in play.verified().findings] == ["south"]


@pytest.mark.parametrize("body", ["copied", "unreadable"])
def test_too_few_parties_are_left_and_nothing_is_released(body):
    play = Play(totals())
    play.approve()
    for party in ("north", "south"):
        play.contribute(party, VECTORS[party])
    sent = play.bodies[play.log[-1].envelope.id] if body == "copied" else b"junk"
    play.post(*play.forge("west", sent, kind="contribution", part=1))
    with pytest.raises(StudyFailedError, match="The proof of west fails"):
        play.serve()
    assert not any(m.envelope.kind == kinds.BLINDED.name for m in play.log)
    assert [finding.name for finding in play.verified().findings] == ["west"]


def _dropped(data, size):
    return data[size:]


def _altered(data, size):
    return data[size // 2 : size] + data[: size // 2] + data[size:]


def _duplicated(data, size):
    return data[:size] * 2 + data[2 * size :]


def _at(kind, fault):
    """The fault, in the first list of ciphertexts of this kind of message."""

    def change(body):
        if kind is kinds.VERDICT:
            return body.model_copy(update={"total": fault(body.total, 64)})
        if kind is kinds.SWITCHED:
            return body.model_copy(update={"shares": {"north": fault(body.shares["north"], 64)}})
        return body.model_copy(update={"lists": [fault(body.lists[0], 64), *body.lists[1:]]})

    return change


def _caught(play, name, run):
    with pytest.raises(VerificationError, match=f"{name} cheated|disagree"):
        run()
    assert (play.verified().findings[-1].name, play.verified().findings[-1].certain) == (name, True)


@pytest.mark.parametrize("fault", [_dropped, _altered, _duplicated])
@pytest.mark.parametrize(
    ("form", "kind"),
    [
        *((totals, kind) for kind in (kinds.VERDICT, kinds.BLINDED, kinds.SWITCHED)),
        *((records, kind) for kind in (kinds.SHUFFLED, kinds.BLINDED, kinds.OPENED, kinds.SWITCHED)),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_an_aggregator_that_drops_alters_or_duplicates_a_ciphertext_is_named(form, kind, fault):
    """Its own later steps may trip on its own fault, so the honest one goes first."""
    name = "aggregator-1" if fault is _altered else "aggregator-2"
    play = Play(form())
    play.order = lambda names: sorted(names, key=name.__eq__)
    play.cheat(name, kind, _at(kind, fault))
    _caught(play, name, lambda: play.pool(VECTORS) if form is totals else asked(uploaded(play)))
    honest = [m.envelope.kind for m in play.log if m.envelope.sender.startswith("agg") and m.envelope.sender != name]
    assert kind is kinds.SWITCHED or kinds.SWITCHED.name not in honest


@pytest.mark.parametrize("lie", ["rogue key", "bad signature", "drops a party", "counts a party twice", "other result"])
def test_other_lies_of_an_aggregator_are_named(lie):
    play, name = Play(totals(range_proof="pairing", min_parties=2)), "aggregator-2"
    group = play.scope.parameters.group
    kind, change = {
        "rogue key": (kinds.KEY, lambda body: {"key": group.multiples([5]) + body.key[48:]}),
        "bad signature": (kinds.KEY, lambda body: {"signatures": body.signatures[:-48] + group.multiples([5])}),
        "drops a party": (kinds.VERDICT, lambda body: {"left_out": ("south",), "total": group.multiples([0] * 6)}),
        "counts a party twice": (kinds.VERDICT, lambda body: {"total": group.add([body.total] * 2, 6)}),
        "other result": (
            kinds.SWITCHED,
            lambda body: {"totals": body.totals.model_copy(update={"parties": ("north",)})},
        ),
    }[lie]
    play.cheat(name, kind, lambda body: body.model_copy(update=change(body)))
    _caught(play, name, lambda: play.pool(VECTORS))


@pytest.mark.parametrize("verifiers", ["all", "trusted"])
def test_an_aggregator_that_lets_a_bad_value_in_is_stopped_unless_it_is_trusted(verifiers, monkeypatch):
    play, is_proven = Play(totals(verifiers=verifiers)), Board.is_proven
    play.cheat("south", kinds.UPLOAD, inflated(play))
    monkeypatch.setattr(Board, "is_proven", lambda board, x: board.ctx.me == "aggregator-2" or is_proven(board, x))
    with pytest.raises(VerificationError, match="let in south" if verifiers == "all" else "outside the study's bounds"):
        play.pool(VECTORS)
    assert str(play.verified().findings[0]) == "aggregator-2 cheated: it let in south, whose proof fails."


def test_records_are_grouped_by_text_that_nobody_declared_and_tags_differ_between_questions():
    play = uploaded(Play(records(), aggregators=3))
    for round in range(2):
        assert asked(play, round).answer.rows == (("oslo", 3, 35), ("århus", 1, -7))
    assert play.verified().findings == ()
    assert len(play.verified().checked) == 10
    sent = [body for body in play.bodies.values() if len(body) > 300]
    assert not any(b"oslo" in body for body in sent)
    opened = [play.opened((m.envelope, play.bodies[m.envelope.id])) for m in play.log if m.envelope.kind == "opened"]
    shares = Counter(own[at : at + 32] for made in opened for own in made.lists for at in range(0, 5 * 32, 32))
    assert (len(opened), max(shares.values())) == (6, 1)


def test_a_question_runs_only_with_every_contributors_consent_to_that_very_text():
    play, sql = uploaded(Play(records(queries=["SELECT COUNT(*) FROM t"]))), "SELECT g, AVG(x) FROM t GROUP BY g"
    say(play, "north", QUESTION, "SELECT SUM(x) FROM t", 0)
    say(play, "north", QUESTION, sql, 1)
    for party in ("north", "south"):
        say(play, party, CONSENT, sql, 1)
    for text, round in (("SELECT SUM(x) FROM t", 0), ("SELECT SUM(x) FROM t", 1), (sql, 2)):
        with pytest.raises(StateError, match="not waiting"):
            say(play, "west", CONSENT, text, round)
    with pytest.raises(StateError, match="fixed"):
        play.say("west", WITHDRAWAL)
    play.serve()
    assert not any(m.envelope.kind == kinds.SHUFFLED.name for m in play.log)
    say(play, "west", CONSENT, sql, 1)
    assert play.release(round=1).answer.rows == (("a", pytest.approx(28 / 3)), ("b", 1))
    say(play, "north", QUESTION, "SELECT COUNT(*) FROM t", 2)
    assert play.release(round=2).answer.rows == ((5,),)


def _shown_instead(play, kind, sender, parcel):
    """The log as the gateway tells it to someone else."""
    play.bodies[parcel[0].id] = parcel[1]
    play.log = [
        m.model_copy(update={"envelope": parcel[0]})
        if (m.envelope.kind, m.envelope.sender) == (kind.name, sender)
        else m
        for m in play.log
    ]


@pytest.mark.parametrize("forked", ["question", "key"])
def test_a_gateway_that_tells_two_histories_gets_no_answer_accepted_and_no_aggregator_condemned(forked):
    play = uploaded(Play(records()))
    asked(play)
    if forked == "question":
        _shown_instead(
            play, QUESTION, "north", play.parcels("north", QUESTION(Question(sql=BY_TOWN.replace("'a'", "'b'"))))[0]
        )
    else:
        other = play.scope.parameters.group.key_pair(
            digest("unlynx", play.scope.id, kinds.KEY.name, "aggregator-2", 0)
        )[1]
        _shown_instead(
            play, kinds.KEY, "aggregator-2", play.parcels("aggregator-2", kinds.KEY(kinds.Published(key=other)))[0]
        )
    play.serve = lambda: None
    with pytest.raises(VerificationError, match="or else the gateway"):
        play.release()
    assert [finding.certain for finding in play.verified().findings] == [False]


def test_a_late_key_a_junk_question_and_an_answer_without_consent_change_nothing():
    play = uploaded(Play(records()))
    with pytest.raises(StateError, match="after that member's approval"):
        play.post(*play.parcels("north", kinds.RECIPIENT_KEY(kinds.Published(key=b"")))[0])
    play.post(*play.forge("north", b"junk", kind="question"))
    with pytest.raises(ForbiddenError, match="not been approved"):
        play.post(*play.forge("aggregator-1", kind="shuffled"))
    assert len(asked(play, 1).answer.rows) == 2
    assert (play.verified().findings, len(play.verified().checked)) == ((), 6)


def test_false_text_under_a_true_token_spoils_no_group(monkeypatch):
    play, points = Play(records("SELECT town, COUNT(*) FROM t GROUP BY town")), Field.points
    uploaded(play, {"north": [{"town": "oslo"}], "south": []})
    with monkeypatch.context() as patch:
        patch.setattr(Field, "points", lambda field, cell: points(field, cell)[:32] + points(field, None)[32:])
        play.contribute("west", Rows(batches=batches(play.scope.study, [{"town": "oslo"}] * 9)))
    release = asked(play)
    assert (release.answer.rows, release.notes[0][:16]) == ((("oslo", 1),), "Left out: 9 rows")


@pytest.mark.parametrize("proof", ["bulletproofs", "none"])
def test_a_party_that_copies_anothers_record_is_left_out(proof):
    play = Play(records(min_parties=2, range_proof=proof))

    def stolen(own):
        return own.model_copy(update={"points": play.read(kinds.UPLOAD, sender="north").points[: len(own.points)]})

    play.cheat("south", kinds.UPLOAD, stolen)
    assert asked(uploaded(play)).answer.rows == (("oslo", 2, 5), ("århus", 1, -7))


def test_a_record_out_of_range_is_left_out_and_a_key_that_is_no_value_is_noted(monkeypatch):
    play = Play(records("SELECT g, COUNT(*) FROM t GROUP BY g", min_parties=2))
    play.cheat("south", kinds.UPLOAD, inflated(play))
    points = Field.points
    with monkeypatch.context() as patch:
        patch.setattr(Field, "points", lambda field, cell: points(field, 7 if (field.name, cell) == ("g", 1) else cell))
        uploaded(play)
    release = asked(play)
    assert (release.answer.rows, release.parties) == ((("a", 2),), ("north", "west"))
    assert "Left out: 1 row" in release.notes[-1]


def test_text_that_is_too_long_is_named():
    with pytest.raises(DataError, match="text_bytes"):
        uploaded(Play(records()), {"north": [{"town": "é" * 31}]})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (totals(servers={"aggregator": {"operator": "acme"}}), "every aggregator"),
        (totals(privacy={"min_group": 2}), "cannot enforce"),
        (totals(query="SELECT MAX(x / 10) FROM t"), "limit is 20,000"),
        (totals(range_proof="none"), "only records"),
        (totals(queries=["SELECT COUNT(*) FROM t"]), "only with records"),
        (records(range_proof="pairing"), "no pairing"),
        (records(tables={"t": {"columns": COLUMNS}}), "Set max_rows to"),
        (records(queries=["SELECT SUM(y) FROM t"]), "queries: .* no column y"),
        *(
            (records(f"SELECT {tail}"), "cannot be computed on records")
            for tail in (
                *("SUM(x) FROM t WHERE x > 5", "SUM(x) FROM t WHERE NOT g = 'a'", "SUM(x) FROM t WHERE town = g"),
                *("VARIANCE(x) FROM t", "MAX(x) FROM t", "SUM(x + 1) FROM t", "COUNT(*) FROM t GROUP BY x / 10"),
                "SUM(x) FILTER (WHERE g = 'a') FROM t",
            )
        ),
        (records(f"{BY_TOWN} HAVING town = 'OSLO'"), "write 'OSLO' as 'oslo'"),
        (records("SELECT COUNT(*) FROM t GROUP BY party"), "party has no value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, words):
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(data))


def test_explain_spells_out_what_each_variant_costs():
    def explained(data):
        return " ".join(str(explain(admit(Study.from_data(data)))).split())

    assert "checked by one aggregator" in explained(totals(verifiers="trusted"))
    assert not any(words in explained(totals()) for words in ("checked by one", "limb", "unlabelled"))
    assert "sizes of unlabelled groups: which shuffled rows agree in town and in g" in explained(records())
    assert "agree in town" in explained(records("SELECT COUNT(*) FROM t", queries=[BY_TOWN]))
    assert "lie without limit" in explained(records(range_proof="none"))
    assert "this query too: SELECT COUNT(*) FROM t" in explained(records(queries=["SELECT COUNT(*) FROM t"]))
