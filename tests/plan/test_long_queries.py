"""A query may list thousands of codes."""

import pytest

from cipherpool_core.errors import StudyError
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.study import Study
from plan.pooling import totals

CODES = [f"E{number // 10:03}.{number % 10}" for number in range(10_000)]
LISTED = [code for code in CODES if not code.endswith("7")]
ROWS = [{"code": CODES[37 * number], "x": number} for number in range(200)]
COLUMNS = {"code": {"type": "category", "values": CODES}, "x": {"type": "integer", "min": 0, "max": 200}}


def study(query, **changes):
    tables = {"t": {"max_rows": 200, "columns": COLUMNS}}
    return Study.from_data({"name": "codes", "parties": ["north"], "tables": tables, "query": query, **changes})


@pytest.mark.parametrize(
    "condition",
    [f"code IN ({', '.join(map(repr, LISTED))})", " OR ".join(f"code = {code!r}" for code in LISTED[:3000])],
    ids=["IN", "OR"],
)
@pytest.mark.lengthy
def test_thousands_of_codes(condition):
    asked = study(f"SELECT SUM(x) FROM t WHERE {condition}")
    plan, wanted = compile_plan(asked), sum(row["x"] for row in ROWS if repr(row["code"]) in condition)
    assert plan.decode(totals(asked, plan, {"north": ROWS})).rows == ((wanted,),)


def test_a_longer_query_is_refused_with_the_limit():
    study("SELECT COUNT(*) FROM t".ljust(200_000))
    with pytest.raises(StudyError, match=r"query: .*at most 200,?000 characters"):
        study("SELECT COUNT(*) FROM t".ljust(200_001))
