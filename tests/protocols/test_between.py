"""Joins, comparisons and group minimums under PREFHE."""

import itertools
from functools import partial

import numpy as np
import pytest

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.errors import DataError, StudyError, VerificationError
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.protocols.prefhe import messages as kinds
from cipherpool_core.protocols.prefhe.messages import SecretKeys, layout_of
from cipherpool_core.registry import admit
from cipherpool_core.runtime.roles import RECIPIENT
from cipherpool_core.study import Study
from oracle import cases
from oracle.products import joined_case, protected_case
from plan.pooling import WIDEST, prepared
from support import joins, under_prefhe
from support.joins import NUMBER, SMALL, TEXT, TWINS, rows, sides
from support.noise import spare_bits
from support.play import Play

joined = partial(joins.joined, protocol="prefhe")
PREFHE = {"protocol": "prefhe"}


def small(case):
    try:
        schedule = layout_of(admit(Study.from_data(case.study | PREFHE)))
    except StudyError:
        return False
    uploads = sum(map(schedule.upload_bytes, case.rows))
    return any(map(any, case.expected)) and uploads + 3 * sum(schedule.stage_bytes) < 50_000_000


@pytest.mark.parametrize(("draw", "count"), [(joined_case, 3), (protected_case, 1)])
def test_random_studies_agree_with_the_oracle_under_encryption(draw, count):
    drawn = list(itertools.islice(filter(small, cases(7, 200, draw)), count))
    assert len(drawn) == count
    for case, release in zip(drawn, itertools.cycle(["masked", "reencrypt"])):
        answer = Play(case.study | {"release": release}).answer(case.rows)
        case.check(answer.columns, answer.rows)


def test_comparisons_are_exact_at_the_ends_of_64_bits():
    ends = [-WIDEST, -WIDEST + 1, -1, 0, 1, WIDEST - 1, WIDEST]
    pairs = dict(enumerate(itertools.product(ends, repeat=2)))
    wide, key = {"type": "integer", "min": -WIDEST, "max": WIDEST}, {"type": "key", "min": 0, "max": len(pairs)}
    play = Play(joined("SELECT id, x < y, x = y, x >= y FROM l JOIN r USING (id)", key, wide))
    answer = play.answer(sides(*({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))))
    assert answer.rows == tuple((key, x < y, x == y, x >= y) for key, (x, y) in pairs.items())


