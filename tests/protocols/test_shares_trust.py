"""What each role holds under `shares`, and what happens when one of them cheats."""

import itertools

import numpy as np
import pytest

from cipherpool_core.crypto import pads
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import ForbiddenError, StudyFailedError, VerificationError
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.protocols.custody import Keys
from cipherpool_core.protocols.shares import matching, party, sharding
from cipherpool_core.protocols.shares import messages as kinds
from cipherpool_core.protocols.shares.turns import Held
from cipherpool_core.protocols.shares.uploads import pad, seed_context
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.lifecycles.sharded import SHARDS, Shards
from cipherpool_core.runtime.lifecycles.single import CLOSE
from plan.pooling import prepared
from support import joins, study
from support.joins import SMALL, TEXT, grouped, joined, rows, sides
from support.play import Play

SERVERS = ("keyserver", "evaluator")
VECTORS = {"north": [2, 2, 70], "south": [1, 1, 900], "west": [4, 3, -8]}
TWINS = joins.TWINS | {
    "pooled": (
        study(query="SELECT g, SUM(x), BOOL_OR(x > 5) FROM t GROUP BY g", recipients=["north"]),
        {"north": grouped(a=[9]), "south": grouped(a=[100], b=[1]), "west": grouped(a=[100, 0], b=[2])},
        {"north": grouped(a=[9]), "south": grouped(b=[3]), "west": grouped(a=[200])},
    ),
}


def received(play, kind, reader):
    mine = (m.envelope for m in play.log if m.envelope.kind == kind.name)
    readable = (x for x in mine if fold.may_read(play.scope, x, reader))
    return [(envelope, play.opened((envelope, play.bodies[envelope.id]))) for envelope in readable]


def holdings(play, name):
    """Every vector of the first lane that a role holds: what it can open, the pads that it can draw, and its state."""
    prime, blobs, found = kinds.layout_of(play.scope).primes[0], [], []
    blobs += [body.lanes[0] for kind in (kinds.VALUES, kinds.HALF) for _, body in received(play, kind, name)]
    for step, states in play.kept[name].items():
        if step.endswith(("_add", "_gather", "_multiply", "_shard")):
            blobs += [blob for state in states.values() for _, blob in Held.unpack(state).lanes[0]]
    if name == "keyserver":
        key = Identity(Keys.unpack(play.kept[name]["make_study_key"][0]).lanes[0])
        for envelope, body in received(play, kinds.CONTRIBUTION, name):
            context = seed_context(play.scope, envelope.sender, envelope.part, body.tag)
            own = pad(play.scope, envelope.sender, key.unseal(body.seed, context), context, 0, body.keys[0])
            found.append(own.lanes[0].reshape(-1))
    return found + [pads.unpack(blob, prime) for blob in blobs]


def view(play, *names):
    """The vectors that these roles hold between them, with the sum and the difference of each two of one length."""
    prime, vectors = kinds.layout_of(play.scope).primes[0], [x for name in names for x in holdings(play, name)]
    pairs = [(a, b) for a, b in itertools.combinations(vectors, 2) if len(a) == len(b)]
    mixed = [*vectors, *((a + sign * b) % prime for a, b in pairs for sign in (1, -1))]
    # Where the order is fresh in each run, only the values can be compared.
    return np.concatenate(
        list(map(np.sort, mixed)) if play.scope.plan.program and play.scope.plan.program.shuffles else mixed
    )


def tells_apart(plays, *names):
    """Whether a value is the same in two runs on one input, and another on the other input."""
    first, again, other = (view(play, *names) for play in plays)
    return bool(((first == again) & (first != other)).any())


@pytest.mark.parametrize("name", TWINS)
def test_no_server_with_a_recipient_can_tell_two_inputs_with_one_answer_apart(name):
    data, first, second = TWINS[name]
    plays = [Play(data) for _ in range(3)]
    answers = {play.answer(tables).rows for play, tables in zip(plays, (first, first, second), strict=True)}
    assert len(answers) == 1
    (recipient,) = plays[0].scope.study.recipients
    for server in SERVERS:
        assert not tells_apart(plays, server, recipient)
    assert tells_apart(plays, *SERVERS)
    # Random numbers differ a little in length.
    sizes = [[message.envelope.size for message in play.log] for play in plays]
    assert np.ptp(sizes, axis=0).max() < 100


def test_a_zero_test_counts_no_parties_even_for_a_recipient_that_knows_the_blind(monkeypatch):
    monkeypatch.setattr("cipherpool_core.protocols.shares.totals.times", lambda share, blinds, prime: share)
    play = Play(study(query="SELECT SUM(x) FROM t"))
    assert play.pool({"north": [1, 1, 5], "south": [1, 1, 6], "west": [0, 0, 0]}) == [1, 1, 11]
    assert opened(play)[:2].min() > 1000


