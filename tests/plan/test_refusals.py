import pytest

from cipherpool_core.errors import StudyError
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.study import Study
from plan.pooling import plan_of

COUNT = "SELECT COUNT(*) FROM t"


def nested(template: str, core: str, times: int) -> str:
    for _ in range(times):
        core = template.format(core)
    return core


STATEMENTS = [
    ("DROP TABLE t", "a statement that starts with DROP"),
    ("WITH u AS (SELECT 1) SELECT COUNT(*) FROM u", "needs FROM"),
    ("WITH RECURSIVE u AS (SELECT age FROM t) SELECT COUNT(*) FROM u", "WITH RECURSIVE"),
    ("-- nothing", "the query is empty"),
    (f"{COUNT}; DROP TABLE t", "a second statement"),
    (f"{COUNT} JOIN u ON TRUE", "no table u"),
    (f"{COUNT}, t AS u", "JOIN"),
    (f"{COUNT} UNION {COUNT}", "UNION"),
    (f"{COUNT} WHERE age IN (SELECT age FROM t AS u)", "together, which none can do alone"),
    (f"{COUNT} TABLESAMPLE SYSTEM (1)", "TABLESAMPLE"),
    (f"{COUNT} GROUP BY sex HAVING age > 1", "age must be in GROUP BY"),
    (f"{COUNT} HAVING COUNT(*)", "HAVING needs true or false"),
    (f"{COUNT} LIMIT -1", "LIMIT must be from 0"),
    (f"{COUNT} OFFSET age", "OFFSET must be a constant"),
    (f"{COUNT} LIMIT 10 PERCENT", "PERCENT"),
    (f"{COUNT} FETCH FIRST 1 ROW WITH TIES", "WITH TIES"),
    ("SELECT MODE(chol) FROM t GROUP BY age, oldpeak", "limit of 1,000,000 totals"),
    (f"{COUNT} FOR UPDATE", "FOR UPDATE"),
    (f"{COUNT} GROUP BY ALL", "GROUP BY ALL"),
    (f"{COUNT} GROUP BY CUBE (sex, age, chol, seen, smoker, island, oldpeak)", "more than 64 grouping sets"),
    ("SELECT COUNT(*) FROM read_csv('rows.csv')", "the function read_csv"),
    ("SELECT COUNT(*) FROM public.t", "a schema name"),
    ("SELECT COUNT(*) INTO u FROM t", "INTO"),
    ("SELECT DISTINCT COUNT(*) FROM t", "DISTINCT"),
    ("SELECT COUNT(*) FROM u", "no table u"),
    ("SELECT COUNT(*)", "needs FROM"),
    ("SELECT age FROM t", "a SELECT with no aggregate"),
    ("SELECT * FROM t", "a SELECT with no aggregate"),
    ("SELECT COUNT(*), FROM t", "missing before FROM"),
    (f"{COUNT} GROUP BY", "ends too soon"),
    (f"{COUNT} WHERE island = 'Dream", "left open"),
    (f"{COUNT} WHERE age >", "not valid SQL"),
    (f"{COUNT} WHERE age", "WHERE needs true or false"),
    (f"{COUNT} WHERE COUNT(*) > 1", "not allowed in WHERE"),
    (f"{COUNT} GROUP BY 1", "not allowed in GROUP BY"),
    (f"{COUNT} ORDER BY 2", "not a position from 1 to 1"),
    (f"{COUNT} ORDER BY 'count'", "is a constant"),
    (f"{COUNT} ORDER BY age", "age must be in GROUP BY"),
    ("SELECT age, COUNT(*) FROM t GROUP BY age / 10", "age must be in GROUP BY"),
    ("SELECT SUM(age), SUM(chol) FROM t ORDER BY sum", "ambiguous"),
    ("SELECT SUM(age) AS n, COUNT(*) AS n FROM t", "two columns are named n"),
    (f"{COUNT} GROUP BY big", "limit of 1,000,000 totals"),
    (f"{COUNT} GROUP BY age, chol, oldpeak", "limit of 1,000,000 totals"),
    (f"{COUNT} GROUP BY oldpeak / NULLIF(age, 0)", "inside ROUND"),
    (f"{COUNT} WHERE {'NOT ' * 4000} smoker", "too deeply"),
    (f"{COUNT} WHERE {nested('numeric({})', '1', 19)}", "too deeply"),
    (f"{COUNT} GROUP BY sex ORDER BY sex ASC DESC", "either ASC or DESC"),
]

