"""The evaluator's steps: 5, 6 and 8 of the paper. Each round of AES is a job, so a crash repeats only one."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.prefhe.layout import exactly
from cipherpool_core.protocols.prefhe.messages import Ciphertexts
from cipherpool_core.protocols.prefhe_aes import messages as m
from cipherpool_core.protocols.prefhe_aes.characters import ROUNDS
from cipherpool_core.protocols.prefhe_aes.circuit import Circuit, Vector
from cipherpool_core.protocols.prefhe_aes.encoding import LastRound, Sums
from cipherpool_core.protocols.prefhe_aes.messages import context_of, parameters_of
from cipherpool_core.record import Record
from cipherpool_core.runtime.kind import Draft, Note
from cipherpool_core.runtime.lifecycles.rounds import PROGRESS
from cipherpool_core.runtime.need import Need, Needs
from cipherpool_core.runtime.roles import EVALUATOR, Per, Status
from cipherpool_core.runtime.step import Outcome, Step, StepContext, step

_RECIPIENTS_KEYS: Needs = {
    m.RECIPIENT_KEY: Need.EACH,
    m.REENCRYPTION_KEY: m.AllParts.numbering(lambda terms: len(terms.study.recipients)),
}
_KEYS: Needs = {
    m.COMMON_KEY: Need.ONE,
    m.EVALUATION_KEY: m.AllParts.numbering(m.evaluation_keys),
    m.ENROLMENT: Need.EACH,
}


class Work(Record):
    states: list[bytes]
    """The encrypted AES state of each batch."""

    uploads: dict[str, m.Upload]


class Bench:
    """The context, keys and circuit that one job of the evaluator works with."""

    def __init__(self, ctx: StepContext) -> None:
        self.ctx, self.encoding = ctx, parameters_of(ctx.scope).encoding
        self.context = context_of(ctx)
        self.common = self.context.load_public_key(ctx.one(m.COMMON_KEY).blob)
        # Sums need no product after AES, and so have a tower to spare.
        unused = self.context.suite.tower_bits * isinstance(self.encoding, Sums)
        self.circuit = Circuit(self.context, self.encoding.grid, unused)
        if self.context.installed != (wanted := ctx.digests[m.EVALUATION_KEY.name]):
            self.context.forget_keys()
            for part, name in enumerate(self.encoding.grid.keys):
                self.context.install_key(name, ctx.cited(m.EVALUATION_KEY, part).blob, self.common)
            self.context.installed = wanted

    def round_keys(self, round: int) -> Iterator[Vector]:
        """Yields the encrypted key of this AES round for each batch."""
        grid, packing = self.encoding.grid, self.encoding.packing

        def enrolled(party: str) -> tuple[int, Vector]:
            with blame(f"enrolment of {party}"):
                pages = exactly(grid.enrolled_vectors, self.ctx.all(m.ENROLMENT)[party].pages)
                return packing.last_place(party), self.context.load_fresh(pages[round // grid.blocks], self.common)

        @cache
        def shared_by(parties: tuple[str, ...]) -> Vector:
            return self.circuit.round_key(round, map(enrolled, parties), packing.run)

        return (shared_by(tuple(run.party for run in runs)) for runs in packing.batches)

    def begin(self, uploads: dict[str, m.Upload]) -> Iterator[Vector]:
        packing, counters = self.encoding.packing, {}
        for party, upload in uploads.items():
            if len(upload.ciphertext) != packing.lengths[party]:
                raise VerificationError(f"The contribution from {party} has the wrong length.")
            if upload.commitment != self.ctx.all(m.ENROLMENT)[party].commitment:
                raise VerificationError(f"{party} encrypted under another AES key than the one that it enrolled.")
            blocks = b"".join(upload.nonce + at.to_bytes(4, "big") for at in range(-(-len(upload.ciphertext) // 16)))
            counters[party] = np.frombuffer(blocks, np.uint8).reshape(-1, 16).astype(np.int64)
        for batch, key in enumerate(self.round_keys(0)):
            yield self.circuit.begin(key, packing.arrange(batch, counters, 0))

    def resume(self, before: Step) -> tuple[list[Vector], dict[str, m.Upload]]:
        work = self.ctx.state(before, Work)
        return [self.context.load_own(blob, self.common) for blob in work.states], work.uploads


def _aes_round(round: int, before: Step | None, ctx: StepContext) -> Outcome:
    bench, uploads = Bench(ctx), {} if before else dict(ctx.all(m.CONTRIBUTION))
    states, uploads = bench.resume(before) if before else (list(bench.begin(uploads)), uploads)
    done = [bfv.dump(bench.circuit.round(round, *pair)) for pair in zip(states, bench.round_keys(round), strict=True)]
    return Outcome([PROGRESS(Note(), part=round)], keep=Work(states=done, uploads=uploads))


def _chain() -> list[Step]:
    chain: list[Step] = []
    for round in range(1, ROUNDS):
        run, after = partial(_aes_round, round, chain[-1] if chain else None), tuple(chain[-1:])
        needs = _KEYS if chain else {**_KEYS, m.CONTRIBUTION: Need.QUORUM}
        name = f"aes_round_{round}"
        chain.append(Step(name, EVALUATOR, Status.COLLECTING, run, needs, after, (PROGRESS,), Per.ROUND, heavy=True))
    return chain


AES_ROUNDS = _chain()


def _reencrypted(bench: Bench, pages: Sequence[Vector]) -> Iterator[Draft]:
    """Yields the result re-encrypted to each recipient. Flooding comes last, to cover the re-encryption noise too."""
    ctx, context = bench.ctx, bench.context
    for part, name in enumerate(ctx.scope.study.recipients):
        target = context.load_public_key(ctx.all(m.RECIPIENT_KEY)[name].blob)
        rekey = context.load_rekey(ctx.cited(m.REENCRYPTION_KEY, part).blob, target)
        theirs = (context.shrink(context.flood(context.reencrypt(page, rekey), target)) for page in pages)
        yield m.RESULT(Ciphertexts(pages=list(map(bfv.dump, theirs))), name)


@step(
    EVALUATOR, Status.COLLECTING, {**_KEYS, **_RECIPIENTS_KEYS}, (AES_ROUNDS[-1],),
    (m.MASK, m.MASKED_RESULT, m.RESULT), Per.ROUND, when=lambda terms: True, heavy=True,
)  # fmt: skip
def aes_round_10(ctx: StepContext) -> Outcome:
    """Finishes AES, evaluates the plan and masks every slot. Recipients get only each output's sum of masks."""
    bench = Bench(ctx)
    context, encoding, (states, uploads) = bench.context, bench.encoding, bench.resume(AES_ROUNDS[-1])
    last = LastRound(bench.circuit, encoding.packing, states, list(bench.round_keys(ROUNDS)))
    pages, addends = encoding.evaluate(last, {party: upload.ciphertext for party, upload in uploads.items()})
    masks = [context.uniform(encoding.grid.ring) for _ in pages]
    pages, mask = list(map(context.add_plain, pages, masks)), encoding.add_up(masks)
    mask[: encoding.outputs] -= addends
    sums = m.OutputSums.of(ctx, mask % context.prime)
    if m.RESULT.used(ctx.scope):
        return Outcome([m.MASK(sums), *_reencrypted(bench, pages)])
    shrunk = [bfv.dump(context.shrink(context.flood(page, bench.common))) for page in pages]
    return Outcome([m.MASK(sums), m.MASKED_RESULT(m.MaskedResult(pages=shrunk, inputs=sums.inputs))])


@step(EVALUATOR, Status.EVALUATING, after=(aes_round_10,), last=True)
def end_series(ctx: StepContext) -> Outcome:
    return Outcome()