def _received(data, tables):
    """The sizes of all that the recipient gets, every slot of it, and the least noise that it has room for."""
    play = Play(data)
    answer, (name,), layout = play.answer(tables), play.scope.study.recipients, layout_of(play.scope)
    readable = [kind for kind in kinds.KINDS if RECIPIENT in kind.readers and kind.used(play.scope)]
    bodies = [play.read(kind, name) for kind in readable]
    if readable == [kinds.RESULT]:
        keys = SecretKeys.unpack(play.kept[name]["make_recipient_key"][0]).load(layout)
        slots = []
        for page, blob in layout.each(bodies[0].pages):
            ciphertext = page.context.load_ciphertext(blob, keys[page.lane])
            slots.append(page.context.decrypt(keys[page.lane], ciphertext))
            assert spare_bits(page.context, keys[page.lane], ciphertext, slots[-1]) <= 36  # It is flooded.
    else:
        assert readable == [kinds.MASK, kinds.MASKED_TOTALS]
        masks, masked = ([np.frombuffer(page, "<u4").astype(np.int64) for page in body.pages] for body in bodies)
        assert all(mask.all() for mask in masks)
        slots = [(b - a) % page.context.prime for page, a, b in zip(layout.pages, masks, masked, strict=True)]
    sizes = [[len(page) // 64 for page in body.pages] for body in bodies]
    for page, own in zip(layout.pages, slots, strict=True):
        if play.scope.plan.program.shuffles:  # The order is fresh each time.
            own[CHECKS : page.used].sort()
    return answer.rows, sizes, np.concatenate([own[CHECKS:] for own in slots])


@pytest.mark.parametrize(
    ("name", "release"),
    [*((name, "reencrypt") for name in TWINS), ("inner product", "masked")],
)
@pytest.mark.usefixtures("unshrunk")
@pytest.mark.lengthy
def test_nothing_that_a_recipient_receives_tells_two_inputs_with_one_answer_apart(name, release):
    """A slot is either the same for both inputs, or fresh each time and far from any value that the data has."""
    data, first, second = TWINS[name]
    answers, sizes, slots = zip(
        *(_received(data | {"release": release}, x) for x in (first, first, second)), strict=True
    )
    assert answers[0]
    assert answers[0] == answers[1] == answers[2]
    assert sizes[0] == sizes[1] == sizes[2]
    steady = slots[0] == slots[1]
    # One of so many fresh slots may repeat by chance, and is then large.
    assert (slots[2][steady] == slots[0][steady])[slots[0][steady] < 1000].all()
    assert (slots[2][steady] != slots[0][steady]).sum() <= (steady.mean() < 0.5)
    fresh = np.concatenate([own[~steady] for own in slots])
    assert len(set(fresh.tolist())) >= 0.999 * len(fresh)
    assert (np.minimum(fresh, bfv.PRIMES[0] - fresh) < 1000).sum() <= (len(fresh) > 100) + len(fresh) // 10_000
    if len(fresh) > 500:
        assert np.bincount(fresh * 4 // bfv.PRIMES[0]).min() > len(fresh) / 6


def test_the_key_server_decrypts_only_noise_between_stages():
    data, tables, _ = TWINS["group minimum"]
    play = Play(data | PREFHE)
    play.answer(tables)
    layout = layout_of(play.scope)
    key, context = SecretKeys.unpack(play.kept["keyserver"]["make_common_key"][0]).load(layout)[0], layout.contexts[0]
    sent = [m.envelope for m in play.log if m.envelope.kind == kinds.MASKED_VALUES.name]
    assert len(sent) > 2
    for blob in (blob for envelope in sent for blob in play.opened((envelope, play.bodies[envelope.id])).pages):
        ciphertext = context.load_ciphertext(blob, key)
        slots = context.decrypt(key, ciphertext)
        assert len(set(slots.tolist())) > bfv.RING - 10
        assert spare_bits(context, key, ciphertext, slots) <= 36


@pytest.mark.parametrize("claimed", [0, 5, -1, -4])
def test_a_recipient_that_lies_about_its_count_opens_no_small_group(claimed):
    play = Play(
        under_prefhe(
            query="SELECT COUNT(*), SUM(x) FROM t", privacy={"min_group": 3, "reveal": "totals"}, recipients=["north"]
        )
    )
    vectors = {"north": [claimed, claimed, 0], "south": [1, 1, 4321], "west": [1, 1, 0]}
    assert play.pool(vectors) == [0, 0, 0]
    masks, masked = (play.read(kind, "north").pages[0][4 * CHECKS :] for kind in (kinds.MASK, kinds.MASKED_TOTALS))
    assert masks == masked


@pytest.mark.parametrize(
    "kind", [kinds.CONTRIBUTION, kinds.MASKED_VALUES, kinds.OPERANDS, kinds.SHARE], ids=lambda k: k.name
)
def test_a_ciphertext_damaged_in_any_stage_gives_an_error_and_no_number(kind):
    play = Play(
        under_prefhe(
            query="SELECT COUNT(*) FROM t", privacy={"min_group": 1, "reveal": "totals"}, recipients=["analyst"]
        )
    )

    def damaged(body):
        page = bytearray(body.pages[0])
        page[100_003] ^= 1
        return body.model_copy(update={"pages": [bytes(page), *body.pages[1:]]})

    play.rewrite(kind, damaged)
    with pytest.raises(VerificationError, match="fails its check"):
        play.pool({"north": [4], "south": [1], "west": [0]})


def _raw(play, name="north"):
    """What a recipient that skips its checks reads in the first page."""
    play.serve()
    masks, masked = (
        np.frombuffer(play.read(k, name).pages[0], "<u4").astype(int) for k in (kinds.MASK, kinds.MASKED_TOTALS)
    )
    return ((masked - masks) % bfv.PRIMES[0])[CHECKS:]


def _cheat(play, party, wire):
    """The party puts `wire(node's wire, honest values)` in its ciphertexts."""
    keyed = prepared(
        play.scope.study, play.scope.plan, party, rows("x", {"ann": 1} if play.scope.plan.program.quotas else {0: 1})
    ).keyed
    honest = keyed.wire
    keyed.wire = lambda own, slots: wire(own, honest(own, slots))
    play.contribute(party, Rows(keyed=keyed))


def test_a_recipient_whose_ciphertexts_are_malformed_opens_no_small_group():
    play = Play(
        under_prefhe(
            query="SELECT COUNT(*), SUM(x) FROM t", privacy={"min_group": 5, "reveal": "totals"}, recipients=["north"]
        )
    )
    play.approve()
    for party, vector in {"south": [1, 1, 4321], "west": [0, 0, 0]}.items():
        play.contribute(party, vector)
    unreduced = lambda page: page[:100_000] + b"\x40" * 800 + page[100_800:]  # noqa: E731
    play.rewrite(kinds.CONTRIBUTION, lambda body: kinds.Ciphertexts(pages=list(map(unreduced, body.pages))))
    play.contribute("north", [0, 0, 0])
    assert not _raw(play).any()


def test_a_party_that_writes_in_slots_that_it_was_not_dealt_matches_no_more_rows():
    play = Play(joined("SELECT SUM(y) FROM l JOIN r USING (id)", TEXT))
    play.approve()
    _cheat(play, "north", lambda wire, values: np.ones_like(values))
    play.contribute("south", prepared(play.scope.study, play.scope.plan, "south", rows("y", {"ann": 7, "bob": 500})))
    assert play.scope.plan.decode(play.totals()).rows == ((7,),)


@pytest.mark.lengthy
def test_a_party_whose_bits_are_not_bits_gets_noise():
    seen = []
    for _ in range(2):
        play = Play(joined("SELECT x > y FROM l, r", number=SMALL, max_rows=1))
        play.approve()
        _cheat(
            play, "north", lambda wire, values: np.full(len(values), bfv.PRIMES[0] // 2 + 1) if wire.bits else values
        )
        play.contribute("south", prepared(play.scope.study, play.scope.plan, "south", rows("y", {0: 2})))
        seen += _raw(play).tolist()
    assert len(set(seen)) == len(seen)


def test_pseudonyms_are_padded_and_differ_between_studies_and_slots_are_scattered():
    seen = []
    for _ in range(2):
        play = Play(joined(key=TEXT))
        assert play.answer(sides({"ann": 2, "bob": 3}, {f"k{n}": 1 for n in range(150)} | {"bob": 7})).rows == ((21,),)
        dealt = [play.read(kinds.SLOTS, party) for party in ("north", "south")]
        names, slots = (
            [set(np.frombuffer(getattr(x, f), t).tolist()) for x in dealt]
            for f, t in (("names", "S24"), ("slots", "<u4"))
        )
        assert [len(x) for x in (*names, *slots)] == [200] * 4
        assert len(names[0] & names[1]) == len(slots[0] & slots[1]) == 1
        assert all(60 < sum(slot < 200 for slot in own) < 140 for own in slots)
        seen.append(names[0] | names[1])
    assert not seen[0] & seen[1]


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        (kinds.SLOTS, lambda body: {"slots": bytes(len(body.slots))}, "two keys one slot"),
        (kinds.SLOTS, lambda body: {"slots": b"\xff" * 4 + body.slots[4:]}, "does not have"),
        (kinds.SLOTS, lambda body: {"slots": body.slots[4:]}, "a slot to each"),
        (kinds.PSEUDONYMS, lambda body: {"names": body.names[24:]}, "as many pseudonyms"),
    ],
)
def test_cheating_while_keys_are_matched_is_refused(kind, change, words):
    play = Play(joined(key=TEXT))
    play.rewrite(kind, lambda body: body.model_copy(update=change(body)))
    with pytest.raises(VerificationError, match=words):
        play.answer(sides({"ann": 2}, {"ann": 3}))


def test_a_replacement_may_change_values_but_not_add_keys():
    play = Play(joined(key=TEXT))
    play.approve()

    def contribute(party, name, values):
        play.contribute(party, prepared(play.scope.study, play.scope.plan, party, rows(name, values)))

    contribute("north", "x", {"ann": 2, "bob": 3})
    with pytest.raises(DataError, match="1 key that the first one did not have"):
        contribute("north", "x", {"ann": 2, "cy": 3})
    contribute("north", "x", {"bob": 5})
    contribute("south", "y", {"ann": 100, "bob": 7})
    assert play.scope.plan.decode(play.totals()).rows == ((35,),)


def test_a_key_that_repeats_too_often_is_named():
    terms = admit(Study.from_data(joined("SELECT x * y FROM l JOIN r USING (id)")))
    with pytest.raises(DataError, match=r"2 rows with .*id = 4.*\n.*max_per_key"):
        prepared(terms.study, terms.plan, "north", [{"id": 4, "x": 1}] * 2)


def protected(query, **changes):
    return under_prefhe(query=query, privacy={"min_group": 5, "reveal": "totals"}, **changes)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (joined(key=TEXT, servers={"evaluator": {"operator": "South"}}), "which of its keys the others have"),
        (joined("SELECT x * y FROM l JOIN r USING (id)", servers={"keyserver": {"operator": "north"}}), "which key"),
        (joined("SELECT COUNT(*) FROM l NATURAL JOIN r"), "NATURAL JOIN"),
        (joined("SELECT COUNT(*) FROM l, r"), "need a key"),
        (joined("SELECT SUM(x / NULLIF(y, 0)) FROM l JOIN r USING (id)"), "between parties"),
        (joined("SELECT COUNT(*) FROM l JOIN r USING (id) WHERE x * y > 4"), "between parties"),
        (joined("SELECT MAX(x) FROM l JOIN r USING (id)"), "over a join"),
        (joined("SELECT x FROM l JOIN r USING (id)", privacy={"min_group": 2, "reveal": "totals"}), "single rows"),
        (
            protected(
                "SELECT SUM(x * f::int) FROM t", tables={"t": {"columns": {"x": NUMBER, "f": {"type": "boolean"}}}}
            ),
            "single out",
        ),
        (joined(min_parties=1), "every party"),
        (joined(protocol="prio"), "shares"),
        (protected("SELECT COUNT(*) FROM t", protocol="prio"), "shares"),
        (protected("SELECT COUNT(*) FROM t", servers={"evaluator": {"operator": "west"}}), "below min_group"),
        (protected("SELECT COUNT(*) FROM t", parties=["north"]), "only party"),
        *(
            (protected(f"SELECT {aggregate} FROM t"), "single out a row")
            for aggregate in (
                *("MIN(x)", "MAX(x)", "MEDIAN(x)", "ARG_MAX(g, x)", "COUNT(DISTINCT g)", "BOOL_OR(x = 7)"),
                *("SUM(CASE WHEN x = 7 THEN 1 END)", "COUNT(*) FILTER (WHERE x = 7)", "SUM((x = 7)::int)"),
                *("COUNT(NULLIF(x, 7))", "SUM(x / 1000000)", "SUM(GREATEST(x, 999999))"),
            )
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else value["query"][7:40],
)
def test_a_refusal_names_its_cause(data, words):
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(data))


def test_explain_says_what_a_join_and_a_minimum_reveal():
    def explained(data):
        return " ".join(str(explain(admit(Study.from_data(data)))).split())

    assert "the size of the overlap" in explained(joined(key=TEXT))
    assert "overlap" not in explained(joined())
    assert "No party is told which of its rows matched" in explained(joined())
    assert "recipients learn which keys match" in explained(joined("SELECT id, x * y FROM l JOIN r USING (id)"))
    assert "The rows of any one recipient do not count" in explained(protected("SELECT COUNT(*) FROM t"))
