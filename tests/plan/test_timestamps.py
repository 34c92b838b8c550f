"""Timestamps in queries. The expected values are DuckDB's, whose time zones come from ICU."""

import random
from datetime import datetime

import duckdb
import pyarrow as pa
import pytest

from cipherpool_core.errors import StudyError
from cipherpool_core.plan import serial
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.encode.rows import prepare
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.study import Study

ZONES = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Santiago"]
KEYS = [
    *(f"EXTRACT({field} FROM ts)" for field in ("year", "month", "day", "dow", "hour", "minute", "second")),
    *(f"DATE_TRUNC('{unit}', ts)" for unit in ("hour", "day", "week", "month")),
    "ts::date",
    "EXTRACT(epoch FROM ts)::bigint % 7",
    "EXTRACT(hour FROM ts + INTERVAL '30 days')",
    "EXTRACT(hour FROM ts - INTERVAL '90 minutes')",
    "ts >= '2026-03-29 12:00:00'",
    "ts BETWEEN DATE '2026-03-29' AND '2026-04-05T03:00:00Z'",
    "ts < TIMESTAMP '2026-03-28' + INTERVAL '2 days'",
    "EXTRACT(day FROM GREATEST(ts, '2026-04-01'))",
]


def study_of(query, zone="UTC", **more):
    column = {"type": "timestamp", "min": "2026-02-20", "max": "2026-04-20", "timezone": zone}
    tables = {"t": {"columns": {"ts": column, "far": column | {"timezone": "Asia/Tokyo"}} if more else {"ts": column}}}
    return Study.from_data({"name": "test", "parties": ["a"], "tables": tables, "query": query})


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as connection:
        yield connection


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("key", KEYS)
def test_a_function_of_a_timestamp_agrees_with_duckdb(database, key, zone):
    study = study_of(f"SELECT {key}, COUNT(*) FROM t GROUP BY 1", zone)
    column, rng = study.tables["t"].columns["ts"], random.Random(key)
    codes = [None, column.low, column.high, *(rng.randint(column.low, column.high) for _ in range(1500))]
    plan = serial.load(serial.dump(compile_plan(study)), study.tables)
    answer = plan.decode(list(prepare(plan, "a", {"t": [pa.table({"ts": codes})]}, False).vector))
    found = {cell.timestamp() if isinstance(cell, datetime) else cell: count for cell, count in answer.rows}

    database.execute(f"SET TimeZone = '{zone}'")
    value = f"epoch({key})" if key.startswith("DATE_TRUNC") else key.replace("TIMESTAMP", "TIMESTAMPTZ")
    query = f"SELECT {value}, COUNT(*) FROM (SELECT to_timestamp(unnest(?)) AS ts) GROUP BY 1"
    assert found == dict(database.execute(query, [codes]).fetchall())


def test_an_answer_is_shown_in_its_columns_zone_and_explained_as_written():
    plan = compile_plan(study_of("SELECT MAX(DATE_TRUNC('day', ts)) FROM t WHERE ts > '2026-03-01'", "Europe/Berlin"))
    answer = plan.decode(list(prepare(plan, "a", {"t": [pa.table({"ts": [1775001600]})]}, False).vector))
    assert (answer.kinds, str(answer.rows[0][0])) == (("timestamp",), "2026-04-01 00:00:00+02:00")
    (key,) = compile_plan(study_of("SELECT EXTRACT(hour FROM ts), COUNT(*) FROM t GROUP BY 1")).keys
    assert describe(key.expression) == "DATE_PART('hour', ts)"


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("ts > '2026-03-29 02:30'", "the clocks of Europe/Berlin skip"),
        ("ts > '2026-10-25 02:30'", "the clocks of Europe/Berlin repeat"),
        ("ts > 'noon'", "is not a timestamp like"),
        ("ts > 5", "a timestamp"),
        ("ts - far > 5", "only with an INTERVAL"),
        ("ts - far > INTERVAL '1 month'", "months have no fixed length"),
        ("ts + INTERVAL '9999999 days' > far", "outside the years"),
        ("EXTRACT(hour FROM COALESCE(ts, far)) = 1", "Asia/Tokyo or Europe/Berlin"),
        ("ts > TIMESTAMP '2026-03-01'", "Asia/Tokyo or Europe/Berlin"),
    ],
)
def test_what_has_no_one_meaning_is_refused(condition, message):
    with pytest.raises(StudyError, match=message):
        compile_plan(study_of(f"SELECT COUNT(*) FROM t WHERE {condition}", "Europe/Berlin", far=True))


@pytest.mark.parametrize("zone", ["CEST", "../UTC", "localtime"])
def test_a_zone_has_a_name_that_means_the_same_everywhere(zone):
    with pytest.raises(StudyError, match="must be a time zone"):
        study_of("SELECT COUNT(*) FROM t", zone)
