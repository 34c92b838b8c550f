import subprocess
import sys

import pyarrow as pa
import pytest

from cipherpool_core.bounds import Bounds
from cipherpool_core.errors import DataError, InputError, VerificationError
from cipherpool_core.plan.encode.batch_sql import MAX_BATCH, Statement
from cipherpool_core.plan.encode.vectors import encode
from cipherpool_core.plan.model.circuit import Bins, Moments
from plan.pooling import WIDEST, plan_of

HEART = "SELECT sex, COUNT(*), AVG(chol), STDDEV(chol), SUM(oldpeak) FROM t WHERE age >= 40 GROUP BY sex"


def batch(**columns: list[int | None]) -> pa.Table:
    return pa.table({name: pa.array(codes, pa.int64()) for name, codes in columns.items()})


def test_a_plan_says_all_that_it_reveals() -> None:
    plan = plan_of(HEART)
    assert plan.revealed() == [
        "the number of rows",
        "the number of rows that have a value of chol",
        "the sum of chol",
        "the sum of the squares of chol",
        "whether any row has a value of oldpeak",
        "the sum of oldpeak",
    ]
    assert plan.grouping() == "for each value of sex (3 groups, NULL included)"
    assert plan.filter_text == "age >= 40"
    assert plan.notes() == []


def test_an_aggregate_that_only_sorts_is_revealed() -> None:
    plan = plan_of("SELECT sex FROM t GROUP BY sex ORDER BY COUNT(CASE WHEN age > 9 THEN chol END)")
    assert plan.revealed() == [
        "whether there is any row",
        "the number of rows that have a value of chol and meet the condition (age > 9)",
    ]


@pytest.mark.parametrize(
    ("item", "phrases"),
    [
        ("MIN(age), MAX(age) > 5", ["the smallest value of age", "the largest value of age"]),
        (
            "MEDIAN(age), QUANTILE_DISC(age, 0.9), MIN(age), COUNT(DISTINCT age)",
            ["the whole histogram of age: the number of rows with each of its 121 possible values"],
        ),
        ("COUNT(DISTINCT island)", ["the set of all values of island that occur"]),
        ("SET_INTERSECTION(island)", ["the set of values of island that every contributing party has"]),
        (
            "MAX(age) FILTER (WHERE smoker)",
            ["the largest value of age among the rows that meet the condition (smoker)"],
        ),
        (
            "BOOL_OR(age > 76)",
            [
                "whether any row has a value of age and meets the condition (age > 76)",
                "whether any row has a value of age",
            ],
        ),
        (
            "REGR_AVGX(chol, age)",
            [
                "the number of rows that have a value of age and chol",
                "the sum of age over the rows that have a value of age and chol",
            ],
        ),
    ],
)
def test_a_statistic_says_what_lies_behind_it(item: str, phrases: list[str]) -> None:
    assert plan_of(f"SELECT {item} FROM t").revealed() == ["whether there is any row", *phrases]


@pytest.mark.parametrize(
    ("item", "block", "slots", "idle"),
    [
        ("MEDIAN", Bins(5, "counts"), [0, 2, 0, 1, 0], 0),
        ("MIN", Bins(5, "up to"), [0, 1, 1, 1, 1], 0),
        ("MAX", Bins(5, "from"), [1, 1, 1, 1, 0], 0),
        ("SET_UNION", Bins(5, "each"), [0, 1, 0, 1, 0], 0),
        ("SET_INTERSECTION", Bins(5, "lacking"), [1, 0, 1, 0, 1], 1),
    ],
)
def test_only_a_histogram_holds_counts(item: str, block: Bins, slots: list[int], idle: int) -> None:
    plan = plan_of(f"SELECT {item}(age % 5) FROM t GROUP BY party")
    assert plan.circuit.blocks[1:] == (block,)
    assert all(slot.zero_test for slot in plan.circuit.group_slots) == (item != "MEDIAN")
    assert encode(plan, "east", [batch(age=[1, 3, None]), batch(age=[6])]) == [1, *slots, 0, *[idle] * 5]
    assert encode(plan, "east", []) == [0, *[idle] * 5] * 2


