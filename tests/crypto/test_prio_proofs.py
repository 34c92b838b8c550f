"""The two proof systems by themselves: the VDAF draft's vectors, and every element of a proof altered."""

import json
import os
import random

import pytest

from cipherpool_core._native import Prio
from cipherpool_core.protocols.prio.messages import MODULUS, pack_elements, unpack_elements
from cipherpool_core.protocols.prio.validity import OneHot, Product, Range
from support import shared

PROOFS = ["prio3", "snip"]
KEY, NONCE = bytes(range(32)), bytes(16)
X = (0, [(0, 1), (1, 2), (2, 2)])
SQUARE = [Range([1, 2, 2]), Product(X, X), OneHot(3)]  # A number up to 5, its square, and one choice of three.


def verify(prio, shares, key=KEY, nonce=NONCE):
    """What each aggregator says in the first round, and then the verdicts and the shares of the wires."""
    everyone = range(len(shares))
    states, said = zip(*(prio.query(i, key, [(nonce, shares[i])]) for i in everyone), strict=True)
    first = [own[0] for own in said]
    states, said = zip(*(prio.respond(i, states[i], [first]) for i in everyone), strict=True)
    verdicts, sums = zip(*(prio.aggregate(states[i], [[own[0] for own in said]]) for i in everyone), strict=True)
    return first, {verdict for (verdict,) in verdicts}, sums


def shard(prio, wires):
    return prio.shard([pack_elements(wires)], [NONCE], os.urandom(prio.coin_bytes))[0]


def vector(name):
    case = json.loads(shared(f"data/vectors/vdaf-18/Prio3Histogram_{name}.json").read_text())
    parts, context = [OneHot(case["length"])], bytes.fromhex(case["ctx"])
    return case, Prio("prio3", case["shares"], parts, [], context, case["chunk_length"])


def shares_of(report):
    return [bytes.fromhex(report["public_share"] + share) for share in report["input_shares"]]


@pytest.mark.parametrize("name", "012")
def test_the_histogram_vectors_are_reproduced(name):
    case, prio = vector(name)
    totals = [0] * case["length"]
    for report in case["reports"]:
        nonce, wires = bytes.fromhex(report["nonce"]), prio.encode(report["measurement"].to_bytes(8, "little"))
        assert prio.shard(wires, [nonce], bytes.fromhex(report["rand"])) == [shares_of(report)]
        said, verdicts, sums = verify(prio, shares_of(report), bytes.fromhex(case["verify_key"]), nonce)
        assert [message.hex() for message in said] == report["verifier_shares"][0]
        assert verdicts == {True}
        assert [pack_elements(own).hex() for own in sums] == report["out_shares"]
        totals = [sum(column) % MODULUS for column in zip(totals, *sums, strict=True)]
    assert totals == case["agg_result"]


@pytest.mark.parametrize("name", ["bad_helper_jr_blind", "bad_leader_jr_blind", "bad_public_share"])
def test_the_vectors_that_must_fail_do(name):
    case, prio = vector(name)
    (report,) = case["reports"]
    key, nonce = bytes.fromhex(case["verify_key"]), bytes.fromhex(report["nonce"])
    assert verify(prio, shares_of(report), key, nonce)[1] == {False}


def test_the_vectors_bad_verifier_message_is_refused():
    case, prio = vector("bad_verifier_message")
    (report,) = case["reports"]
    key, nonce = bytes.fromhex(case["verify_key"]), bytes.fromhex(report["nonce"])
    states, _ = prio.query(0, key, [(nonce, shares_of(report)[0])])
    states, (own,) = prio.respond(0, states, [verify(prio, shares_of(report), key, nonce)[0]])
    assert prio.aggregate(states, [[own, own]])[0] == [True]
    assert prio.aggregate(states, [[own, bytes.fromhex(report["verifier_messages"][0])]])[0] == [False]


