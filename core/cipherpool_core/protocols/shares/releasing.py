"""The messages of the release step, in order: the key server's offer, the evaluator's choices, the garbled tables, and
each server's share of the output.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from cipherpool_core.crypto import pads
from cipherpool_core.crypto.garbling import shares_of
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.crypto.pads import Residues, Secret
from cipherpool_core.errors import VerificationError
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares import samples, totals, yao
from cipherpool_core.protocols.shares.keys import KEYED, common_seed, draw_common_seed
from cipherpool_core.protocols.shares.layout import Unopened
from cipherpool_core.protocols.shares.release import circuit, inputs
from cipherpool_core.protocols.shares.release.rehearsal import blank, most_for_a_party
from cipherpool_core.protocols.shares.uploads import POOLED_PIECES, uploads
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


class _Chosen(yao.Chosen):
    checks: list[int]
    size: int
    labels: bytes


def _own_inputs(ctx: StepContext, server: totals.Server) -> tuple[inputs.Inputs, list[int]]:
    """Returns the server's shares of the totals, and of the check values."""
    layout, plan = m.layout_of(ctx.scope), ctx.scope.plan
    if not isinstance(layout, Unopened):
        held = server.latest(ctx)
        seed = digest("labels", common_seed(ctx)) if plan.labels else b""
        order = pads.permutation(seed, len(held.labels) // plan.labels.width) if plan.labels else None
        return inputs.joined(plan, m.staged(ctx.scope), totals.outputs_of(ctx, held), held.labels, order), held.checks
    checks = np.zeros(CHECKS, np.int64)

    def each() -> Iterator[tuple[str, Sequence[Residues]]]:
        for upload in uploads(ctx):
            share = upload.share()
            checks[:] = (checks + share.checks) % layout.primes[0]
            yield upload.party, share.lanes

    return inputs.pooled(plan, layout, each(), _own_samples(ctx)), checks.tolist()


def _own_samples(ctx: StepContext) -> bytes:
    if not ctx.scope.plan.samples:
        return b""
    found, most = uploads(ctx), samples.padded(most_for_a_party(ctx.scope))
    for upload in found:
        if not 0 < upload.signed.samples <= most:
            raise VerificationError(
                f"The contribution from {upload.party} does not have a number of rows that is allowed."
            )
    return b"".join(upload.bits(upload.signed.samples * samples.row_bytes(ctx.scope.plan)) for upload in found)


def _circuit(ctx: StepContext, own: inputs.Inputs) -> tuple[yao.Build[circuit.Outputs], bytes]:
    return partial(circuit.build, ctx.scope.plan, inputs=own), totals.counted_digest(ctx.progress.counted)


def _opening(ctx: StepContext, outputs: circuit.Outputs, checks: list[int], labels: bytes) -> Draft:
    bits, counted = np.packbits(shares_of(outputs.rows)).tobytes(), totals.counted_digest(ctx.progress.counted)
    return m.OPENING(m.Opening(counted=counted, checks=checks, formats=list(outputs.formats), bits=bits, labels=labels))


@step(KEYSERVER, Status.COLLECTING, emits=(m.TRANSFER_OFFER,))
def offer_transfers(ctx: StepContext) -> Outcome:
    offer, secret = yao.offer(ctx)
    return Outcome(send=[m.TRANSFER_OFFER(offer)], keep=secret)


@step(
    EVALUATOR,
    Status.EVALUATING,
    {m.TRANSFER_OFFER: Need.ONE, m.CONTRIBUTION: Need.QUORUM, m.VALUES: POOLED_PIECES},
    (draw_common_seed, *totals.AT_EVALUATOR.computing),
    (m.CHOICES,),
)
def choose_labels(ctx: StepContext) -> Outcome:
    own, checks = _own_inputs(ctx, totals.AT_EVALUATOR)
    choices, chosen = yao.choose(ctx, *_circuit(ctx, own))
    labels = b"" if own.labels is None else own.labels.tobytes()
    return Outcome(send=[m.CHOICES(choices)], keep=_Chosen(**dict(chosen), checks=checks, size=own.size, labels=labels))


@step(
    KEYSERVER,
    Status.EVALUATING,
    {m.CHOICES: Need.ONE, m.CONTRIBUTION: Need.QUORUM, m.COMMON_SEED: Need.ONE},
    (*KEYED, offer_transfers, *totals.AT_KEYSERVER.computing),
    (m.TABLES, m.OPENING),
    when=m.is_garbled,
    last=True,
)
def garble(ctx: StepContext) -> Outcome:
    own, checks = _own_inputs(ctx, totals.AT_KEYSERVER)
    tables, gates, outputs = yao.garble(ctx, ctx.state(offer_transfers, Secret), *_circuit(ctx, own))
    opening = _opening(ctx, outputs, checks, circuit.locked_labels(gates, outputs, own.labels))
    return Outcome(send=[m.TABLES(tables), opening])


@step(
    EVALUATOR,
    Status.EVALUATING,
    {m.TRANSFER_OFFER: Need.ONE, m.TABLES: Need.ONE},
    (choose_labels,),
    (m.OPENING,),
    last=True,
)
def evaluate_circuit(ctx: StepContext) -> Outcome:
    kept = ctx.state(choose_labels, _Chosen)
    gates, outputs = yao.evaluate(ctx, kept, *_circuit(ctx, blank(ctx.scope, kept.size)))
    texts = np.frombuffer(kept.labels, np.uint8).reshape(len(outputs.rows), -1) if kept.labels else None
    return Outcome(send=[_opening(ctx, outputs, kept.checks, circuit.locked_labels(gates, outputs, texts))])


STEPS = (offer_transfers, choose_labels, garble, evaluate_circuit)
