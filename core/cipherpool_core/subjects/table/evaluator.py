"""The evaluator's part: arithmetic on ciphertexts, with no key at all."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, reduce

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import VerificationError
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.need import Need, Read, Unit
from cipherpool_core.runtime.roles import EVALUATOR, Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.subjects.table import messages as m
from cipherpool_core.subjects.table.messages import storage_of


@step(EVALUATOR, Status.COLLECTING, emits=(m.READY,))
def accept_table(ctx: StepContext) -> Outcome:
    """Accepts the table, so that its owner learns of a refusal before it uploads."""
    return Outcome(send=[m.READY(Note())])


def _on_a_page(context: bfv.Context, query: m.Query, pieces: Sequence[bfv.Ciphertext]) -> Iterator[bfv.Ciphertext]:
    @cache
    def factor(number: int) -> bfv.Ciphertext:
        (first, _), *rest = query.factors[number]
        total = pieces[first]
        for place, sign in rest:
            total = (context.add if sign > 0 else context.subtract)(total, pieces[place])
        return total

    @lru_cache(maxsize=64)
    def product(weight: int, factors: tuple[int, ...]) -> bfv.Ciphertext:
        """Multiplies in a balanced tree. The last factor is shallowest and has noise to spare, so it is weighted."""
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


def compute(context: bfv.Context, query: m.Query, pages: Iterator[Sequence[bfv.Ciphertext]]) -> m.Answer:
    results: list[bfv.Ciphertext] = []
    for pieces in pages:
        own = _on_a_page(context, query, pieces)
        results = list(map(context.add, results, own)) if query.totalled and results else [*results, *own]
    return m.Answer(ciphertexts=[bfv.dump(context.shrink(result, m.ANSWER_TOWERS)) for result in results])


class _Cited(Need):
    """Takes the pieces that the query names."""

    by_part, awaited = True, False

    def narrow(self, messages: list[Message], unit: Unit, read: Read) -> list[Message]:
        cited = {part for query in read(m.QUERY) for page in query.pages for part in page}
        return [message for message in messages if message.envelope.part in cited]


@step(
    EVALUATOR,
    Status.COLLECTING,
    {m.QUERY: Need.ONE, m.PIECE: _Cited(lambda at: at.messages)},
    emits=(m.ANSWER,),
    per=Per.BATCH,
)
def answer_query(ctx: StepContext) -> Outcome:
    query, storage = ctx.one(m.QUERY), storage_of(ctx.scope)
    if query.lane >= storage.lanes:
        raise VerificationError("The query asks for a lane that the table does not have.")
    context = bfv.context(bfv.PRIMES[query.lane], bfv.STORED)
    pages = ([context.load_ciphertext(ctx.cited(m.PIECE, x).ciphertext, None) for x in parts] for parts in query.pages)
    return Outcome(send=[m.ANSWER(compute(context, query, pages))])
