"""A study's secret key in the custody of share holders, between its making and the release.

Each holder answers once. With a threshold above half, only one set of contributions can ever get enough shares.
"""

from contextlib import suppress

from cipherpool_core import shamir
from cipherpool_core.errors import VerificationError
from cipherpool_core.identity import Card, Identity, digest
from cipherpool_core.protocols.prefhe.messages import KEYSERVER, SecretKeys, key_bytes
from cipherpool_core.protocols.secret.holder import check_dealt
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.lifecycle import Note, Progress, is_guarded
from cipherpool_core.runtime.protocol import HOLDER, MEMBERS, UNDER_WAY, Draft, Kind, Need, Outcome, Status, Turn, step
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.shamir import Commitments, Locked, Share
from cipherpool_core.text import listing


class KeyShare(Record):
    commitments: Commitments
    share: Share


class KeyRequest(Record):
    card: Card
    """A key that serves once, so that the shares cannot be opened again after the release."""


class Returned(Record):
    sealed: bytes


class _Seed(Record):
    value: Bytes32


_EVALUATING = (Status.EVALUATING,)

LOCKED_KEY = Kind(
    "locked-key", Locked, (KEYSERVER,), (KEYSERVER,), UNDER_WAY, "its own secret key, which only the shares unlock",
    used=is_guarded, max_bytes=lambda terms: key_bytes(terms) + 8192,
)  # fmt: skip
KEY_SHARE = Kind(
    "key-share", KeyShare, (KEYSERVER,), (HOLDER,), UNDER_WAY, "one share of the study's secret key",
    sealed=True, used=is_guarded, max_bytes=lambda terms: 4096,
)  # fmt: skip
KEY_REQUEST = Kind(
    "key-request", KeyRequest, (KEYSERVER,), (HOLDER,), _EVALUATING, "the key server's request for it", used=is_guarded
)
RETURNED_SHARE = Kind(
    "returned-share", Returned, (HOLDER,), (KEYSERVER,), _EVALUATING,
    "the shares of that key, once enough custodians have approved", used=is_guarded, untrusted=True,
)  # fmt: skip
COMPLAINT = Kind("complaint", Note, (KEYSERVER,), MEMBERS, _EVALUATING, "who returned a wrong share", used=is_guarded)

KINDS = (LOCKED_KEY, KEY_SHARE, KEY_REQUEST, RETURNED_SHARE, COMPLAINT)


def deposit(turn: Turn, secret: SecretKeys) -> list[Draft]:
    custody = turn.scope.custody
    assert custody
    locked, shares = shamir.split(secret.pack(), custody.threshold, len(custody.holders))
    dealt = zip(custody.holders, shares, strict=True)
    return [LOCKED_KEY(locked), *(KEY_SHARE(KeyShare(commitments=locked.commitments, share=x), to) for to, x in dealt)]


def share_context(scope: Scope, progress: Progress, holder: str) -> bytes:
    """A share opens only for a key server that sees the set of contributions that its holder recorded."""
    return digest("returned-share", scope.id, holder, progress.inputs.pack())


def _cleared(scope: Scope, progress: Progress, me: str) -> bool:
    assert scope.custody
    return len(progress.cleared) >= scope.custody.threshold and (me in progress.cleared or not scope.holds(me, HOLDER))


@step(HOLDER, Status.COLLECTING, needs={KEY_SHARE: Need.ONE})
def check_key_share(turn: Turn) -> Outcome:
    dealt = turn.one(KEY_SHARE)
    return Outcome(keep=check_dealt(turn, dealt.commitments, dealt.share))


@step(KEYSERVER, Status.EVALUATING, emits=(KEY_REQUEST,), gate=_cleared)
def request_key(turn: Turn) -> Outcome:
    once = Identity()
    return Outcome(send=[KEY_REQUEST(KeyRequest(card=once.card(turn.me)))], keep=_Seed(value=once.export_secret_seed()))


@step(
    HOLDER,
    Status.EVALUATING,
    needs={KEY_REQUEST: Need.ONE},
    after=(check_key_share,),
    emits=(RETURNED_SHARE,),
    last=True,
    gate=_cleared,
)
def return_key_share(turn: Turn) -> Outcome:
    sealed = turn.one(KEY_REQUEST).card.seal(
        turn.state(check_key_share, Share).pack(), share_context(turn.scope, turn.progress, turn.me)
    )
    return Outcome(send=[RETURNED_SHARE(Returned(sealed=sealed))])


@step(
    KEYSERVER,
    Status.EVALUATING,
    needs={LOCKED_KEY: Need.ONE, RETURNED_SHARE: Need.ALL},
    after=(request_key,),
    emits=(COMPLAINT,),
)
def recover_key(turn: Turn) -> Outcome:
    custody, locked, once = turn.scope.custody, turn.one(LOCKED_KEY), Identity(turn.state(request_key, _Seed).value)
    assert custody
    shares = {}
    for holder, returned in turn.all(RETURNED_SHARE).items():
        with suppress(VerificationError):
            share = Share.unpack(once.unseal(returned.sealed, share_context(turn.scope, turn.progress, holder)))
            if share.index == custody.index(holder) and locked.commitments.fits(share):
                shares[holder] = share
    wrong = [holder for holder in turn.digests[RETURNED_SHARE.name] if holder not in shares]
    complaint = f"{listing(wrong, most=5)} returned a wrong share of the study's key."
    if len(shares) >= custody.threshold:
        secret = SecretKeys.unpack(locked.open(list(shares.values())))
        return Outcome(send=[COMPLAINT(Note(reason=complaint))] if wrong else [], keep=secret)
    if len(custody.holders) - len({*wrong, *turn.progress.lost} - shares.keys()) < custody.threshold:
        raise VerificationError(f"{complaint} Too few holders are left.")
    return Outcome(again=True)
