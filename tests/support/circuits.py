"""Garbles and evaluates a circuit in one process, with no messages, so that a test can afford hundreds of them."""

import numpy as np

from cipherpool_core import _native
from cipherpool_core.crypto.garbling import Gates, Wired, shares_of
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.protocols.shares import samples
from cipherpool_core.protocols.shares.layout import Staged, Unopened
from cipherpool_core.protocols.shares.messages import Opening
from cipherpool_core.protocols.shares.release import circuit, inputs
from cipherpool_core.protocols.shares.release.reading import answer_of
from cipherpool_core.study import Study
from plan.pooling import interpret, prepared, slots_of, totals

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


def _xor_split(data):
    pad = RANDOM.bytes(len(data))
    return {True: pad, False: (np.frombuffer(data, np.uint8) ^ np.frombuffer(pad, np.uint8)).tobytes()}


def _joined(plan, tables):
    layout, values = Staged(plan, plan.program), interpret(plan.program, tables)
    lanes = [
        {x.node: _split(own, p) for x, own in zip(plan.program.outputs, values, strict=True)} for p in layout.primes
    ]
    labels, order = [], None
    if plan.labels and plan.labels.holder:
        labels = tables[plan.labels.holder].keyed.labels
    elif plan.labels:
        known = {key: x for own in tables.values() for key, x in zip(own.keyed.keys, own.keyed.labels, strict=True)}
        labels = [known[key] for key in slots_of(tables)] + [bytes(plan.labels.width)] * (plan.join.slots - len(known))
    if plan.labels:
        order = RANDOM.permutation(len(labels))
    return {
        side: inputs.joined(plan, layout, [{node: own[side] for node, own in x.items()} for x in lanes], share, order)
        for side, share in _xor_split(b"".join(labels)).items()
    }


def _pooled(plan, tables):
    layout = Unopened(plan, plan.garbled)
    split = {party: list(map(_split, layout.residues(x.vector), layout.primes)) for party, x in tables.items()}
    rows = (
        samples.pack(plan, x.samples)[: (len(x.samples.groups) + 1) * samples.row_bytes(plan)]
        for x in tables.values()
        if x.samples
    )
    return {
        side: inputs.pooled(
            plan, layout, [(party, [x[side][:, None] for x in own]) for party, own in split.items()], share
        )
        for side, share in _xor_split(b"".join(rows)).items()
    }


def released(data, rows, most_bytes=10**9):
    """The answer to a study under `shares`, from each party's rows. A join's products are made in the clear."""
    study = Study.from_data(data)
    plan = compile_plan(study, garbles=True)
    if not plan.garbled:
        return plan.decode(totals(study, plan, rows))
    tables = {party: prepared(study, plan, party, own) for party, own in rows.items()}
    sides = (_joined if plan.program else _pooled)(plan, tables)

    def opening(gates, leads):
        outputs = circuit.build(plan, gates, leads, sides[leads])
        bits, labels = np.packbits(shares_of(outputs.rows)), circuit.locked_labels(gates, outputs, sides[leads].labels)
        return Opening(counted=bytes(32), checks=[0] * 5, formats=outputs.formats, bits=bits.tobytes(), labels=labels)

    return answer_of(plan, *both_sides(opening, most_bytes))