def test_a_wide_histogram_adds_up_over_many_batches() -> None:
    plan = plan_of("SELECT MEDIAN(x) FROM t", columns={"x": {"type": "integer", "min": 1, "max": 100_000}})
    assert encode(plan, "east", [batch(x=list(range(1, 100_001)))] * 8) == [1, *[8] * 100_000]


def test_bins_that_give_no_single_extreme_are_not_decoded() -> None:
    with pytest.raises(VerificationError):
        plan_of("SELECT MIN(sex) FROM t").decode([1, 1, 0])


def test_having_and_limit_are_said_to_hide_nothing_from_recipients() -> None:
    plan = plan_of("SELECT sex FROM t GROUP BY sex HAVING COUNT(*) > 9 LIMIT 0")
    assert plan.revealed() == ["the number of rows"]
    assert plan.notes() == [
        "HAVING and LIMIT only hide groups from view: recipients still decrypt every group's totals."
    ]


def test_notes_warn_of_truncation_and_of_single_parties() -> None:
    truncation, party = plan_of("SELECT SUM(age / 2) FROM t WHERE party = 'east'").notes()
    assert truncation.startswith("age / 2 divides whole numbers")
    assert "single party's own totals" in party


@pytest.mark.parametrize(
    "condition",
    [
        "(age - (chol - 1)) * -oldpeak > 1.50 OR NOT (smoker AND sex IN (0, NULL))",
        "(smoker OR seen < DATE '2026-02-01') AND \"Body Mass\" / (age + 1) IS NULL",
        "CASE WHEN island = 'Dream' THEN ROUND(oldpeak, -1) ELSE (age > 1)::int END <> 0",
        "DATE_PART('dow', DATE_TRUNC('month', seen + 1)) = GREATEST(sex, WIDTH_BUCKET(age, 0, 100, 4))",
    ],
)
def test_the_filter_is_shown_as_it_is_computed(condition: str) -> None:
    assert plan_of(f"SELECT COUNT(*) FROM t WHERE {condition} -- not this").filter_text == condition


def test_aggregates_over_the_same_rows_share_their_totals() -> None:
    _, ages, both = plan_of(
        "SELECT SUM(age * age), VARIANCE(age), AVG(age::numeric), SUM(age * oldpeak), SUM(oldpeak * age) FROM t"
    ).circuit.blocks
    assert ages == Moments((Bounds(0, 120),), ((0, 0), (0,)), counted=True)
    assert both == Moments((Bounds(0, 120), Bounds(-100, 100)), ((0, 1),), counted=False)


@pytest.mark.parametrize(
    ("key", "groups"),
    [
        ("party", 2),
        ("age / 10 * 10", 14),
        ("CASE WHEN smoker THEN 1000000000 ELSE 0.5 END", 2),
        ("big % 2", 4),
        ("DATE_TRUNC('month', seen)", 13),
        ("DATE_TRUNC('week', seen)", 54),
        ("WIDTH_BUCKET(big, 0, 100, 4)", 7),
        ("GREATEST(LEAST(big, 9), 0)", 10),
    ],
)
def test_a_key_gets_only_the_groups_that_it_can_have(key: str, groups: int) -> None:
    assert plan_of(f"SELECT COUNT(*) FROM t GROUP BY {key}").circuit.groups == groups


def test_the_digest_is_the_same_in_every_release() -> None:
    assert plan_of(HEART).digest.hex() == "0b45b962986aa1039bce36f8e6b52ca181e3787f645ca3aa9ff8484fb8a4f1cc"


