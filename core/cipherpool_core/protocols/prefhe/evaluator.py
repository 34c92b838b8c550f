"""The evaluator's part of PREFHE."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.noise import drawing, drawn
from cipherpool_core.protocols.prefhe import messages as m
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.protocols.prefhe.matching import order_slots
from cipherpool_core.protocols.prefhe.messages import layout_of
from cipherpool_core.protocols.prefhe.products import evaluations
from cipherpool_core.protocols.prefhe.schedule import cut
from cipherpool_core.protocols.prefhe.stages import multiply_shares, rejoin, share_inputs
from cipherpool_core.runtime.need import Need, Needs
from cipherpool_core.runtime.roles import EVALUATOR, Per, Status
from cipherpool_core.runtime.step import Outcome, Step, StepContext, step

Keys = list[bfv.PublicKey]

draw_noise = drawing(EVALUATOR, Per.STUDY)


def _add(ctx: StepContext, common: Keys, terms: Iterable[tuple[str, m.Ciphertexts]]) -> dict[int, bfv.Ciphertext]:
    sums: dict[int, bfv.Ciphertext] = {}
    for party, contribution in terms:
        with blame(f"contribution from {party}"):
            for page, blob in layout_of(ctx.scope).each(contribution.pages):
                term = page.context.load_ciphertext(blob, common[page.lane])
                sums[page.number] = page.context.accumulate(sums.get(page.number), term)
    return sums


@step(
    EVALUATOR,
    Status.EVALUATING,
    needs=m.INPUTS,
    parts=lambda terms: range(1, m.slices(terms)),
    when=lambda terms: not terms.plan.program,
)
def add_slice(ctx: StepContext) -> Outcome:
    """Adds up one slice of a large study's contributions. The evaluator's last step adds up the first slice."""
    sums = _add(ctx, ctx.one(m.COMMON_KEY).load(layout_of(ctx.scope)), ctx.all(m.CONTRIBUTION).items())
    return Outcome(keep=m.Ciphertexts(pages=list(map(bfv.dump, sums.values()))))


def _pooled(ctx: StepContext, layout: Layout, common: Keys) -> Iterator[bfv.Ciphertext]:
    earlier = ((f"slice {part}", kept) for part, kept in ctx.states(add_slice, m.Ciphertexts) if kept.pages)
    sums = _add(ctx, common, itertools.chain(ctx.all(m.CONTRIBUTION).items(), ctx.all(m.NOISE).items(), earlier))
    noise, released = (drawn(ctx, draw_noise), np.array(layout.noise.budget.released)) if layout.noise else ([], None)
    for page in layout.pages:
        # A secret non-zero factor turns any total but zero into a uniform one. Spare slots get factor 0.
        blinds = page.context.uniform(len(page.positions), low=1)
        factors = np.concatenate([np.ones(CHECKS, np.int64), np.where(layout.zero_tests[page.positions], blinds, 1)])
        if released is not None:
            sums[page.number] = page.context.add_plain(sums[page.number], layout.residues(page, noise))
            factors[CHECKS:] *= released[page.positions]
        yield page.context.multiply_plain(sums[page.number], factors)


def _direct(ctx: StepContext, common: Keys) -> Iterator[tuple[bfv.Ciphertext, bfv.Slots]]:
    """Yields each page with its mask. The masks of a total's entries add up to zero, so only the total shows."""
    for lane, evaluation in evaluations(ctx, common):
        for sheet in lane.encrypted:
            masks = evaluation.context.uniform(sum(sheet.lengths)).reshape(len(sheet.nodes), -1) * sheet.totalled
            masks[:, 0] -= masks.sum(axis=1)
            yield from zip(evaluation.evaluate(sheet), cut(masks.reshape(-1)), strict=True)


