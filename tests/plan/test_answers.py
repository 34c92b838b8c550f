from datetime import date
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pytest

from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.expr.answer import Answer
from plan.pooling import WIDEST, study_of, totals

ROWS: dict[str, list[dict[str, Any]]] = {
    "north": [
        {"age": 41, "chol": 200, "oldpeak": Decimal("-2.5"), "sex": 1, "island": "Dream", "big": WIDEST},
        {"age": 47, "oldpeak": Decimal("0.5"), "sex": 0, "island": "anvers", "big": -WIDEST},
    ],
    "east": [
        {"age": 63, "chol": 301, "sex": 1, "island": "Biscoe", "big": WIDEST, "Body Mass": 12},
        {"age": 9, "smoker": True, "seen": date(2026, 3, 1)},
    ],
}


def ask(query: str) -> Answer:
    study = study_of(query)
    plan = compile_plan(study)
    return plan.decode(totals(study, plan, ROWS))


@pytest.mark.parametrize(
    ("expression", "kind", "value"),
    [
        ("SUM(oldpeak)", "decimal", Decimal("-2.0")),
        ("SUM(age / 10)", "integer", 14),
        ("SUM(age / 8.0)", "decimal", Decimal("20.000")),
        ("SUM(oldpeak / 3)", "ratio", Fraction(-2, 3)),
        ("SUM(chol) / COUNT(*)", "ratio", Fraction(501, 4)),
        ("SUM(chol) / (COUNT(*) - 4)", "ratio", None),
        ("SUM(ROUND(oldpeak))", "integer", -2),
        ("SUM(ROUND(chol::numeric / NULLIF(age, 0), 2))", "decimal", Decimal("9.66")),
        ("AVG(chol)::numeric(9, 2)", "decimal", Decimal("250.50")),
        ("SUM(1 + age % 10 * 2)", "integer", 44),
        ("SUM(age - 100 % 7)", "integer", 152),
        ("VARIANCE(chol)", "ratio", Fraction(101**2, 2)),
        ('STDDEV("body mass")', "ratio", None),
        ("STDDEV(CASE age WHEN 41 THEN 1 WHEN 47 THEN 4 WHEN 63 THEN 7 END)", "ratio", Fraction(3)),
        ("SUM(big * big * big)", "integer", WIDEST**3),
        ("VARIANCE(big * ABS(big))", "ratio", Fraction(4 * WIDEST**4, 3)),
        ("SUM(big * 0.001)", "decimal", Decimal("9223372036854775.807")),
        ("SUM((sex = '1')::int)", "integer", 2),
        ("SUM((age NOT IN (41, NULL))::int)", "integer", 0),
        ("SUM((seen >= DATE '2026-03-01')::int)", "integer", 1),
        ("COUNT(*) > 3 AND NOT COUNT(chol) = 4", "boolean", True),
        ("CASE WHEN AVG(age) > 40 THEN 'old' ELSE 'young' END", "text", "young"),
        ("SUM(age::float / 8)", "decimal", Decimal("20.000")),
        ("SUM(POW(CEILING(oldpeak), 2))", "integer", 5),
        ("MEDIAN(age)", "decimal", Decimal("44.0")),
        ("MODE(sex)", "integer", 1),
        ("MAX(island)", "text", "anvers"),
        ("MAX(sex * 1e30)", "integer", 10**30),
        ("MIN(NULL::text)", "text", None),
        ("MIN(DATE_TRUNC('week', seen))", "date", date(2026, 2, 23)),
        ("MIN(INTERVAL '2' DAY + seen - INTERVAL '1 day')", "date", date(2026, 3, 2)),
        ("MIN(seen) - '2026-01-01'", "integer", 59),
        ("SET_UNION(oldpeak)", "set", (Decimal("-2.5"), Decimal("0.5"))),
        ("ARRAY_AGG(DISTINCT island ORDER BY island)", "set", ("Biscoe", "Dream", "anvers")),
        ("SET_INTERSECTION(sex)", "set", (1,)),
        ("SET_INTERSECTION(smoker)", "set", ()),
        ("SQRT(SUM(oldpeak))", "ratio", None),
    ],
)
def test_a_value_and_its_type(expression: str, kind: str, value: Any) -> None:
    answer = ask(f"SELECT {expression} FROM t")
    assert answer.kinds == (kind,)
    assert repr(answer.rows) == repr(((value,),))


