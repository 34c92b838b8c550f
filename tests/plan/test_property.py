import re
from functools import cache

import pytest

from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.expr import dates
from cipherpool_core.plan.expr.aggregates import AGGREGATES, LEAST_SQUARES
from cipherpool_core.plan.expr.functions import FUNCTIONS
from cipherpool_core.study import Study
from oracle import cases
from oracle.clean_room import CHOICES
from plan.pooling import totals

SEEDS, COUNT = range(4), 100


@cache
def drawn(seed):
    return list(cases(seed, COUNT))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.lengthy
def test_random_studies_agree_with_the_oracle(seed: int) -> None:
    largest = 0
    for case in drawn(seed):
        study = Study.from_data(case.study)
        plan = compile_plan(study)
        added = totals(study, plan, case.rows)
        answer = plan.decode(added)
        case.check(answer.columns, answer.rows)
        assert len(plan.revealed()) == sum(len(getattr(block, "terms", ())) + 1 for block in plan.circuit.blocks)
        largest = max(largest, *map(abs, added))
    assert largest > 2**127


def test_the_random_studies_draw_every_aggregate_and_function() -> None:
    answered = [case for seed in SEEDS for case in drawn(seed) if case.expected and any(case.rows.values())]
    text = " ".join(case.study["query"] for case in answered)
    elsewhere = " ".join([*CHOICES["on text"], *CHOICES["of totals"]])
    assert {*AGGREGATES, LEAST_SQUARES, *FUNCTIONS} - set(re.findall(r"(\w+)\(", text + elsewhere)) == {
        "BTRIM",
        "CEILING",
        "POW",
    }
    phrases = ["FILTER", "COUNT(DISTINCT", "DESC)", "HAVING", "LIMIT", "FETCH", "INTERVAL", "DATE_PART", "::double"]
    phrases += [f"DATE_TRUNC('{unit}'" for unit in dates.UNITS] + [f"EXTRACT({field} " for field in dates.FIELDS]
    assert [phrase for phrase in phrases if phrase not in text] == []
    errors = {row[-3] is None for case in answered if "fit_n" in case.columns for row in case.expected}
    assert errors == {True, False}


def test_the_oracle_notices_an_answer_that_is_off_by_one() -> None:
    case = next(case for case in cases(0, 80) if case.expected and type(case.expected[0][-1]) is int)
    first, *rest = case.expected
    case.check(case.columns, case.expected)
    with pytest.raises(AssertionError):
        case.check(case.columns, [(*first[:-1], first[-1] + 1), *rest])
