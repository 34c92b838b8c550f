"""The messages of the release step, in order: the key server's offer, the evaluator's choices, the garbled tables, and
each server's share of the output.

The key server's offset serves one study, whose log takes one message of choices and one of tables. A step's randomness
is committed together with what it sends, so a server that restarts sends the same bytes again.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from cipherpool_core import _native
from cipherpool_core.crypto import pads
from cipherpool_core.crypto.garbling import Gates, Wired, shares_of
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.crypto.pads import Residues, Secret
from cipherpool_core.errors import VerificationError
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares import samples, totals
from cipherpool_core.protocols.shares.keys import KEYED, common_seed, draw_common_seed
from cipherpool_core.protocols.shares.layout import Unopened
from cipherpool_core.protocols.shares.release import circuit, inputs
from cipherpool_core.protocols.shares.release.rehearsal import blank, most_for_a_party
from cipherpool_core.protocols.shares.uploads import POOLED_PIECES, uploads
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


class _Chosen(Record):
    """What the evaluator keeps. Its shares are no longer needed, since they are in the labels that it has chosen."""

    secret: Bytes32
    count: int
    circuit: Bytes32
    checks: list[int]
    size: int
    labels: bytes


def _transfer(ctx: StepContext, secret: bytes) -> _native.Transfer:
    return _native.Transfer(secret, digest("shares-transfer", ctx.scope.id))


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


def _rehearse(ctx: StepContext, own: inputs.Inputs) -> tuple[np.typing.NDArray[np.uint8], bytes]:
    """Returns the evaluator's input bits, and a digest of the circuit and of the contributions that it is for."""
    circuit.build(ctx.scope.plan, gates := Gates(), False, own)
    counted = totals.counted_digest(ctx.progress.counted)
    return np.concatenate(gates.choices), digest("shares-circuit", gates.shape.digest(), counted)


def _opening(ctx: StepContext, outputs: circuit.Outputs, checks: list[int], labels: bytes) -> Draft:
    bits, counted = np.packbits(shares_of(outputs.rows)).tobytes(), totals.counted_digest(ctx.progress.counted)
    return m.OPENING(m.Opening(counted=counted, checks=checks, formats=list(outputs.formats), bits=bits, labels=labels))


@contextmanager
def _from(sender: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise VerificationError(f"The {sender} did not follow the release step: {error}.") from None


@step(KEYSERVER, Status.COLLECTING, emits=(m.TRANSFER_OFFER,))
def offer_transfers(ctx: StepContext) -> Outcome:
    secret = Secret(value=secrets.token_bytes(32))
    return Outcome(send=[m.TRANSFER_OFFER(m.TransferOffer(keys=_transfer(ctx, secret.value).offer()))], keep=secret)


@step(
    EVALUATOR,
    Status.EVALUATING,
    {m.TRANSFER_OFFER: Need.ONE, m.CONTRIBUTION: Need.QUORUM, m.VALUES: POOLED_PIECES},
    (draw_common_seed, *totals.AT_EVALUATOR.computing),
    (m.CHOICES,),
)
def choose_labels(ctx: StepContext) -> Outcome:
    (own, checks), secret = _own_inputs(ctx, totals.AT_EVALUATOR), secrets.token_bytes(32)
    bits, shape = _rehearse(ctx, own)
    with _from("key server"):
        packed = np.packbits(bits, bitorder="little").tobytes()
        columns = _transfer(ctx, secret).choose(ctx.one(m.TRANSFER_OFFER).keys, packed, len(bits))
    labels = b"" if own.labels is None else own.labels.tobytes()
    kept = _Chosen(secret=secret, count=len(bits), circuit=shape, checks=checks, size=own.size, labels=labels)
    return Outcome(send=[m.CHOICES(m.Choices(circuit=shape, columns=columns))], keep=kept)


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
    (own, checks), secret = _own_inputs(ctx, totals.AT_KEYSERVER), ctx.state(offer_transfers, Secret).value
    (bits, shape), choices, transfer = _rehearse(ctx, own), ctx.one(m.CHOICES), _transfer(ctx, secret)
    if choices.circuit != shape:
        raise VerificationError(
            "The two servers have built different circuits, or for different contributions.",
            "Have them run the same release, and propose the study again.",
        )
    with _from("evaluator"):
        labels = transfer.labels(choices.columns, len(bits))
    salt = digest("shares-salt", secret)[:16]
    gates = Wired(_native.Gates.garbler(salt, transfer.offset()), labels, transfer.offset())
    outputs = circuit.build(ctx.scope.plan, gates, True, own)
    opening = _opening(ctx, outputs, checks, circuit.locked_labels(gates, outputs, own.labels))
    return Outcome(send=[m.TABLES(m.Tables(salt=salt, tables=gates.native.tables())), opening])


@step(
    EVALUATOR,
    Status.EVALUATING,
    {m.TRANSFER_OFFER: Need.ONE, m.TABLES: Need.ONE},
    (choose_labels,),
    (m.OPENING,),
    last=True,
)
def evaluate_circuit(ctx: StepContext) -> Outcome:
    kept, garbled = ctx.state(choose_labels, _Chosen), ctx.one(m.TABLES)
    zeros = blank(ctx.scope, kept.size)
    if _rehearse(ctx, zeros)[1] != kept.circuit:
        raise VerificationError(
            "The evaluator changed its release within the release step.", "Propose the study again."
        )
    with _from("key server"):
        labels = _transfer(ctx, kept.secret).chosen(ctx.one(m.TRANSFER_OFFER).keys, kept.count)
        gates = Wired(_native.Gates.evaluator(garbled.salt, garbled.tables), labels)
        outputs = circuit.build(ctx.scope.plan, gates, False, zeros)
        if gates.native.tables():
            raise ValueError("too many tables")
    texts = np.frombuffer(kept.labels, np.uint8).reshape(len(outputs.rows), -1) if kept.labels else None
    return Outcome(send=[_opening(ctx, outputs, kept.checks, circuit.locked_labels(gates, outputs, texts))])


STEPS = (offer_transfers, choose_labels, garble, evaluate_circuit)
