"""The messages of PREFHE-AES."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from cipherpool_core.crypto import deep_bfv
from cipherpool_core.errors import VerificationError
from cipherpool_core.protocols.prefhe.messages import Ciphertexts, Release, released_by
from cipherpool_core.protocols.prefhe_aes.characters import Table
from cipherpool_core.protocols.prefhe_aes.encoding import Encoding
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles.rounds import RoundsState
from cipherpool_core.runtime.need import Candidates, Need
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, OPEN, PARTY, RECIPIENT, UNDER_WAY, Per, Status
from cipherpool_core.runtime.step import StepContext
from cipherpool_core.runtime.terms import Terms

NONCE_BYTES = 12


@dataclass(frozen=True)
class Parameters:
    release: Release
    rounds: int
    suite: deep_bfv.DeepSuite
    encoding: Encoding


def parameters_of(terms: Terms) -> Parameters:
    parameters: Parameters = terms.parameters
    return parameters


def context_of(ctx: StepContext) -> deep_bfv.DeepContext:
    return deep_bfv.context(parameters_of(ctx.scope).suite)


class Key(Record):
    blob: bytes


class Enrolment(Ciphertexts):
    commitment: Bytes32


class Upload(Record):
    nonce: Annotated[bytes, Field(min_length=NONCE_BYTES, max_length=NONCE_BYTES)]
    """The CTR nonce. The first counter block is this nonce followed by four zero bytes."""

    ciphertext: bytes
    commitment: Bytes32
    """The commitment to the AES key. Under any key but the enrolled one, the totals would be noise."""


class OfRound(Record):
    inputs: Bytes32
    """The digest of the contributions that the sender counted. The gateway could have shown it another log."""

    def check(self, ctx: StepContext) -> None:
        if self.inputs != RoundsState.of(ctx.progress).closed[ctx.round]:
            raise VerificationError("The servers did not use the contributions that the parties signed.")


class MaskedResult(OfRound, Ciphertexts):
    pass


class OutputSums(OfRound):
    """The mask, or the result plus the mask: a number for each output, as little-endian 32-bit residues."""

    sums: bytes

    @classmethod
    def of(cls, ctx: StepContext, sums: Table) -> "OutputSums":
        return cls(inputs=RoundsState.of(ctx.progress).closed[ctx.round], sums=sums.astype("<u4").tobytes())

    @property
    def values(self) -> Table:
        if len(self.sums) % 4:
            raise VerificationError("A half of the result has the wrong length.")
        return np.frombuffer(self.sums, "<u4").astype(np.int64)


class AllParts(Need):
    """Waits for a key that is sent in several parts, and serves every round."""

    by_part = True

    @classmethod
    def numbering(cls, count: Callable[[Terms], int]) -> "AllParts":
        def select(at: Candidates) -> list[Message] | None:
            found = [m for m in at.messages if m.envelope.round == 0 and m.envelope.part < count(at.scope)]
            return found if len(found) == count(at.scope) else None

        return cls(select)


def evaluation_keys(terms: Terms) -> int:
    return len(parameters_of(terms).encoding.grid.keys)


def enrolment_bytes(terms: Terms) -> int:
    return parameters_of(terms).encoding.grid.enrolled_vectors * parameters_of(terms).suite.ciphertext_bytes


def upload_bytes(terms: Terms) -> int:
    return max(parameters_of(terms).encoding.packing.lengths.values())


def _public_key_bytes(terms: Terms) -> int:
    return parameters_of(terms).suite.public_key_bytes


def _switching_key_bytes(terms: Terms) -> int:
    return parameters_of(terms).suite.switching_key_bytes


def _result_bytes(terms: Terms) -> int:
    return len(parameters_of(terms).encoding.packing.batches) * parameters_of(terms).suite.shrunk_bytes


def _half_bytes(terms: Terms) -> int:
    return 4 * parameters_of(terms).encoding.sums + 128


COMMON_KEY = Kind(
    "common-key", Key, (KEYSERVER,), (PARTY, EVALUATOR), (Status.COLLECTING,), "the study's public key",
    max_bytes=_public_key_bytes,
)  # fmt: skip
EVALUATION_KEY = Kind(
    "evaluation-key", Key, (KEYSERVER,), (EVALUATOR,), UNDER_WAY, "public keys for multiplying and rotating",
    max_bytes=_switching_key_bytes, per=Per.STAGE,
)  # fmt: skip
ENROLMENT = Kind(
    "enrolment", Enrolment, (PARTY,), (EVALUATOR,), (Status.COLLECTING,),
    "each party's AES round keys, encrypted under a key that it does not have",
    sealed=True, max_bytes=enrolment_bytes,
)  # fmt: skip
CONTRIBUTION = Kind(
    "contribution", Upload, (PARTY,), (EVALUATOR,), (Status.COLLECTING,), "each party's input, under AES",
    sealed=True, max_bytes=lambda terms: upload_bytes(terms) + 128, contribution=True, per=Per.ROUND,
)  # fmt: skip
MASK = Kind(
    "mask",
    OutputSums,
    (EVALUATOR,),
    (RECIPIENT,),
    UNDER_WAY,
    "the mask",
    sealed=True,
    max_bytes=_half_bytes,
    per=Per.ROUND,
)
MASKED_RESULT = Kind(
    "masked-result", MaskedResult, (EVALUATOR,), (KEYSERVER,), UNDER_WAY,
    "the result plus a random mask, which it decrypts to uniform noise",
    sealed=True, used=released_by("masked"), max_bytes=_result_bytes, per=Per.ROUND,
)  # fmt: skip
MASKED_TOTALS = Kind(
    "masked-totals", OutputSums, (KEYSERVER,), (RECIPIENT,), UNDER_WAY, "the result plus the mask",
    sealed=True, used=released_by("masked"), max_bytes=_half_bytes, per=Per.ROUND,
)  # fmt: skip
RECIPIENT_KEY = Kind(
    "recipient-key", Key, (RECIPIENT,), (KEYSERVER, EVALUATOR), OPEN, "each recipient's public key",
    used=released_by("reencrypt"), max_bytes=_public_key_bytes, with_approval=True,
)  # fmt: skip
REENCRYPTION_KEY = Kind(
    "reencryption-key", Key, (KEYSERVER,), (EVALUATOR,), UNDER_WAY,
    "a key that re-encrypts to each recipient, which only that recipient's secret key could open",
    sealed=True, used=released_by("reencrypt"), max_bytes=_switching_key_bytes, per=Per.STAGE,
)  # fmt: skip
RESULT = Kind(
    "result", Ciphertexts, (EVALUATOR,), (RECIPIENT,), UNDER_WAY, "the result plus the mask, under its own key",
    sealed=True, used=released_by("reencrypt"), max_bytes=_result_bytes, per=Per.ROUND,
)  # fmt: skip

KINDS = (
    *(COMMON_KEY, EVALUATION_KEY, ENROLMENT, CONTRIBUTION, MASK),
    *(MASKED_RESULT, MASKED_TOTALS, RECIPIENT_KEY, REENCRYPTION_KEY, RESULT),
)
