"""The products of `shares` against Python's own integers, and what a reply hides."""

import math
import random

import numpy as np
import pytest

from cipherpool_core import _native
from cipherpool_core.crypto import pads
from cipherpool_core.crypto.products import DEGREE, NARROW, WIDE, modulus_sizes, scheme, times, words
from cipherpool_core.errors import VerificationError

PRIMES = pytest.mark.parametrize("prime", [NARROW, WIDE[0], WIDE[-1]])


def drawn(prime, count, seed):
    draw = random.Random(seed)
    return np.array([draw.choice([0, 1, prime - 1, draw.randrange(prime)]) for _ in range(count)])


def test_the_parameters_are_primes_that_pack_and_have_128_bit_security():
    for prime in (NARROW, *WIDE):
        assert all(pow(base, prime - 1, prime) == 1 for base in (2, 3, 5, 7, 11, 13))
        assert prime % (2 * DEGREE) == 1
        assert sum(modulus_sizes(prime)) <= 218  # The Homomorphic Encryption Standard's limit for degree 8,192.
    with pytest.raises(ValueError, match="not secure"):
        _native.Products(NARROW, [62, 62, 62, 62], 100)


@PRIMES
def test_products_entry_by_entry_are_exact_and_every_slot_of_a_reply_is_masked(prime):
    bfv, (x, y) = scheme(prime), (drawn(prime, DEGREE + 5, seed) for seed in (1, 2))
    secret, public = bfv.key_pair()
    replies, masks = bfv.multiply(public, bfv.encrypt(secret, words(x), True), words(y))
    slots, wanted = np.frombuffer(bfv.decrypt(secret, replies), "<i8"), x.astype(object) * y % prime
    assert ((slots[: len(x)] - np.frombuffer(masks, "<i8")) % prime == wanted).all()
    assert (times(x, y, prime) == wanted).all()
    assert len(set(slots.tolist())) > 2 * DEGREE - 3
    assert np.bincount(slots * 4 // prime).min() > len(slots) / 5


@PRIMES
@pytest.mark.parametrize("length", [1, 1000, DEGREE, 2 * DEGREE + 1])
def test_inner_products_are_exact(prime, length):
    bfv, (x, *ys) = scheme(prime), (drawn(prime, length, seed) for seed in range(4))
    secret, public = bfv.key_pair()
    sheets = [[0, 1, 2]] if 3 * length <= DEGREE else [[0], [1], [2]]
    pairs = [(0, sheet) for sheet in range(len(sheets))]
    replies, masks = bfv.inner_products(
        public, [bfv.encrypt(secret, words(x), False)], [*map(words, ys)], sheets, pairs
    )
    wanted = [sum(map(math.prod, zip(x.tolist(), y.tolist(), strict=True))) % prime for y in ys]
    assert [(a - b) % prime for a, b in zip(bfv.decrypt_inner(secret, replies, length), masks, strict=True)] == wanted
    assert [_native.dot(prime, words(x), words(y)) for y in ys] == wanted


def test_an_inner_product_gives_away_none_of_its_other_coefficients():
    """Against the vector (1, 0, 0, ...), those coefficients would be the other server's vector itself."""
    bfv, x, y = scheme(NARROW), np.eye(1, 100, dtype=np.int64)[0], np.arange(100)
    secret, public = bfv.key_pair()
    offer = [bfv.encrypt(secret, words(x), False)]
    replies = [bfv.inner_products(public, offer, [words(y)], [[0]], [(0, 0)])[0][0] for _ in range(2)]
    assert [len(kept) for _, kept in replies] == [1, 1]
    assert all(len(second) < DEGREE * modulus_sizes(NARROW)[0] // 8 + 64 for second, _ in replies)
    # Without fresh randomness, the second half would be the offer's times the vector, and could be divided out.
    assert sum(a == b for a, b in zip(replies[0][0], replies[1][0], strict=True)) < len(replies[0][0]) / 100
    seen = [x for second, kept in replies for x in bfv.decrypt_inner(secret, [(second, kept * 100)], 1)]
    assert len(set(seen)) == len(seen)
    assert min(seen) > 100


@pytest.mark.parametrize("prime", [NARROW, WIDE[0]])
def test_the_flooding_exceeds_a_products_noise_by_at_least_2_to_the_60(prime):
    """The vectors are as long as a shard's, and all their entries are the largest."""
    largest = words(np.full(2**20, prime - 1))
    before, after = scheme(prime).noise_bits(largest, largest)
    assert before <= prime.bit_length() + 23
    assert before + 60 <= after <= sum(modulus_sizes(prime)) - prime.bit_length() - 2


def test_malformed_keys_and_ciphertexts_are_refused():
    bfv, vector = scheme(NARROW), words(np.arange(3))
    secret, public = bfv.key_pair()
    (blob,) = bfv.encrypt(secret, vector, True)
    shrunk = bfv.multiply(public, [blob], vector)[0]
    for key, blobs in [(public[:-9], [blob]), (public, [blob[:-9]]), (public, shrunk), (public, []), (b"", [b""])]:
        with pytest.raises(ValueError, match="malformed"):
            bfv.multiply(key, blobs, vector)


@PRIMES
def test_packing_keeps_residues_and_refuses_anything_else(prime):
    values = drawn(prime, 99, 0)
    packed = pads.pack(values, prime)
    assert len(packed) == 99 * (prime.bit_length() // 8)
    assert (pads.unpack(packed, prime, 99) == values).all()
    for blob in (packed[1:], packed + packed, pads.pack(values + 1, prime)):
        with pytest.raises(VerificationError):
            pads.unpack(blob, prime, 99)


def test_a_pad_is_uniform_even_where_half_of_the_draws_are_rejected():
    prime = 2**32 + 15
    values = pads.uniform(bytes(32), prime, 40_000, low=1)
    assert 1 <= values.min() <= values.max() < prime
    assert np.bincount(values * 4 // prime).min() > 9_600
    assert (pads.uniform(bytes(32), prime, 40_000, low=1) == values).all()
    # FIPS 197's cipher on a block of zeros, under a key of zeros.
    assert pads.stream(bytes(32), 16).hex() == "dc95c078a2408989ad48a21492842087"
