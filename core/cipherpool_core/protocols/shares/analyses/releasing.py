"""The servers' steps for the circuit of a study's analyses, and the steps that end their parts."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from cipherpool_core.crypto.garbling import Labels, shares_of
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.pads import Secret
from cipherpool_core.protocols.shares import yao
from cipherpool_core.protocols.shares.analyses import circuit, uploads
from cipherpool_core.protocols.shares.analyses import messages as m
from cipherpool_core.protocols.shares.analyses.admission import check_size
from cipherpool_core.protocols.shares.analyses.layout import Inputs
from cipherpool_core.protocols.shares.keys import KEYED
from cipherpool_core.protocols.shares.messages import Shown
from cipherpool_core.protocols.shares.totals import counted_digest
from cipherpool_core.record import Bytes32
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.lifecycles.iterated import CONCLUDED
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, Status
from cipherpool_core.runtime.step import Outcome, Step, StepContext, step


class _Chosen(yao.Chosen):
    inputs: Bytes32
    samples: list[int]


def _building(ctx: StepContext, inputs: Inputs) -> yao.Build[circuit.Outputs]:
    return partial(circuit.build, ctx.scope.analyses, inputs=inputs)


def _sample_rows(ctx: StepContext) -> list[int]:
    return list(map(sum, zip(*(x.samples for x in ctx.all(m.CONTRIBUTION).values()), strict=True)))


def _circuit(ctx: StepContext) -> tuple[yao.Build[circuit.Outputs], bytes]:
    """Returns the circuit on this server's shares, and a digest of the very messages that they came from."""
    shares = uploads.shares_of(ctx)
    if rows := _sample_rows(ctx):
        check_size(ctx.scope, rows, MAX_MESSAGE)
    signed = digest("analyses-inputs", *(x for pair in sorted(ctx.digests[m.CONTRIBUTION.name].items()) for x in pair))
    return _building(ctx, m.layout_of(ctx.scope).inputs(shares)), signed


def _packed(parts: Sequence[Labels]) -> bytes:
    return np.packbits(np.concatenate([np.zeros(0, np.uint8), *map(shares_of, parts)])).tobytes()


def _openings(ctx: StepContext, outputs: circuit.Outputs) -> Iterator[Draft]:
    tables = [Shown(formats=list(formats), bits=_packed([rows])) for rows, formats in outputs.tables]
    flags, counts = _packed(outputs.flags), _packed(outputs.counts)
    yield m.OPENING(m.Opening(counted=counted_digest(ctx.progress.counted), tables=tables, flags=flags, counts=counts))
    for party in ctx.progress.counted if outputs.cleared else ():
        yield m.VERDICT(m.Bits(bits=_packed(outputs.cleared)), party)


@step(KEYSERVER, Status.COLLECTING, emits=(m.TRANSFER_OFFER,))
def offer_transfers(ctx: StepContext) -> Outcome:
    offer, secret = yao.offer(ctx)
    return Outcome(send=[m.TRANSFER_OFFER(offer)], keep=secret)


@step(EVALUATOR, Status.EVALUATING, {m.TRANSFER_OFFER: Need.ONE, m.CONTRIBUTION: Need.QUORUM}, emits=(m.CHOICES,))
def choose_labels(ctx: StepContext) -> Outcome:
    build, inputs = _circuit(ctx)
    choices, chosen = yao.choose(ctx, build, inputs)
    return Outcome(send=[m.CHOICES(choices)], keep=_Chosen(**dict(chosen), inputs=inputs, samples=_sample_rows(ctx)))


@step(
    KEYSERVER,
    Status.EVALUATING,
    {m.CHOICES: Need.ONE, m.CONTRIBUTION: Need.QUORUM},
    (*KEYED, offer_transfers),
    (m.TABLES, m.OPENING, m.VERDICT),
    when=m.always,
)
def garble(ctx: StepContext) -> Outcome:
    tables, _, outputs = yao.garble(ctx, ctx.state(offer_transfers, Secret), *_circuit(ctx))
    return Outcome(send=[m.TABLES(tables), *_openings(ctx, outputs)])


@step(
    EVALUATOR,
    Status.EVALUATING,
    {m.TRANSFER_OFFER: Need.ONE, m.TABLES: Need.ONE},
    (choose_labels,),
    (m.OPENING, m.VERDICT),
    when=m.always,
)
def evaluate_circuit(ctx: StepContext) -> Outcome:
    kept = ctx.state(choose_labels, _Chosen)
    _, outputs = yao.evaluate(ctx, kept, _building(ctx, m.layout_of(ctx.scope).blank(kept.samples)), kept.inputs)
    return Outcome(send=list(_openings(ctx, outputs)))


def _finishing(before: Step) -> Step:
    """Returns the step with which a server destroys what it kept, once no party needs another round."""
    concluded = Need(lambda at: uploads.FROM_COUNTED.select(at) if m.has_rounds(at.scope) else [])
    name, needs = f"{before.role}_finish", {CONCLUDED: concluded}
    return Step(name, before.role, Status.EVALUATING, lambda ctx: Outcome(), needs, (before,), last=True)


STEPS = (offer_transfers, choose_labels, garble, evaluate_circuit, _finishing(garble), _finishing(evaluate_circuit))
