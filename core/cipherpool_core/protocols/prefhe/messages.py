"""The messages of PREFHE. There is one key for each lane, and one ciphertext for each page."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.protocols.custody import Keys
from cipherpool_core.protocols.prefhe.layout import Pages
from cipherpool_core.protocols.prefhe.schedule import Schedule
from cipherpool_core.protocols.pseudonyms import KEY_SECRET, matches_keys
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.need import Candidates, Need, Needs, counted_contributions
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, OPEN, PARTY, RECIPIENT, Per, Status
from cipherpool_core.runtime.step import StepContext
from cipherpool_core.runtime.terms import Terms

SLICE_BYTES = 8_000_000
PSEUDONYM_BYTES = 24

Release = Literal["masked", "reencrypt"]


@dataclass(frozen=True)
class Parameters:
    layout: Pages
    noise: Noise | None


def layout_of(terms: Terms) -> Pages:
    parameters: Parameters = terms.parameters
    return parameters.layout


def schedule_of(terms: Terms) -> Schedule:
    layout = layout_of(terms)
    assert isinstance(layout, Schedule)
    return layout


def is_staged(terms: Terms) -> bool:
    return bool(terms.plan.program) and not schedule_of(terms).direct


def quotas_of(terms: Terms) -> Mapping[str, int]:
    return terms.plan.program.quotas if terms.plan.program else {}


class PublicKeys(Record):
    lanes: list[bytes]

    def load(self, layout: Pages) -> list[bfv.PublicKey]:
        """Step 2: accepts only keys made with the parameters that this machine derived and found secure."""
        if len(self.lanes) != layout.lanes:
            raise VerificationError("A message does not have the number of keys that the study needs.")
        return [context.load_public_key(key) for context, key in zip(layout.contexts, self.lanes, strict=True)]


class SecretKeys(Keys):
    """One secret key for each lane."""

    def load(self, layout: Pages) -> list[bfv.SecretKey]:
        return [context.load_secret_key(key) for context, key in zip(layout.contexts, self.lanes, strict=True)]


def make_keys(layout: Pages) -> tuple[PublicKeys, SecretKeys]:
    pairs = [context.key_pair() for context in layout.contexts]
    return (
        PublicKeys(lanes=[bfv.dump(public) for public, _ in pairs]),
        SecretKeys(lanes=[bfv.dump_secret_key(secret) for _, secret in pairs]),
    )


class Ciphertexts(Record):
    pages: list[bytes]


class MaskedResult(Ciphertexts):
    counted: dict[str, int]
    """The revision of each party's contribution that went into the result."""

    def check_counted(self, ctx: StepContext) -> None:
        if self.counted != ctx.progress.counted:
            raise VerificationError("The evaluator did not use the contributions that the parties signed.")


class MaskedValues(MaskedResult):
    seed: bytes = b""
    """The seed of the permutation that orders the released rows."""


class Pseudonyms(Record):
    names: bytes


class Slots(Pseudonyms):
    slots: bytes
    """The slot of each pseudonym in `names`, as a little-endian 32-bit number."""


class Half(Record):
    """One of two vectors whose difference is the result, as little-endian 32-bit residues."""

    pages: list[bytes]


class ReKeys(Record):
    recipients: dict[str, list[bytes]]


def released_by(release: Release) -> Callable[[Terms], bool]:
    return lambda terms: bool(terms.options.release == release)


