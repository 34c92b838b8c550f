"""The messages of UnLynx. Nothing is sealed: everyone in the study can read and check them all."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from pydantic import Field

from cipherpool_core._native import ElGamal
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.protocols.aggregators import AGGREGATOR
from cipherpool_core.protocols.unlynx.cells import CIPHERTEXT, Cells, Selection
from cipherpool_core.protocols.unlynx.limbs import Limbs, Range
from cipherpool_core.protocols.unlynx.obfuscation import Coin
from cipherpool_core.record import Count, Record
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles import questions
from cipherpool_core.runtime.roles import OPEN, PARTY, RECIPIENT, UNDER_WAY, Per, Status
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study.fields import MAX_QUERY

RangeProof = Literal["bulletproofs", "pairing", "none"]
SMALL_SET = 16
_FRAMING = 1024


@dataclass(frozen=True)
class Parameters:
    range_proof: RangeProof
    trusted: bool
    """Whether each party's proof is checked by one aggregator only."""

    aggregators: tuple[str, ...]
    limbs: tuple[Limbs, ...] = ()
    """The limbs of each slot of the circuit. There are none if the parties send records."""

    selection: Selection | None = None
    """The ciphertexts that the study's own query selects, if the parties send records."""

    max_rows: int = 0
    noise: Noise | None = None
    coins: tuple[tuple[Coin, ...], ...] = ()
    """For each slot of the circuit, the lists from which its noise is drawn."""

    @property
    def cells(self) -> Cells:
        assert self.selection is not None
        return self.selection.cells

    @cached_property
    def ranges(self) -> list[Range]:
        """Returns the range of each of a party's ciphertexts, or of each number in one record."""
        return self.cells.ranges if self.selection else [x for limbs in self.limbs for x in limbs.ranges]

    @cached_property
    def group(self) -> ElGamal:
        return ElGamal(self.range_proof == "pairing", self.sets)

    @cached_property
    def sets(self) -> list[range]:
        """Returns the ranges that have so few values that they are proven by set membership."""
        return [range(low, high + 1) for low, high in sorted(set(self.ranges)) if high - low < SMALL_SET]

    @property
    def ciphertext_bytes(self) -> int:
        return 2 * self.group.point_bytes

    @cached_property
    def upload_bytes(self) -> int:
        """Returns an upload's size. For records it is scaled up from a few rows, whose proofs take more room."""
        rows = min(self.max_rows, 256) if self.selection else 1
        signers = 1 if self.trusted else len(self.aggregators)
        proof = 0 if self.range_proof == "none" else self.group.range_bytes(self.ranges * rows, signers)
        if not self.selection:
            return len(self.ranges) * self.ciphertext_bytes + proof + _FRAMING
        return self.max_rows * self.cells.width * CIPHERTEXT + -(-self.max_rows // rows) * proof + _FRAMING

    @cached_property
    def noise_bytes(self) -> int:
        """Returns the size of one aggregator's shuffle of all the noise lists."""
        return sum(self.group.shuffle_bytes(x.ones + x.zeros, 1) + 16 for own in self.coins for x in own)

    def checker_of(self, parties: tuple[str, ...], party: str) -> str:
        """Returns the aggregator that is responsible for checking a party's proof."""
        return self.aggregators[parties.index(party) % len(self.aggregators)]


def parameters_of(terms: Terms) -> Parameters:
    parameters: Parameters = terms.parameters
    return parameters


def has_records(terms: Terms) -> bool:
    return bool(terms.options.records)


def has_totals(terms: Terms) -> bool:
    return not has_records(terms)


class Secret(Record):
    """A secret key. The role that made it keeps it, and no kind of message carries it."""

    key: bytes


class Published(Record):
    key: bytes
    """The public key, with its proof of possession."""

    signatures: bytes = b""


class Derived(Record):
    basis: dict[str, bytes] = Field(default_factory=dict)
    """The digests of the messages that this one was made from. Without them, a gateway that showed two histories could
    make an honest sender look like a cheat, or pass off the answer to one question as that to another.
    """


class Upload(Derived):
    numbers: bytes
    ranges: bytes
    """The proof that the numbers are within their bounds."""

    points: bytes = b""
    coins: bytes = b""
    """For records, the proof that the sender made all these ciphertexts."""


class Verdict(Derived):
    left_out: tuple[str, ...]
    total: bytes


class Made(Derived):
    lists: list[bytes]
    """The step's output lists. Each holds some ciphertexts or shares, followed by their proof."""


class Totals(Record):
    parties: tuple[str, ...]
    ciphertexts: bytes
    sizes: tuple[Count, ...] = ()
    """The number of records in each group, if the parties send records."""


class Switched(Derived):
    totals: Totals
    shares: dict[str, bytes]
    """The key-switching share for each recipient, with its proof."""


def _vector_bytes(terms: Terms) -> int:
    """Returns the size of the ciphertexts of a party's vector, with two scalars for each."""
    parameters = parameters_of(terms)
    return len(parameters.ranges) * (parameters.ciphertext_bytes + 64) + 200 * len(terms.study.members) + _FRAMING


def _round_bytes(terms: Terms) -> int:
    if has_totals(terms):
        return _vector_bytes(terms) + parameters_of(terms).noise_bytes
    parameters = parameters_of(terms)
    rows = parameters.max_rows * len(terms.study.parties)
    constants = len(parameters.cells.fields) * _FRAMING + MAX_QUERY * CIPHERTEXT
    return parameters.group.shuffle_bytes(rows, parameters.cells.width) + constants + _vector_bytes(terms)


def switched_bytes(terms: Terms) -> int:
    return (1 + len(terms.study.recipients)) * _round_bytes(terms)


_ALL, _PEERS = (PARTY, RECIPIENT, AGGREGATOR), (AGGREGATOR,)

KEY = Kind(
    "aggregator-key", Published, _PEERS, _ALL, UNDER_WAY, "the others' public keys",
    max_bytes=lambda terms: (1 + len(parameters_of(terms).sets)) * (96 + 48 * SMALL_SET) + _FRAMING,
)  # fmt: skip
RECIPIENT_KEY = Kind(
    "recipient-key",
    Published,
    (RECIPIENT,),
    _ALL,
    OPEN,
    "each recipient's public key",
    untrusted=True,
    with_approval=True,
)
UPLOAD = Kind(
    "contribution", Upload, (PARTY,), _ALL, (Status.COLLECTING,),
    "each party's input, encrypted under a key of which it holds one part",
    max_bytes=lambda terms: parameters_of(terms).upload_bytes, contribution=True, untrusted=True,
)  # fmt: skip
VERDICT = Kind(
    "verdict", Verdict, _PEERS, _ALL, UNDER_WAY, "whose proofs hold", max_bytes=_vector_bytes
)  # fmt: skip
SHUFFLED = Kind(
    "shuffled", Made, _PEERS, _ALL, UNDER_WAY, "lists that are encrypted afresh in a secret order",
    max_bytes=_round_bytes, used=lambda terms: has_records(terms) or terms.noise is not None,
    per=Per.ROUND,
)  # fmt: skip
BLINDED = Kind(
    "blinded", Made, _PEERS, _ALL, UNDER_WAY, "ciphertexts times secret factors",
    max_bytes=_round_bytes, per=Per.ROUND,
)  # fmt: skip
OPENED = Kind(
    "opened", Made, _PEERS, _ALL, UNDER_WAY, "tags, which show which shuffled records agree in a column",
    max_bytes=_round_bytes, used=has_records, per=Per.ROUND,
)  # fmt: skip
SWITCHED = Kind(
    "switched", Switched, _PEERS, _ALL, UNDER_WAY, "the result, encrypted to each recipient",
    max_bytes=lambda terms: min(switched_bytes(terms), MAX_MESSAGE), per=Per.ROUND,
)  # fmt: skip

QUESTION = replace(questions.QUESTION, used=has_records)
"""The lifecycle's kind, for the steps that also run in a study with no questions."""

EVIDENCE = (UPLOAD, VERDICT, SHUFFLED, BLINDED, OPENED)
KINDS = (KEY, RECIPIENT_KEY, UPLOAD, VERDICT, SHUFFLED, BLINDED, OPENED, SWITCHED)
