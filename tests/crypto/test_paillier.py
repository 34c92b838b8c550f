"""Paillier against python-paillier, which shares none of its code."""

import random

import numpy as np
import pytest
from phe import paillier as phe

from cipherpool_core.crypto.paillier import PublicKey, SecretKey, from_bytes
from cipherpool_core.errors import VerificationError

EXTREMES = [0, 1, -1, 2**31 - 1, 1 - 2**31]


def each(key, packed):
    return [from_bytes(packed[at : at + key.public.width]) for at in range(0, len(packed), key.public.width)]


def peer_of(key):
    return phe.PaillierPrivateKey(phe.PaillierPublicKey(key.public.n), key._p, key._q)


@pytest.fixture(scope="module")
def key():
    return SecretKey.generate(2048)


def test_the_default_key_has_3072_bits_and_hides_its_primes():
    key = SecretKey.generate()
    assert key.public.n.bit_length() == 3072
    assert all(pow(2, prime - 1, prime) == 1 for prime in (key._p, key._q))
    assert repr(key) == "SecretKey(3072 bits)"
    assert SecretKey.load(key.export_secret()).decrypt(key.public.encrypt(5)) == 5


@pytest.mark.parametrize("in_all", [0, 3000])
def test_python_paillier_decrypts_ours(key, in_all):
    ours = each(key, key.public.encrypt_many(np.array(EXTREMES), key.noises(len(EXTREMES), in_all)))
    ours.append(key.public.encrypt(2**2000))
    assert list(map(peer_of(key).raw_decrypt, ours)) == [x % key.public.n for x in (*EXTREMES, 2**2000)]


def test_we_decrypt_and_compute_on_python_pailliers_under_its_key():
    public, private = phe.generate_paillier_keypair(n_length=1024)
    key, draw = SecretKey(private.p, private.q), random.Random(1)
    theirs = [public.raw_encrypt(x % public.n) for x in EXTREMES]
    assert list(map(key.decrypt, theirs)) == [x % public.n for x in EXTREMES]
    for bits in (1, 16, 33, 63, 126):
        vector = [2**bits - 1, 1 - 2**bits, *(draw.randrange(1 - 2**bits, 2**bits) for _ in range(3))]
        draw.shuffle(vector)
        (product,) = key.public.inner_products(b"".join(map(key.public.dump, theirs)), [(vector, bits)])
        assert private.raw_decrypt(product) == sum(x * y for x, y in zip(EXTREMES, vector, strict=True)) % public.n


def test_noise_is_fresh_and_stays_in_no_small_subgroup(key):
    noises = each(key, key.public.encrypt_many(np.zeros(200, np.int64), key.noises(200)))
    assert len(set(noises)) == 200
    characters = {tuple(pow(x, (p - 1) // 2, p) == 1 for p in (key._p, key._q)) for x in noises[:80]}
    assert len(characters) == 4


def test_what_is_not_a_ciphertext_or_a_key_is_refused(key):
    public = key.public
    for bad in (0, key._p, public.n, public.square, public.square + 1):
        with pytest.raises(VerificationError, match="not a unit"):
            public.inner_products(public.dump(public.encrypt(1)) + public.dump(bad), [([1, 0], 1)])
        with pytest.raises(VerificationError, match="not a unit"):
            key.decrypt(bad)
    for n in (public.n + 1, public.n >> 1 | 1):
        with pytest.raises(VerificationError, match="2048 bits"):
            PublicKey(n, 2048)
