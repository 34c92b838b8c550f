"""The life of a study, as a fold over its envelopes.

The gateway folds to decide what it accepts. Every other role folds the same envelopes again, checking
each signature, so nobody takes the gateway's word for who approved, contributed or closed.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from cipherpool_core.crypto.identity import SEAL_OVERHEAD
from cipherpool_core.errors import ForbiddenError, LimitError, ParkedError, StateError
from cipherpool_core.runtime.envelope import MAX_MESSAGE, Envelope
from cipherpool_core.runtime.kind import MAX_STAGES, Kind
from cipherpool_core.runtime.lifecycles.base import Effects, no_effect
from cipherpool_core.runtime.lifecycles.single import WITHDRAWAL
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import Protocol, extensions_of, lifecycle_of
from cipherpool_core.runtime.roles import PARTY, RECIPIENT, SERVER, Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Found, Terms, remembered
from cipherpool_core.text import listing


def check_opens(scope: Scope, progress: Progress) -> None:
    """Checks that the study opens. A stored plan is trusted if all approvers checked it, and else is checked now."""
    scope.check_opens(replan=not progress.approved or progress.replanned != progress.approved)


def _unless_parked(rule: Callable[[Terms], Found], terms: Terms, otherwise: Found) -> Found:
    """Returns the rule's value, or `otherwise` if the study is parked: rules that need no plan then still apply."""
    try:
        return rule(terms)
    except ParkedError:
        return otherwise


def _open_batch(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    most = _unless_parked(kinds(scope)[envelope.kind].most_batches, scope, 2**31)
    lifecycle_of(scope).check_batch(scope, progress, envelope, most)
    if progress.has_closed(envelope.round):
        raise StateError("That window is over, so it takes no more reports.")
    return progress


@remembered
def _effects(terms: Terms) -> Effects:
    lifecycle = lifecycle_of(terms)
    effects = lifecycle.effects()
    for kind in (kind for kind in Protocol.of(terms).kinds if _unless_parked(kind.used, terms, True)):
        effects[kind] = lifecycle.contribute if kind.contribution else _open_batch if kind.opens_batch else no_effect
    for extension in extensions_of(terms):
        effects = effects | extension.effects(effects)
    return effects


@remembered
def kinds(terms: Terms) -> dict[str, Kind[Any]]:
    return {kind.name: kind for kind in _effects(terms)}


def batch_kinds(terms: Terms) -> list[str]:
    return [name for name, kind in kinds(terms).items() if kind.per is Per.BATCH]


@remembered
def result_kinds(terms: Terms) -> set[str]:
    """Returns the kinds that are for recipients alone, or that a member needs only to open a release."""
    protocol = Protocol.of(terms)
    opening = {kind for step in protocol.steps if step.status is Status.RELEASED for kind in step.needs}
    earlier = {kind for step in protocol.steps if step.role == PARTY for kind in step.needs}
    return {kind.name for kind in protocol.kinds if kind.readers == (RECIPIENT,) or kind in opening - earlier}


def is_revision(kind: Kind[Any]) -> bool:
    return kind.contribution or kind is WITHDRAWAL


def may_read(scope: Scope, envelope: Envelope, name: str) -> bool:
    return envelope.to == name if envelope.to else scope.holds(name, *kinds(scope)[envelope.kind].readers)


def _in_place(scope: Scope, kind: Kind[Any], envelope: Envelope) -> bool:
    lifecycle = lifecycle_of(scope)
    has_round = kind.per is Per.SHARD or (lifecycle.has_rounds and kind.per is not Per.STUDY)
    if envelope.scope != scope.id or (envelope.round and not has_round):
        return False
    if kind.opens_batch:
        return envelope.sender in lifecycle.dealers(scope, kind) and envelope.part in scope.batches(envelope.sender)
    if kind.per in (Per.STAGE, Per.SHARD):
        return envelope.part <= MAX_STAGES
    return not envelope.part or is_revision(kind) or kind.per is Per.BATCH


def authorise(scope: Scope, envelope: Envelope) -> Kind[Any]:
    """Applies the checks that do not depend on how far the study has come."""
    kind = kinds(scope).get(envelope.kind)
    if kind is None or not _in_place(scope, kind, envelope):
        raise ForbiddenError(f"The {envelope} has no place in this study.")
    if not scope.holds(envelope.sender, *kind.senders):
        raise ForbiddenError(f"Only the study's {listing(kind.senders, 'or')} may send a {kind.name} message.")
    envelope.check_signature(scope.cards[envelope.sender])
    if not (scope.holds(envelope.to, *kind.readers) if kind.sealed else envelope.to == ""):
        raise ForbiddenError(f"The {envelope} is addressed to someone who must not receive it.")
    overhead = SEAL_OVERHEAD + sum(extension.overhead for extension in extensions_of(scope))
    if envelope.size > (limit := _unless_parked(kind.max_bytes, scope, MAX_MESSAGE) + overhead):
        raise LimitError(f"The {envelope} is larger than its limit of {limit:,} bytes.")
    return kind


def advance(scope: Scope, progress: Progress, envelope: Envelope, now: datetime) -> Progress:
    """Returns the progress after one more envelope, or raises the reason why that envelope is refused."""
    kind = authorise(scope, envelope)
    lifecycle_of(scope).check(scope, kind, progress, envelope, now)
    sender = envelope.sender
    if kind.name in result_kinds(scope) and scope.holds(sender, SERVER) and sender not in progress.disclosed:
        progress = progress.but(disclosed=(*progress.disclosed, sender))
    return _effects(scope)[kind](scope, progress, envelope)
