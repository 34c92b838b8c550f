"""The messages of `shares`, and the parameters from which their sizes follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from cipherpool_core.crypto.identity import Card
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.crypto.pads import Secret
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.protocols.pseudonyms import KEY_SECRET, matches_keys
from cipherpool_core.protocols.shares.layout import Layout, Staged, Sums
from cipherpool_core.protocols.shares.sharding import Sharding
from cipherpool_core.record import Bytes32, Count, Record
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles.base import MAX_REVISIONS
from cipherpool_core.runtime.lifecycles.sharded import MAX_SHARDS
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, PARTY, RECIPIENT, Per, Status
from cipherpool_core.runtime.terms import Terms

PSEUDONYM_BYTES = 16
SERVERS = (KEYSERVER, EVALUATOR)
Checks = Annotated[list[Annotated[int, Field(ge=0, lt=2**48)]], Field(min_length=CHECKS, max_length=CHECKS)]


@dataclass(frozen=True)
class Parameters:
    layout: Layout
    sharding: Sharding | None
    noise: Noise | None


def layout_of(terms: Terms) -> Layout:
    parameters: Parameters = terms.parameters
    return parameters.layout


def staged(terms: Terms) -> Staged:
    layout = layout_of(terms)
    assert isinstance(layout, Staged)
    return layout


def sharding_of(terms: Terms) -> Sharding:
    sharding: Sharding = terms.parameters.sharding
    return sharding


def is_join(terms: Terms) -> bool:
    return terms.plan.join is not None


def is_garbled(terms: Terms) -> bool:
    return terms.plan.garbled is not None


def shuffles(terms: Terms) -> bool:
    """Returns whether the servers put rows, or groups of free text, in a secret order."""
    return bool(terms.plan.labels or (terms.plan.program and terms.plan.program.shuffles))


class Contribution(Record):
    """A party's signature on one upload. Both servers read it, so nothing in it depends on the padded values."""

    seed: bytes
    """The seed of the upload's pads, sealed to the key server's key for this study."""
    tag: Bytes32
    """A random value that each piece of the upload repeats."""
    parts: list[Count]
    """The number of each piece's batch."""
    keys: list[Count]
    """How many keys each piece has, dummies included. A pooled vector counts as one."""
    samples: Count = 0
    """In a pooled study with a quantile of a wide column, how many rows it has, padding included."""


class Piece(Record):
    tag: Bytes32
    number: Count


class Values(Piece):
    checks: Checks
    """Zeros, padded as the values are. The recipient thus sees whether each pad met the values that it was made for."""
    lanes: list[bytes]
    """The values less their pads. In a join, each wire has a row with an entry for each key."""
    bits: bytes = b""
    """Labels of free text, or the rows of a pooled study's samples, under a pad of their own."""


class Names(Piece):
    names: bytes
    """The pseudonyms, encrypted under a key that follows from the seed."""


class NameKeys(Record):
    keys: dict[str, Bytes32]


class Pairing(Record):
    rows: list[bytes]
    """For each party, the place of each match in its piece, as 32-bit numbers. It is -1 for no row, and in padding."""


class Offer(Record):
    """One server's encrypted factors for a layer in one lane, under a key that serves nothing else."""

    key: bytes = b""
    entrywise: list[bytes] = Field(default_factory=list)
    totals: list[list[list[bytes]]] = Field(default_factory=list)


class Reply(Record):
    """The masked products of an offer."""

    key: bytes = b""
    """The digest of the offer's key."""
    entrywise: list[bytes] = Field(default_factory=list)
    totals: list[list[tuple[bytes, list[Annotated[int, Field(ge=0, lt=2**62)]]]]] = Field(default_factory=list)


class Turn(Record):
    replies: list[Reply]
    offers: list[Offer]


class Released(Record):
    """One server's share of the result."""

    counted: Bytes32
    """The digest of the revisions that went into it."""
    checks: Checks


class Half(Released):
    """A share of the totals."""

    lanes: list[bytes]


class TransferOffer(Record):
    keys: bytes


class Choices(Record):
    circuit: Bytes32
    """The digest of the circuit that the evaluator has built, and of the revisions that it counts."""
    columns: bytes


class Tables(Record):
    salt: Annotated[bytes, Field(min_length=16, max_length=16)]
    tables: bytes


_Hex = Annotated[str, Field(pattern="^[0-9a-f]+$", max_length=8192)]


class Format(Record):
    """How to read the bits of a field. It travels with them, so a result opens without the circuit that made it."""

    bits: Count
    signed: bool
    bottom: _Hex
    """The number is divided by this."""
    most: _Hex
    """Unless this is zero, the value is the fraction nearest to that whose denominator is no larger than this."""
    rooted: bool


class Shown(Record):
    """A share of the rows that the circuit gives for one plan."""

    formats: list[Format]
    bits: bytes
    labels: bytes = b""
    """A share of each row's label. The two servers' shares fit together only for a row that is shown."""


class Opening(Released, Shown):
    pass


def _by_piece(row_bytes: Callable[[Terms], int]) -> Callable[[Terms], int]:
    return lambda terms: 512 + row_bytes(terms) * (sharding_of(terms).largest_piece if is_join(terms) else 1)


def row_bytes(terms: Terms) -> int:
    """Returns the most bytes of values that a party uploads: for its whole table, or in a join for each key."""
    layout = layout_of(terms)
    return max(
        layout.bytes_of(layout.heights(party)) for party in terms.study.parties[: None if terms.plan.program else 1]
    )


def _values_bytes(terms: Terms) -> int:
    if terms.plan.samples and not is_join(terms):
        return MAX_MESSAGE
    labels = terms.plan.labels
    own = labels.width * max(labels.count, sharding_of(terms).largest_piece * (not labels.holder)) if labels else 0
    return _by_piece(row_bytes)(terms) + own