def opened(play, name="north"):
    """What a recipient that skips its checks reads in the first lane."""
    play.serve()
    prime = kinds.layout_of(play.scope).primes[0]
    return sum(pads.unpack(body.lanes[0], prime) for _, body in received(play, kinds.HALF, name)) % prime


def test_a_recipient_cannot_set_a_zero_test_against_its_own_entry():
    play = Play(study(query="SELECT SUM(x) FROM t"))
    play.pool({"north": [1, 1, 5], "south": [0, 0, 0], "west": [0, 0, 0]})
    padded, own = (holdings(play, name)[0] for name in SERVERS)
    entry = (padded + own) % kinds.layout_of(play.scope).primes[0]
    assert (opened(play) == entry).tolist() == [False, False, True]


@pytest.mark.parametrize("claimed", [0, 5, -1, -4])
def test_a_recipient_that_lies_about_its_count_opens_no_small_group(claimed):
    play = Play(
        study(
            query="SELECT COUNT(*), SUM(x) FROM t", privacy={"min_group": 3, "reveal": "totals"}, recipients=["north"]
        )
    )
    assert play.pool({"north": [claimed, claimed, 0], "south": [1, 1, 4321], "west": [1, 1, 0]}) == [0, 0, 0]
    assert not opened(play).any()


def test_a_party_whose_bits_are_not_bits_gets_noise():
    seen = []
    for _ in range(2):
        play = Play(joined("SELECT x > y FROM l, r", number=SMALL, max_rows=1))
        play.approve()
        half = kinds.layout_of(play.scope).primes[0] // 2 + 1
        keyed = prepared(play.scope.study, play.scope.plan, "north", rows("x", {0: 1})).keyed
        keyed.by_key = lambda wires, *rest, honest=keyed.by_key, half=half: (
            np.full_like(x, half, np.int64) if wire.bits else x
            for wire, x in zip(wires, honest(wires, *rest), strict=True)
        )
        play.contribute("north", Rows(keyed=keyed))
        play.contribute("south", prepared(play.scope.study, play.scope.plan, "south", rows("y", {0: 2})))
        seen += opened(play).tolist()
    assert len(set(seen)) == len(seen)


def last(play, kind, sender):
    return [body for envelope, body in received(play, kind, "evaluator") if envelope.sender == sender][-1]


def after_north(**changes):
    play = Play(study(query="SELECT COUNT(*), COUNT(x), SUM(x) FROM t", **changes))
    play.approve()
    play.contribute("north", VECTORS["north"])
    return play


def finish(play, *names):
    for name in names:
        play.contribute(name, VECTORS[name])
    return play.totals()


@pytest.mark.parametrize(
    ("cheat", "stolen", "words"),
    [
        ("south", ["seed", "tag", "parts"], "another upload|not sealed to"),
        ("south", ["parts"], "a piece of another upload"),
        ("south", ["seed"], "not sealed to"),
        ("north", ["seed", "tag", "parts"], "not sealed to"),
        ("north", ["parts"], "a piece of another upload"),
        ("north", ["seed"], "not sealed to"),
    ],
)
def test_a_contribution_that_is_replayed_swapped_or_mixed_with_another_revision_is_refused(cheat, stolen, words):
    play = after_north()
    earlier = last(play, kinds.CONTRIBUTION, "north")
    play.cheat(cheat, kinds.CONTRIBUTION, lambda body: body.model_copy(update={x: getattr(earlier, x) for x in stolen}))
    with pytest.raises(VerificationError, match=f"contribution from {cheat} .*({words})"):
        finish(play, "north", "south", "west")


def test_a_seed_from_another_study_is_refused():
    seed, play = last(after_north(), kinds.CONTRIBUTION, "north").seed, after_north()
    play.cheat("south", kinds.CONTRIBUTION, lambda body: body.model_copy(update={"seed": seed}))
    with pytest.raises(VerificationError, match="not sealed to"):
        finish(play, "south", "west")


def test_values_under_an_earlier_pad_fail_the_check():
    play = after_north()
    earlier = last(play, kinds.VALUES, "north")
    play.cheat("north", kinds.VALUES, lambda body: earlier.model_copy(update={"tag": body.tag}))
    with pytest.raises(VerificationError, match="fails its check"):
        finish(play, "north", "south", "west")


