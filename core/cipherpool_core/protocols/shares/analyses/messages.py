"""The messages of a study with analyses."""

from dataclasses import replace
from typing import Any

from cipherpool_core.plan.fit import newton
from cipherpool_core.plan.fit.newton import Fit
from cipherpool_core.protocols import pseudonyms
from cipherpool_core.protocols.shares import messages as shares
from cipherpool_core.protocols.shares.analyses.layout import Layout
from cipherpool_core.protocols.shares.messages import SERVERS, Shown
from cipherpool_core.record import Bytes32, Count, Record
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.roles import PARTY, RECIPIENT, Per, Status
from cipherpool_core.runtime.terms import Terms

FIELD = 2**521 - 1
"""The prime of the rounds' sums. A code has at most 127 bits and a count of rows 46, so no sum of products wraps."""
ENTRY_BYTES = 66


def layout_of(terms: Terms) -> Layout:
    layout: Layout = terms.parameters
    return layout


def has_rounds(terms: Terms) -> bool:
    return terms.study.has_models


class Split(Record):
    """Both servers' shares in one message, so that neither can be sent without the other."""

    seed: bytes
    """The seed of the pad, sealed to the key server's key for this study."""
    padded: bytes
    """The values less that pad, sealed to the evaluator."""


class Contribution(Split):
    mark: bytes
    """The digest of the party's rows, sealed to that party."""
    samples: list[Count]
    """How many rows it has for each plan with a quantile of a wide column, padding included."""


class Turn(Split):
    history: Bytes32
    """A keyed digest of all that the earlier rounds opened to this party."""


class Bits(Record):
    bits: bytes


class Sums(Record):
    values: bytes


class Opening(Record):
    """A share of the circuit's output."""

    counted: Bytes32
    tables: list[Shown]
    flags: bytes
    counts: bytes


class Fits(Record):
    fits: list[Fit | None]
    """Each model's fit, or None if it is withheld."""


def round_bytes(terms: Terms) -> int:
    """Returns the most bytes of a round's values. The first round has the most, and each has a check value."""
    return ENTRY_BYTES * (1 + sum(newton.entries(model, None) for model in terms.analyses.models))


def _upload_bytes(terms: Terms) -> int:
    return MAX_MESSAGE if layout_of(terms).sampled else 2048 + layout_of(terms).size


def always(terms: Terms) -> bool:
    return True


_EVALUATING = (Status.EVALUATING,)

CHECK_KEY = replace(
    pseudonyms.KEY_SECRET,
    reveals="a part of the secret with which the parties check the servers' sums",
    used=has_rounds,
)
CONTRIBUTION = Kind(
    "contribution", Contribution, (PARTY,), (*SERVERS, PARTY), (Status.COLLECTING,),
    reveals="one of the two random shares of each party's totals",
    max_bytes=_upload_bytes, contribution=True,
)  # fmt: skip
TRANSFER_OFFER = replace(shares.TRANSFER_OFFER, used=always)
CHOICES = replace(shares.CHOICES, used=always)
TABLES = replace(shares.TABLES, used=always)
OPENING = Kind(
    "opening", Opening, SERVERS, (RECIPIENT,), _EVALUATING,
    reveals="each server's share of the tables and the curves",
    sealed=True, max_bytes=lambda terms: MAX_MESSAGE,
)  # fmt: skip
VERDICT = Kind(
    "verdict", Bits, SERVERS, (PARTY,), _EVALUATING,
    reveals="each server's share of whether each model may be fitted",
    sealed=True, used=has_rounds,
)  # fmt: skip
TURN = Kind(
    "round", Turn, (PARTY,), SERVERS, _EVALUATING,
    reveals="in each round, one of the two random shares of each party's sums",
    used=has_rounds, max_bytes=lambda terms: 1024 + round_bytes(terms), per=Per.STAGE,
)  # fmt: skip
SUMS = {
    role: Kind(
        f"{role}-sums", Sums, (role,), (PARTY,), _EVALUATING,
        reveals="a server's share of a round's sums over all parties",
        sealed=True, used=has_rounds, max_bytes=lambda terms: 64 + round_bytes(terms), per=Per.STAGE,
    )
    for role in SERVERS
}  # fmt: skip
FITS = Kind(
    "fits", Fits, (PARTY,), (RECIPIENT,), _EVALUATING,
    reveals="the fitted models, as each party has worked them out",
    sealed=True, used=has_rounds, max_bytes=lambda terms: 2_000_000,
)  # fmt: skip
KINDS: tuple[Kind[Any], ...] = (
    shares.STUDY_KEY,
    CHECK_KEY,
    CONTRIBUTION,
    TRANSFER_OFFER,
    CHOICES,
    TABLES,
    OPENING,
    VERDICT,
    TURN,
    *SUMS.values(),
    FITS,
)
