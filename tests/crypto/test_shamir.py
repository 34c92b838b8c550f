"""Sharing, against the same arithmetic on Python's integers."""

import itertools
import random

import pytest

from cipherpool_core._native import Shamir
from cipherpool_core.crypto import codes, shamir
from cipherpool_core.crypto.shamir import Commitments, Locked, Share
from cipherpool_core.errors import InputError, VerificationError

ORDER = 2**252 + 27742317777372353535851937790883648493


def at_zero(shares):
    total = 0
    for share in shares:
        term = int.from_bytes(share.value, "little")
        for other in (x.index for x in shares if x is not share):
            term = term * other * pow(other - share.index, -1, ORDER) % ORDER
        total += term
    return (total % ORDER).to_bytes(32, "little")


def forced(locked, shares):
    """Without the check on their number."""
    fewer = Commitments(points=locked.commitments.points[: 32 * len(shares)])
    return Locked(commitments=fewer, ciphertext=locked.ciphertext).open(shares)


def refreshed(locked, shares, threshold, count):
    dealings = {share.index: shamir.deal_again(share, threshold, count) for share in shares}
    commitments = shamir.renewed_commitments({at: dealt[0] for at, dealt in dealings.items()})
    new = [shamir.renewed_share(j + 1, {at: dealt[1][j] for at, dealt in dealings.items()}) for j in range(count)]
    return Locked(commitments=commitments, ciphertext=locked.ciphertext), new


@pytest.mark.parametrize("seed", range(25))
def test_any_k_shares_recover_and_fewer_do_not(seed):
    draw = random.Random(seed)
    n = draw.choice([2, 3, 5, 9, 100])
    k, content = draw.randint(2, n), draw.randbytes(draw.choice([0, 1, 16, 5000]))
    locked, shares = shamir.split(content, k, n)
    chosen = draw.sample(shares, k)
    assert all(map(locked.commitments.fits, chosen))
    assert locked.open(chosen) == content
    assert Shamir.public(at_zero(chosen)) == locked.commitments.points[:32]
    assert Shamir.public(at_zero(chosen[1:])) != locked.commitments.points[:32]
    with pytest.raises(InputError, match=f"takes {k} shares"):
        locked.open(chosen[1:])
    with pytest.raises(VerificationError):
        forced(locked, chosen[1:])


def test_every_subset_of_a_small_sharing():
    locked, shares = shamir.split(b"pay", 3, 5)
    assert {locked.open(chosen) for chosen in itertools.permutations(shares, 3)} == {b"pay"}
    assert shamir.split(b"pay", 1, 2)[0].commitments.threshold == 1


@pytest.mark.parametrize("seed", range(15))
def test_a_refresh_keeps_the_secret_and_its_shares_do_not_mix_with_the_old(seed):
    draw = random.Random(seed)
    k, new_k = draw.randint(2, 5), draw.randint(2, 5)
    locked, old = shamir.split(b"pay", k, 6)
    renewed, new = refreshed(locked, draw.sample(old, k), new_k, 7)
    assert renewed.commitments.deals(locked.commitments, 0)
    assert all(map(renewed.commitments.fits, new))
    assert renewed.open(draw.sample(new, new_k)) == b"pay"
    assert not any(map(renewed.commitments.fits, old))
    for count in range(1, new_k):
        with pytest.raises(VerificationError):
            renewed.open([*new[:count], *old[count:new_k]])
    with pytest.raises(InputError, match=r"Share 2 is of another secret, or from the other side of a refresh"):
        shamir.combine(
            renewed, [shamir.export_share(renewed.commitments, new[0]), shamir.export_share(locked.commitments, old[1])]
        )
    assert not refreshed(locked, old[: k - 1], new_k, 7)[0].commitments.deals(locked.commitments, 0)


def test_each_altered_part_of_a_share_or_its_commitments_shows():
    locked, (share, *_) = shamir.split(b"", 3, 4)
    points, value = locked.commitments.points, int.from_bytes(share.value, "little")
    for other in (value + 1, value + ORDER, 0):
        assert not locked.commitments.fits(Share(index=1, value=other.to_bytes(32, "little")))
    assert not locked.commitments.fits(Share(index=2, value=share.value))
    for at, point in itertools.product(range(0, 96, 32), (bytes(32), b"\xff" * 32, Shamir.public(share.value))):
        assert not Commitments(points=points[:at] + point + points[at + 32 :]).fits(share)
    assert not Commitments(points=points + b"x").fits(share)
    assert Shamir.interpolate([(0, share.value), (1, share.value)]) is None


def test_a_mistyped_repeated_or_made_up_share_is_named_and_not_quoted():
    locked, shares = shamir.split(b"pay", 2, 3)
    first, second, _ = (shamir.export_share(locked.commitments, share) for share in shares)
    assert shamir.combine(locked, shamir.find_shares(f"{first[:40]}\r\n{first[40:].upper()}\n\n{second}")) == b"pay"
    for at in range(len("cpshare1-"), len(second) - 1):
        slip = second[:at] + ("a" if second[at] != "a" else "b") + second[at + 1 :]
        with pytest.raises(InputError, match=r"Share 2: .*mistyped") as error:
            shamir.combine(locked, [first, slip])
        assert second[9:20] not in str(error.value)
    with pytest.raises(InputError, match="Share 2 repeats share 1"):
        shamir.combine(locked, [first, first, second])
    for tail in (bytes([2]) + bytes(32), bytes(33), b""):
        with pytest.raises(InputError, match="Share 1 is not one that was dealt"):
            shamir.combine(locked, [codes.encode("cpshare1", codes.decode("cpshare1", first, "")[:8] + tail)])
    assert shares[0].value.hex() not in repr(shares[0])