def test_no_pad_is_used_twice_even_if_a_party_draws_the_same_seed_again(monkeypatch):
    class Stuck:
        token_bytes = bytes

    monkeypatch.setattr(party, "secrets", Stuck)
    play = after_north()
    for name in ("north", "south"):
        play.contribute(name, VECTORS["north"])
    uploads = holdings(play, "evaluator")
    assert len(uploads) == 3
    assert not any((a == b).any() for a, b in itertools.combinations(uploads, 2))


def test_a_gateway_that_shows_the_key_server_another_set_of_contributions_gets_no_second_release():
    play = after_north(min_parties=2)
    play.contribute("south", VECTORS["south"])
    fork = (list(play.log), play.progress)
    play.stores["keyserver"].receive(play.scope.id, play.scope, play.log)
    assert finish(play, "west") == list(map(sum, zip(*VECTORS.values(), strict=True)))
    play.log, play.progress = fork
    play.say("north", CLOSE)
    assert not play.work("keyserver")
    assert play.keyrings["keyserver"].scopes() == []
    del play.stores  # The server starts again from an empty database.
    with pytest.raises(StudyFailedError, match="finished with the study before"):
        play.work("keyserver")
    del play.stores, play.keyrings  # With no memory of that either, it makes a key that opens no seed.
    play.post = lambda envelope, body: None
    assert play.work("keyserver")
    with pytest.raises(VerificationError, match="not sealed to"):
        play.work("keyserver")


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda half: {"counted": bytes(32)}, "fails its check"),
        (lambda half: {"checks": [half.checks[0] ^ 1, *half.checks[1:]]}, "fails its check"),
        (lambda half: {"lanes": [half.lanes[0][6:]]}, "number of values"),
        (lambda half: {"lanes": []}, "number of values"),
        (lambda half: {"lanes": [half.lanes[0][::-1]]}, "outside the study's bounds|not a residue"),
    ],
)
def test_a_wrong_half_gives_an_error_and_no_number(server, change, words):
    play = after_north()
    play.cheat(server, kinds.HALF, lambda half: half.model_copy(update=change(half)))
    with pytest.raises(VerificationError, match=words):
        finish(play, "south", "west")


def in_first(field, **changes):
    return lambda turn: {field: [getattr(turn, field)[0].model_copy(update=changes)]}


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        (kinds.NAMES, lambda body: {"names": body.names[16:]}, "a pseudonym for each key"),
        (kinds.NAME_KEYS, lambda body: {"keys": {}}, "no key for its pseudonyms"),
        (kinds.NAMES, lambda body: {"number": 1}, "another upload"),
        (kinds.VALUES, lambda body: {"lanes": [body.lanes[0][5:]]}, "number of values"),
        (kinds.VALUES, lambda body: {"lanes": [b"\xff" * len(body.lanes[0])]}, "not a residue"),
        (kinds.CONTRIBUTION, lambda body: {"keys": [10**6]}, "not cut into the pieces"),
        (kinds.CONTRIBUTION, lambda body: {"keys": [], "parts": []}, "not cut into the pieces"),
        (kinds.CONTRIBUTION, lambda body: {"parts": [body.parts[0] + 500]}, "no names message|another upload"),
        (SHARDS, lambda body: {"count": 2}, "did not open the shards"),
        (kinds.PAIRING, lambda body: {"rows": body.rows[1:]}, "rows that the parties did not send"),
        (kinds.PAIRING, lambda body: {"rows": [b"\xff\xff\0\0"] * 2}, "rows that the parties did not send"),
        (kinds.SHARD_TURN, lambda body: {"offers": []}, "does not have the lanes"),
        (kinds.SHARD_TURN, in_first("offers", key=b"x"), "not those that this turn needs"),
        (kinds.SHARD_TURN, in_first("offers", totals=[]), "not those that this turn needs"),
        (kinds.SHARD_TURN, in_first("replies", totals=[[]]), "not those that this turn needs"),
        (kinds.SHARD_TURN, in_first("replies", key=bytes(32)), "answered another offer"),
        (kinds.TURN, in_first("replies", entrywise=[]), "not those that this turn needs"),
    ],
)
def test_a_malformed_message_of_a_join_gives_an_error_and_no_number(kind, change, words):
    play = Play(joined(key=TEXT))
    play.rewrite(kind, lambda body: body.model_copy(update=change(body)))
    with pytest.raises(VerificationError, match=words):
        play.answer(sides({"ann": 2}, {"ann": 3}))


