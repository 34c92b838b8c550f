"""A share holder's part. It acts on its own custodian's signature, and on nobody else's."""

from cipherpool_core.crypto import shamir
from cipherpool_core.crypto.shamir import Share
from cipherpool_core.errors import ForbiddenError, StateError, VerificationError, blame
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.extensions.custody import check_dealt
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.need import Candidates, Need
from cipherpool_core.runtime.roles import HOLDER, Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.signing import open_under, protocol_in
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.subjects.secret import messages as m


def _open_part(ctx: StepContext, part: m.Part, index: int) -> Share:
    with blame(f"part from the old holder {part.dealer}"):
        share = Share.unpack(ctx.unseal(part.sealed, m.part_context(ctx.scope.id, part.index)))
        if share.index != index or not part.commitments.fits(share):
            raise VerificationError("It does not fit that holder's commitments.")
    return share


@step(HOLDER, Status.COLLECTING, needs={m.SHARING: Need.ONE, m.DEALT: Need.ONE}, emits=(m.HELD,))
def check_share(ctx: StepContext) -> Outcome:
    dealt, custody = ctx.one(m.DEALT), ctx.scope.options.custody
    share, index = dealt.share, custody.index(ctx.me)
    if dealt.parts:
        share = shamir.renewed_share(index, {part.index: _open_part(ctx, part, index) for part in dealt.parts})
    return Outcome(send=[m.HELD(Note())], keep=check_dealt(custody, ctx.me, ctx.one(m.SHARING).commitments, share))


def successor_of(scope: Scope, asker: str, request: m.Request) -> Scope:
    """Returns the scope that a refresh moves the secret to. Only the owner may ask for one, and it stays the owner."""
    if request.successor is None or asker != scope.proposer:
        raise ForbiddenError(f"Only {scope.proposer} may refresh this secret, and it must name the new holders.")
    if protocol_in(request.successor) != m.NAME:
        raise VerificationError("The refresh is not of this secret.")
    new = open_under({m.NAME: scope.protocol}, request.successor)
    same_owner = new.cards[new.proposer].same_as(scope.cards[asker])
    if not (same_owner and (new.study.name, new.repeats) == (scope.study.name, scope.id)):
        raise VerificationError("The refresh is not of this secret.")
    return new


@Need
def _with_own_custodians(at: Candidates) -> list[Message] | None:
    """Waits for the verdict of this holder's own custodian, and takes all that have come."""
    return at.of_unit if at.from_each([at.scope.custodians[at.me]]) else None


def _deal_again(share: Share, new: Scope) -> m.Answer:
    custody = new.options.custody
    commitments, parts = shamir.deal_again(share, custody.threshold, len(custody.holders))
    context = m.part_context(new.id, share.index)
    sealed = [new.cards[name].seal(part.pack(), context) for name, part in zip(custody.holders, parts, strict=True)]
    return m.Answer(commitments=commitments, sealed=sealed)


@step(
    HOLDER,
    Status.COLLECTING,
    needs={m.REQUEST: Need.ONE, m.VERDICT: _with_own_custodians},
    after=(check_share,),
    emits=(m.ANSWER,),
    per=Per.BATCH,
)
def answer_request(ctx: StepContext) -> Outcome:
    """Answers an approved request. Except for an export, it waits for a threshold of approvals, or an asker could
    collect shares from several requests that failed.
    """
    ((asker, request),) = ctx.all(m.REQUEST).items()
    custodian, custody = ctx.scope.custodians[ctx.me], ctx.scope.options.custody
    asked = ctx.digests[m.REQUEST.name][asker]
    verdicts = {name: verdict.approved for name, verdict in ctx.all(m.VERDICT).items() if verdict.request == asked}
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
        return Outcome(send=[m.ANSWER(_deal_again(share, successor_of(ctx.scope, asker, request)), to=asker)])
    return Outcome(send=[m.ANSWER(m.Answer(share=share), to=asker)])
