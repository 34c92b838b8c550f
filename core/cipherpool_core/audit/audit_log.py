"""A study's audit log: the signed study, every envelope in a hash chain, and the gateway's signature on its end.

It is JSON, with a header and then a message on each line. It holds no body, so it reveals no more than the log.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from cipherpool_core.audit.receipt import Receipt
from cipherpool_core.crypto.identity import Card, Fields, Identity, Signature, verify
from cipherpool_core.errors import InputError, VerificationError
from cipherpool_core.record import Bytes32, Count, Record
from cipherpool_core.registry import open_scope
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Message, ScopeId, link
from cipherpool_core.runtime.lifecycles.single import CLOCK_SKEW
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import GATEWAY, Status
from cipherpool_core.runtime.scope import Scope, SignedStudy


class Checkpoint(Record):
    """The gateway's signature on the head of a log. Two that fit no single log prove that it has shown two logs."""

    scope: ScopeId
    sequence: Count
    chain: Bytes32
    time: Annotated[int, Field(ge=0, lt=2**37)]
    signature: Signature

    @classmethod
    def signed(cls, gateway: Identity, scope: str, sequence: int, chain: bytes, time: int) -> "Checkpoint":
        signature = gateway.sign("checkpoint", scope, sequence, chain, time)
        return cls(scope=scope, sequence=sequence, chain=chain, time=time, signature=signature)

    @property
    def fields(self) -> Fields:
        return ("checkpoint", self.scope, self.sequence, self.chain, self.time)


class _Header(Record):
    audit: Literal[1] = 1
    study: SignedStudy
    checkpoint: Checkpoint


@dataclass(frozen=True)
class Audit:
    """What a verified log shows. Compare `id` with the id of the study that you approved."""

    id: str
    name: str
    status: Status
    messages: int
    chain: str
    time: datetime
    """The time at which the gateway signed the checkpoint, by its own clock."""

    cards: tuple[Card, ...]
    approved: tuple[str, ...]
    contributed: tuple[str, ...]
    disclosed: tuple[str, ...] = ()
    """The servers that have sent part of a release, whatever the status."""


@dataclass(frozen=True, repr=False)
class Log:
    audit: Audit
    scope: Scope
    progress: Progress
    messages: list[Message]


def lines(study: SignedStudy, checkpoint: Checkpoint, log: Iterable[Message]) -> Iterator[str]:
    yield _Header(study=study, checkpoint=checkpoint).model_dump_json()
    for message in log:
        if message.sequence > checkpoint.sequence:
            return
        yield message.model_dump_json(exclude={"request"})


def verify_log(text: Iterable[str | bytes], earlier: Audit | None = None, receipts: Sequence[Receipt] = ()) -> Audit:
    """Checks every signature, rule and link. The log must continue `earlier`, and bear out each receipt."""
    log = read_log(text, earlier, keep=bool(receipts))
    for receipt in receipts:
        _check_receipt(log, receipt)
    return log.audit


def _check_receipt(log: Log, receipt: Receipt) -> None:
    envelope, (gateway,), audit = receipt.envelope, log.scope.names(GATEWAY), log.audit
    if envelope.scope != audit.id or not receipt.is_from(log.scope.cards[gateway]):
        raise InputError("A receipt is not for this study, or does not bear its gateway's signature.")
    place = log.messages[receipt.sequence - 1 : receipt.sequence]
    if place and place[0].envelope.id == envelope.id:
        return
    if not (place or audit.status.ended or (audit.time - CLOCK_SKEW).timestamp() > receipt.time):
        raise InputError(
            f"The log ends before the {envelope}, and may be older than that message.",
            "Export the log again, five minutes or more after the receipt.",
        )
    raise VerificationError(
        f"The gateway has hidden the {envelope}. It signed a receipt for that as message {receipt.sequence}, and it "
        "signed this log, which lacks it.",
        "Keep both files as proof. A gateway that was restored from a backup looks the same.",
    )


def read_log(text: Iterable[str | bytes], earlier: Audit | None = None, keep: bool = True) -> Log:
    messages = []
    entries = (line for line in text if line.strip())
    try:
        header = _Header.model_validate_json(next(entries, ""))
    except ValidationError:
        raise InputError("This is not an audit log, or is in a newer format.") from None
    end = header.checkpoint
    scope = open_scope(header.study, end.scope)
    (gateway,) = scope.names(GATEWAY)
    if not verify(scope.cards[gateway].root, end.signature, *end.fields):
        raise VerificationError("The log's checkpoint does not bear the gateway's signature.")
    progress, chain, addresses = Progress(), bytes.fromhex(scope.id), set[Fields]()
    follows = earlier is None or earlier.chain == scope.id
    for place, line in enumerate(entries, 1):
        try:
            message = Message.model_validate_json(line)
            chain = link(chain, message.envelope, message.received)
            if (message.sequence, message.chain) != (place, chain) or message.envelope.fields in addresses:
                raise VerificationError("It does not follow from those before it.")
            moment = datetime.fromtimestamp(message.received, timezone.utc)
            progress = fold.advance(scope, progress, message.envelope, moment)
        except ValidationError:
            raise VerificationError(f"Message {place} of the log is malformed.") from None
        except (InputError, VerificationError) as error:
            raise VerificationError(f"Message {place} of the log is not valid. {error.message}") from None
        addresses.add(message.envelope.fields)
        if keep:
            messages.append(message)
        follows = follows or (earlier is not None and earlier.chain == chain.hex())
    if (len(addresses), chain) != (end.sequence, end.chain):
        raise VerificationError(f"The log does not end where the gateway signed it, at message {end.sequence}.")
    if not follows:
        raise VerificationError("The log does not continue the earlier one.")
    signed, cards = datetime.fromtimestamp(end.time, timezone.utc), tuple(scope.cards.values())
    shown = (progress.status, end.sequence, chain.hex(), signed, cards, progress.approved, tuple(progress.counted))
    return Log(Audit(scope.id, scope.study.name, *shown, progress.disclosed), scope, progress, messages)