def test_the_digest_follows_the_meaning_and_not_the_spelling() -> None:
    assert plan_of(HEART.lower().replace("count(*)", "count(1) AS n")).digest == plan_of(HEART).digest
    changes = [
        ("", ""),
        (">=", ">"),
        ("40", "41"),
        ("sex", "smoker"),
        ("SUM", "AVG"),
        ("oldpeak", "-oldpeak"),
    ]
    assert len({plan_of(HEART.replace(*change)).digest for change in changes}) == len(changes)


def test_a_vector_is_laid_out_by_group_and_then_by_block() -> None:
    # The codes of sex are positions in [1, 0], and its groups are 0, 1 and NULL.
    rows = batch(sex=[0, 0, None, 1], age=[40, 50, 60, 39], chol=[3, 4, None, 5], oldpeak=[-7, 2, None, 1])
    assert encode(plan_of(HEART), "east", [rows]) == [*[0] * 6, 2, 2, 7, 25, 1, -5, 1, *[0] * 5]


def test_duckdb_sees_none_of_the_users_text() -> None:
    query = "SELECT SUM(\"Body Mass\") AS alias FROM t WHERE COALESCE(island, 'label') > party"
    sql = Statement(plan_of(query), "east").sql
    assert not any(word in sql for word in ("'", '"', "Body", "alias", "island", "label", "east"))


def test_a_long_batch_at_the_bound_is_exact() -> None:
    rows = MAX_BATCH + 1
    codes = pa.table({"big": pa.repeat(pa.scalar(-WIDEST), rows)})
    plan = plan_of("SELECT VARIANCE(big) FROM t", max_rows=rows)
    assert encode(plan, "east", [codes]) == [1, rows, rows * WIDEST**2, rows * -WIDEST]


def test_more_rows_than_declared_are_refused_even_if_filtered_out() -> None:
    with pytest.raises(DataError, match="max_rows"):
        encode(plan_of("SELECT COUNT(*) FROM t WHERE age > 9", max_rows=3), "east", [batch(age=[1, 2])] * 2)


@pytest.mark.parametrize(
    "query",
    ["SUM(age) FROM t", "MIN(age) FROM t", "SUM(age * age) FROM t", "COUNT(*) FROM t GROUP BY age", "SUM(sex) FROM t"],
)
def test_a_code_out_of_bounds_is_refused_and_not_quoted(query: str) -> None:
    with pytest.raises(DataError, match="outside the bounds") as refusal:
        encode(plan_of(f"SELECT {query}"), "east", [batch(age=[7777777777], sex=[7777777777])])
    assert "777" not in str(refusal.value)


def test_a_stranger_cannot_encode() -> None:
    with pytest.raises(InputError, match="not a party"):
        encode(plan_of(HEART), "west", [])


@pytest.mark.parametrize("totals", [[1, 2, 8], [1, -2, 8, 4], [1, 2, 8, 10**30], [1, 2, 1, 100]])
def test_totals_that_no_rows_can_give_are_not_decoded(totals: list[int]) -> None:
    with pytest.raises(VerificationError):
        plan_of("SELECT STDDEV(age) FROM t").decode(totals)


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import cipherpool_core.plan.model.plan", {"sqlglot", "duckdb", "pyarrow"}),
        ("import cipherpool_core.plan.compiler", {"duckdb", "pyarrow"}),
        (
            "import pyarrow as pa; from plan.pooling import *; from cipherpool_core.plan.encode.vectors import encode;"
            "rows = pa.Table.from_arrays([pa.nulls(1, pa.int64())], ['sex']);"
            "encode(plan_of('SELECT SUM(sex), MEDIAN(sex) FROM t'), 'east', [rows])",
            {"pandas"},
        ),
    ],
)
def test_heavy_modules_stay_out(program: str, unwanted: set[str], pytestconfig: pytest.Config) -> None:
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, cwd=pytestconfig.rootpath / "tests", text=True).split())
    assert "cipherpool_core.plan.model.plan" in loaded
    assert not unwanted & loaded
