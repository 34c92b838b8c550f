"""The evaluator's part: arithmetic on ciphertexts, with no key at all."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, reduce

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import VerificationError
from cipherpool_core.runtime.lifecycle import Note
from cipherpool_core.runtime.protocol import Need, Outcome, Per, Status, StepContext, step
from cipherpool_core.subjects.table.messages import (
    ANSWER,
    ANSWER_TOWERS,
    EVALUATOR,
    PIECE,
    QUERY,
    READY,
    Answer,
    Query,
    storage_of,
)


@step(EVALUATOR, Status.COLLECTING, emits=(READY,))
def accept_table(ctx: StepContext) -> Outcome:
    """So that an owner hears of a refusal before it uploads."""
    return Outcome(send=[READY(Note())])


def _on_a_page(context: bfv.Context, query: Query, pieces: Sequence[bfv.Ciphertext]) -> Iterator[bfv.Ciphertext]:
    @cache
    def factor(number: int) -> bfv.Ciphertext:
        (first, _), *rest = query.factors[number]
        total = pieces[first]
        for place, sign in rest:
            total = (context.add if sign > 0 else context.subtract)(total, pieces[place])
        return total

    @lru_cache(maxsize=64)
    def product(weight: int, factors: tuple[int, ...]) -> bfv.Ciphertext:
        """A balanced tree. The weight goes to the last factor, which is the least deep and so has noise to spare."""
        if half := len(factors) // 2:
            return context.multiply(product(1, factors[:-half]), product(weight, factors[-half:]))
        alone = factor(factors[0])
        return alone if weight == 1 else context.multiply_plain(alone, np.full(context.suite.ring, weight))

    try:
        for terms in query.outputs:
            yield reduce(context.add, (product(*term) for term in terms))
    finally:  # The recursion is a cycle, which would hold these until the next collection.
        product.cache_clear()
        factor.cache_clear()


def compute(context: bfv.Context, query: Query, pages: Iterator[Sequence[bfv.Ciphertext]]) -> Answer:
    results: list[bfv.Ciphertext] = []
    for pieces in pages:
        own = _on_a_page(context, query, pieces)
        results = list(map(context.add, results, own)) if query.totalled and results else [*results, *own]
    return Answer(ciphertexts=[bfv.dump(context.shrink(result, ANSWER_TOWERS)) for result in results])


@step(EVALUATOR, Status.COLLECTING, needs={QUERY: Need.ONE, PIECE: Need.CITED}, emits=(ANSWER,), per=Per.BATCH)
def answer_query(ctx: StepContext) -> Outcome:
    query, storage = ctx.one(QUERY), storage_of(ctx.scope)
    if query.lane >= storage.lanes:
        raise VerificationError("The query asks for a lane that the table does not have.")
    context = bfv.context(bfv.PRIMES[query.lane], bfv.STORED)
    pages = ([context.load_ciphertext(ctx.cited(PIECE, x).ciphertext, None) for x in parts] for parts in query.pages)
    return Outcome(send=[ANSWER(compute(context, query, pages))])