def slices(terms: Terms) -> int:
    """Returns the number of slices. The last step adds one sum from each, so more than √parties would gain nothing."""
    parties = len(terms.study.parties)
    return 1 if terms.plan.program else max(1, min(math.isqrt(parties), parties * _result_bytes(terms) // SLICE_BYTES))


@Need
def _own_slice(at: Candidates) -> list[Message]:
    """Contributions are sharded round-robin among the parts of a step, so that several workers share them."""
    count = slices(at.scope)
    own = set(at.scope.study.parties[at.unit.part % count :: count])
    return [message for message in counted_contributions(at) if message.envelope.sender in own]


def key_bytes(terms: Terms) -> int:
    return sum(suite.ciphertext_bytes for suite in layout_of(terms).suites)


def _switching_key_bytes(terms: Terms) -> int:
    return sum(suite.switching_key_bytes for suite in layout_of(terms).suites)


def _result_bytes(terms: Terms) -> int:
    return layout_of(terms).result_bytes


def upload_bytes(terms: Terms) -> int:
    """Returns the size of the largest contribution that any party sends."""
    return max(map(layout_of(terms).upload_bytes, terms.study.parties[: None if terms.plan.program else 1]))


def _stage_bytes(terms: Terms) -> int:
    return max(schedule_of(terms).stage_bytes) + 80 * len(terms.study.parties)


def _half_bytes(terms: Terms) -> int:
    return sum(4 * page.used + 64 for page in layout_of(terms).pages)


_COLLECTING, _EVALUATING = (Status.COLLECTING,), (Status.EVALUATING,)

COMMON_KEY = Kind(
    "common-key", PublicKeys, (KEYSERVER,), (PARTY, EVALUATOR), _COLLECTING,
    reveals="the study's public key",
    max_bytes=key_bytes,
)  # fmt: skip
CONTRIBUTION = Kind(
    "contribution", Ciphertexts, (PARTY,), (EVALUATOR,), _COLLECTING,
    reveals="each party's input, encrypted under a key that it does not have",
    sealed=True, max_bytes=upload_bytes, contribution=True,
)  # fmt: skip
RELINEARISATION_KEYS = Kind(
    "relinearisation-keys", Ciphertexts, (KEYSERVER,), (EVALUATOR,), _COLLECTING,
    reveals="a public key for multiplying",
    used=lambda terms: bool(terms.plan.program) and any(lane.depth for lane in schedule_of(terms).by_lane),
    max_bytes=_switching_key_bytes,
)  # fmt: skip

PSEUDONYMS = Kind(
    "pseudonyms", Pseudonyms, (PARTY,), (EVALUATOR,), _COLLECTING,
    reveals="a pseudonym for each key, padded to max_rows, from which it learns the size of the overlap: how many "
    "keys any of the parties have in common, and not which",
    sealed=True, used=matches_keys, max_bytes=lambda terms: max(quotas_of(terms).values()) * PSEUDONYM_BYTES + 64,
)  # fmt: skip
SLOTS = Kind(
    "slots", Slots, (EVALUATOR,), (PARTY,), _COLLECTING,
    reveals="a random slot for each of its own pseudonyms",
    sealed=True, used=matches_keys, max_bytes=lambda terms: max(quotas_of(terms).values()) * (PSEUDONYM_BYTES + 4) + 64,
)  # fmt: skip
NOISE = Kind(
    "noise", Ciphertexts, (KEYSERVER,), (EVALUATOR,), _COLLECTING,
    reveals="the key server's noise, encrypted",
    sealed=True, used=lambda terms: terms.noise is not None, max_bytes=_result_bytes,
)  # fmt: skip
INPUTS: Needs = {
    COMMON_KEY: Need.ONE,
    NOISE: Need.ONE,
    RELINEARISATION_KEYS: Need.ONE,
    PSEUDONYMS: Need.ALL,
    CONTRIBUTION: _own_slice,
}

MASKED_VALUES = Kind(
    "masked-values", MaskedValues, (EVALUATOR,), (KEYSERVER,), _EVALUATING,
    reveals="values on the way to the result, each plus a random mask that nobody is ever told",
    sealed=True, used=is_staged, max_bytes=_stage_bytes, per=Per.STAGE,
)  # fmt: skip
OPERANDS = Kind(
    "operands", Ciphertexts, (KEYSERVER,), (EVALUATOR,), _EVALUATING,
    reveals="masked values to multiply, encrypted again",
    sealed=True, used=is_staged, max_bytes=lambda terms: 2 * _stage_bytes(terms), per=Per.STAGE,
)  # fmt: skip
SHARE = Kind(
    "share", Ciphertexts, (KEYSERVER,), (EVALUATOR,), _EVALUATING,
    reveals="the masked result, encrypted again",
    sealed=True, used=is_staged, max_bytes=_result_bytes,
)  # fmt: skip

MASKED_RESULT = Kind(
    "masked-result", MaskedResult, (EVALUATOR,), (KEYSERVER,), _EVALUATING,
    reveals="the result plus a random mask, which it decrypts to uniform noise",
    sealed=True, used=released_by("masked"),
    max_bytes=lambda terms: _result_bytes(terms) + 80 * len(terms.study.parties),
)  # fmt: skip
MASK = Kind(
    "mask", Half, (EVALUATOR,), (RECIPIENT,), _EVALUATING,
    reveals="the mask",
    sealed=True, used=released_by("masked"), max_bytes=_half_bytes,
)  # fmt: skip
MASKED_TOTALS = Kind(
    "masked-totals", Half, (KEYSERVER,), (RECIPIENT,), _EVALUATING,
    reveals="the result plus the mask",
    sealed=True, used=released_by("masked"), max_bytes=_half_bytes,
)  # fmt: skip

RECIPIENT_KEY = Kind(
    "recipient-key", PublicKeys, (RECIPIENT,), (KEYSERVER, EVALUATOR), OPEN,
    reveals="each recipient's public key",
    used=released_by("reencrypt"), max_bytes=key_bytes,
)  # fmt: skip
REENCRYPTION_KEYS = Kind(
    "reencryption-keys", ReKeys, (KEYSERVER,), (EVALUATOR,), _EVALUATING,
    reveals="a key that re-encrypts to each recipient, which only that recipient's secret key could open",
    sealed=True, used=released_by("reencrypt"),
    max_bytes=lambda terms: len(terms.study.recipients) * _switching_key_bytes(terms),
)  # fmt: skip
RESULT = Kind(
    "result", Ciphertexts, (EVALUATOR,), (RECIPIENT,), _EVALUATING,
    reveals="the result, encrypted under its own key",
    sealed=True, used=released_by("reencrypt"), max_bytes=_result_bytes,
)  # fmt: skip

KINDS = (
    *(COMMON_KEY, RELINEARISATION_KEYS, KEY_SECRET, PSEUDONYMS, SLOTS, CONTRIBUTION, NOISE),
    *(MASKED_VALUES, OPERANDS, SHARE),
    *(MASKED_RESULT, MASK, MASKED_TOTALS, RECIPIENT_KEY, REENCRYPTION_KEYS, RESULT),
)
