"""Studies under `shares`, with real keys: their answers, their shards, and what is refused."""

import itertools
from collections import Counter

import pytest

from cipherpool_core.errors import DataError, LimitError, StudyError
from cipherpool_core.explain.study import explain
from cipherpool_core.protocols.shares import messages as kinds
from cipherpool_core.protocols.shares import sharding
from cipherpool_core.registry import admit
from cipherpool_core.runtime.lifecycles.sharded import ShardedState
from cipherpool_core.runtime.lifecycles.single import CLOSE, WITHDRAWAL
from cipherpool_core.study import Study
from oracle import cases
from oracle.products import joined_case, protected_case
from oracle.studies import pooled_case
from plan.pooling import WIDEST, prepared
from support import study
from support.joins import SMALL, TEXT, grouped, joined, rows, sides
from support.play import Play

WIDE = {"type": "integer", "min": -WIDEST, "max": WIDEST}


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_ENTRIES", 512)


def quick(case):
    try:
        terms = admit(Study.from_data(case.study))
    except StudyError:
        return False
    if not terms.plan.program:
        return len(terms.plan.circuit) < 10_000
    layout, keys = kinds.staged(terms), terms.plan.join and (1024 if terms.plan.join.quotas else terms.plan.join.slots)
    return any(map(any, case.expected)) and layout.traffic(keys) * (layout.slot_depth + layout.depth) < 8_000_000


@pytest.mark.parametrize(("draw", "count"), [(pooled_case, 8), (joined_case, 6), (protected_case, 3)])
@pytest.mark.lengthy
def test_random_studies_agree_with_the_oracle(draw, count):
    drawn = list(itertools.islice(filter(quick, cases(7, 200, draw)), count))
    assert len(drawn) == count
    for case in drawn:
        answer = Play(case.study).answer(case.rows)
        case.check(answer.columns, answer.rows)


def test_comparisons_are_exact_at_the_ends_of_64_bits():
    pairs = dict(enumerate(itertools.product([-WIDEST, -WIDEST + 1, -1, 0, 1, WIDEST - 1, WIDEST], repeat=2)))
    key = {"type": "key", "min": 0, "max": len(pairs)}
    play = Play(joined("SELECT id, x < y, x = y, x >= y FROM l JOIN r USING (id)", key, WIDE))
    answer = play.answer(sides(*({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))))
    assert answer.rows == tuple((key, x < y, x == y, x >= y) for key, (x, y) in pairs.items())


@pytest.mark.parametrize("sign", [1, -1])
def test_totals_at_the_ends_of_their_bounds_do_not_wrap(sign):
    play = Play(joined(number=WIDE, max_rows=3))
    left, right = dict.fromkeys(range(3), WIDEST), dict.fromkeys(range(3), sign * WIDEST)
    assert play.answer(sides(left, right)).rows == ((3 * sign * WIDEST**2,),)
    pooled = Play(study(query="SELECT SUM(x), MAX(x) FROM t", tables={"t": {"max_rows": 2, "columns": {"x": WIDE}}}))
    tables = dict.fromkeys(pooled.scope.study.parties, grouped(a=[sign * WIDEST] * 2))
    assert pooled.answer(tables).rows == ((6 * sign * WIDEST, sign * WIDEST),)


@pytest.mark.parametrize("name", [int, "customer {}".format], ids=["ranged", "text"])
@pytest.mark.usefixtures("small_shards")
def test_a_join_in_many_shards_counts_each_match_once(name):
    left, right = {key: key % 7 - 3 for key in range(0, 200, 3)}, {key: key for key in range(200) if key % 5}
    tables = sides(*({name(key): value for key, value in side.items()} for side in (left, right)))
    tables["north"] = tables["north"][:40] + tables["north"][:9]
    joins = [(row["x"], other["y"]) for row in tables["north"] for other in tables["south"] if row["id"] == other["id"]]
    key = {} if name is int else {"key": TEXT}
    play = Play(joined("SELECT COUNT(*), SUM(x * y) FROM l JOIN r USING (id)", **key))
    assert play.answer(tables).rows == ((len(joins), sum(x * y for x, y in joins)),)
    assert ShardedState.of(play.progress).shards >= 2
    listed = joined("SELECT x, y FROM l JOIN r USING (id) WHERE y > 9", **key)
    listed["tables"]["l"]["max_per_key"] = 2
    assert Counter(Play(listed).answer(tables).rows) == Counter(pair for pair in joins if pair[1] > 9)


