import pytest

from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.study import Study
from oracle import cases
from plan.pooling import totals


@pytest.mark.parametrize("seed", range(4))
def test_random_studies_agree_with_the_oracle(seed: int) -> None:
    largest = 0
    for case in cases(seed, 80):
        study = Study.from_data(case.study)
        plan = compile_plan(study)
        added = totals(study, plan, case.rows)
        answer = plan.decode(added)
        case.check(answer.columns, answer.rows)
        assert len(plan.revealed()) == len(plan.circuit.group_slots)
        largest = max(largest, *map(abs, added))
    assert largest > 2**127


def test_the_oracle_notices_an_answer_that_is_off_by_one() -> None:
    case = next(case for case in cases(0, 80) if case.expected and type(case.expected[0][-1]) is int)
    first, *rest = case.expected
    case.check(case.columns, case.expected)
    with pytest.raises(AssertionError):
        case.check(case.columns, [(*first[:-1], first[-1] + 1), *rest])
