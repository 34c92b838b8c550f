"""The exchanges between the two servers, for a program whose schedule is not direct.

To multiply x by y, the key server sends its shares of both, encrypted. The evaluator multiplies each by its own
share of the other, and returns the sum under a fresh mask. The key server decrypts only what is masked.

The key server never says whether a ciphertext decrypted well, which would answer a question of the evaluator's
choosing. It forwards the check slots to the recipients.
"""

import secrets
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.protocols.prefhe import messages as m
from cipherpool_core.protocols.prefhe.keys import KEYED, common_secret
from cipherpool_core.protocols.prefhe.layout import ROOM, exactly
from cipherpool_core.protocols.prefhe.matching import order_slots
from cipherpool_core.protocols.prefhe.messages import schedule_of
from cipherpool_core.protocols.prefhe.products import evaluations
from cipherpool_core.protocols.prefhe.schedule import Sheet, cut, pages_for
from cipherpool_core.protocols.prefhe.shares import Held, Shares, pack
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


def _mask(
    context: bfv.Context, key: bfv.PublicKey, sheet: Sheet, ciphertexts: Iterable[bfv.Ciphertext], sent: list[bytes]
) -> Iterable[bfv.Slots]:
    """Adds the masked ciphertexts to `sent`, and returns the evaluator's shares: the negative of the mask."""
    masks = []
    for ciphertext in ciphertexts:
        masks.append(cut(context.uniform(ROOM))[0])
        sent.append(bfv.dump(context.flood(ciphertext, key, masks[-1])))
    return sheet.read((-mask for mask in masks), context.prime).values()


@step(EVALUATOR, Status.EVALUATING, needs=m.INPUTS, after=(order_slots,), emits=(m.MASKED_VALUES,), when=m.is_staged)
def share_inputs(ctx: StepContext) -> Outcome:
    """Step 6: evaluates what it can under encryption, and masks the results to split them into additive shares."""
    sent: list[bytes] = []
    kept = [
        pack(
            x
            for sheet in lane.encrypted
            for x in _mask(evaluation.context, evaluation.key, sheet, evaluation.evaluate(sheet), sent)
        )
        for lane, evaluation in evaluations(ctx, ctx.one(m.COMMON_KEY).load(schedule_of(ctx.scope)))
    ]
    seed = secrets.token_bytes(32)
    message = m.MaskedValues(pages=sent, counted=ctx.progress.counted, seed=seed)
    return Outcome(send=[m.MASKED_VALUES(message, part=0)], keep=Held(lanes=kept, seed=seed))


@step(
    KEYSERVER,
    Status.EVALUATING,
    needs={m.MASKED_VALUES: Need.ONE},
    after=KEYED,
    emits=(m.OPERANDS, m.SHARE),
    per=Per.STAGE,
    parts=lambda terms: range(schedule_of(terms).stages + 1),
    when=m.is_staged,
)
def decrypt_shares(ctx: StepContext) -> Outcome:
    """Decrypts the key server's shares of a layer, and encrypts those of the next layer's factors or of the result."""
    schedule, stage, message = schedule_of(ctx.scope), ctx.part, ctx.one(m.MASKED_VALUES)
    message.check_counted(ctx)
    held, last = dict(ctx.states(decrypt_shares, Held)), stage == schedule.stages
    seed = held[0].seed if stage else message.seed
    counts = [sum(len(sheet.used) for sheet in lane.carried(stage)) for lane in schedule.by_lane]
    blobs = iter(exactly(sum(counts), message.pages))
    kept, drifts, sent = [], [], []
    for number, (lane, context, key) in enumerate(
        zip(schedule.by_lane, schedule.contexts, common_secret(ctx), strict=True)
    ):
        shares, prime = Shares(lane, number, context, False, held), context.prime
        pages = [context.decrypt(key, context.load_ciphertext(next(blobs), key)) for _ in range(counts[number])]
        drift = sum(
            (page[:CHECKS] for page in pages), np.array(held[stage - 1].drift[number] if stage else [0] * CHECKS)
        )
        if stage:
            left, right = shares.operands(lane.layer(stage - 1))
            pages = [page[: len(own)] + own for page, own in zip(pages, cut(left * right % prime), strict=True)]
        waiting = iter(pages)
        values = {node: x for sheet in lane.carried(stage) for node, x in sheet.read(waiting, prime).items()}
        shares.learn(values, seed)
        kept.append(pack(values.values()))
        drifts.append((drift % prime).tolist())
        plaintexts = (
            cut(shares.of(lane.roots))
            if last
            else [x for side in shares.operands(lane.layer(stage)) for x in cut(side)]
        )
        if last:
            plaintexts[0][:CHECKS] = drifts[-1]
        sent += [bfv.dump(context.encrypt(key, plaintext)) for plaintext in plaintexts]
    return Outcome(
        send=[(m.SHARE if last else m.OPERANDS)(m.Ciphertexts(pages=sent))],
        keep=Held(lanes=kept, seed=seed, drift=drifts),
    )