def _evaluate(ctx: StepContext, common: Keys) -> Iterator[tuple[bfv.Ciphertext, bfv.Slots]]:
    """Step 6: yields each page of the result as a ciphertext and a plain addend, whose sum holds only what the plan
    reveals. The caller must add the two, which flooding does at no cost.
    """
    layout = layout_of(ctx.scope)
    if isinstance(layout, Layout):
        yield from ((ciphertext, np.zeros(bfv.RING, np.int64)) for ciphertext in _pooled(ctx, layout, common))
        return
    results = rejoin(ctx, common) if m.is_staged(ctx.scope) else _direct(ctx, common)
    for page, (ciphertext, addend) in zip(layout.pages, results, strict=True):
        addend[:CHECKS] = page.expected(ctx.scope.id, ctx.progress.counted)
        yield ciphertext, np.pad(addend, (0, bfv.RING - len(addend)))


def _mask(ctx: StepContext) -> Outcome:
    """Replaces step 8: adds a uniform mask to the result, and sends the mask to the recipients alone."""
    layout = layout_of(ctx.scope)
    common = ctx.one(m.COMMON_KEY).load(layout)
    masks, masked = [], []
    for page, (result, addend) in zip(layout.pages, _evaluate(ctx, common), strict=True):
        mask = page.context.uniform(bfv.RING)
        masks.append(mask[: page.used].astype("<u4").tobytes())
        masked.append(bfv.dump(page.context.shrink(page.context.flood(result, common[page.lane], addend + mask))))
    request = m.MaskedResult(pages=masked, counted=ctx.progress.counted)
    return Outcome(send=[m.MASK(m.Half(pages=masks)), m.MASKED_RESULT(request)])


def _reencrypt(ctx: StepContext) -> Outcome:
    """Step 8: re-encrypts the result to each recipient. Flooding comes last, to cover the re-encryption noise too.

    The spare slots are masked, because a malformed contribution could spread another's values into them.
    """
    layout, rekeys = layout_of(ctx.scope), ctx.one(m.REENCRYPTION_KEYS).recipients
    results = list(_evaluate(ctx, ctx.one(m.COMMON_KEY).load(layout)))
    drafts = []
    for name, keys in ctx.all(m.RECIPIENT_KEY).items():
        if name not in ctx.progress.approved:
            continue
        if len(rekeys.get(name, ())) != layout.lanes:
            raise VerificationError(f"The key server sent no re-encryption key for {name}.")
        targets = keys.load(layout)
        lanes = [c.load_rekey(rekeys[name][lane], targets[lane]) for lane, c in enumerate(layout.contexts)]
        pages = []
        for page, (result, addend) in zip(layout.pages, results, strict=True):
            spare = np.concatenate([np.zeros(page.used, np.int64), page.context.uniform(bfv.RING - page.used)])
            theirs = page.context.reencrypt(result, lanes[page.lane])
            pages.append(bfv.dump(page.context.shrink(page.context.flood(theirs, targets[page.lane], addend + spare))))
        drafts.append(m.RESULT(m.Ciphertexts(pages=pages), to=name))
    return Outcome(send=drafts)


def _last_step(staged: bool, masked: bool) -> Step:
    """Builds the last step, which takes the result from the contributions or the stages and masks or re-encrypts it."""
    needs: Needs = {m.COMMON_KEY: Need.ONE, m.SHARE: Need.ONE} if staged else m.INPUTS
    return Step(
        f"{'rejoin' if staged else 'evaluate'}_and_{'mask' if masked else 'reencrypt'}",
        EVALUATOR,
        Status.EVALUATING,
        _mask if masked else _reencrypt,
        needs if masked else {**needs, m.RECIPIENT_KEY: Need.ALL, m.REENCRYPTION_KEYS: Need.ONE},
        after=(share_inputs, multiply_shares) if staged else (add_slice, order_slots, draw_noise),
        emits=(m.MASK, m.MASKED_RESULT) if masked else (m.RESULT,),
        last=True,
        when=lambda terms: (m.is_staged(terms), m.MASK.used(terms)) == (staged, masked),
    )


evaluate_and_mask, evaluate_and_reencrypt = _last_step(False, True), _last_step(False, False)
rejoin_and_mask, rejoin_and_reencrypt = _last_step(True, True), _last_step(True, False)