EXPRESSIONS = [
    ("MODE(big)", "coarser value"),
    ("MODE(big % 300000), MODE(big % 300001)", "too many possible values"),
    ("MEDIAN(oldpeak / NULLIF(age, 0))", "inside ROUND"),
    ("MEDIAN(seen)", "MEDIAN needs a number"),
    ("QUANTILE_CONT(age, 50)", "from 0 to 1"),
    ("QUANTILE_DISC(age, sex)", "from 0 to 1"),
    ("PERCENTILE_CONT(age, 0.5)", "needs WITHIN GROUP"),
    ("MODE() WITHIN GROUP (ORDER BY age, sex)", "one expression"),
    ("SUM(age) WITHIN GROUP (ORDER BY age)", "WITHIN GROUP after SUM"),
    ("BOOL_OR(age)", "BOOL_OR needs true or false"),
    ("ARRAY_AGG(age)", "without DISTINCT"),
    ("ARRAY_AGG(DISTINCT age ORDER BY age DESC)", "any order but"),
    ("SET_UNION(age) = SET_UNION(chol)", "cannot take a set"),
    ("LEAST_SQUARES(age)", "from 1 to 10 variables"),
    (f"LEAST_SQUARES(chol{', age' * 11})", "from 1 to 10 variables"),
    ("LEAST_SQUARES(chol, island)", "needs a number"),
    ("1 + LEAST_SQUARES(chol, age)", "a whole item of SELECT"),
    ("SUM(random())", "the function random"),
    ("SUM(DISTINCT age)", "DISTINCT"),
    ("COUNT(DISTINCT age, sex)", "COUNT takes 1 argument"),
    ("COUNT(age, chol)", "COUNT takes 1 argument"),
    ("COUNT()", "COUNT takes 1 argument"),
    ("SUM(MOD(age, 2, 3))", "MOD takes 2 arguments"),
    ("SUM(CEIL())", "needs an argument"),
    ("SUM(POWER(age, 0.5))", "constant whole number"),
    ("SUM(POWER(age, -1))", "from 1 to 8"),
    ("SUM(SQRT(age))", "no exact value in a row"),
    ("SUM(age * SQRT(2))", "no exact value in a row"),
    ("SUM(WIDTH_BUCKET(age, 1, 1, 4))", "two different constants"),
    ("MIN(DATE_TRUNC('hour', seen))", "quarter or year, not 'hour'"),
    ("MIN(EXTRACT(year FROM age))", "needs a date"),
    ("MIN(seen + INTERVAL '1.5 months')", "other than whole years"),
    ("MIN(seen + INTERVAL '1 day ago')", "other than whole years"),
    ("MIN(seen + INTERVAL '2')", "other than whole years"),
    ("MIN(seen + INTERVAL '9000 years')", "outside the years"),
    ("MIN(age + INTERVAL '1 day')", "needs a date"),
    ("MIN(seen + oldpeak)", "whole number of days"),
    ("COUNT(seen + big)", "outside the years"),
    ("SUM(@ age + 1)", "the operator @"),
    ("SUM(*)", "* is not supported"),
    ("SUM(age) OVER ()", "age must be in GROUP BY"),
    ("SUM(RANK() OVER ())", "a window function is not allowed"),
    ("RANK() + COUNT(*)", "needs OVER"),
    ("SUM(LN(age))", "no exact value in a row"),
    ("SUM(age) FILTER (WHERE age)", "FILTER needs true or false"),
    ("SUM(age) FILTER (WHERE COUNT(*) > 1)", "not allowed in FILTER"),
    ("ABS(SUM(age)) FILTER (WHERE smoker)", "directly after an aggregate"),
    ("SUM(age ORDER BY chol)", "ORDER BY inside an aggregate"),
    ("SUM(SUM(age))", "not allowed in another aggregate"),
    ("SUM(age ^ 2)", "the operator ^"),
    ("COUNT(age::text)", "a cast of age"),
    ("COUNT(island LIKE island)", "must be constant text"),
    ("COUNT(island LIKE 'D!%' ESCAPE '!')", "ESCAPE"),
    ("COUNT(age LIKE '1%')", "LIKE needs text"),
    ("COUNT(age BETWEEN SYMMETRIC 2 AND 1)", "SYMMETRIC"),
    ("COUNT(age IN ())", "at least one value"),
    ("COUNT(CURRENT_DATE)", "CURRENT DATE"),
    ("SUM(chl)", "Did you mean chol?"),
    ("SUM(u.chol)", "no table u"),
    ("COUNT(id = 'x')", "a text key"),
    ("SUM(island)", "SUM needs a number, but island is text"),
    ("SUM(smoker)", "::int"),
    ("COUNT(1 - seen)", "seen, which is a date"),
    ("COUNT(seen > '2026-02-30')", "not a date"),
    ("COUNT(island = 1)", "mixes island"),
    ("COUNT(island = 'dream')", "Did you mean 'Dream'?"),
    ("COUNT('Biscoo' <> island)", "Did you mean 'Biscoe'?"),
    ("COUNT(island IN ('Dream', 'Humble'))", "'Humble' is not a value of island"),
    ("SUM(CASE island WHEN 'Dreem' THEN 1 END)", "'Dreem' is not a value of island"),
    ("COUNT(NULLIF(party, 'west'))", "'west' is not a value of party"),
    ("COUNT(sex = 2)", "2 is not a value of sex"),
    ("SUM(chol / age)", "NULLIF(age, 0)"),
    ("SUM(chol % age)", "NULLIF(age, 0)"),
    ("SUM(chol / (1 - 1))", "divided by zero"),
    ('SUM(oldpeak / "Body Mass")', "directly inside ROUND"),
    ('SUM(ROUND(1 + oldpeak / "Body Mass"))', "directly inside ROUND"),
    ("SUM(ROUND(oldpeak, age))", "must be a constant"),
    ("SUM(ROUND(oldpeak, 999999999))", "at most 40 places"),
    ("SUM(big * big * big + 1)", "127 bits"),
    ("COUNT(CASE WHEN big * big > 0.001 THEN 1 END)", "127 bits"),
    ("SUM(1e999999999)", "more than 40 digits"),
    (f"SUM({'9' * 5000})", "more than 40 digits"),
    (" * ".join(["SUM(big)"] * 50), "4,096 bits"),
    (f"SUM({nested('({})', 'age', 2000)})", "nest more than 20 deep"),
    (f"SUM({' + '.join(['age'] * 2000)})", "100 operators deep"),
    (f"SUM({nested('ROUND({} / 3.0)', 'oldpeak', 18)})", "too large"),
    (f"SUM({nested('CASE {} WHEN 1 THEN 2 WHEN 2 THEN 3 WHEN 3 THEN 1 END', 'age', 18)})", "parts"),
]


@pytest.mark.parametrize(
    ("query", "words"),
    STATEMENTS + [(f"SELECT {expression} FROM t", words) for expression, words in EXPRESSIONS],
    ids=lambda text: text[:50],
)
def test_a_refusal_names_its_cause(query: str, words: str) -> None:
    with pytest.raises(StudyError) as refusal:
        plan_of(query)
    assert words in str(refusal.value)


def test_every_party_must_hold_the_table() -> None:
    with pytest.raises(StudyError, match=r"leaves out east\n.*recipients"):
        plan_of(COUNT, **{"from": ["north"]})


def test_a_refusal_points_at_the_line_of_the_file() -> None:
    text = """\
name: lines
parties: [north]
tables: {t: {columns: {age: {type: integer, min: 0, max: 9}}}}
query: |
  SELECT COUNT(*),
         SUM(aeg)
  FROM t
"""
    with pytest.raises(StudyError, match=r"study\.yaml, line 6: query: .* no column aeg"):
        compile_plan(Study.parse(text, "study.yaml"))


def test_a_refusal_cannot_steer_a_terminal() -> None:
    with pytest.raises(StudyError) as refusal:
        plan_of('SELECT SUM("\x1b[2J") FROM t')
    assert "\x1b" not in str(refusal.value)
