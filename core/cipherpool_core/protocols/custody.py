"""A study's secret key in the custody of share holders, between its making and the release.

Each holder answers once. With a threshold above half, only one set of contributions can ever get enough shares.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cipherpool_core.crypto import shamir
from cipherpool_core.crypto.identity import Identity, digest
from cipherpool_core.crypto.pads import Secret
from cipherpool_core.crypto.shamir import Commitments, Locked, Share
from cipherpool_core.errors import StudyFailedError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.runtime.extensions.custody import (
    CLEARANCE,
    COMPLAINT,
    CustodyState,
    check_dealt,
    enough_clearances,
    inputs_of,
)
from cipherpool_core.runtime.extensions.enclave import EVIDENCE_BYTES, Enclave, Evidence
from cipherpool_core.runtime.kind import Draft, Kind, Note
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import HOLDER, KEYSERVER, UNDER_WAY, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import listing


class KeyShare(Record):
    commitments: Commitments
    share: Share


class Keys(Record):
    """A study's secret keys. The role that made them keeps them, and no kind of message carries them."""

    lanes: list[bytes]


class _Deposit(Keys):
    inner: bytes = b""
    """The seed of an enclave's inner keys, to which the contributions are sealed."""


class Returned(Record):
    sealed: bytes


def is_guarded(terms: Terms) -> bool:
    return terms.options.custody is not None


_EVALUATING = (Status.EVALUATING,)

LOCKED_KEY = Kind(
    "locked-key", Locked, (KEYSERVER,), (KEYSERVER,), UNDER_WAY, "its own secret key, which only the shares unlock",
    used=is_guarded, max_bytes=lambda terms: 8192,
)  # fmt: skip
KEY_SHARE = Kind(
    "key-share", KeyShare, (KEYSERVER,), (HOLDER,), UNDER_WAY, "one share of the study's secret key",
    sealed=True, used=is_guarded, max_bytes=lambda terms: 4096,
)  # fmt: skip
KEY_REQUEST = Kind(
    "key-request", Evidence, (KEYSERVER,), (HOLDER,), _EVALUATING, "the key server's request for it",
    used=is_guarded, max_bytes=lambda terms: EVIDENCE_BYTES,
)  # fmt: skip
RETURNED_SHARE = Kind(
    "returned-share", Returned, (HOLDER,), (KEYSERVER,), _EVALUATING,
    "the shares of that key, once enough custodians have approved", used=is_guarded, untrusted=True,
)  # fmt: skip


def kinds(key_bytes: Callable[[Terms], int]) -> tuple[Kind[Any], ...]:
    """Returns custody's kinds of message, for a protocol whose secret keys take this many bytes."""
    locked = replace(LOCKED_KEY, max_bytes=lambda terms: key_bytes(terms) + LOCKED_KEY.max_bytes(terms))
    return locked, KEY_SHARE, KEY_REQUEST, RETURNED_SHARE, COMPLAINT


def lost(ctx: StepContext) -> StudyFailedError:
    what = "The enclave" if having(ctx.scope, Enclave) else ctx.me
    return StudyFailedError(
        f"{what} has restarted, and lost this study's keys. To begin again: cipherpool study repeat"
    )


def deposit(ctx: StepContext, secret: Keys) -> list[Draft]:
    custody = ctx.scope.options.custody
    inner = ctx.equipment.inner(ctx.scope.id).export_secret_seed() if having(ctx.scope, Enclave) else b""
    locked, shares = shamir.split(
        _Deposit(lanes=secret.lanes, inner=inner).pack(), custody.threshold, len(custody.holders)
    )
    dealt = zip(custody.holders, shares, strict=True)
    return [LOCKED_KEY(locked), *(KEY_SHARE(KeyShare(commitments=locked.commitments, share=x), to) for to, x in dealt)]


def share_context(scope: Scope, progress: Progress, holder: str) -> bytes:
    """Returns a share's sealing context. It opens only if key server and holder see the same set of contributions."""
    return digest("returned-share", scope.id, holder, inputs_of(progress).pack())


@step(HOLDER, Status.COLLECTING, needs={KEY_SHARE: Need.ONE})
def check_key_share(ctx: StepContext) -> Outcome:
    dealt = ctx.one(KEY_SHARE)
    return Outcome(keep=check_dealt(ctx.scope.options.custody, ctx.me, dealt.commitments, dealt.share))


@step(KEYSERVER, Status.EVALUATING, {KEY_REQUEST: Need.ALL, CLEARANCE: enough_clearances}, emits=(KEY_REQUEST,))
def request_key(ctx: StepContext) -> Outcome:
    """Requests the shares under a one-time key, so that they cannot be opened again after the release."""
    if ctx.all(KEY_REQUEST):
        raise lost(ctx)
    once = Identity()
    return Outcome(send=[KEY_REQUEST(Evidence(card=once.card(ctx.me)))], keep=Secret(value=once.export_secret_seed()))


@step(
    HOLDER,
    Status.EVALUATING,
    needs={KEY_REQUEST: Need.ONE, CLEARANCE: enough_clearances},
    after=(check_key_share,),
    emits=(RETURNED_SHARE,),
    last=True,
)
def return_key_share(ctx: StepContext) -> Outcome:
    sealed = ctx.one(KEY_REQUEST).card.seal(
        ctx.state(check_key_share, Share).pack(), share_context(ctx.scope, ctx.progress, ctx.me)
    )
    return Outcome(send=[RETURNED_SHARE(Returned(sealed=sealed))])


@step(
    KEYSERVER,
    Status.EVALUATING,
    needs={LOCKED_KEY: Need.ONE, RETURNED_SHARE: Need.ALL},
    after=(request_key,),
    emits=(COMPLAINT,),
)
def recover_key(ctx: StepContext) -> Outcome:
    custody, locked = ctx.scope.options.custody, ctx.one(LOCKED_KEY)
    once = Identity(ctx.state(request_key, Secret).value)
    if locked.commitments.threshold != custody.threshold:
        raise VerificationError("The locked key is not the one that was split.")
    shares = {}
    for holder, returned in ctx.all(RETURNED_SHARE).items():
        with suppress(VerificationError):
            share = Share.unpack(once.unseal(returned.sealed, share_context(ctx.scope, ctx.progress, holder)))
            if share.index == custody.index(holder) and locked.commitments.fits(share):
                shares[holder] = share
    wrong = [holder for holder in ctx.digests[RETURNED_SHARE.name] if holder not in shares]
    complaint = f"{listing(wrong, most=5)} returned a wrong share of the study's key."
    if len(shares) >= custody.threshold:
        secret = _Deposit.unpack(locked.open(list(shares.values())))
        if secret.inner:
            ctx.equipment.adopt(ctx.scope.id, secret.inner)
        return Outcome(send=[COMPLAINT(Note(reason=complaint))] if wrong else [], keep=Keys(lanes=secret.lanes))
    if len(custody.holders) - len({*wrong, *CustodyState.of(ctx.progress).lost} - shares.keys()) < custody.threshold:
        raise VerificationError(f"{complaint} Too few holders are left.")
    return Outcome(again=True)


STEPS = (check_key_share, request_key, return_key_share, recover_key)
