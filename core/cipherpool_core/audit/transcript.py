"""Checks the servers' work from a study's log and the bodies of its messages, without any secret."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cipherpool_core.audit.audit_log import Audit, Log
from cipherpool_core.errors import InputError, StudyError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.extensions.transcript import CheatError, Finding, Transcript
from cipherpool_core.runtime.lifecycles.questions import QUESTION
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import Protocol, having
from cipherpool_core.runtime.roles import Per
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.sealing import unwrap
from cipherpool_core.runtime.step import StepContext


@dataclass(frozen=True)
class Verification:
    audit: Audit
    checked: tuple[str, ...]
    """The checks that passed, in order. An unfinished study has fewer."""

    findings: tuple[Finding, ...]
    """The cheating that was found. Checking stops at an aggregator's cheat, since all later work depends on it."""

    notes: tuple[str, ...] = ()
    """Caveats that say where the checks may prove less than they seem to."""


def _transcript(scope: Scope) -> Transcript:
    if (found := having(scope, Transcript)) is None:
        raise InputError(
            f"Under {scope.protocol.name} the servers' work cannot be checked by others.",
            "Use protocol: unlynx for that. To check who sent what, run: cipherpool audit export",
        )
    return found


def evidence(scope: Scope, progress: Progress, log: Sequence[Message]) -> list[Message]:
    """Returns the messages whose bodies a verifier reads."""
    _transcript(scope)
    kinds = {kind.name: kind for kind in (*Protocol.of(scope).kinds, QUESTION)}
    return [
        message
        for message in log
        if (kind := kinds.get(message.envelope.kind))
        and (not kind.contribution or progress.counted.get(message.envelope.sender) == message.envelope.part)
    ]


def _doubts(scope: Scope) -> tuple[str, ...]:
    """Notes a study that today's rules refuse: an outsider cannot tell an older release from colluding members."""
    try:
        scope.admit()
    except StudyError as error:
        return (f"The work follows the plan that was signed, but this release would refuse the study. {error.message}",)
    return ()


def verify(log: Log, body_of: Callable[[Message], bytes]) -> Verification:
    fold.check_opens(log.scope, log.progress)
    scope, messages, kinds = log.scope, evidence(log.scope, log.progress, log.messages), fold.kinds(log.scope)

    def context_of(round: int) -> StepContext:
        inbox: dict[str, dict[str, Record]] = {name: {} for name in kinds}
        digests: dict[str, dict[str, bytes]] = {name: {} for name in kinds}
        for message in messages:
            envelope = message.envelope
            if envelope.round == round or kinds[envelope.kind].per is Per.STUDY:
                envelope.check_body([body := body_of(message)])
                digests[envelope.kind][envelope.sender] = envelope.digest
                try:
                    record = unwrap(scope, None, (envelope, body))
                except VerificationError:
                    raise CheatError.by(envelope.sender, f"its {envelope.kind} message cannot be read") from None
                if record is not None:
                    inbox[envelope.kind][envelope.sender] = record
        return StepContext(scope, log.progress, "", inbox, digests, round)

    found: list[str | Finding] = []
    try:
        for item in _transcript(scope).verify(context_of):
            found.append(item)  # One by one, so that what came before a cheat is kept.
    except CheatError as error:
        found.append(error.finding)
    checked, findings = (x for x in found if isinstance(x, str)), (x for x in found if isinstance(x, Finding))
    return Verification(log.audit, tuple(checked), tuple(findings), _doubts(scope))