def test_the_cost_of_a_join_on_text_follows_its_rows_and_not_max_rows():
    def sizes(max_rows, count):
        play = Play(joined("SELECT COUNT(*) FROM l JOIN r USING (id)", TEXT, max_rows=max_rows))
        table = {f"k{number}": 1 for number in range(count)}
        assert play.answer(sides(table, table)).rows == ((count,),)
        return sum(message.envelope.size for message in play.log if message.envelope.sender == "north")

    assert sizes(10**6, 3) == sizes(10**6, 700) <= sizes(10**12, 700) < 40_000 < sizes(10**6, 3000)


def test_a_replacement_may_add_keys_and_a_withdrawn_table_is_left_out():
    def contribute(play, name, table):
        play.contribute(name, prepared(play.scope.study, play.scope.plan, name, table))

    play = Play(joined(key=TEXT))
    play.approve()
    contribute(play, "north", rows("x", {"ann": 2, "bob": 3}))
    contribute(play, "north", rows("x", {"bob": 5, "cy": 10}))
    contribute(play, "south", rows("y", {"ann": 100, "bob": 7, "cy": 1}))
    assert play.scope.decode(play.totals()).rows == ((45,),)

    for privacy in ({"reveal": "totals"}, {"min_group": 2, "reveal": "totals"}):
        play = Play(study(query="SELECT SUM(x) FROM t", min_parties=2, privacy=privacy, recipients=["analyst"]))
        play.approve()
        contribute(play, "west", grouped(a=[900]))
        play.say("west", WITHDRAWAL)
        contribute(play, "north", grouped(a=[20]))
        contribute(play, "south", grouped(a=[3]))
        play.say("north", CLOSE)
        assert play.scope.decode(play.totals()).rows == ((23,),)


def test_keys_of_several_parts_match_only_as_a_whole():
    columns = {"a": TEXT, "b": TEXT, "n": {"type": "integer", "min": -WIDEST, "max": WIDEST}}
    tables = {table: {"from": [name], "columns": columns} for table, name in (("l", "north"), ("r", "south"))}
    play = Play(study(parties=["north", "south"], tables=tables, query="SELECT a, b FROM l JOIN r USING (a, b, n)"))
    keys = {
        "north": [("xy", "z", 1), ("é", "1", 11), ("p", None, 0), ("same", "one", -4)],
        "south": [("x", "yz", 1), ("é", "11", 1), ("p", None, 0), ("same", "one", -4)],
    }
    answer = play.answer({name: [dict(zip(columns, key, strict=True)) for key in own] for name, own in keys.items()})
    assert answer.rows == (("same", "one"),)


def test_a_table_with_no_rows_joins_to_nothing():
    for key in ({}, {"key": TEXT}):
        assert Play(joined(**key)).answer(sides({}, {})).rows == ((None,),)


@pytest.mark.usefixtures("small_shards")
def test_a_table_with_too_many_keys_is_refused_before_anything_is_sent(monkeypatch):
    monkeypatch.setattr(sharding, "MAX_SHARDS", 2)
    play = Play(joined(key=TEXT))
    with pytest.raises(LimitError, match="north has 200 keys"):
        play.answer(sides({f"k{number}": 1 for number in range(200)}, {}))
    assert kinds.NAMES.name not in {message.envelope.kind for message in play.log}


def test_a_text_key_that_repeats_too_often_is_named():
    terms = admit(Study.from_data(joined("SELECT x * y FROM l JOIN r USING (id)", TEXT)))
    with pytest.raises(DataError, match=r"2 rows with .*id = zoë"):
        prepared(terms.study, terms.plan, "north", [{"id": key, "x": 1} for key in (None, "ann", "zoë", "zoë")])


