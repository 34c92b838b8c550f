"""The evaluator's part of PREFHE."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.noise import drawing, drawn
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.protocols.prefhe.matching import order_slots
from cipherpool_core.protocols.prefhe.messages import (
    COMMON_KEY,
    CONTRIBUTION,
    EVALUATOR,
    INPUTS,
    MASK,
    MASKED_RESULT,
    NOISE,
    RECIPIENT_KEY,
    REENCRYPTION_KEYS,
    RESULT,
    SHARE,
    Ciphertexts,
    Half,
    MaskedResult,
    is_staged,
    layout_of,
)
from cipherpool_core.protocols.prefhe.products import evaluations
from cipherpool_core.protocols.prefhe.schedule import cut
from cipherpool_core.protocols.prefhe.stages import multiply_shares, rejoin, share_inputs
from cipherpool_core.runtime.protocol import Need, Needs, Outcome, Per, Status, Step, StepContext, step

Keys = list[bfv.PublicKey]

draw_noise = drawing(EVALUATOR, Per.STUDY)


def _add(ctx: StepContext, common: Keys, terms: Iterable[tuple[str, Ciphertexts]]) -> dict[int, bfv.Ciphertext]:
    sums: dict[int, bfv.Ciphertext] = {}
    for party, contribution in terms:
        with blame(f"contribution from {party}"):
            for page, blob in layout_of(ctx.scope).each(contribution.pages):
                term = page.context.load_ciphertext(blob, common[page.lane])
                sums[page.number] = page.context.add(sums[page.number], term) if page.number in sums else term
    return sums


@step(
    EVALUATOR,
    Status.EVALUATING,
    needs=INPUTS,
    parts=lambda terms: range(1, CONTRIBUTION.slices(terms)),
    when=lambda terms: not terms.plan.program,
)
def add_slice(ctx: StepContext) -> Outcome:
    """In a large study, each of these adds up some of the contributions. The last step takes the first slice."""
    sums = _add(ctx, ctx.one(COMMON_KEY).load(layout_of(ctx.scope)), ctx.all(CONTRIBUTION).items())
    return Outcome(keep=Ciphertexts(pages=list(map(bfv.dump, sums.values()))))


def _pooled(ctx: StepContext, layout: Layout, common: Keys) -> Iterator[bfv.Ciphertext]:
    slices = ((f"slice {part}", kept) for part, kept in ctx.states(add_slice, Ciphertexts) if kept.pages)
    sums = _add(ctx, common, itertools.chain(ctx.all(CONTRIBUTION).items(), ctx.all(NOISE).items(), slices))
    noise, released = (drawn(ctx, draw_noise), np.array(layout.noise.budget.released)) if layout.noise else ([], None)
    for page in layout.pages:
        # A secret non-zero factor turns any total but zero into a uniform one. Spare slots get factor 0.
        blinds = page.context.uniform(len(page.positions), low=1)
        factors = np.concatenate([np.ones(CHECKS, np.int64), np.where(layout.zero_tests[page.positions], blinds, 1)])
        if released is not None:
            sums[page.number] = page.context.add_plain(sums[page.number], layout.residues(page, noise))
            factors[CHECKS:] *= released[page.positions]
        yield page.context.multiply_plain(sums[page.number], factors)


def _direct(ctx: StepContext) -> Iterator[tuple[bfv.Ciphertext, bfv.Slots]]:
    """The entries of a total get masks that add up to zero, so that only the total is left of them."""
    for lane, evaluation in evaluations(ctx):
        for sheet in lane.encrypted:
            masks = evaluation.context.uniform(sum(sheet.lengths)).reshape(len(sheet.nodes), -1) * sheet.totalled
            masks[:, 0] -= masks.sum(axis=1)
            yield from zip(evaluation.evaluate(sheet), cut(masks.reshape(-1)), strict=True)


def _evaluate(ctx: StepContext, common: Keys) -> Iterator[bfv.Ciphertext]:
    """Step 6. What is left in the slots of each page is only what the plan reveals."""
    layout = layout_of(ctx.scope)
    if isinstance(layout, Layout):
        yield from _pooled(ctx, layout, common)
        return
    results = rejoin(ctx, common) if is_staged(ctx.scope) else _direct(ctx)
    for page, (ciphertext, addend) in zip(layout.pages, results, strict=True):
        addend[:CHECKS] = page.expected(ctx.scope.id, ctx.progress.counted)
        yield page.context.add_plain(ciphertext, addend)


def _mask(ctx: StepContext) -> Outcome:
    """In place of step 8: add a uniform mask, which only the recipients are told."""
    layout = layout_of(ctx.scope)
    common = ctx.one(COMMON_KEY).load(layout)
    masks, masked = [], []
    for page, result in zip(layout.pages, _evaluate(ctx, common), strict=True):
        mask = page.context.uniform(bfv.RING)
        masks.append(mask[: page.used].astype("<u4").tobytes())
        masked.append(bfv.dump(page.context.shrink(page.context.flood(result, common[page.lane], mask))))
    request = MaskedResult(pages=masked, counted=ctx.progress.counted)
    return Outcome(send=[MASK(Half(pages=masks)), MASKED_RESULT(request)])


def _reencrypt(ctx: StepContext) -> Outcome:
    """Step 8. Flooding comes last, so that it covers the noise of re-encryption too.

    The spare slots are masked, because a malformed contribution could spread another's values into them.
    """
    layout, rekeys = layout_of(ctx.scope), ctx.one(REENCRYPTION_KEYS).recipients
    results = list(_evaluate(ctx, ctx.one(COMMON_KEY).load(layout)))
    drafts = []
    for name, keys in ctx.all(RECIPIENT_KEY).items():
        if name not in ctx.progress.approved:
            continue
        if len(rekeys.get(name, ())) != layout.lanes:
            raise VerificationError(f"The key server sent no re-encryption key for {name}.")
        targets = keys.load(layout)
        lanes = [c.load_rekey(rekeys[name][lane], targets[lane]) for lane, c in enumerate(layout.contexts)]
        pages = []
        for page, result in zip(layout.pages, results, strict=True):
            spare = np.concatenate([np.zeros(page.used, np.int64), page.context.uniform(bfv.RING - page.used)])
            theirs = page.context.reencrypt(result, lanes[page.lane])
            pages.append(bfv.dump(page.context.shrink(page.context.flood(theirs, targets[page.lane], spare))))
        drafts.append(RESULT(Ciphertexts(pages=pages), to=name))
    return Outcome(send=drafts)


def _last_step(staged: bool, masked: bool) -> Step:
    """The result comes from the contributions or from the stages, and leaves in one of two ways."""
    needs: Needs = {COMMON_KEY: Need.ONE, SHARE: Need.ONE} if staged else INPUTS
    return Step(
        f"{'rejoin' if staged else 'evaluate'}_and_{'mask' if masked else 'reencrypt'}",
        EVALUATOR,
        Status.EVALUATING,
        _mask if masked else _reencrypt,
        needs if masked else {**needs, RECIPIENT_KEY: Need.ALL, REENCRYPTION_KEYS: Need.ONE},
        after=(share_inputs, multiply_shares) if staged else (add_slice, order_slots, draw_noise),
        emits=(MASK, MASKED_RESULT) if masked else (RESULT,),
        last=True,
        when=lambda terms: (is_staged(terms), MASK.used(terms)) == (staged, masked),
    )


evaluate_and_mask, evaluate_and_reencrypt = _last_step(False, True), _last_step(False, False)
rejoin_and_mask, rejoin_and_reencrypt = _last_step(True, True), _last_step(True, False)
