"""What an altered recipient can open under the default, and what happens when a server cheats or restarts."""

from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest

from cipherpool_core.errors import CipherpoolError, StudyFailedError, VerificationError
from cipherpool_core.protocols.shares import messages as kinds
from cipherpool_core.protocols.shares import releasing
from cipherpool_core.protocols.shares.release.reading import rows_of
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.lifecycles.single import CLOSE
from plan.pooling import prepared
from support import study
from support.joins import TEXT, grouped, joined, rows
from support.play import Play

COLUMNS = {
    "g": {"type": "category", "values": ["a", "b", "c"]},
    **{name: {"type": "integer", "min": 0, "max": 99} for name in "xy"},
}


def pooled(query, recipient="analyst", **privacy):
    tables = {"t": {"max_rows": 50, "columns": COLUMNS}}
    return study(parties=["north", "south"], recipients=[recipient], tables=tables, query=query, privacy=privacy)


def south(*own, **groups):
    return {"north": grouped(a=own), "south": grouped(**groups)}


def incomes(**privacy):
    return joined(
        "SELECT COUNT(*), AVG(x) FROM l JOIN r USING (id)",
        TEXT,
        recipients=["south"],
        privacy={"trust": ["south"], **privacy},
    )


def purchases(income, *buyers):
    return {"north": rows("x", dict.fromkeys("pqrst", income)), "south": [{"id": buyer, "y": 1} for buyer in buyers]}


def with_y(*pairs):
    return {"north": [], "south": [{"g": "a", "x": x, "y": y} for x, y in pairs]}


# Each has a study, its answer, and two inputs that differ only in what the answer withholds.
LEAKS = {
    "HAVING": (
        pooled("SELECT g, SUM(x) FROM t GROUP BY g HAVING COUNT(*) >= 5"),
        (("a", 15),),
        south(a=[3] * 5, b=[77] * 4),
        south(a=[1, 2, 3, 4, 5, 0], c=[8] * 3),
    ),
    "LIMIT": (
        pooled("SELECT g, SUM(x) AS total FROM t GROUP BY g ORDER BY total DESC LIMIT 1"),
        (("b", 90),),
        south(a=[20] * 3, b=[30] * 3),
        south(b=[10] * 9, c=[1] * 7),
    ),
    "a key that is not shown": (
        pooled("SELECT SUM(x) FROM t GROUP BY g"),
        ((6,),),
        south(a=[2] * 3),
        south(c=[1] * 6),
    ),
    "median and distinct values": (
        pooled("SELECT MEDIAN(x), COUNT(DISTINCT x) FROM t"),
        ((40, 4),),
        south(a=[1, 30, 50, 99]),
        south(7, 7, b=[40, 41, 42]),
    ),
    "comparison": (pooled("SELECT MAX(x) > 5 FROM t"), ((True,),), south(a=[0, 1, 6]), south(a=[99] * 8)),
    "ratio": (pooled("SELECT SUM(x) / SUM(y) FROM t"), ((2,),), with_y(*[(2, 1)] * 3), with_y(*[(90, 45)] * 7)),
    "a group of one": (
        pooled("SELECT g, COUNT(*), AVG(x) FROM t GROUP BY g"),
        (("a", 3, 2),),
        south(a=[1, 2, 3], b=[77]),
        south(a=[2, 2, 2]),
    ),
    "one beside the recipient's own rows": (
        pooled("SELECT g, SUM(x) FROM t GROUP BY g", "north"),
        (),
        south(*[5] * 9, a=[77]),
        south(*[5] * 9, a=[3, 4]),
    ),
    "a small FILTER": (
        pooled("SELECT AVG(x) FILTER (WHERE x > 50) FROM t"),
        ((None,),),
        south(a=[1, 2, 3, 77]),
        south(a=[1, 2, 3]),
    ),
    "one customer": (incomes(), (), purchases(77, *"ppppp"), purchases(5, *"pq")),
    "one customer under min_group": (incomes(min_group=5), (), purchases(77, *"ppppp"), purchases(5, *"pqrs" * 3)),
    "two counts": (
        pooled("SELECT COUNT(*), COUNT(y) FROM t"),
        ((5, None),),
        with_y(*[(1, 1)] * 4, (1, None)),
        with_y(*[(1, 1)] * 3, *[(1, None)] * 2),
    ),
    "two sums": (
        pooled("SELECT SUM(x), SUM(CASE WHEN y <> 7 THEN x ELSE 0 END) FROM t"),
        ((80, None),),
        with_y(*[(1, 1)] * 3, (77, 7)),
        with_y(*[(25, 1)] * 3, (5, 7)),
    ),
    "what two filters leave": (
        pooled("SELECT SUM(x), SUM(x) FILTER (WHERE y = 1), SUM(x) FILTER (WHERE y = 2) FROM t"),
        ((83, 3, None),),
        with_y(*[(1, 1), (1, 2)] * 3, (77, 7)),
        with_y(*[(1, 1), (25, 2)] * 3, (5, 7)),
    ),
    "a breakdown beside another filter": (
        pooled(
            "SELECT SUM(x), SUM(x) FILTER (WHERE y < 2), SUM(x) FILTER (WHERE y > 7), "
            "SUM(x) FILTER (WHERE x < 0) FROM t"
        ),
        ((83, 3, None, None),),
        with_y(*[(1, 1), (1, 9)] * 3, (77, 7)),
        with_y(*[(1, 1), (25, 9)] * 3, (5, 7)),
    ),
    "a total over a withheld part": (
        pooled(f"SELECT SUM(x), {', '.join(f'SUM(x) FILTER (WHERE y = {y})' for y in (7, 1, 2))} FROM t"),
        ((None, None, 3, 3),),
        with_y(*[(1, 1), (1, 2)] * 3, (77, 7)),
        with_y(*[(1, 1), (1, 2)] * 3, (5, 7)),
    ),
    "a breakdown of a filter": (
        pooled(
            "SELECT "
            + ", ".join(f"SUM(x) FILTER (WHERE y {x})" for x in ("< 50", "< 7", "BETWEEN 8 AND 49"))
            + " FROM t"
        ),
        ((83, 3, None),),
        with_y(*[(1, 1), (1, 9), (1, 60)] * 3, (77, 7)),
        with_y(*[(1, 1), (25, 9)] * 3, (5, 7)),
    ),
    "a sum with a root": (
        pooled("SELECT STDDEV_POP(x) + MAX(x) > 0, STDDEV_POP(x) + MAX(x) - STDDEV_POP(x) FROM t"),
        ((True, 2),),
        south(a=[0, 1, 2]),
        south(a=[0, 1, 2] * 5),
    ),
    "two sums under min_group": (
        pooled("SELECT SUM(x), SUM(x + 0 * y) FROM t", min_group=5),
        (),
        with_y(*[(1, 1)] * 5, (77, None)),
        with_y(*[(9, 1)] * 8, *[(3, None)] * 4),
    ),
    "a factor of zero under min_group": (
        pooled("SELECT SUM(x * y) FROM t", min_group=5),
        (),
        with_y(*[(1, 0)] * 5, (77, 1)),
        with_y(),
    ),
}