def test_a_study_that_names_no_protocol_gets_shares_unless_it_sets_release():
    assert Play(study()).scope.protocol.name == "shares"
    assert Play(study(release="masked")).scope.protocol.name == "prefhe"
    assert Study.from_data(study()).changed({"release": "reencrypt"}).protocol == "prefhe"


def operated(keyserver, evaluator):
    operators = {"keyserver": keyserver, "evaluator": evaluator, "auth": evaluator}
    return {name: {"operator": operator} for name, operator in operators.items()}


@pytest.mark.parametrize("privacy", [{"reveal": "totals"}, {"min_group": 2, "reveal": "totals"}])
def test_two_organisations_that_each_run_one_server_need_no_third(privacy):
    data = study(parties=["north", "south"], servers=operated("north", "south"), privacy=privacy)
    answer = Play(data).answer({"north": grouped(a=[1, 2]), "south": grouped(a=[30, 40])})
    assert answer.rows == (("a", 4, 73),)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (study(servers=operated("north", "North")), "operates both"),
        (study(servers=operated("north", "south"), privacy={"epsilon": 1}), "could remove it"),
        (study(protocol="shares", release="masked"), "release: unknown key"),
        (study(custody={"holders": ["a", "b", "c", "d"], "threshold": 2}), "above half"),
        (joined(key=TEXT, servers=operated("other", "South")), "which of its keys the others have"),
        (joined(key=TEXT, servers=operated("south", "other")), "which of its keys the others have"),
        (joined("SELECT x * y FROM l JOIN r USING (id)", servers=operated("north", "other")), "which key each row"),
        (joined("SELECT SUM(x * x * y * y * (x * x * y)) FROM l JOIN r USING (id)", number=WIDE), "bits"),
        (joined(f"SELECT {', '.join(f'x + {n} * y' for n in range(40))} FROM l JOIN r USING (id)", {
            "type": "key", "min": 1, "max": 2**21,
        }, WIDE), "The rows would take|shards"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_refusal_names_its_cause(data, words):
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(data))


def test_explain_says_what_each_server_learns_and_what_that_rests_on():
    def explained(data):
        return " ".join(str(explain(admit(Study.from_data(data)))).split())

    pooled, ranged, text = explained(study()), explained(joined()), explained(joined(key=TEXT))
    assert "can read no input, even with a recipient's help" in pooled
    assert "each party's values, under a one-time pad that it does not have" in pooled
    assert "rests on both servers running this code" not in pooled
    assert "A join rests on both servers running this code" in ranged
    assert "overlap" not in ranged
    assert text.count("roughly the size of each table and of the overlap") == 2
    assert "Every member sees the sizes" in text
    extreme = study(query="SELECT ARG_MAX(party, x) FROM t", tables={"t": {"columns": {"x": SMALL}}})
    assert "rests on both servers running this code" in explained(extreme)
    assert "north takes part in the study and operates keyserver" in explained(joined(servers=operated("north", "x")))


@pytest.mark.parametrize(("data", "table"), [(study(), grouped(a=[1])), (joined(), rows("x", {1: 1}))])
def test_explain_gives_the_real_upload_size(data, table):
    play = Play(data)
    play.approve()
    play.contribute("north", prepared(play.scope.study, play.scope.plan, "north", table))
    sent = sum(message.envelope.size for message in play.log[-2:])
    assert explain(play.scope).upload_bytes == pytest.approx(sent, abs=30)


@pytest.mark.lengthy
def test_many_random_joins_agree_with_the_oracle_in_small_shards(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_ENTRIES", 2**12)
    seen = Counter()
    for case in itertools.islice(filter(quick, cases(8, 200, joined_case)), 14):
        answer = (play := Play(case.study)).answer(case.rows)
        case.check(answer.columns, answer.rows)
        join = play.scope.plan.join
        seen.update(text=bool(join.quotas), owners=len(case.rows) > len(join.sources), three=len(join.sources) > 2)
    assert min(seen.values()) >= 1
