"""The property test for joins, comparisons, group minimums and stored tables, with no encryption."""

import itertools
import math
from collections import Counter

import pytest

from cipherpool_core.errors import StudyError
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.lower.stored import wires_of
from cipherpool_core.registry import admit
from cipherpool_core.study import Study
from cipherpool_core.subjects.table.admission import formulate
from oracle import cases
from oracle.products import joined_case, protected_case, stored_case
from plan.pooling import batches, totals

TOO_LARGE = ("too many operations", "multiplied out", "multiplies too much", "bits")


def answered(drawn, compile):
    """Each case that is within the limits, which most must be."""
    refused = 0
    for case in drawn:
        study = Study.from_data(case.study)
        try:
            compiled = compile(study)
        except StudyError as error:
            assert any(words in error.message for words in TOO_LARGE), f"{error} in {study.query}"  # noqa: PT017
            refused += 1
        else:
            yield case, study, compiled
    assert refused < len(drawn) / 4


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.lengthy
def test_random_joins_agree_with_the_oracle(seed):
    seen = Counter()
    for case, study, plan in answered(list(cases(seed, 50, joined_case)), compile_plan):
        answer = plan.decode(totals(study, plan, case.rows))
        case.check(answer.columns, answer.rows)
        if any(any(row) for row in answer.rows):
            compares = any(node.party and node.wire.bits for node in plan.program.nodes)
            seen.update(
                rows=bool(plan.listing), text=bool(plan.program.quotas), compares=compares, groups=len(plan.keys)
            )
    assert min(seen.values()) >= 2


@pytest.mark.lengthy
def test_random_group_minimums_agree_with_the_oracle():
    seen = Counter()
    for case, study, plan in answered(list(cases(0, 80, protected_case)), compile_plan):
        answer = plan.decode(totals(study, plan, case.rows))
        case.check(answer.columns, answer.rows)
        seen[bool(answer.rows)] += any(case.rows.values())
    assert min(seen[True], seen[False]) >= 10


def _wire(wire, row):
    code = row.get(wire.column)
    return {"present": 1, "value": code or 0, "valid": code is not None, "is": code == wire.code}[wire.form]


def test_random_questions_to_a_stored_table_agree_with_the_oracle():
    for case, study, terms in answered(list(cases(0, 150, stored_case)), admit):
        asked, (rows,) = formulate(terms), case.rows.values()
        plan, formulas = asked.plan, asked.formulas
        table = []
        for row in (row for batch in batches(study, rows) for row in batch.to_pylist()):
            wires = [_wire(wire, row) for wire in wires_of(study.tables["t"])]
            table.append(
                [
                    sum(k * math.prod(sum(sign * wires[at] for at, sign in x) for x in own) for k, own in formula.terms)
                    for formula in formulas
                ]
            )
            assert all(x.bounds.low <= cell <= x.bounds.high for x, cell in zip(formulas, table[-1], strict=True))
        sums = [sum(row[at] for row in table) for at in range(len(formulas))]
        tested = [
            min(x, 1) if slot.zero_test else x for x, slot in zip(sums, itertools.cycle(plan.circuit.group_slots))
        ]
        answer = plan.decode([cell for row in table for cell in row] if plan.listing else tested)
        case.check(answer.columns, answer.rows)