def sent_to(play, reader):
    """Every message that this member can open, which its client need not have read."""
    return [m.envelope for m in play.log if m.envelope.to == reader and fold.may_read(play.scope, m.envelope, reader)]


@pytest.mark.parametrize("leak", LEAKS)
def test_two_inputs_with_one_answer_give_a_recipient_one_view(leak):
    data, answer, *inputs = LEAKS[leak]
    (reader,), views = data["recipients"], []
    for tables in inputs:
        play = Play(data)
        assert play.answer(tables).rows == answer
        received = [x for x in sent_to(play, reader) if x.sender not in play.scope.study.parties]
        assert sorted((x.kind, x.sender) for x in received) == [("opening", "evaluator"), ("opening", "keyserver")]
        first, second = (play.opened((x, play.bodies[x.id])) for x in received)
        bits = rows_of(play.scope.plan, first, second)
        sizes = sorted(
            (x.kind, x.size)
            for x in (m.envelope for m in play.log)
            if x.kind in ("choices", "garbled-tables", "opening")
        )
        views.append((bits.tolist(), first.formats, len(first.bits), [(kind, size // 64) for kind, size in sizes[:2]]))
        assert bits.any() == bool(answer)
    assert views[0] == views[1]


def test_each_share_of_the_output_is_uniform_by_itself():
    data, _, tables, _ = LEAKS["a group of one"]
    shares = {"keyserver": [], "evaluator": []}
    for _ in range(4):
        (play := Play(data)).answer(tables)
        for server, found in shares.items():
            found.append(np.unpackbits(np.frombuffer(play.read(kinds.OPENING, "analyst", server).bits, np.uint8)))
    for found in shares.values():
        assert len({bits.tobytes() for bits in found}) == 4
        assert 0.3 < np.mean(found) < 0.7


def test_the_wide_extremes_of_parties_are_compared_in_the_circuit():
    wide = {"t": {"max_rows": 9, "columns": {"x": {"type": "integer", "min": -(2**62), "max": 2**62}}}}
    play = Play(study(query="SELECT MIN(x), ARG_MAX(party, x) FROM t", tables=wide, privacy={}, recipients=["analyst"]))
    tables = {"north": grouped(a=[5, -(2**61)]), "south": grouped(a=[2**62]), "west": []}
    assert play.answer(tables).rows == ((-(2**61), "south"),)
    assert not play.scope.plan.program


def test_a_join_that_compares_rows_counts_each_key_once():
    data = joined(
        "SELECT COUNT(*) FROM l JOIN r USING (id) WHERE x > y",
        {"type": "key", "min": 0, "max": 3},
        {"type": "integer", "min": 0, "max": 3},
        privacy={"trust": ["north"]},
    )
    data["tables"]["r"]["max_per_key"] = 3
    left = rows("x", dict.fromkeys(range(4), 2))
    for last, answer in ((3, ()), (0, ((6,),))):
        right = [{"id": key, "y": y} for key, y in [(0, 1), (0, 0), (0, 1), (1, 0), (1, 1), (2, 3), (2, 2), (2, last)]]
        assert Play(data).answer({"north": left, "south": right}).rows == answer


def contributed(**changes):
    data, _, tables, _ = LEAKS["HAVING"]
    play = Play(data | changes)
    play.approve()
    for party, own in tables.items():
        play.contribute(party, prepared(play.scope.study, play.scope.plan, party, own))
    return play


def test_a_party_that_stays_away_counts_as_no_rows():
    play = contributed(parties=["north", "south", "west"], recipients=["west"], min_parties=2)
    play.say("north", CLOSE)
    assert play.release().answer.rows == (("a", 15),)


@pytest.mark.parametrize(
    "query", ["SELECT BOOL_OR(x > 5) FROM t", "SELECT MAX(x) > 5 FROM t"], ids=["totals", "release"]
)
def test_a_server_that_was_down_during_collection_catches_up(query):
    play = Play(pooled(query, reveal="answer"))
    play.order = lambda servers: ["keyserver"]
    play.approve()
    for party, own in south(a=[9]).items():
        play.contribute(party, prepared(play.scope.study, play.scope.plan, party, own))
    play.order = list
    release = play.release()
    assert (release.answer or play.scope.plan.decode(release.totals)).rows == ((True,),)


def flipped(blob, at):
    return blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :]


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        (kinds.CHOICES, lambda x: {"columns": flipped(x.columns, 100)}, "choices are not consistent"),
        (kinds.CHOICES, lambda x: {"columns": x.columns[:-16]}, "choices are malformed"),
        (kinds.CHOICES, lambda x: {"circuit": bytes(32)}, "different circuits"),
        (kinds.TABLES, lambda x: {"tables": x.tables[:-32]}, "too few tables"),
        (kinds.TABLES, lambda x: {"tables": x.tables + bytes(32)}, "too many tables"),
    ],
)
def test_a_server_that_alters_its_message_is_caught(kind, change, words):
    play = contributed()
    play.rewrite(kind, lambda body: body.model_copy(update=change(body)))
    with pytest.raises((VerificationError, StudyFailedError), match=words):
        play.release()
    assert "evaluator" not in {x.sender for x in sent_to(play, "analyst")}
    assert kind is kinds.TABLES or sent_to(play, "analyst") == []


@pytest.mark.parametrize("change", [{"counted": bytes(32)}, {"checks": [1] * 5}, {"bits": b""}, {"formats": []}])
def test_a_recipient_refuses_shares_that_do_not_fit_together(change):
    play = contributed()
    play.cheat("evaluator", kinds.OPENING, lambda body: body.model_copy(update=change))
    with pytest.raises(VerificationError):
        play.release()


def test_one_garbling_serves_one_choice_of_labels():
    """Labels for two inputs would give the evaluator the key server's offset, and with it every total."""
    play, tables = contributed(), []
    assert play.work("evaluator")
    with patch.object(play, "post", lambda *parcel: tables.append(play.opened(parcel))):
        play.run("keyserver", releasing.garble)  # This run crashes before it commits.
    assert play.work("keyserver")
    assert play.read(kinds.TABLES, "evaluator") == tables[0]

    play.run("evaluator", releasing.choose_labels)
    with suppress(CipherpoolError):
        assert not play.work("keyserver")
    assert [m.envelope.kind for m in play.log].count("garbled-tables") == 1
    assert play.keyrings["keyserver"].key(play.scope.id) is None