def test_a_deviation_has_thirty_digits() -> None:
    ((deviation,),) = ask("SELECT STDDEV(chol) FROM t").rows
    assert abs(deviation**2 - Fraction(101**2, 2)) < Fraction(1, 10**30)


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("COUNT(*), SUM(age), AVG(age) FROM t WHERE age > 100", [(0, None, None)]),
        ("sex, COUNT(*) FROM t WHERE age > 100 GROUP BY sex", []),
        ("island, SUM(age) FROM t GROUP BY 1", [("Biscoe", 63), ("Dream", 41), ("anvers", 47), (None, 9)]),
        ("sex, SUM(age) FROM t GROUP BY sex ORDER BY sex DESC", [(None, 9), (1, 104), (0, 47)]),
        ("sex FROM t GROUP BY sex ORDER BY SUM(chol) NULLS FIRST, sex", [(0,), (None,), (1,)]),
        ("party, SUM(p.AGE) FROM T AS p GROUP BY p.party;", [("east", 72), ("north", 88)]),
        ("seen, COUNT(*) FROM t GROUP BY seen", [(date(2026, 3, 1), 1), (None, 3)]),
        # GROUP BY prefers the column to the alias, and ORDER BY the alias to the column.
        ("age / 40 AS age, COUNT(*) FROM t GROUP BY age", [(0, 1), (1, 1), (1, 1), (1, 1)]),
        ('age / 40 AS "Age", COUNT(*) FROM t GROUP BY "Age"', [(0, 1), (1, 3)]),
        ("-sex AS sex, COUNT(*) FROM t GROUP BY 1 ORDER BY sex", [(-1, 2), (0, 1), (None, 1)]),
        ("sex * SUM(age) FROM t GROUP BY sex", [(0,), (104,), (None,)]),
        ("sex FROM t GROUP BY sex HAVING MAX(age) > 10 LIMIT ALL", [(0,), (1,)]),
        ("sex FROM t GROUP BY sex ORDER BY MIN(age) FETCH FIRST ROW ONLY", [(None,)]),
        ("COUNT(*) FROM t HAVING COUNT(*) > 4", []),
    ],
)
def test_groups_and_their_order(query: str, rows: list[tuple[Any, ...]]) -> None:
    assert list(ask(f"SELECT {query}").rows) == rows


def test_headers_are_distinct_and_keep_their_case() -> None:
    answer = ask('SELECT sex, COUNT(*), AVG(chol), COUNT(1), SUM(age) AS "All Ages", 1 AS One FROM t GROUP BY 1')
    assert answer.columns == ("sex", "count", "avg_chol", "count_2", "All Ages", "One")


def test_a_fit_names_its_columns_after_its_variables() -> None:
    answer = ask("SELECT LEAST_SQUARES(chol, age) AS f, LEAST_SQUARES(age, sex, -sex), CORR(chol, age) FROM t")
    assert answer.columns[:6] == ("f_intercept", "f_age", "f_intercept_se", "f_age_se", "f_r2", "f_n")
    assert (answer.columns[7:9], answer.columns[-1]) == (("fit_sex", "fit_x2"), "corr_chol_age")
    slope = Fraction(101, 22)
    assert answer.rows == ((200 - 41 * slope, slope, None, None, 1, 2, *[None] * 7, 3, 1),)


def test_an_answer_prints_no_values() -> None:
    assert "501" not in repr(ask("SELECT SUM(chol) FROM t"))