@pytest.mark.parametrize("aggregators", [2, 3, 10])
@pytest.mark.parametrize("proof", PROOFS)
def test_a_valid_report_passes_and_all_shares_but_one_are_seeds(proof, aggregators):
    prio, wires = Prio(proof, aggregators, SQUARE, [], b"study"), [1, 0, 1, 9, 0, 0, 1]
    shares = shard(prio, wires)
    _, verdicts, sums = verify(prio, shares)
    assert verdicts == {True}
    assert [sum(column) % MODULUS for column in zip(*sums, strict=True)] == wires
    assert not {0, 1, 9} & {element for own in sums for element in own}
    assert list(map(len, shares)) == prio.share_bytes
    assert prio.share_bytes[1:] == Prio(proof, aggregators, [OneHot(5000)], [], b"").share_bytes[1:]


@pytest.mark.parametrize("proof", PROOFS)
def test_the_verdict_on_any_wires_is_that_of_the_circuit(proof):
    prio, draw, seen = Prio(proof, 2, SQUARE, [], b"study"), random.Random(1), []
    for _ in range(1500):
        bits, choice = (draw.choices([0, 1, 2, -1], [8, 8, 1, 1], k=3) for _ in range(2))
        x = bits[0] + 2 * bits[1] + 2 * bits[2]
        square = x * x + draw.choice([0, 0, 0, 1])
        valid = set(bits) <= {0, 1} and square == x * x and sorted(choice) == [0, 0, 1]
        assert verify(prio, shard(prio, [*bits, square, *choice]))[1] == {valid}
        seen.append(valid)
    assert 100 < sum(seen) < 1400


@pytest.mark.parametrize("proof", PROOFS)
def test_every_altered_part_of_a_share_is_refused(proof):
    prio = Prio(proof, 3, SQUARE, [], b"study")
    shares = shard(prio, [1, 0, 1, 9, 0, 0, 1])
    for index, share in enumerate(shares):
        flipped = [share[:at] + bytes([share[at] ^ 1]) + share[at + 1 :] for at in range(0, len(share), 16)]
        # Prio3 has each aggregator work out its own part of the public share, and ignore the one it was sent.
        del flipped[2 * index : 2 * index + 2 * (proof == "prio3")]
        for bad in (*flipped, b"", share[:-1], share + bytes(16), b"\xff" * len(share)):
            assert verify(prio, [*shares[:index], bad, *shares[index + 1 :]])[1] == {False}


@pytest.mark.parametrize("index", range(3))
def test_the_part_of_a_share_that_prio3_ignores_cannot_change_the_sum(index):
    prio, wires = Prio("prio3", 3, SQUARE, [], b"study"), [1, 0, 1, 9, 0, 0, 1]
    shares = shard(prio, wires)
    shares[index] = shares[index][: 32 * index] + bytes(32) + shares[index][32 * index + 32 :]
    _, verdicts, sums = verify(prio, shares)
    assert verdicts == {True}
    assert [sum(column) % MODULUS for column in zip(*sums, strict=True)] == wires


@pytest.mark.parametrize("proof", PROOFS)
def test_a_proof_holds_for_its_own_study_and_report_only(proof):
    prio = Prio(proof, 2, SQUARE, [], b"study")
    shares = shard(prio, [1, 0, 1, 9, 0, 0, 1])
    assert verify(prio, shares, nonce=b"another report..")[1] == {False}
    assert verify(Prio(proof, 2, SQUARE, [], b"other"), shares)[1] == {False}


def test_a_bad_triple_cannot_cover_for_a_shifted_polynomial():
    """One gate, x * x = x, with x = 2: h is f * g - 2 everywhere, and c is a * b - 2 to make up for it."""
    prio = Prio("snip", 2, [Range([1])], [], b"study")
    first, seed = shard(prio, [2])
    x, f0, g0, h0, a, b, c, *between = unpack_elements(first)
    for shift in (-2, 2):
        forged = pack_elements([x, f0, g0, h0 - 2, a, b, c + shift, *(h - 2 for h in between)])
        assert verify(prio, [forged, seed])[1] == {False}
