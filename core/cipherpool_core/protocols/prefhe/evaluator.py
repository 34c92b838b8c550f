"""The evaluator's part of PREFHE."""

import itertools
from collections.abc import Iterable

import numpy as np

from cipherpool_core import bfv
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.prefhe.layout import CHECKS
from cipherpool_core.protocols.prefhe.messages import (
    COMMON_KEY,
    CONTRIBUTION,
    EVALUATOR,
    MASK,
    MASKED_RESULT,
    RECIPIENT_KEY,
    REENCRYPTION_KEYS,
    RESULT,
    Ciphertexts,
    Half,
    MaskedResult,
    layout_of,
)
from cipherpool_core.runtime.protocol import Need, Needs, Outcome, Status, Turn, step

_INPUTS: Needs = {COMMON_KEY: Need.ONE, CONTRIBUTION: Need.QUORUM}


def _add(
    turn: Turn, common: list[bfv.PublicKey], terms: Iterable[tuple[str, Ciphertexts]]
) -> dict[int, bfv.Ciphertext]:
    sums: dict[int, bfv.Ciphertext] = {}
    for party, contribution in terms:
        with blame(f"contribution from {party}"):
            for page, blob in layout_of(turn.scope).each(contribution.pages):
                term = page.context.load_ciphertext(blob, common[page.lane])
                sums[page.number] = page.context.add(sums[page.number], term) if page.number in sums else term
    return sums


@step(EVALUATOR, Status.EVALUATING, needs=_INPUTS, parts=lambda terms: range(1, CONTRIBUTION.slices(terms)))
def add_slice(turn: Turn) -> Outcome:
    """In a large study, each of these adds up some of the contributions. The last step takes the first slice."""
    sums = _add(turn, turn.one(COMMON_KEY).load(layout_of(turn.scope)), turn.all(CONTRIBUTION).items())
    return Outcome(keep=Ciphertexts(pages=list(map(bfv.dump, sums.values()))))


def _evaluate(turn: Turn, common: list[bfv.PublicKey]) -> list[bfv.Ciphertext]:
    """Step 6: add the contributions, then leave in each slot only what the circuit reveals."""
    layout = layout_of(turn.scope)
    slices = ((f"slice {part}", kept) for part, kept in turn.states(add_slice, Ciphertexts) if kept.pages)
    sums = _add(turn, common, itertools.chain(turn.all(CONTRIBUTION).items(), slices))
    results = []
    for page in layout.pages:
        # A secret non-zero factor turns any total but zero into a uniform one. Spare slots get factor 0.
        blinds = page.context.uniform(len(page.positions), low=1)
        factors = np.concatenate([np.ones(CHECKS, np.int64), np.where(layout.zero_tests[page.positions], blinds, 1)])
        results.append(page.context.multiply_plain(sums[page.number], factors))
    return results


@step(EVALUATOR, Status.EVALUATING, needs=_INPUTS, after=(add_slice,), emits=(MASK, MASKED_RESULT), last=True)
def evaluate_and_mask(turn: Turn) -> Outcome:
    """Step 6, then in place of step 8: add a uniform mask, which only the recipients are told."""
    layout = layout_of(turn.scope)
    common = turn.one(COMMON_KEY).load(layout)
    masks, masked = [], []
    for page, result in zip(layout.pages, _evaluate(turn, common), strict=True):
        context, key = page.context, common[page.lane]
        mask = context.uniform(bfv.RING)
        masks.append(mask[: page.used].astype("<u4").tobytes())
        masked.append(bfv.dump(context.flood(context.add(result, context.encrypt(key, mask)), key)))
    request = MaskedResult(pages=masked, counted=turn.progress.counted)
    return Outcome(send=[MASK(Half(pages=masks)), MASKED_RESULT(request)])


@step(
    EVALUATOR,
    Status.EVALUATING,
    needs={**_INPUTS, RECIPIENT_KEY: Need.ALL, REENCRYPTION_KEYS: Need.ONE},
    after=(add_slice,),
    emits=(RESULT,),
    last=True,
)
def evaluate_and_reencrypt(turn: Turn) -> Outcome:
    """Steps 6 and 8. Flooding comes last, so that it covers the noise of re-encryption too."""
    layout, rekeys = layout_of(turn.scope), turn.one(REENCRYPTION_KEYS).recipients
    results = _evaluate(turn, turn.one(COMMON_KEY).load(layout))
    drafts = []
    for name, keys in turn.all(RECIPIENT_KEY).items():
        if name not in turn.progress.approved:
            continue
        if len(rekeys.get(name, ())) != layout.lanes:
            raise VerificationError(f"The key server sent no re-encryption key for {name}.")
        targets = keys.load(layout)
        lanes = [c.load_rekey(rekeys[name][lane], targets[lane]) for lane, c in enumerate(layout.contexts)]
        pages = [
            bfv.dump(page.context.flood(page.context.reencrypt(result, lanes[page.lane]), targets[page.lane]))
            for page, result in zip(layout.pages, results, strict=True)
        ]
        drafts.append(RESULT(Ciphertexts(pages=pages), to=name))
    return Outcome(send=drafts)
