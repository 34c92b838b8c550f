"""The proofs of UnLynx, one by one, and the cheats that the paper's version lets through."""

import base64
import hashlib
import itertools
import random
from functools import cache

import pytest

from cipherpool_core._native import ElGamal
from cipherpool_core.bounds import Bounds
from cipherpool_core.protocols.unlynx.limbs import Limbs

GROUPS = pytest.mark.parametrize("pairing", [False, True], ids=["ristretto255", "bls12-381"])
BLS_ORDER = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
HERE = b"this study, this party"


class Authority:
    def __init__(self, pairing, sets=(), size=2):
        self.group = group = ElGamal(pairing, sets)
        self.secrets, published = zip(*(group.key_pair(HERE) for _ in range(size)), strict=True)
        self.keys = [group.check_key(key, HERE) for key in published]
        self.key, self.signers = group.add(self.keys, 1), [group.sign_digits() for _ in self.keys]
        self.size = group.point_bytes

    def prove(self, values, ranges, claimed=None):
        sent, coins = self.group.encrypt(self.key, values)
        statement = (self.key, sent, ranges, self.signers)
        return statement, self.group.prove_ranges(statement, (claimed or values, coins), HERE)

    def accepts(self, values, ranges, claimed=None):
        try:
            return self.group.check_ranges(*self.prove(values, ranges, claimed), HERE)
        except ValueError:  # The crate's prover does not try.
            return False

    def opened(self, sent):
        shares = [self.group.switch(secret, None, sent, HERE)[: len(sent) // 2] for secret in self.secrets]
        return self.group.open(sent, self.group.add(shares, len(sent) // 2 // self.size), None)

    def cut(self, data, points=1):
        return [data[at : at + points * self.size] for at in range(0, len(data), points * self.size)]

    def altered(self, made, points):
        """With each of its points, and then each of its scalars, changed to another valid one; and cut or padded."""
        one, end = self.group.multiples([1]), points * self.size
        for at in range(0, end, self.size):
            yield made[:at] + self.group.add([made[at : at + self.size], one], 1) + made[at + self.size :]
        for at in range(end, len(made), 32):
            yield made[:at] + bytes([made[at] ^ 1]) + made[at + 1 :]
        yield from (made[:-1], made + bytes(32), b"")


def test_the_groups_are_the_standard_ones():
    """Twice the generator, from RFC 9496, and the generator of G1, from the pairing-friendly curves draft."""
    assert ElGamal(False).multiples([2]).hex() == "6a493210f7499cd17fecb510ae0cea23a110e8d5b901f8acadd3095c73a3b919"
    assert ElGamal(True).multiples([1]).hex().startswith("97f1d3a73197d7942695638c4fa9ac0fc3688c4f9774b905")


@GROUPS
def test_wide_and_negative_values_are_found_and_others_are_not(pairing):
    group, draw = ElGamal(pairing), random.Random(1)
    values = [0, 1, -1, 255, 256, -256, 257, 2**28, -(2**28), *(draw.randint(-(2**20), 2**26) for _ in range(30))]
    assert group.logarithms(group.multiples(values), [(-(2**28), 2**28)] * len(values)) == values
    assert group.logarithms(group.multiples([1001, -6, 1000, -5]), [(-5, 1000)] * 4) == [None, None, 1000, -5]


def test_limbs_give_exactly_the_values_within_the_bounds():
    for low, high, addends in itertools.product([0, -3, -40], [0, 1, 7, 8, 17, 63, 64, 100], [1, 3]):
        limbs = Limbs.within(Bounds(low, high), addends, 4)
        every = itertools.product(*(range(a, b + 1) for a, b in limbs.ranges))
        assert {limbs.total(digits, 1) for digits in every} == set(range(low, high + 1))
        for value in range(low, high + 1):
            assert limbs.total(limbs.of(value), 1) == value
            assert all(a <= x <= b < a + 16 / addends for x, (a, b) in zip(limbs.of(value), limbs.ranges, strict=True))


@GROUPS
@pytest.mark.parametrize("bounds", [(0, 1), (5, 5), (18, 25), (-7, 1000), (0, 255), (-(2**40), -3), (0, 2**64 - 1)])
def test_a_range_takes_both_its_ends_and_nothing_beyond(pairing, bounds):
    authority, (low, high) = Authority(pairing, [[0, 1]], size=1), bounds
    statement, proof = authority.prove([low, high], [bounds] * 2)
    assert authority.group.check_ranges(statement, proof, HERE)
    assert len(proof) == authority.group.range_bytes([bounds] * 2, 1)
    for outside, nearest in ((low - 1, low), (high + 1, high)):
        assert not authority.accepts([outside], [bounds])
        assert not authority.accepts([outside], [bounds], claimed=[nearest])


def test_a_set_takes_its_members_only_in_one_digit():
    authority = Authority(True, [[-5, 2, 40]])
    assert [x for x in (-5, -4, 0, 2, 3, 39, 40) if authority.accepts([x], [(-5, 40)])] == [-5, 2, 40]
    assert authority.group.range_bytes([(-5, 40)], 1) < authority.group.range_bytes([(-5, 41)], 1) / 3


@GROUPS
def test_a_range_proof_holds_for_its_own_statement_only(pairing):
    authority, other = Authority(pairing), Authority(pairing)
    (key, sent, ranges, signers), proof = authority.prove([7, 20], [(0, 20), (0, 20)])
    first, second = authority.cut(sent, 2)
    statements = [(other.key, sent, ranges, signers), (key, second + first, ranges, signers)]
    statements += [(key, sent, [(0, 21), (0, 20)], signers), (key, first, ranges[:1], signers)]
    statements += [(key, wrong, ranges, signers) for wrong in authority.altered(sent, 4)]
    statements += [(key, sent, ranges, x) for x in (signers[::-1], signers[:1], other.signers) if pairing]
    assert not any(authority.group.check_ranges(statement, proof, HERE) for statement in statements)
    assert not authority.group.check_ranges((key, sent, ranges, signers), proof, b"another party")


@GROUPS
def test_no_part_of_a_range_proof_can_be_changed(pairing):
    authority = Authority(pairing)
    statement, proof = authority.prove([7], [(0, 15)])
    wrong = authority.altered(proof, 8) if pairing else authority.altered(proof, 0)
    assert not any(authority.group.check_ranges(statement, x, HERE) for x in wrong)


@GROUPS
def test_the_first_half_of_a_ciphertext_is_bound_too(pairing):
    """The prover knows an opening of the second half, but the ciphertext decrypts to something else."""
    authority, group = Authority(pairing), ElGamal(pairing)
    (sent, coins), (other, _) = group.encrypt(authority.key, [3]), group.encrypt(authority.key, [3])
    statement = (authority.key, authority.cut(other)[0] + authority.cut(sent)[1], [(0, 15)], authority.signers)
    assert not group.check_ranges(statement, group.prove_ranges(statement, ([3], coins), HERE), HERE)


STORED_BULLETPROOF = """
    9EVnABEvRIunrXmgUGnSJX94opdR+EpRArMDXAheIEmsN2HW+ls6lGfxRNpKN6+bCltlMm1rVq541lhnw3HBM9IS89T0gnIBITWhJpfnvtanm+n1
    cT5Z1sv/Ts8dv0JFyjWQbRTsatQwbJ5u+Bo2D7RbgtAcKPDMBPVS7unMz0FWPcwsj5SMJhFmgWZzo++nHycpD7IlfA6q6P6vXlzvBmpc4hJVvCMu
    CUyMjthmCXkkZ3NnX6i3dESUZyra6UJmcE5b0krUuZRdgSzPRuvKnXjmqoFnWcrqzcKk0nqSxQkAEaW93lqFa7Enc24XiruZNqtA+ev6sv4XPoIr
    jmGZQ0ZJGgR7kVSf/SEEfBtRswlTUv9gX6nQNP9dI8WQHtUFAYimzUJQqYgUgksTr5StL6pN1BvGpwqv9pidpzw/uX4L7o6w5/PtiqzwPrORbQ0O
    RfrSIDNouGwB660W07b1NmOQhS3FKuDsOdHqXfV/jUu0vh8H9JoUdqlJBQ23ApCLIUwJ/KCgfsTfEdzQqhWB2ButLPDOUnRV+5lfGJMKXRMbn+Cr
    YpuUoYKtTXqwlpBx+9tVebW1UuR6Z+69fTlpKwy87KLCQq/0hWBgslUENAhF1dkFPdI+P5J65EzCXLmAAOZFVGFp5RATQNjxZFrq0XKfIN8MQHfH
    XqCwHlLWf81veOh1dKg+mmnyV4VeGUhS+pWm2Gjao498+qgVIuUbgRoQqUd5jPwOEA1oE8pJxs7xnRwJId43VWY4MtMs4N55OWi1374UEAsRhJLf
    JTel1lrPWWbmoKg0r9P/hJYw/Sp3Wtq+GeOELEAK3S+6hsQR10ynJ4h//fmLgP6PLAI19EuCRnngOe9//cvlC7gq4Sj8wJHpQZCUxlrbSY17lT1z
    dkSt2jk9UXtmK2Tx4TRhWAqT4evLjtIAOGY+NhEG01g+5oVShlh+VEzwAmCqmLPtgfCjGR4u2Qf6sOu8ORZo8G/Eas6CHys6YXhzzDU7yVxUB7s2
    xf00nn3/1fkzPTyuLMiPurtW714IXo4Du0xvZCQC74GYMdx+PrEUJhnwndITkti2cG5CEfg7HZGopLdsKjPF9Lf7Y14wSERR6O/WVQmHX0S/ZzG3
    HDHarTT2f3iGJ1cD5diw35q//tAhoAD7DtmsMTT6RCOY1Rj4h4NrPIzvR0vMdSWKHXp7GZonjyUG
"""
"""A key, four ciphertexts and their proof, from a prover that has the crate encode every commitment, as 0.1.0 does."""


def test_a_stored_bulletproof_verifies_whichever_end_of_a_range_is_zero():
    stored, ranges = base64.b64decode(STORED_BULLETPROOF), [(0, 15), (0, 9), (-9, 0), (3, 18)]
    assert ElGamal(False).check_ranges((stored[:32], stored[32:288], ranges, []), stored[288:], HERE)


def test_each_bulletproof_of_a_batch_holds_for_its_own_ciphertexts_only():
    authority = Authority(False)
    statement, proof = authority.prove(list(range(16)), [(0, 2**64 - 1)] * 16)
    first, second, link = proof[:769], proof[769:1538], proof[1538:]
    assert len(link) == 96
    assert authority.group.check_ranges(statement, proof, HERE)
    for wrong in (second + first, first + first, second + second):
        assert not authority.group.check_ranges(statement, wrong + link, HERE)


def test_a_commitment_that_is_taken_as_sent_must_be_canonical():
    authority = Authority(False)
    sent, coins = authority.group.encrypt(authority.key, [7])
    statement = (authority.key, sent[:-1] + bytes([sent[-1] | 0x80]), [(0, 15)], [])  # The field ignores this bit.
    with pytest.raises(ValueError, match="do not fit"):
        authority.group.prove_ranges(statement, ([7], coins), HERE)
    assert not authority.group.check_ranges(statement, authority.prove([7], [(0, 15)])[1], HERE)


@cache
def _power(bit):
    return ElGamal(True).add([_power(bit - 1)] * 2, 1) if bit else ElGamal(True).multiples([1])


@cache
def _times(scalar):
    """Any multiple of G1's generator."""
    return ElGamal(True).add([_power(bit) for bit in range(255) if scalar % BLS_ORDER >> bit & 1], 1)


def _by_hand(value, v, challenge=None):
    """One digit of 0..15, under a signer and a key whose secrets are known here, so that every point is a multiple.

    With v = 0 it needs no signature. A `challenge` is chosen first, as Algorithm 2 allows, and a is fitted to it.
    """
    k, r, s, t, m = 11, 12, 13, 14, 15
    group, key = ElGamal(True), _times(k)
    g2 = "93e02b6052719f607dacd3a088274f65596bd0d09920b61ab5da61bbdc7f5049334cf11213945d57e5ac7d055d042b7e"
    g2 += "024aa2b2f08f0a91260805272dc51051c6e47ad4fa403b02b4510b647ae3d1770bac0326a805bbefd48056c8c121bdb8"
    signer = bytes.fromhex(g2) + b"".join(_times(pow(1 + digit, -1, BLS_ORDER)) for digit in range(16))  # x = 1.
    assert group.check_signer(signer)
    sent, blinded = _times(r) + _times(value + r * k), v * pow(1 + min(value, 15), -1, BLS_ORDER)
    fitted = (challenge or 0) * (v - blinded - value * blinded)
    points = b"".join(map(_times, (blinded, blinded, t - s * blinded + fitted, m, s + m * k)))
    numbers = [b"".join(x.to_bytes(16, "big") for x in own) for own in ((0, 15), range(16))]
    fields = [b"cipherpool/1/unlynx", b"digits", HERE, key, sent, numbers[0], signer, numbers[1], points]
    hashed = hashlib.sha512(b"".join(len(field).to_bytes(8, "big") + field for field in fields)).digest()
    c = challenge or int.from_bytes(hashed, "big")
    responses = b"".join((x % BLS_ORDER).to_bytes(32, "little") for x in (s + c * value, t + c * v, m + c * r))
    return group.check_ranges((key, sent, [(0, 15)], [signer]), points + responses, HERE)


def test_the_forgeries_of_algorithm_2_are_refused():
    assert _by_hand(9, v=5)
    assert not _by_hand(15_000, v=0)
    assert not _by_hand(15_000, v=5, challenge=77)


def test_a_point_outside_the_subgroup_is_refused():
    group = ElGamal(True)
    with pytest.raises(ValueError, match="malformed"):
        group.add([b"\x80" + bytes(47)], 1)  # (0, 2) is on the curve, and has order 3.


def test_a_signer_cannot_slip_in_one_bad_signature_or_vouch_for_a_value_alone():
    authority = Authority(True)
    good, other = authority.signers
    for digit in (0, 7, 15):
        at = 96 + 48 * digit
        assert not authority.group.check_signer(good[:at] + other[at : at + 48] + good[at + 48 :])
    # A signer that has signed 16, in the place of 0, gets that past its own key and not past the other's.
    crooked = ElGamal(True, [[16, *range(1, 16)]])
    signer, honest = crooked.sign_digits(), ElGamal(True, [list(range(1, 17))[::-1]]).sign_digits()
    honest = honest[: len(good)] + good
    sent, coins = crooked.encrypt(authority.key, [16])
    for signers, verdict in (([signer], True), ([signer, honest], False)):
        statement = (authority.key, sent, [(1, 16)], signers)
        assert crooked.check_ranges(statement, crooked.prove_ranges(statement, ([16], coins), HERE), HERE) is verdict


@GROUPS
def test_a_key_needs_its_proof_of_possession(pairing):
    authority, group = Authority(pairing), ElGamal(pairing)
    published = group.key_pair(HERE)[1]
    assert group.check_key(published, HERE) == published[: authority.size]
    assert group.check_key(published, b"another aggregator") is None
    assert not any(group.check_key(wrong, HERE) for wrong in authority.altered(published, 1))
    with pytest.raises(ValueError, match="malformed"):
        group.encrypt(group.multiples([0]), [1])


@GROUPS
def test_a_copied_ciphertext_has_no_proof_of_its_coins(pairing):
    authority, group = Authority(pairing), ElGamal(pairing)
    (sent, coins), (theirs, _) = group.encrypt(authority.key, [1, 2]), group.encrypt(authority.key, [1])
    assert group.check_coins(sent, group.prove_coins(sent, coins, HERE), HERE)
    assert not group.check_coins(sent, group.prove_coins(sent, coins, HERE), b"another party")
    mixed = sent[: len(theirs)] + theirs
    assert not group.check_coins(mixed, group.prove_coins(mixed, coins, HERE), HERE)


@GROUPS
@pytest.mark.parametrize("apart", [False, True])
def test_blinding_keeps_only_zeros_or_equalities_and_is_proven(pairing, apart):
    authority, group = Authority(pairing), ElGamal(pairing)
    sent = group.encrypt(authority.key, [0, 3, 3])[0]
    made = group.blind(sent, apart, HERE)
    zero, first, second = authority.cut(authority.opened(group.check_blinded(sent, apart, made, HERE)))
    assert zero == group.multiples([0])
    assert (first == second) is not apart
    assert group.logarithms(first, [(0, 10**6)]) == [None]
    assert not any(group.check_blinded(sent, apart, wrong, HERE) for wrong in authority.altered(made, 6))
    assert group.check_blinded(sent, apart, made, b"another aggregator") is None


@GROUPS
@pytest.mark.parametrize("switched", [False, True])
def test_a_key_switch_is_proven(pairing, switched):
    authority, group = Authority(pairing), ElGamal(pairing)
    sent, recipient = group.encrypt(authority.key, [41, -2])[0], Authority(pairing, size=1)
    target, count = (recipient.key, 4) if switched else (None, 2)
    made = [group.switch(secret, target, sent, HERE) for secret in authority.secrets]
    shares = [group.check_switched(key, target, sent, own, HERE) for key, own in zip(authority.keys, made, strict=True)]
    assert group.open(sent, group.add(shares, count), target and recipient.secrets[0]) == group.multiples([41, -2])
    key = authority.keys[0]
    assert not any(group.check_switched(key, target, sent, x, HERE) for x in authority.altered(made[0], count))
    assert group.check_switched(key, target, sent, made[1], HERE) is None
    assert group.check_switched(key, authority.key, sent, made[0], HERE) is None


@GROUPS
def test_a_shuffle_keeps_rows_whole_and_is_proven(pairing):
    authority, group = Authority(pairing), ElGamal(pairing)
    for count in (0, 1, 30):
        sent = group.encrypt(authority.key, [x for row in range(count) for x in (row, -row)])[0]
        made = group.shuffle(authority.key, sent, 2, HERE)
        assert len(made) == group.shuffle_bytes(count, 2)
        shuffled = group.check_shuffled(authority.key, sent, 2, made, HERE)
        values = group.logarithms(authority.opened(shuffled), [(-30, 30)] * 2 * count)
        assert sorted(values[::2]) == list(range(count)) == sorted(-x for x in values[1::2])
        assert values[::2] == [-x for x in values[1::2]]
        assert not set(authority.cut(shuffled)) & set(authority.cut(sent))
    assert values[::2] != sorted(values[::2])

    sent = sent[: 12 * authority.size]
    made = group.shuffle(authority.key, sent, 2, HERE)
    assert not any(group.check_shuffled(authority.key, sent, 2, x, HERE) for x in authority.altered(made, 12 + 9 + 7))
    a, b, c, d, e, f = authority.cut(sent, 2)
    for other in (a + b + a + b + e + f, a + d + c + b + e + f):  # An honest proof of a list that is not the input.
        assert group.check_shuffled(authority.key, sent, 2, group.shuffle(authority.key, other, 2, HERE), HERE) is None


def test_a_point_carries_any_thirty_bytes():
    data = bytes(30) + b"\xff" * 30 + random.Random(2).randbytes(3000)
    points = ElGamal(False).add([ElGamal.embed(data)], 102)
    assert b"".join(points[at + 1 : at + 31] for at in range(0, len(points), 32)) == data
