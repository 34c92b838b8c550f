"""Garbles and evaluates a circuit in one process, with no messages, so that a test can afford hundreds of them."""

import numpy as np

from cipherpool_core import _native
from cipherpool_core.crypto.garbling import Gates, Wired, shares_of
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.protocols.shares.layout import Staged, Unopened
from cipherpool_core.protocols.shares.messages import Opening
from cipherpool_core.protocols.shares.release import circuit, inputs
from cipherpool_core.protocols.shares.release.reading import answer_of
from cipherpool_core.study import Study
from plan.pooling import interpret, prepared, totals

RANDOM = np.random.default_rng(0)


def both_sides(build, most_bytes=10**9):
    """Returns what `build(gates, leads)` gives at the garbler and at the evaluator."""
    build(rehearsal := Gates(most_bytes), False)
    choices, offset = np.concatenate(rehearsal.choices), b"\1" + RANDOM.bytes(15)
    labels = np.frombuffer(RANDOM.bytes(16 * len(choices)), np.uint64).reshape(-1, 2)
    chosen = labels ^ choices[:, None] * np.frombuffer(offset, np.uint64)
    garbler = Wired(_native.Gates.garbler(bytes(16), offset), bytearray(labels), offset)
    first, tables = build(garbler, True), garbler.native.tables()
    assert len(tables) + 16 * len(choices) == rehearsal.traffic
    return first, build(Wired(_native.Gates.evaluator(bytes(16), tables), bytearray(chosen)), False)


def _split(values, prime):
    pad = RANDOM.integers(0, prime, len(values))
    return {True: pad, False: ((np.array(values, object) - pad) % prime).astype(np.int64)}


def released(data, rows, most_bytes=10**9):
    """The answer to a study under `shares`, from each party's rows. A join's products are made in the clear."""
    study = Study.from_data(data)
    plan = compile_plan(study, garbles=True)
    if not plan.garbled:
        return plan.decode(totals(study, plan, rows))
    tables = {party: prepared(study, plan, party, own) for party, own in rows.items()}
    if plan.program:
        layout, values = Staged(plan, plan.program), interpret(plan.program, tables)
        lanes = [
            {x.node: _split(own, p) for x, own in zip(plan.program.outputs, values, strict=True)} for p in layout.primes
        ]
        sides = {
            x: inputs.joined(plan, layout, [{n: own[x] for n, own in lane.items()} for lane in lanes])
            for x in (True, False)
        }
    else:
        layout = Unopened(plan, plan.garbled)
        split = {party: list(map(_split, layout.residues(x.vector), layout.primes)) for party, x in tables.items()}
        uploads = {
            x: [(party, [lane[x][:, None] for lane in own]) for party, own in split.items()] for x in (True, False)
        }
        sides = {x: inputs.pooled(plan, layout, own) for x, own in uploads.items()}
    outputs = both_sides(lambda gates, leads: circuit.build(plan, gates, leads, sides[leads]), most_bytes)
    fixed = {"counted": bytes(32), "checks": [0] * 5}
    return answer_of(
        plan, *(Opening(**fixed, formats=x.formats, bits=np.packbits(shares_of(x.rows)).tobytes()) for x in outputs)
    )
