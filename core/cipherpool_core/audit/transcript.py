"""Checking the servers' work from a study's log and the bodies of its messages, with no secret."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cipherpool_core.audit.audit_log import Audit, Log
from cipherpool_core.errors import InputError, StudyError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.runtime import lifecycle, steps
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.lifecycle import Progress
from cipherpool_core.runtime.protocol import Finding, Per, StepContext
from cipherpool_core.runtime.scope import Scope


@dataclass(frozen=True)
class Verification:
    audit: Audit
    checked: tuple[str, ...]
    """What was found to be right, in order. A study that is unfinished has less."""

    findings: tuple[Finding, ...]
    """Nothing is checked past an aggregator's cheat, since all that follows rests on it."""

    notes: tuple[str, ...] = ()
    """Where the checks may mean less than they seem to."""


class CheatError(VerificationError):
    finding: Finding

    @classmethod
    def by(cls, name: str, what: str, certain: bool = True) -> "CheatError":
        finding = Finding(name, what, certain)
        error = cls(str(finding), "Anyone in the study can confirm it with: cipherpool study verify")
        error.finding = finding
        return error


def evidence(scope: Scope, progress: Progress, log: Sequence[Message]) -> list[Message]:
    """The messages whose bodies a verifier reads."""
    if scope.protocol.verify is None:
        raise InputError(
            f"Under {scope.protocol.name} the servers' work cannot be checked by others.",
            "Use protocol: unlynx for that. To check who sent what, run: cipherpool audit export",
        )
    kinds = {kind.name: kind for kind in (*scope.protocol.kinds, lifecycle.QUESTION)}
    return [
        message
        for message in log
        if (kind := kinds.get(message.envelope.kind))
        and (not kind.contribution or progress.counted.get(message.envelope.sender) == message.envelope.part)
    ]


def _doubts(scope: Scope) -> tuple[str, ...]:
    """An outsider cannot tell a study of an earlier release from one whose members agreed to break the rules."""
    try:
        scope.admit()
    except StudyError as error:
        return (f"The work follows the plan that was signed, but this release would refuse the study. {error.message}",)
    return ()


def verify(log: Log, body_of: Callable[[Message], bytes]) -> Verification:
    lifecycle.check_opens(log.scope, log.progress)
    scope, messages, kinds = log.scope, evidence(log.scope, log.progress, log.messages), lifecycle.kinds(log.scope)

    def ctx(round: int) -> StepContext:
        inbox: dict[str, dict[str, Record]] = {name: {} for name in kinds}
        digests: dict[str, dict[str, bytes]] = {name: {} for name in kinds}
        for message in messages:
            envelope = message.envelope
            if envelope.round == round or kinds[envelope.kind].per is Per.STUDY:
                envelope.check_body([body := body_of(message)])
                digests[envelope.kind][envelope.sender] = envelope.digest
                try:
                    record = steps.unwrap(scope, None, (envelope, body))
                except VerificationError:
                    raise CheatError.by(envelope.sender, f"its {envelope.kind} message cannot be read") from None
                if record is not None:
                    inbox[envelope.kind][envelope.sender] = record
        return StepContext(scope, log.progress, "", inbox, {}, (), round, 0, None, False, digests)

    assert scope.protocol.verify is not None
    found: list[str | Finding] = []
    try:
        for item in scope.protocol.verify(ctx):
            found.append(item)  # One by one, so that what came before a cheat is kept.
    except CheatError as error:
        found.append(error.finding)
    checked, findings = (x for x in found if isinstance(x, str)), (x for x in found if isinstance(x, Finding))
    return Verification(log.audit, tuple(checked), tuple(findings), _doubts(scope))