def test_the_log_takes_only_the_shards_that_were_opened():
    play = Play(joined())
    play.approve()
    for name, column in (("north", "x"), ("south", "y")):
        play.contribute(name, prepared(play.scope.study, play.scope.plan, name, rows(column, {1: 1})))
    with pytest.raises(ForbiddenError, match="power of two"):
        play.post(*play.parcels("keyserver", SHARDS(Shards(count=3)))[0])
    play.post(*play.parcels("keyserver", SHARDS(Shards(count=2)))[0])
    play.post(*play.forge("keyserver", kind=kinds.SHARD_TURN.name, round=1, to="evaluator"))
    with pytest.raises(ForbiddenError, match="a shard that the study does not have"):
        play.post(*play.forge("keyserver", kind=kinds.SHARD_TURN.name, round=2, to="evaluator"))


def uploaded(data, *tables):
    """A join in which each of these pairs of a party and its rows was contributed, and whose shards are open."""
    play = Play(data)
    play.approve()
    for name, table in tables:
        play.contribute(name, prepared(play.scope.study, play.scope.plan, name, table))
    assert play.work("keyserver")
    return play


def pseudonyms(play, name):
    """The first half of each pseudonym in each of a party's pieces, as the evaluator can open them."""
    key = play.read(kinds.NAME_KEYS, "evaluator").keys[name]
    own = (body for envelope, body in received(play, kinds.NAMES, "evaluator") if envelope.sender == name)
    return [np.frombuffer(pads.xor_stream(key, body.names, body.number), "<u8")[::2] for body in own]


def numbered(column, count, start=0):
    return rows(column, {f"k{number}": 1 for number in range(start, start + count)})


def test_pseudonyms_show_neither_a_small_table_nor_its_overlap_and_differ_between_studies():
    seen, overlaps = set(), set()
    for _ in range(6):
        play = uploaded(
            joined(key=TEXT, max_rows=10_000), ("north", numbered("x", 2)), ("south", numbered("y", 150, 1))
        )
        (north,), (south,) = (pseudonyms(play, name) for name in ("north", "south"))
        assert len(north) == len(south) == 1024
        assert (np.sort(north) == north).all()
        assert not seen & set(north.tolist())
        seen |= set(north.tolist())
        overlaps.add(len(np.intersect1d(north, south)))
    assert len(overlaps) > 2


def test_the_sizes_of_the_messages_show_a_party_nothing_of_a_small_overlap():
    def sizes(overlap):
        play = uploaded(
            joined(key=TEXT, max_rows=500), ("north", numbered("x", 500)), ("south", numbered("y", overlap))
        )
        play.serve()
        return [message.envelope.size for message in play.log]

    assert np.ptp([sizes(0), sizes(500)], axis=0).max() < 20


def test_the_sizes_of_a_partys_pieces_do_not_depend_on_which_keys_it_has(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_ENTRIES", 256)
    play = uploaded(joined(key=TEXT), ("north", numbered("x", 150)), ("south", numbered("y", 150, 1000)))
    pieces = [*pseudonyms(play, "north"), *pseudonyms(play, "south")]
    assert len(pieces) == 8
    assert len(set(map(len, pieces))) == 1
    assert [set((piece >> 62).tolist()) for piece in pieces] == [{0}, {1}, {2}, {3}] * 2


def test_two_owners_of_one_table_do_not_give_away_how_many_dummies_match():
    data, errors = joined(key=TEXT) | {"parties": ["north", "south", "west"]}, set()
    data["tables"]["r"]["from"].append("west")
    for _ in range(6):
        play = uploaded(data, ("north", numbered("x", 9)), ("south", numbered("y", 3)), ("west", numbered("y", 5, 3)))
        north, south, west = (set(pseudonyms(play, name)[0].tolist()) for name in data["parties"])
        errors.add(len(north & south - west) - 3)
    assert len(errors) > 2


def test_the_evaluator_can_open_no_pseudonym_of_a_table_that_was_replaced():
    first, second = numbered("x", 5), numbered("x", 6)
    play = uploaded(joined(key=TEXT), ("north", first), ("north", second), ("south", numbered("y", 5)))
    (replaced, counted), (south,) = (pseudonyms(play, name) for name in ("north", "south"))
    assert len(np.intersect1d(counted, south)) >= 5
    assert not len(np.intersect1d(replaced, [*counted, *south]))
    sent = [np.frombuffer(body.names, "<u8") for _, body in received(play, kinds.NAMES, "evaluator")]
    assert not len(np.intersect1d(sent[0], sent[1]))


def test_a_party_that_sends_one_pseudonym_twice_is_refused(monkeypatch):
    monkeypatch.setattr(matching, "_common_dummies", lambda ctx: bytes(32))
    with pytest.raises(VerificationError, match="one pseudonym twice"):
        Play(joined(key=TEXT)).answer(sides({"ann": 2}, {"ann": 3}))
