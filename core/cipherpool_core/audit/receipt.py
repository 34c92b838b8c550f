"""The gateway's receipt for a party's message. With a log that lacks the message, it proves that the gateway hid it."""

from typing import Annotated

from pydantic import Field

from cipherpool_core.crypto.identity import Card, Identity, Signature, verify
from cipherpool_core.record import Count, Record
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.runtime.lifecycles.base import CANCEL
from cipherpool_core.runtime.scope import Scope


class Receipt(Record):
    envelope: Envelope
    sequence: Annotated[Count, Field(ge=1)]
    time: Annotated[int, Field(ge=0, lt=2**37)]
    signature: Signature

    @classmethod
    def signed(cls, gateway: Identity, envelope: Envelope, sequence: int, time: int) -> "Receipt":
        signature = gateway.sign("receipt", envelope.id, sequence, time)
        return cls(envelope=envelope, sequence=sequence, time=time, signature=signature)

    def is_from(self, gateway: Card) -> bool:
        return verify(gateway.root, self.signature, "receipt", self.envelope.id, self.sequence, self.time)


def gets_receipt(scope: Scope, envelope: Envelope) -> bool:
    kind = fold.kinds(scope)[envelope.kind]
    return scope.is_query and (kind is CANCEL or fold.is_revision(kind))