def _evaluators_shares(ctx: StepContext) -> dict[int, Held]:
    return {0: ctx.state(share_inputs, Held)} | {part + 1: held for part, held in ctx.states(multiply_shares, Held)}


def _cross_terms(
    context: bfv.Context, theirs: Sequence[bfv.Ciphertext], left: bfv.Slots, right: bfv.Slots
) -> Iterator[bfv.Ciphertext]:
    """Yields the encrypted product, less the term that multiplies the key server's two shares by each other."""
    half = len(theirs) // 2
    for their_left, their_right, x, y in zip(theirs[:half], theirs[half:], cut(left), cut(right), strict=True):
        x[:CHECKS] = y[:CHECKS] = 1  # So that a damaged ciphertext shows in them.
        crossed = context.add(context.multiply_plain(their_left, y), context.multiply_plain(their_right, x))
        x[:CHECKS] = 0
        yield context.add_plain(crossed, x * y % context.prime)


@step(
    EVALUATOR,
    Status.EVALUATING,
    needs={m.COMMON_KEY: Need.ONE, m.OPERANDS: Need.ONE},
    after=(share_inputs,),
    emits=(m.MASKED_VALUES,),
    per=Per.STAGE,
    parts=lambda terms: range(schedule_of(terms).stages),
)
def multiply_shares(ctx: StepContext) -> Outcome:
    schedule, stage, held = schedule_of(ctx.scope), ctx.part, _evaluators_shares(ctx)
    counts = [2 * pages_for(lane.layer(stage).nodes) for lane in schedule.by_lane]
    blobs = iter(exactly(sum(counts), ctx.one(m.OPERANDS).pages))
    sent: list[bytes] = []
    kept = []
    lanes = zip(schedule.by_lane, schedule.contexts, ctx.one(m.COMMON_KEY).load(schedule), strict=True)
    for number, (lane, context, key) in enumerate(lanes):
        theirs = [context.load_ciphertext(next(blobs), key) for _ in range(counts[number])]
        products = _cross_terms(context, theirs, *Shares(lane, number, context, True, held).operands(lane.layer(stage)))
        kept.append(pack(_mask(context, key, lane.layer(stage), products, sent)))
    message = m.MaskedValues(pages=sent, counted=ctx.progress.counted)
    return Outcome(send=[m.MASKED_VALUES(message, part=stage + 1)], keep=Held(lanes=kept, seed=held[0].seed))


def rejoin(ctx: StepContext, common: Sequence[bfv.PublicKey]) -> Iterator[tuple[bfv.Ciphertext, bfv.Slots]]:
    """Yields each page of the result, as the key server's encrypted share and the evaluator's plain share."""
    schedule, held = schedule_of(ctx.scope), _evaluators_shares(ctx)
    lanes = enumerate(zip(schedule.by_lane, schedule.contexts, strict=True))
    own = (
        x for number, (lane, context) in lanes for x in cut(Shares(lane, number, context, True, held).of(lane.roots))
    )
    for (page, blob), share in zip(schedule.each(ctx.one(m.SHARE).pages), own, strict=True):
        yield page.context.load_ciphertext(blob, common[page.lane]), share
