"""The messages between a table's owner and the evaluator."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, model_validator

from cipherpool_core.crypto import bfv
from cipherpool_core.plan.lower.stored import MAX_DEGREE, MAX_TERMS, Formula
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.record import Count, Record
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.base import MAX_REVISIONS
from cipherpool_core.runtime.lifecycles.persistent import REFUSAL
from cipherpool_core.runtime.roles import EVALUATOR, OPEN, PARTY, Per, Status
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.subjects.table.storage import MAX_PAGES, Contents, Storage

MAX_WIRES = 500
MAX_OUTPUTS = 64
"""The most ciphertexts in one answer."""

ANSWER_TOWERS = 2
_STORED = (Status.COLLECTING,)


@dataclass(frozen=True)
class Formulation:
    """A query to the table."""

    plan: Plan
    """The query's plan, with the cells that the evaluator lists."""

    formulas: tuple[Formula, ...]


def storage_of(terms: Terms) -> Storage:
    storage: Storage = terms.parameters
    return storage


def table_name(terms: Terms) -> str:
    return terms.plan.table if terms.study.query else next(iter(terms.study.tables))


class TableKey(Record):
    lanes: list[bytes]

    def load(self, storage: Storage) -> list[bfv.SecretKey]:
        return [context.load_secret_key(key) for context, key in zip(storage.contexts, self.lanes, strict=True)]


class Piece(Record):
    ciphertext: bytes


Signed = Annotated[tuple[tuple[Count, Literal[1, -1]], ...], Field(min_length=1, max_length=MAX_WIRES)]
Product = tuple[Count, Annotated[tuple[Count, ...], Field(min_length=1, max_length=MAX_DEGREE)]]


class Query(Record):
    """Sums of products, in one lane, to be worked out for each of some pages."""

    lane: Count
    pages: Annotated[list[list[Count]], Field(min_length=1, max_length=MAX_PAGES)]
    """For each page, the part numbers of the pieces that the factors use."""

    factors: list[Signed]
    """The factors. Each is a sum of pieces, given by their places in a page's list and their signs."""

    outputs: list[Annotated[tuple[Product, ...], Field(min_length=1, max_length=MAX_TERMS)]]
    """The terms of each output. A term is a coefficient and the indices of its factors."""

    totalled: bool
    """Whether the pages' results are added up, slot by slot."""

    @model_validator(mode="after")
    def _can_be_run(self) -> "Query":
        width = min(map(len, self.pages))
        if (
            sum(map(len, self.pages)) > MAX_WIRES
            or not 0 < len(self.outputs) * (1 if self.totalled else len(self.pages)) <= MAX_OUTPUTS
            or any(factor[0][1] < 0 or max(factor)[0] >= width for factor in self.factors)
            or any(max(factors) >= len(self.factors) for terms in self.outputs for _, factors in terms)
            # OpenFHE aborts if a fresh ciphertext is added to a product.
            or any(len({len(factors) > 1 for _, factors in terms}) > 1 for terms in self.outputs)
        ):
            raise ValueError("the query cannot be run")
        return self


class Answer(Record):
    ciphertexts: list[bytes]
    """One ciphertext for each output, page after page unless the pages are totalled."""


def _unlimited(terms: Terms) -> int:
    return 2**31


TABLE_KEY = Kind(
    "table-key", TableKey, (PARTY,), (PARTY,), OPEN, "the table's key, sealed to its owner", sealed=True,
    max_bytes=lambda terms: storage_of(terms).lanes * bfv.STORED.polynomials(1),
)  # fmt: skip
READY = Kind("ready", Note, (EVALUATOR,), (PARTY,), _STORED, "that the evaluator takes the table")
PIECE = Kind(
    "piece", Piece, (PARTY,), (EVALUATOR,), _STORED,
    "the encrypted columns, whose size shows the number of rows to within 8,187",
    max_bytes=lambda terms: bfv.STORED.ciphertext_bytes, per=Per.BATCH, most_batches=_unlimited,
)  # fmt: skip
CONTENTS = Kind(
    "contents", Contents, (PARTY,), (PARTY,), _STORED, "which pieces make up the table", sealed=True,
    max_bytes=lambda terms: 100 * MAX_REVISIONS, contribution=True,
)  # fmt: skip
ABANDON = Kind(
    "abandon", Note, (PARTY,), (), _STORED, "that a piece is no part of the table",
    per=Per.BATCH, most_batches=_unlimited,
)  # fmt: skip
QUERY = Kind(
    "query", Query, (PARTY,), (EVALUATOR,), _STORED,
    "each query's arithmetic, which shows its constants and the columns and category values that it uses",
    max_bytes=lambda terms: 1_000_000, per=Per.BATCH, most_batches=_unlimited,
)  # fmt: skip
ANSWER = Kind(
    "answer", Answer, (EVALUATOR,), (PARTY,), _STORED, "a query's encrypted result",
    max_bytes=lambda terms: MAX_OUTPUTS * bfv.STORED.polynomials(MAX_DEGREE + 1, ANSWER_TOWERS), per=Per.BATCH,
)  # fmt: skip
RECEIPT = Kind(
    "receipt", Note, (PARTY,), (), _STORED, "that a query is over",
    per=Per.BATCH, most_batches=_unlimited,
)  # fmt: skip

DISCARDS = {ABANDON.name: (PIECE.name,), RECEIPT.name: (QUERY.name, ANSWER.name, REFUSAL.name, RECEIPT.name)}
KINDS = (TABLE_KEY, READY, PIECE, CONTENTS, ABANDON, QUERY, ANSWER, RECEIPT)
