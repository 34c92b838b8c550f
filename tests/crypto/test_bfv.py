"""The parameters, proven by measuring the noise that the worst admitted circuit leaves."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.lower.stored import MAX_DEGREE, MAX_TERMS
from cipherpool_core.study.model import MAX_MEMBERS
from cipherpool_core.subjects.table.evaluator import compute
from cipherpool_core.subjects.table.messages import MAX_WIRES, Query
from cipherpool_core.subjects.table.storage import MAX_PAGES
from support.noise import doubled, spare_bits


@pytest.mark.parametrize("prime", [bfv.PRIMES[0], bfv.PRIMES[-1]])
def test_flooding_buries_the_real_noise_and_still_decrypts(prime):
    context = bfv.context(prime)
    own, common, recipient = (context.key_pair() for _ in range(3))
    slots, factors = context.uniform(bfv.RING), context.uniform(bfv.RING)
    ciphertext = context.reencrypt(context.encrypt(own[0], slots), context.rekey(own[1], common[0]))
    for _ in range(MAX_MEMBERS.bit_length()):  # Every party with the very same noise.
        ciphertext, slots = context.add(ciphertext, ciphertext), 2 * slots % prime
    ciphertext, slots = context.multiply_plain(ciphertext, factors), slots * factors % prime
    ciphertext = context.reencrypt(ciphertext, context.rekey(common[1], recipient[0]))

    real = spare_bits(context, recipient[1], ciphertext, slots)
    flooded = spare_bits(context, recipient[1], context.flood(ciphertext, recipient[0]), slots)
    assert flooded >= 20
    assert real - flooded >= 104


@pytest.mark.parametrize(("depth", "blinded"), [(1, False), (1, True), (2, False), (3, False), (3, True)])
def test_flooding_buries_the_noise_of_products(depth, blinded):
    """Each factor is a sum of 32, and then 2^24 products are added up. All have independent noise."""
    context = bfv.context(bfv.PRIMES[0], bfv.BY_DEPTH[depth + blinded])
    (public, secret), recipient = context.key_pair(), context.key_pair()
    square, slots = context.relinearisation_key(secret), context.uniform(bfv.RING)
    ciphertext = context.encrypt(public, slots)
    for _ in range(depth):
        ciphertext, slots = doubled(context, ciphertext, slots, 3)
        ciphertext = context.relinearise(context.multiply(ciphertext, ciphertext), square)
        slots = slots * slots % context.prime
    ciphertext, slots = doubled(context, ciphertext, slots, 12)
    if blinded:
        factors = context.uniform(bfv.RING)
        ciphertext, slots = context.multiply_plain(ciphertext, factors), slots * factors % context.prime
    ciphertext = context.reencrypt(ciphertext, context.rekey(secret, recipient[0]))

    real = spare_bits(context, recipient[1], ciphertext, slots)
    flooded = spare_bits(context, recipient[1], context.flood(ciphertext, recipient[0]), slots)
    assert flooded >= 20
    assert real - flooded >= 92


@pytest.mark.parametrize("degree", range(1, MAX_DEGREE + 1))
def test_the_worst_query_of_a_stored_table_decrypts(degree):
    """Independent noise grows as the root of the number of addends, so one doubling stands for four of them."""
    context = bfv.context(bfv.PRIMES[0], bfv.STORED)
    key, weight, slots = context.key_pair()[1], context.prime // 2, context.uniform(bfv.STORED.ring)
    # No category has over half of its wires in a factor, and the factors share the table's wires.
    piece, slots = doubled(context, context.encrypt(key, slots), slots, math.ceil(math.log(MAX_WIRES / 2 / degree, 4)))
    query = Query(lane=0, pages=[[0]], factors=[((0, 1),)], outputs=[((weight, (0,) * degree),)], totalled=True)
    (blob,) = compute(context, query, iter([[piece]])).ciphertexts
    wanted = np.array([weight * int(x) ** degree % context.prime for x in slots])
    spare = spare_bits(context, key, context.load_ciphertext(blob, key, MAX_DEGREE), wanted, step=1)
    assert spare >= math.log(MAX_TERMS * MAX_PAGES, 4) + 2


def test_flooding_adds_the_mask_and_leaves_its_input_for_the_next_recipient():
    context = bfv.context(bfv.PRIMES[0])
    (public, secret), slots, mask = context.key_pair(), context.uniform(bfv.RING), context.uniform(bfv.RING)
    ciphertext = context.encrypt(public, slots)
    before = bfv.dump(ciphertext)
    assert (context.decrypt(secret, context.flood(ciphertext, public, mask)) == (slots + mask) % context.prime).all()
    assert bfv.dump(ciphertext) == before


def test_the_primes_allow_packing():
    assert len(set(bfv.PRIMES)) == len(bfv.PRIMES)
    for prime in bfv.PRIMES:
        assert prime < 2**31
        assert prime % (2 * bfv.RING) == 1
        assert all(prime % divisor for divisor in range(2, math.isqrt(prime) + 1))


@pytest.mark.parametrize(("ring", "bits"), [(16384, 439), (8192, 300), (1024, 20)])
def test_insecure_parameters_are_refused(ring, bits):
    with pytest.raises(VerificationError, match="128-bit"):
        bfv.check_security(ring, bits)


def test_a_key_with_toy_parameters_is_refused():
    fhe = bfv.library()
    toy = fhe.CCParamsBFVRNS()
    toy.SetPlaintextModulus(bfv.PRIMES[0])
    toy.SetSecurityLevel(fhe.HEStd_NotSet)
    toy.SetRingDim(1024)
    weak = fhe.GenCryptoContext(toy)
    weak.Enable(fhe.PKE)
    with pytest.raises(VerificationError, match="parameters"):
        bfv.context(bfv.PRIMES[0]).load_public_key(bfv.dump(weak.KeyGen().publicKey))


def test_a_ciphertext_of_another_key_or_lane_is_refused():
    context, other = bfv.context(bfv.PRIMES[0]), bfv.context(bfv.PRIMES[1])
    key = context.key_pair()[0]
    blobs = [bfv.dump(c.encrypt(c.key_pair()[0], np.ones(3, np.int64))) for c in (context, other)]
    shrunk = bfv.dump(context.shrink(context.encrypt(key, np.ones(3, np.int64)), 2))
    for blob in (*blobs, shrunk, blobs[0][:5000], b""):
        with pytest.raises(VerificationError):
            context.load_ciphertext(blob, key)


def test_masks_cover_the_range_evenly():
    context = bfv.context(bfv.PRIMES[-1])
    drawn = context.uniform(160_000, low=1)
    assert 1 <= drawn.min() <= drawn.max() < context.prime
    assert (abs(np.bincount(drawn * 16 // context.prime) - 10_000) < 800).all()  # Eight deviations.


def test_threads_that_share_the_library_each_get_their_own_answer():
    bfv.library().ReleaseAllContexts()
    bfv.context.cache_clear()
    together = threading.Barrier(4, timeout=60)

    def squares(number):
        together.wait()
        context, found = bfv.context(bfv.PRIMES[number % 2], bfv.STORED), []
        public, secret = context.key_pair()
        loaded = context.load_ciphertext(bfv.dump(context.encrypt(public, np.array([number]))), public)
        for _ in range(12):
            square = context.relinearise(context.multiply(loaded, loaded), context.relinearisation_key(secret))
            found.append(context.decrypt(secret, square)[0])
        return found

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(squares, [2, 3, 4, 5])) == [[4] * 12, [9] * 12, [16] * 12, [25] * 12]
