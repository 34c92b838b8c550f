"""Oblivious transfer, garbled arithmetic and sorting, against plain arithmetic and against a chooser that cheats."""

import itertools
import math
import operator
import secrets
from random import Random

import numpy as np
import pytest

from cipherpool_core import _native
from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto.garbling import shares_of
from cipherpool_core.crypto.products import NARROW, WIDE
from cipherpool_core.crypto.sorting import smallest
from cipherpool_core.crypto.words import Word, choose
from cipherpool_core.protocols.shares.release.inputs import Shared
from support.circuits import both_sides

LARGE = math.prod(WIDE[:3])


def computed(function, *columns, modulus=LARGE, pads=None):
    """Applies the function to words that are made from shares of the columns, and opens its result."""
    pads = pads or [Random(at).randrange(modulus) for at in range(len(columns[0]))]

    def build(gates, leads):
        shares = (
            np.array([pad if leads else x - pad for x, pad in zip(own, pads, strict=True)], object) for own in columns
        )
        words = (
            Shared(x, modulus, Bounds(min(own), max(own))).word(gates, leads)
            for x, own in zip(shares, columns, strict=True)
        )
        return function(*words)

    first, second = both_sides(build)
    count = first.shape[0] if first.shape else len(pads)
    bits = (shares_of(first.spread((count,)).wires) ^ shares_of(second.spread((count,)).wires)).reshape(count, -1)
    found = [
        sum(bit << at for at, bit in enumerate(row)) - (first.low < 0 and row[-1] << len(row)) for row in bits.tolist()
    ]
    assert all(first.low <= x <= first.high for x in found)
    return found


OPERATIONS = {
    "add": (operator.add, operator.add),
    "subtract": (operator.sub, operator.sub),
    "multiply": (operator.mul, operator.mul),
    "less": (operator.lt, operator.lt),
    "equal": (Word.equals, operator.eq),
    "divide": (lambda a, b: abs(a) // (abs(b) + 1),) * 2,
    "constants": (lambda a, b: abs(a * -6 + 5) // 7 - (b >> 2) + (b << 3),) * 2,
    "root": (lambda a, b: abs(a * b).root(), lambda a, b: math.isqrt(abs(a * b))),
    "least": (lambda a, b: choose(a < b, a, b), min),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_arithmetic_is_exact_for_every_sign_and_width(name):
    garbled, plain = OPERATIONS[name]
    ranges = [range(-4, 5), range(9), range(-8, -2), [5], [0], [-1, 0], [-(2**64), -1, 0, 3, 2**63 - 1]]
    for left, right in itertools.product(ranges, repeat=2):
        a, b = zip(*itertools.product(left, right), strict=True)
        assert computed(garbled, a, b) == list(map(plain, a, b)), (left, right)


@pytest.mark.parametrize("modulus", [NARROW, WIDE[0], WIDE[0] * WIDE[1]])
def test_shares_add_up_wherever_they_lie(modulus):
    half = modulus // 2
    for low, high in [(0, 3), (-5, 2**20), (-half // 2, half // 2 - 1)]:
        ends = [
            0,
            1,
            half - 1,
            half,
            half + 1,
            modulus - 1,
            low % modulus,
            (half + low) % modulus,
            (half + low + 1) % modulus,
        ]
        values, pads = zip(*itertools.product([low, low + 1, 0, high], ends), strict=True)
        assert computed(lambda x: x, values, modulus=modulus, pads=pads) == list(values)


@pytest.mark.parametrize(("rows", "count"), [(1, 1), (2, 5), (7, 7), (13, 1), (13, 3), (33, 4), (64, 16), (5, 0)])
def test_the_smallest_rows_come_out_in_order(rows, count):
    keys = Random(rows).choices(range(40), k=rows)
    found = computed(lambda x: Word(x.gates, smallest(x, x.wires, count), x.low, x.high), [*keys]) if count else []
    assert found == sorted(keys)[:count]


def transfers(count):
    sender, chooser = (_native.Transfer(secrets.token_bytes(32), b"study") for _ in range(2))
    choices = np.random.default_rng(count).integers(0, 2, count, np.uint8)
    return (
        sender,
        chooser,
        choices,
        chooser.choose(sender.offer(), np.packbits(choices, bitorder="little").tobytes(), count),
    )


@pytest.mark.parametrize("count", [0, 1, 128, 1001])
def test_the_chooser_gets_the_label_of_its_choice(count):
    sender, chooser, choices, message = transfers(count)
    zeros, chosen = (
        np.frombuffer(x, np.uint8).reshape(-1, 16)
        for x in (sender.labels(message, count), chooser.chosen(sender.offer(), count))
    )
    assert np.array_equal(zeros ^ chosen, choices[:, None] * np.frombuffer(sender.offset(), np.uint8))
    assert len({bytes(label) for label in zeros}) == count


def test_a_chooser_that_alters_any_part_of_its_message_is_caught():
    sender, _, _, message = transfers(300)
    for at in [0, 31, *range(32, len(message), 197), len(message) - 1]:
        altered = bytearray(message)
        altered[at] ^= 1
        with pytest.raises(ValueError, match="choices"):
            sender.labels(bytes(altered), 300)
    with pytest.raises(ValueError, match="malformed"):
        sender.labels(message, 3000)
    with pytest.raises(ValueError, match="not consistent"):
        _native.Transfer(secrets.token_bytes(32), b"study").labels(message, 300)


def test_a_chooser_that_makes_two_choices_for_one_bit_is_caught():
    """With 0 in half of the columns and 1 in the others, it would get a label that tells half of the offset."""
    sender, chooser, _, _ = transfers(128)
    zero, one = (chooser.choose(sender.offer(), bytes([bit] * 16), 128) for bit in (0, 255))
    middle, end = 32 + 64 * 48, 32 + 128 * 48
    for checks in (zero, one):
        with pytest.raises(ValueError, match="not consistent"):
            sender.labels(zero[:middle] + one[middle:end] + checks[end:], 128)


def test_a_malformed_offer_is_refused():
    sender, chooser, _, _ = transfers(1)
    for offer in (sender.offer()[:-32], b"\xff" * 32 + sender.offer()[32:]):
        with pytest.raises(ValueError, match="offer is malformed"):
            chooser.choose(offer, b"\0", 1)


def test_equal_gates_get_unrelated_tables():
    gates, label = _native.Gates.garbler(bytes(16), b"\1" + secrets.token_bytes(15)), secrets.token_bytes(16)
    for _ in range(2):
        gates.both(label * 300, label * 300)
    tables = gates.tables()
    assert len({tables[at : at + 16] for at in range(0, len(tables), 16)}) == 1200
