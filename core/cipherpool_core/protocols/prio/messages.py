"""The messages of Prio."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Literal

from pydantic import Field

from cipherpool_core._native import Prio
from cipherpool_core.crypto.identity import SEAL_OVERHEAD, Card, digest
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.protocols.aggregators import AGGREGATOR
from cipherpool_core.protocols.prio.validity import Validity
from cipherpool_core.record import Bytes32, Count, Record
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.reports import ReportId, Shares
from cipherpool_core.runtime.roles import GATEWAY, PARTY, RECIPIENT, UNDER_WAY, Per, Status
from cipherpool_core.runtime.terms import Terms

MODULUS = Prio.MODULUS
ELEMENT = 16
MAX_PACKET = 1000
PACKET_BYTES = 2_800_000
"""The most bytes in a packet, for all aggregators' shares together. In base64, that fits one request."""

PACKETS = 6
"""The number of packets in a batch. A batch of any size costs every server some hundred database statements."""

_FRAMING = 32

Proof = Literal["prio3", "snip"]


@dataclass(frozen=True, eq=False)
class Parameters:
    proof: Proof
    validity: Validity
    aggregators: tuple[str, ...]
    min_batch: int
    min_rows: int
    """How many reports must be rows that pass the filter, or 0 if the aggregators do not test that."""

    max_rejected: int | None
    rejected_percent: int | None
    """The largest share of one party's reports, or of one window's, that may be rejected."""

    noise: Noise | None

    def tolerates(self, valid: int, rejected: int) -> bool:
        return self.rejected_percent is None or 100 * rejected <= self.rejected_percent * (valid + rejected)

    @lru_cache(maxsize=16)  # noqa: B019 - the cache is bounded, and is meant to keep the active studies
    def prio(self, scope: str) -> Prio:
        parts, zeros = self.validity.parts, self.validity.zeros
        return Prio(self.proof, len(self.aggregators), parts, zeros, bytes.fromhex(scope))

    @cached_property
    def share_bytes(self) -> list[int]:
        """Returns the size of each aggregator's sealed share of one report."""
        return [length + SEAL_OVERHEAD for length in self.prio("").share_bytes]

    @cached_property
    def packet(self) -> int:
        return max(1, min(MAX_PACKET, PACKET_BYTES // sum(length + _FRAMING for length in self.share_bytes)))

    @property
    def batch(self) -> int:
        return PACKETS * self.packet


def parameters_of(terms: Terms) -> Parameters:
    parameters: Parameters = terms.parameters
    return parameters


def share_context(scope: str, report: bytes, aggregator: str) -> bytes:
    return digest("prio-share", scope, report, aggregator)


def batch_checksum(ids: Iterable[bytes]) -> bytes:
    return digest("prio-batch", *ids)


def chained(checksum: bytes, batch: bytes) -> bytes:
    return digest("prio-batches", checksum, batch)


def _tally_bytes(terms: Terms) -> int:
    return 256 + sum(len(party) + 4 for party in terms.study.parties)


def pack_elements(elements: Iterable[int]) -> bytes:
    return b"".join((element % MODULUS).to_bytes(ELEMENT, "little") for element in elements)


def unpack_elements(packed: bytes) -> list[int]:
    return [int.from_bytes(packed[at : at + ELEMENT], "little") for at in range(0, len(packed), ELEMENT)]


class StudyKey(Record):
    card: Card


class Seed(Record):
    seed: Bytes32


class Upload(Record):
    """The message that makes a party's batches from `first` to `last` its contribution."""

    first: Count
    last: Count
    checksum: Bytes32
    """The checksum of the report ids in those batches. An upload counts only if it has arrived whole."""


class Broadcast(Record):
    """One round of verification. A report that the sender has refused has an empty message."""

    reports: list[tuple[ReportId, bytes]]


class Tally(Record):
    valid: int
    rejected: int
    checksum: Bytes32
    """The checksum of the ids of the valid reports."""

    parties: tuple[str, ...] = ()
    """The parties whose uploads count."""


class Share(Record):
    tally: Tally
    elements: bytes
    """This aggregator's share of the totals. It is empty if the round is withheld."""


class Probe(Record):
    """An aggregator's share of each number of rows. For the aggregator after it, each is a blinded point."""

    values: list[Annotated[bytes, Field(max_length=32)]]


class Comparison(Record):
    probes: list[Bytes32]
    too_few: list[Bytes32]


def _tests_rows(terms: Terms) -> bool:
    return parameters_of(terms).min_rows > 0


def _comparison_bytes(terms: Terms) -> int:
    parameters = parameters_of(terms)
    return 40 * (parameters.min_rows + 1) * len(parameters.validity.counters) + 256


def _shares_bytes(terms: Terms) -> int:
    parameters = parameters_of(terms)
    return parameters.batch * (max(parameters.share_bytes) + _FRAMING) + _FRAMING


def _broadcast_bytes(terms: Terms) -> int:
    parameters = parameters_of(terms)
    return parameters.batch * (max(parameters.prio("").message_bytes) + _FRAMING) + _FRAMING


_PEERS = (AGGREGATOR,)

STUDY_KEY = Kind("study-key", StudyKey, _PEERS, (PARTY,), UNDER_WAY, reveals="a public key to seal shares to")
SEED = Kind("seed", Seed, _PEERS, _PEERS, UNDER_WAY, reveals="the aggregators' common secret", sealed=True)
REPORTS = Kind(
    "reports", Shares, (PARTY, GATEWAY), _PEERS, (Status.COLLECTING,),
    reveals="its own share of each report, which is uniform noise",
    sealed=True, max_bytes=_shares_bytes, per=Per.BATCH, untrusted=True,
    most_batches=lambda terms: 1000 + 10 * terms.plan.circuit.max_rows // parameters_of(terms).batch,
)  # fmt: skip
UPLOAD = Kind(
    "contribution", Upload, (PARTY,), _PEERS, (Status.COLLECTING,),
    reveals="which batches make up each party's table",
    contribution=True, untrusted=True,
)  # fmt: skip
QUERIES = Kind(
    "queries", Broadcast, _PEERS, _PEERS, UNDER_WAY,
    reveals="the others' checks of each proof, which hide the report",
    sealed=True, max_bytes=_broadcast_bytes, per=Per.BATCH,
)  # fmt: skip
RESPONSES = Kind(
    "responses", Broadcast, _PEERS, _PEERS, UNDER_WAY,
    reveals="whether each report is valid",
    sealed=True, max_bytes=_broadcast_bytes, per=Per.BATCH,
)  # fmt: skip
SUMMED = Kind("summed", Note, _PEERS, (GATEWAY,), UNDER_WAY, reveals="that a batch can be deleted", per=Per.BATCH)
TALLY = Kind(
    "tally", Tally, _PEERS, _PEERS, UNDER_WAY,
    reveals="the number of valid reports",
    sealed=True, max_bytes=_tally_bytes, per=Per.ROUND,
)  # fmt: skip
PROBE = Kind(
    "probe", Probe, _PEERS, _PEERS, UNDER_WAY,
    reveals="all but one of the shares of the number of rows that count",
    sealed=True, used=_tests_rows, max_bytes=_comparison_bytes, per=Per.ROUND,
)  # fmt: skip
COMPARISON = Kind(
    "comparison", Comparison, _PEERS, _PEERS, UNDER_WAY,
    reveals="whether those rows are enough",
    sealed=True, used=_tests_rows, max_bytes=_comparison_bytes, per=Per.ROUND,
)  # fmt: skip
AGGREGATE_SHARE = Kind(
    "aggregate-share", Share, _PEERS, (RECIPIENT,), UNDER_WAY,
    reveals="one share of the totals",
    sealed=True, max_bytes=lambda terms: ELEMENT * len(terms.plan.circuit) + _tally_bytes(terms), per=Per.ROUND,
)  # fmt: skip

KINDS = (STUDY_KEY, SEED, REPORTS, UPLOAD, QUERIES, RESPONSES, SUMMED, TALLY, PROBE, COMPARISON, AGGREGATE_SHARE)
