"""Step 6 for a program: sums and products of the parties' ciphertexts."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import blame
from cipherpool_core.protocols.prefhe.layout import exactly
from cipherpool_core.protocols.prefhe.matching import overlap
from cipherpool_core.protocols.prefhe.messages import CONTRIBUTION, RELINEARISATION_KEYS, schedule_of
from cipherpool_core.protocols.prefhe.schedule import Bundle, Lane, Sheet, arguments, cut, pages_for
from cipherpool_core.runtime.step import StepContext

_RECENT = 24
"""The number of recently computed ciphertexts that are cached for reuse."""

_Sum = dict[bool, bfv.Ciphertext]
"""A partial sum: the products under True, and other terms under False. Products are relinearised after adding."""


class Evaluation:
    """The homomorphic evaluation of a program in one lane."""

    def __init__(
        self,
        context: bfv.Context,
        key: bfv.PublicKey,
        square: bfv.ReKey | None,
        blobs: Mapping[Bundle, Sequence[bytes]],
        own: Mapping[Bundle, Sequence[bfv.Slots]],
    ) -> None:
        self.context, self.key = context, key
        self._square, self._blobs, self._own = square, blobs, own
        self._recent: dict[tuple[Bundle, int], bfv.Ciphertext] = {}

    def evaluate(self, sheet: Sheet) -> Iterator[bfv.Ciphertext]:
        pages = range(pages_for(sheet.sources))
        if not sheet.totalled:
            yield from (self._whole(sheet.sources, page) for page in pages)
            return
        total = self._finish(functools.reduce(self._add, (self._terms(sheet.sources, page) for page in pages)))
        if any(sheet.blinded):
            factors = np.where(sheet.blinded, self.context.uniform(len(sheet.nodes), low=1), 1)
            total = self.context.multiply_plain(total, cut(np.repeat(factors, sheet.lengths))[0])
        yield total

    def _whole(self, bundle: Bundle, page: int) -> bfv.Ciphertext:
        """Returns a bundle's page, cached. An `lru_cache` would be a cycle, and hold contributions past their study."""
        kept = self._recent.pop((bundle, page), None)
        self._recent[bundle, page] = whole = self._finish(self._terms(bundle, page)) if kept is None else kept
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]
        return whole

    def _terms(self, bundle: Bundle, page: int) -> _Sum:
        node, args = bundle[0], arguments(bundle)
        if node.op == "input":
            if bundle in self._own:
                return {False: self.context.encrypt(self.key, self._own[bundle][page])}
            if bundle not in self._blobs:
                return {False: self._nothing}
            with blame(f"contribution from {node.party}"):
                return {False: self.context.load_ciphertext(self._blobs[bundle][page], self.key)}
        if node.op == "product":
            return {True: self.context.multiply(*(self._whole(arg, page) for arg in args))}
        total: _Sum = {}
        for weight, arg in zip(node.weights, args, strict=True):
            if weight > 0:
                total = self._add(
                    total, {False: self._whole(arg, page)} if arg[0].op == "sum" else self._terms(arg, page)
                )
            else:
                total = {False: self.context.subtract(self._finish(total), self._whole(arg, page))}
        return total

    def _add(self, left: _Sum, right: _Sum) -> _Sum:
        return left | {form: self.context.add(left[form], x) if form in left else x for form, x in right.items()}

    def _finish(self, terms: _Sum) -> bfv.Ciphertext:
        if True in terms:
            assert self._square is not None
            products = {False: self.context.relinearise(terms[True], self._square)}
            terms = self._add(products, {False: terms[False]}) if False in terms else products
        return terms[False]

    @functools.cached_property
    def _nothing(self) -> bfv.Ciphertext:
        return self.context.encrypt(self.key, np.zeros(1, np.int64))


def evaluations(ctx: StepContext, common: Sequence[bfv.PublicKey]) -> Iterator[tuple[Lane, Evaluation]]:
    schedule = schedule_of(ctx.scope)
    squares = ctx.one(RELINEARISATION_KEYS).pages if RELINEARISATION_KEYS.used(ctx.scope) else [b""] * schedule.lanes
    uploads, given = {}, functools.cache(functools.partial(overlap, ctx))
    for party, contribution in ctx.all(CONTRIBUTION).items():
        with blame(f"contribution from {party}"):
            count = sum(pages_for(bundle) for lane in schedule.by_lane for bundle in lane.uploads.get(party, ()))
            uploads[party] = iter(exactly(count, contribution.pages))
    lanes = zip(schedule.by_lane, schedule.contexts, common, exactly(schedule.lanes, squares), strict=True)
    for lane, context, key, square in lanes:
        blobs = {
            bundle: list(itertools.islice(pages, pages_for(bundle)))
            for party, pages in uploads.items()
            for bundle in lane.uploads.get(party, ())
        }
        own = {bundle: cut(np.concatenate([given(x.wire) for x in bundle])) for bundle in lane.uploads.get("", ())}
        yield lane, Evaluation(context, key, context.load_rekey(square, key) if lane.depth else None, blobs, own)
