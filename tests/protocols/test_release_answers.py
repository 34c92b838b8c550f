"""The release step's circuit against the oracles: it gives SQL's answer, less what the rules withhold."""

from collections import Counter
from dataclasses import replace
from datetime import date
from fractions import Fraction

import pytest

from cipherpool_core.errors import LimitError, StudyError
from cipherpool_core.plan.expr.expression import Refusal
from oracle import cases
from oracle.products import joined_case
from oracle.studies import pooled_case
from oracle.withholding import safe_case
from plan.pooling import COLUMNS
from support.circuits import released


def floats(rows):
    """A ratio is as exact as the SDK gives it."""
    return [[float(cell) if isinstance(cell, Fraction) else cell for cell in row] for row in rows]


@pytest.mark.parametrize(("draw", "count"), [(pooled_case, 60), (joined_case, 15)])
@pytest.mark.lengthy
def test_random_queries_under_answer_agree_with_the_oracle(draw, count):
    answered = 0
    for case in cases(3, count, draw):
        case = replace(case, study=case.study | {"privacy": {"reveal": "answer"}})
        try:
            answer = released(case.study, case.rows, most_bytes=20_000_000)
        except (LimitError, Refusal, StudyError):
            continue
        case.check(answer.columns, floats(answer.rows))
        answered += 1
    assert answered > count * 0.6


@pytest.mark.lengthy
def test_random_queries_under_safe_agree_with_the_rules_applied_to_the_rows():
    seen = Counter()
    for case in cases(0, 120, safe_case):
        answer = released(case.study, case.rows)
        case.check(answer.columns, answer.rows)
        everything = released(case.study | {"privacy": {"reveal": "totals"}}, case.rows).rows
        kind = len(case.study["tables"]), "min_group" in case.study["privacy"]
        seen[kind, "some are withheld"] += 0 < len(answer.rows) < len(everything)
        seen[kind, "whole"] += bool(answer.rows) and answer.rows == everything
        seen["NULL"] += sum(row.count(None) for row in answer.rows) > sum(row.count(None) for row in everything)
    assert min(seen.values()) >= 1


PEOPLE = [
    {"age": 30, "chol": 200, "oldpeak": "-1.5", "island": "Dream", "seen": date(2026, 3, 8), "sex": 0},
    {"age": 34, "chol": 100, "oldpeak": "-0.5", "island": "anvers", "seen": date(2026, 8, 19), "sex": 0},
    {"age": 38, "chol": None, "oldpeak": "-3", "island": "Dream", "seen": date(2026, 5, 1), "sex": 0},
]
FORMULAS = {
    "AVG(age) + 2 * STDDEV(age)": 42,
    "FLOOR(STDDEV(age) / 3 + 2.0 / 3)": 2,
    "STDDEV(age) / AVG(oldpeak)": Fraction(-12, 5),
    "SUM(age) / SUM(chol)": Fraction(102, 300),
    "CORR(age, chol) = -1": True,
    "ROUND(AVG(age) + 1, -1)": 40,
    "CEILING(AVG(oldpeak))": -1,
    "FLOOR(AVG(oldpeak))": -2,
    "SUM(oldpeak) % 2": -1,
    "WIDTH_BUCKET(AVG(age), 0, 100, 10)": 4,
    "GREATEST(MIN(age), NULLIF(MAX(age), 38), COUNT(*))": 30,
    "COALESCE(SUM(age) FILTER (WHERE sex = 1), -1)": -1,
    "CASE WHEN MEDIAN(chol) IN (150, 7) THEN MAX(island) ELSE 'none' END": "anvers",
    "MIN(age) > 30 OR MAX(chol) FILTER (WHERE sex = 1) > 0": None,
    "DATE_TRUNC('quarter', MAX(seen))": date(2026, 7, 1),
    "DATE_TRUNC('week', MIN(seen))": date(2026, 3, 2),
    "EXTRACT(dow FROM MAX(seen)) * 100 + EXTRACT(day FROM MAX(seen))": 319,
    "MAX(seen) - MIN(seen)": 164,
    "ARG_MIN(island, chol)": "anvers",
    "COUNT(DISTINCT island)": 2,
    "TRUNC(STDDEV(age) / 40, 1)": Fraction(1, 10),
}


def test_formulas_over_aggregates_are_worked_out_in_the_circuit():
    query = f"SELECT {', '.join(FORMULAS)} FROM t ORDER BY SUM(chol * age)"
    data = {"name": "n", "parties": ["north"], "tables": {"t": {"max_rows": 9, "columns": COLUMNS}}, "query": query}
    (row,) = released(data | {"privacy": {"reveal": "answer"}}, {"north": PEOPLE}).rows
    assert dict(zip(FORMULAS, row, strict=True)) == FORMULAS


def test_equal_deviations_are_equal_in_a_sum_whatever_their_counts():
    rows = [{"age": age, "sex": int(copy > 0)} for copy in range(6) for age in (0, 1, 2)]
    query = "SELECT sex FROM t GROUP BY sex ORDER BY AVG(age) + STDDEV_POP(age) {} LIMIT 1"
    data = {"name": "n", "parties": ["north"], "tables": {"t": {"max_rows": 20, "columns": COLUMNS}}}
    for way in ("ASC", "DESC"):
        assert released(data | {"query": query.format(way)}, {"north": rows}).rows == ((0,),)


@pytest.mark.parametrize(
    "select",
    [
        "SUM(x * f * g)",
        "SUM(x * h * (2 - h))",
        "SUM(x * f), SUM(x * e)",
        "COVAR_POP(x, f), COVAR_POP(x, e)",
        "COUNT(*), SUM(0 * y + 1)",
    ],
)
def test_min_group_withholds_a_group_in_which_a_product_singles_out_a_row(select):
    columns = {name: {"type": "integer", "min": 0, "max": {"x": 99, "h": 2}.get(name, 1)} for name in "xyefgh"}
    data = {"name": "n", "parties": ["north"], "recipients": ["analyst"], "tables": {"t": {"columns": columns}}}
    data |= {"query": f"SELECT {select} FROM t", "privacy": {"min_group": 5}}
    others = [{"x": x, "y": 1, "e": x % 2, "f": x % 2, "g": 1 - x % 2, "h": x % 2 * 2} for x in range(10, 30)]
    alone = {"x": 77, "e": 0, "f": 1, "g": 1, "h": 1}
    assert released(data, {"north": [*others, alone]}).rows == ()
    assert len(released(data, {"north": [*others, *[alone] * 5]}).rows) == 1


@pytest.mark.lengthy
def test_a_subtraction_is_found_after_hundreds_of_others():
    wide = ", ".join(f"STDDEV(chol) FILTER (WHERE chol >= {least})" for least in range(19))
    query = f"SELECT {wide}, SUM(age), SUM(age) FILTER (WHERE age <> 77) FROM t"
    data = {"name": "n", "parties": ["north"], "recipients": ["analyst"], "tables": {"t": {"columns": COLUMNS}}}
    (row,) = released(data | {"query": query}, {"north": [{"age": age, "chol": 50} for age in (1, 1, 1, 77)]}).rows
    assert row[-2:] == (80, None)
