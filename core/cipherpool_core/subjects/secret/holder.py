"""A share holder's part. It acts on its own custodian's signature, and on nobody else's."""

from cipherpool_core.crypto import shamir
from cipherpool_core.crypto.shamir import Commitments, Share
from cipherpool_core.errors import ForbiddenError, StateError, VerificationError, blame
from cipherpool_core.runtime.lifecycle import Note
from cipherpool_core.runtime.protocol import HOLDER, Need, Outcome, Per, Status, StepContext, step
from cipherpool_core.runtime.scope import Scope, open_scope
from cipherpool_core.subjects.secret.messages import (
    ANSWER,
    DEALT,
    HELD,
    NAME,
    REQUEST,
    SHARING,
    VERDICT,
    Answer,
    Part,
    Request,
    part_context,
)


def check_dealt(ctx: StepContext, commitments: Commitments, share: Share | None) -> Share:
    """Fewer commitments than the threshold would let fewer holders recover, and more would let them fail to."""
    custody = ctx.scope.custody
    assert custody
    if commitments.threshold != custody.threshold:
        raise VerificationError("The commitments are for another threshold than the one that was signed.")
    if not (share and share.index == custody.index(ctx.me) and commitments.fits(share)):
        raise VerificationError(f"The share that {ctx.me} was dealt does not fit the commitments.")
    return share


def _open_part(ctx: StepContext, part: Part, index: int) -> Share:
    with blame(f"part from the old holder {part.dealer}"):
        share = Share.unpack(ctx.unseal(part.sealed, part_context(ctx.scope.id, part.index)))
        if share.index != index or not part.commitments.fits(share):
            raise VerificationError("It does not fit that holder's commitments.")
    return share


@step(HOLDER, Status.COLLECTING, needs={SHARING: Need.ONE, DEALT: Need.ONE}, emits=(HELD,))
def check_share(ctx: StepContext) -> Outcome:
    dealt, custody = ctx.one(DEALT), ctx.scope.custody
    assert custody
    share, index = dealt.share, custody.index(ctx.me)
    if dealt.parts:
        share = shamir.renewed_share(index, {part.index: _open_part(ctx, part, index) for part in dealt.parts})
    return Outcome(send=[HELD(Note())], keep=check_dealt(ctx, ctx.one(SHARING).commitments, share))


def successor_of(scope: Scope, asker: str, request: Request) -> Scope:
    """The scope that a refresh moves the secret to. Only the owner may ask for one, and it stays the owner."""
    if request.successor is None or asker != scope.proposer:
        raise ForbiddenError(f"Only {scope.proposer} may refresh this secret, and it must name the new holders.")
    new = open_scope(request.successor, request.successor.id)
    same_owner = new.cards[new.proposer].same_as(scope.cards[asker])
    if not (same_owner and (new.protocol.name, new.study.name, new.repeats) == (NAME, scope.study.name, scope.id)):
        raise VerificationError("The refresh is not of this secret.")
    return new


def _deal_again(share: Share, new: Scope) -> Answer:
    assert new.custody
    commitments, parts = shamir.deal_again(share, new.custody.threshold, len(new.custody.holders))
    context = part_context(new.id, share.index)
    sealed = [new.cards[name].seal(part.pack(), context) for name, part in zip(new.custody.holders, parts, strict=True)]
    return Answer(commitments=commitments, sealed=sealed)


@step(
    HOLDER,
    Status.COLLECTING,
    needs={REQUEST: Need.ONE, VERDICT: Need.CUSTODIAN},
    after=(check_share,),
    emits=(ANSWER,),
    per=Per.BATCH,
)
def answer_request(ctx: StepContext) -> Outcome:
    """It waits for the other approvals too, or an asker could collect shares from several requests that failed."""
    ((asker, request),), custodian, custody = (
        ctx.all(REQUEST).items(),
        ctx.scope.custodians[ctx.me],
        ctx.scope.custody,
    )
    assert custody
    asked = ctx.digests[REQUEST.name][asker]
    verdicts = {name: verdict.approved for name, verdict in ctx.all(VERDICT).items() if verdict.request == asked}
    if custodian not in verdicts:
        raise VerificationError("The custodian's verdict is on another request.")
    if not verdicts[custodian]:
        return Outcome()
    if request.purpose != "export" and sum(verdicts.values()) < custody.threshold:
        return Outcome(again=True)
    if ctx.now > request.until:
        raise StateError("The request had expired.")
    if request.purpose == "export" and asker != custodian:
        raise ForbiddenError("A share is exported only to its own custodian.")
    share = ctx.state(check_share, Share)
    if request.purpose == "refresh":
        return Outcome(send=[ANSWER(_deal_again(share, successor_of(ctx.scope, asker, request)), to=asker)])
    return Outcome(send=[ANSWER(Answer(share=share), to=asker)])
