"""The owner's side of a question, which is split into queries of bounded size whose answers are checked and added."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cipherpool_core.crypto import bfv, lanes
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.lower.stored import MAX_DEGREE, PRESENT, Factor, Formula, Term
from cipherpool_core.subjects.table.messages import MAX_OUTPUTS, Answer, Formulation, Query
from cipherpool_core.subjects.table.storage import MAX_PAGES, Contents, Page, Storage, checks, lanes_for, pages_of

_PIECES = 128
_PRODUCTS = 2000
"""The limits on the pieces and the factors of one query, unless one formula on one page takes more."""


@dataclass(frozen=True, repr=False)
class QueryChunk:
    """Some formulas on some pages, as one query for each lane that any of them needs."""

    formulas: Sequence[int]
    pages: Sequence[Page]
    queries: Sequence[Query]


def _wires(formulas: Sequence[Formula]) -> list[int]:
    return sorted({wire for x in formulas for _, factors in _lifted(x) for factor in factors for wire, _ in factor})


def _lifted(formula: Formula) -> Sequence[Term]:
    """Returns the terms. Products add only to products, so among them a lone factor is multiplied by `PRESENT`."""
    mixed = any(factors[1:] for _, factors in formula.terms)
    return [
        (weight, (*factors, PRESENT) if mixed and not factors[1:] else factors) for weight, factors in formula.terms
    ]


def _work(formulas: Sequence[Formula]) -> int:
    return sum(len(factors) for x in formulas for _, factors in x.terms)


def _on_checks(query: Query, values: bfv.Slots) -> bfv.Slots:
    """Runs the query in the clear on check values indexed by page and piece. Returns a row for each ciphertext."""
    prime = bfv.PRIMES[query.lane]
    factors = [sum(sign * values[:, place] for place, sign in factor) % prime for factor in query.factors]
    results = np.zeros((len(values), len(query.outputs), lanes.CHECKS), np.int64)
    for at, terms in enumerate(query.outputs):
        for weight, numbers in terms:
            product = np.full_like(results[:, at], weight)
            for number in numbers:
                product = product * factors[number] % prime
            results[:, at] += product
    return np.asarray((results.sum(axis=0) if query.totalled else results.reshape(-1, lanes.CHECKS)) % prime)


class Inquiry:
    def __init__(self, storage: Storage, asked: Formulation, contents: Contents, keys: Sequence[bfv.SecretKey]) -> None:
        self._storage, self._plan, self._formulas = storage, asked.plan, asked.formulas
        self._keys, self._rows = keys, contents.rows
        self._totalled = self._plan.listing is None
        self._found: list[list[int]] = [[] for _ in self._formulas]
        self.chunks = list(self._divide(pages_of(*contents.segments)))
        """The chunks to send. Their answers must be passed to `take` in this order."""

    def take(self, chunk: QueryChunk, answers: Sequence[Answer]) -> None:
        """Adds a chunk's answers. All are decrypted before any is refused, so that a failure saves little time."""
        by_lane: dict[int, list[bfv.Slots]] = {number: [] for number in chunk.formulas}
        opened = [self._decrypt(chunk, query, answer) for query, answer in zip(chunk.queries, answers, strict=True)]
        for query, slots in zip(chunk.queries, opened, strict=True):
            if slots is None:
                raise VerificationError(
                    "The evaluator's result fails its checks, so it is not this query on this table."
                )
            asked = self._in_lane(chunk.formulas, query.lane)
            for at, number in enumerate(asked):
                own = zip(slots[at :: len(asked)], chunk.pages, strict=False)
                by_lane[number].append(slots[at] if self._totalled else np.concatenate([x[: p.rows] for x, p in own]))
        for number, residues in by_lane.items():
            bounds = self._formulas[number].bounds
            values = lanes.combine(residues, bounds.times(len(chunk.pages)) if self._totalled else bounds)
            self._found[number] += [sum(values)] if self._totalled else values

    def totals(self) -> list[int]:
        """Returns the totals for the plan to decode, once every chunk has been answered."""
        known = [formula.constant for formula in self._formulas]
        if not self._totalled:
            columns = (own if x is None else [x] * self._rows for x, own in zip(known, self._found, strict=True))
            return [cell for row in zip(*columns, strict=True) for cell in row]
        sums = (sum(own) if x is None else x * self._rows for x, own in zip(known, self._found, strict=True))
        slots = self._plan.circuit.group_slots * self._plan.circuit.groups
        return [min(total, 1) if slot.zero_test else total for total, slot in zip(sums, slots, strict=True)]

    def _divide(self, pages: Sequence[Page]) -> Iterator[QueryChunk]:
        for numbers in self._bundles():
            formulas = [self._formulas[number] for number in numbers]
            room = MAX_PAGES if self._totalled else MAX_OUTPUTS // len(numbers)
            size = max(1, min(room, _PIECES // len(_wires(formulas)), _PRODUCTS // _work(formulas)))
            for own in (pages[start : start + size] for start in range(0, len(pages), size)):
                width = max(lanes_for(formula.bounds) for formula in formulas)
                yield QueryChunk(numbers, own, [self._query(numbers, own, lane) for lane in range(width)])

    def _bundles(self) -> Iterator[list[int]]:
        bundle: list[int] = []
        wires: set[int] = set()
        work = 0
        for number, formula in enumerate(self._formulas):
            if formula.constant is None:
                own, more = set(_wires([formula])), _work([formula])
                if bundle and (len(bundle) == MAX_OUTPUTS or len(wires | own) > _PIECES or work + more > _PRODUCTS):
                    yield bundle
                    bundle, wires, work = [], set(), 0
                bundle, wires, work = [*bundle, number], wires | own, work + more
        yield from filter(None, [bundle])

    def _in_lane(self, numbers: Sequence[int], lane: int) -> list[int]:
        return [number for number in numbers if lane < lanes_for(self._formulas[number].bounds)]

    def _query(self, numbers: Sequence[int], pages: Sequence[Page], lane: int) -> Query:
        formulas = [self._formulas[number] for number in self._in_lane(numbers, lane)]
        places = {wire: place for place, wire in enumerate(_wires(formulas))}
        outputs = list(map(_lifted, formulas))
        # The commonest factors come first in each term, so that the evaluator reuses their product.
        uses = Counter[Factor](factor for terms in outputs for _, factors in terms for factor in set(factors))
        order = {factor: number for number, (factor, _) in enumerate(uses.most_common())}
        return Query.model_validate(
            {
                "lane": lane,
                "pages": [[self._storage.part(page, wire, lane) for wire in places] for page in pages],
                "factors": [[(places[wire], sign) for wire, sign in factor] for factor in order],
                "outputs": [
                    [(weight % bfv.PRIMES[lane], sorted(order[x] for x in factors)) for weight, factors in terms]
                    for terms in outputs
                ],
                "totalled": self._totalled,
            }
        )

    def _decrypt(self, chunk: QueryChunk, query: Query, answer: Answer) -> list[bfv.Slots] | None:
        """Returns the slots of each ciphertext, or None if their check values are wrong."""
        context, key = self._storage.contexts[query.lane], self._keys[query.lane]
        wires = _wires([self._formulas[x] for x in self._in_lane(chunk.formulas, query.lane)])
        expected = _on_checks(query, np.array([[checks(page, x, query.lane) for x in wires] for page in chunk.pages]))
        slots = [context.decrypt(key, context.load_ciphertext(blob, key, MAX_DEGREE)) for blob in answer.ciphertexts]
        sound = np.array_equal(expected, [own[: lanes.CHECKS] for own in slots])
        return [own[lanes.CHECKS :] for own in slots] if sound else None