def _most_pieces(terms: Terms) -> int:
    return MAX_REVISIONS * (MAX_SHARDS if is_join(terms) else 2)


def _half_bytes(terms: Terms) -> int:
    layout = layout_of(terms)
    return MAX_MESSAGE if terms.plan.listing else 512 + layout.bytes_of(layout.released)


def _needs_common_seed(terms: Terms) -> bool:
    if isinstance(layout := layout_of(terms), Sums):
        return any(tests.any() for tests in layout.zero_tests)
    return shuffles(terms)


_COLLECTING, _EVALUATING = (Status.COLLECTING,), (Status.EVALUATING,)
_EITHER = (*_COLLECTING, *_EVALUATING)
"""For a message that no party waits for. A server that was down may send it only after collection has closed."""
_PRODUCTS = "the other server's shares to multiply, encrypted, and their products, each under a random mask"

STUDY_KEY = Kind("study-key", Card, (KEYSERVER,), (PARTY,), _COLLECTING, "the key server's public key for this study")
COMMON_SEED = Kind(
    "common-seed", Secret, (EVALUATOR,), (KEYSERVER,), _EITHER,
    reveals="a random seed that the two servers have in common",
    sealed=True, used=_needs_common_seed,
)  # fmt: skip
VALUES = Kind(
    "values", Values, (PARTY,), (EVALUATOR,), _COLLECTING,
    reveals="each party's values, under a one-time pad that it does not have",
    sealed=True, max_bytes=_values_bytes, per=Per.BATCH, most_batches=_most_pieces,
)  # fmt: skip
NAMES = Kind(
    "names", Names, (PARTY,), (EVALUATOR,), _COLLECTING,
    reveals="a pseudonym for each key, among dummies, from which it learns roughly the size of each table and of the "
    "overlap, and not which keys are in it",
    sealed=True, used=matches_keys, max_bytes=_by_piece(lambda terms: PSEUDONYM_BYTES), per=Per.BATCH,
    most_batches=_most_pieces,
)  # fmt: skip
CONTRIBUTION = Kind(
    "contribution", Contribution, (PARTY,), SERVERS, _COLLECTING,
    reveals="the seed of each party's pad, which only the key server can open",
    max_bytes=lambda terms: 512 + 10 * MAX_SHARDS * is_join(terms), contribution=True,
)  # fmt: skip
NAME_KEYS = Kind(
    "name-keys", NameKeys, (KEYSERVER,), (EVALUATOR,), _EVALUATING,
    reveals="the keys that open the pseudonyms of the contributions that count, and of no others",
    sealed=True, used=matches_keys, max_bytes=lambda terms: 64 + 128 * len(terms.study.parties),
)  # fmt: skip
PAIRING = Kind(
    "pairing", Pairing, (EVALUATOR,), (KEYSERVER,), _EVALUATING,
    reveals="which of the parties' shuffled rows and dummies match, from which it learns roughly the size of each "
    "table and of the overlap, and no key",
    sealed=True, used=matches_keys, max_bytes=lambda terms: MAX_MESSAGE, per=Per.SHARD,
)  # fmt: skip
SHARD_TURN = Kind(
    "shard-turn", Turn, SERVERS, SERVERS, _EVALUATING,
    reveals=f"for each key, {_PRODUCTS}",
    sealed=True, used=is_join, max_bytes=lambda terms: MAX_MESSAGE, per=Per.SHARD,
)  # fmt: skip
TURN = Kind(
    "turn", Turn, SERVERS, SERVERS, _EVALUATING,
    reveals=f"for each group, {_PRODUCTS}",
    sealed=True, used=lambda terms: bool(terms.plan.program and staged(terms).depth),
    max_bytes=lambda terms: MAX_MESSAGE, per=Per.STAGE,
)  # fmt: skip
HALF = Kind(
    "half", Half, SERVERS, (RECIPIENT,), _EVALUATING,
    reveals="each server's share of the totals",
    sealed=True, used=lambda terms: not is_garbled(terms), max_bytes=_half_bytes,
)  # fmt: skip
TRANSFER_OFFER = Kind(
    "transfer-offer", TransferOffer, (KEYSERVER,), (EVALUATOR,), _EITHER,
    reveals="public keys for oblivious transfer",
    sealed=True, used=is_garbled, max_bytes=lambda terms: 8192,
)  # fmt: skip
CHOICES = Kind(
    "choices", Choices, (EVALUATOR,), (KEYSERVER,), _EVALUATING,
    reveals="the evaluator's request for the labels of its shares, which hides those shares",
    sealed=True, used=is_garbled, max_bytes=lambda terms: MAX_MESSAGE,
)  # fmt: skip
TABLES = Kind(
    "garbled-tables", Tables, (KEYSERVER,), (EVALUATOR,), _EVALUATING,
    reveals="a garbled circuit that works out the answer, and shows neither it nor what is withheld",
    sealed=True, used=is_garbled, max_bytes=lambda terms: MAX_MESSAGE,
)  # fmt: skip
OPENING = Kind(
    "opening", Opening, SERVERS, (RECIPIENT,), _EVALUATING,
    reveals="each server's share of the answer",
    sealed=True, used=is_garbled, max_bytes=lambda terms: MAX_MESSAGE,
)  # fmt: skip
KINDS = (
    *(STUDY_KEY, COMMON_SEED, KEY_SECRET, VALUES, NAMES, CONTRIBUTION, NAME_KEYS, PAIRING, SHARD_TURN, TURN, HALF),
    *(TRANSFER_OFFER, CHOICES, TABLES, OPENING),
)
