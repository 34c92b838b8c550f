"""A release that waits for custodians, each of whom approves the set of contributions or says no."""

import hashlib
from dataclasses import dataclass

from pydantic import Field

from cipherpool_core.crypto.shamir import Commitments, Share
from cipherpool_core.errors import StateError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Envelope, Message
from cipherpool_core.runtime.extensions.base import Extension
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.base import AT_WORK, FAILURE, Effect, Effects
from cipherpool_core.runtime.need import Candidates, Need
from cipherpool_core.runtime.progress import Progress, State
from cipherpool_core.runtime.roles import CUSTODIAN, EVERYONE, HOLDER, KEYSERVER, MEMBERS, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.study.custody import Custody
from cipherpool_core.text import counted, listing


class Inputs(Record):
    """A set of contributions, as the digest of each party's."""

    digests: dict[str, bytes]


CLEARANCE = Kind(
    "clearance", Inputs, (CUSTODIAN,), EVERYONE, (Status.EVALUATING,), "a signature on the set of contributions",
    max_bytes=lambda terms: 128 * len(terms.study.parties) + 64,
)  # fmt: skip
VETO = Kind("veto", Note, (CUSTODIAN,), EVERYONE, (Status.EVALUATING,), "that a custodian says no")

COMPLAINT = Kind(
    "complaint", Note, (KEYSERVER,), MEMBERS, (Status.EVALUATING,), "who returned a wrong share",
    used=lambda terms: terms.options.custody is not None,
)  # fmt: skip
"""A kind that the protocol sends, and lists among its own. Recipients see it in the notes of the result."""


class CustodyState(State):
    digests: dict[str, bytes] = Field(default_factory=dict)
    """The digest of each party's last contribution."""

    cleared: tuple[str, ...] = ()
    """The holders whose custodians have approved the release."""

    lost: tuple[str, ...] = ()
    """The holders that have failed, or whose custodians have said no."""

    def undecided(self, scope: Scope) -> dict[str, str]:
        """Returns the custodians who have yet to decide, by holder."""
        return {holder: who for holder, who in scope.custodians.items() if holder not in self.cleared + self.lost}


def inputs_of(progress: Progress) -> Inputs:
    digests = CustodyState.of(progress).digests
    return Inputs(digests={party: digests[party] for party in sorted(progress.counted)})


def holders_of(custody: Custody | None) -> dict[str, str]:
    return dict.fromkeys(custody.holders if custody else (), HOLDER)


@Need
def enough_clearances(at: Candidates) -> list[Message] | None:
    """Waits until enough custodians have approved, including a holder's own custodian. It selects no messages."""
    cleared = CustodyState.of(at.progress).cleared
    own = at.me in cleared or not at.scope.holds(at.me, HOLDER)
    return [] if own and len(cleared) >= at.scope.options.custody.threshold else None


def check_dealt(custody: Custody, holder: str, commitments: Commitments, share: Share | None) -> Share:
    """Returns a holder's share, after checking it against the commitments, and those against the threshold.

    Fewer commitments would let too few holders recover the secret. With more, a threshold of holders could fail to.
    """
    if commitments.threshold != custody.threshold:
        raise VerificationError("The commitments are for another threshold than the one that was signed.")
    if not (share and share.index == custody.index(holder) and commitments.fits(share)):
        raise VerificationError(f"The share that {holder} was dealt does not fit the commitments.")
    return share


def _deciding(scope: Scope, progress: Progress, envelope: Envelope) -> str:
    (holder,) = (holder for holder, custodian in scope.custodians.items() if custodian == envelope.sender)
    if holder not in CustodyState.of(progress).undecided(scope):
        raise StateError(f"{envelope.sender} has decided already, or {holder} has left the study.")
    return holder


def _clear(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if envelope.digest != hashlib.sha256(inputs_of(progress).pack()).digest():
        raise StateError(f"{envelope.sender} approved another set of contributions than the study has.")
    return progress.but(cleared=(*CustodyState.of(progress).cleared, _deciding(scope, progress, envelope)))


def _recorded(contribute: Effect) -> Effect:
    def effect(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        digests = {**CustodyState.of(progress).digests, envelope.sender: envelope.digest}
        return contribute(scope, progress, envelope).but(digests=digests)

    return effect


@dataclass(frozen=True)
class Custodians(Extension):
    custody: Custody

    def effects(self, inherited: Effects) -> Effects:
        def fail(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
            if scope.holds(envelope.sender, HOLDER):
                return self._lose(progress, envelope.sender)
            return inherited[FAILURE](scope, progress, envelope)

        def veto(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
            return self._lose(progress, _deciding(scope, progress, envelope))

        contributions = {kind: _recorded(effect) for kind, effect in inherited.items() if kind.contribution}
        return {**contributions, CLEARANCE: _clear, VETO: veto, FAILURE: fail}

    def lacking(self, progress: Progress) -> int:
        """Returns how many more custodians must approve before a study that has closed is released."""
        waits = progress.status is Status.EVALUATING
        return max(0, self.custody.threshold - len(CustodyState.of(progress).cleared)) * waits

    def status_text(self, scope: Scope, progress: Progress) -> str | None:
        if progress.status is not Status.EVALUATING or not (others := CustodyState.of(progress).undecided(scope)):
            return None
        if lacking := self.lacking(progress):
            more = counted(lacking, "more custodian")
            return f"its release needs the approval of {more}, among {listing(others.values(), most=10)}"
        return f"{AT_WORK}. If a holder is down or wrong, {listing(others.values(), 'or', most=10)} can approve too"

    def _lose(self, progress: Progress, holder: str) -> Progress:
        lost = (*CustodyState.of(progress).lost, holder)
        enough = len(set(self.custody.holders) - set(lost)) >= self.custody.threshold
        return progress.but(lost=lost, status=progress.status if enough else Status.FAILED)
