import os
import socket
import traceback
from datetime import date
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

from cipherpool._internal.readers import PostgresQuery, read_sample, read_table
from cipherpool._internal.readers.formats import postgres
from cipherpool_core.errors import DataError
from harness.postgres import PASSWORD, Postgres
from harness.programs import NotInstalledError

NUMBER = "x: {type: decimal, places: 3, min: -9000000000000000, max: 9000000000000000}"
DATE = "x: {type: date, min: 1970-01-01, max: 2029-12-31}"


@pytest.fixture(scope="module")
def url():
    try:
        server = Postgres()
    except NotInstalledError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    with server:
        yield server.url()


@pytest.fixture(autouse=True)
def _small_fetches(monkeypatch):
    monkeypatch.setattr(postgres, "FETCHED_ROWS", 2)


def values(url, kind, *cells):
    rows = ", ".join(f"('{cell}')" for cell in cells)
    return PostgresQuery(url, f"SELECT v::{kind} AS x, 'infinity'::date FROM (VALUES {rows}, (NULL)) t(v); -- 5%")


@pytest.mark.parametrize(
    ("column", "kind", "cells", "codes"),
    [
        (NUMBER, "numeric", ["8999999999999999.999", "-1.234", "NaN"], [8999999999999999999, -1234, None]),
        (NUMBER, "numeric(60, 40)", ["1.5"], [1500]),
        (NUMBER, "numeric", ["1.234", "-7"], [1234, -7000]),
        (NUMBER, "bigint", ["-3"], [-3000]),
        (NUMBER, "real", ["0.1", "NaN"], [100, None]),
        (NUMBER, "float8", ["0.30000000000000004"], [300]),
        (NUMBER, "money", ["1234.5"], [1234500]),
        ("x: {type: boolean}", "bool", ["yes", "no"], [1, 0]),
        ("x: {type: category, values: [Köln, Bonn]}", "char(9)", ["Bonn", "Köln"], [1, 0]),
        (DATE, "date", ["1970-01-03"], [2]),
        (DATE, "timestamp", ["1970-01-03 23:59:59.9"], [2]),
        (DATE, "timestamptz", ["1970-01-03 23:00-05"], [3]),
    ],
)
def test_a_column_of_any_type(reader, url, column, kind, cells, codes):
    assert reader.rows(values(url, kind, *cells), column) == [(code,) for code in [*codes, None]]


@pytest.mark.parametrize(
    ("column", "kind", "cell", "message"),
    [
        (NUMBER, "real", "123456789", "may have lost its last digits"),
        (NUMBER, "float8", "Infinity", "is not a number"),
        (NUMBER, "numeric", 2**128 + 5, "is above the maximum"),
        (NUMBER, "int[]", "{1}", "is not a number"),
        (DATE, "date", "infinity", "is not a date"),
        (DATE, "date", "1999-01-01 BC", "is not a date"),
    ],
)
def test_a_problem_names_its_row(reader, url, column, kind, cell, message):
    error = reader.error(values(url, kind, cell), column)
    assert error.startswith("the PostgreSQL query, row 1, column x:")
    assert message in error


def test_the_servers_styles_do_not_change_a_value(reader, url):
    url += "?options=-cDateStyle%3DGerman%20-cextra_float_digits%3D-12%20-cTimeZone%3DAsia/Tokyo"
    assert reader.rows(values(url, "float8", "1234.567"), NUMBER)[0] == (1234567,)
    late = values(url, "timestamptz", "1970-01-02 23:00Z")
    assert "falls on another day in UTC" in reader.error(late, DATE)
    assert reader.rows(late, DATE, "timezone: as written")[0] == (2,)
    assert reader.rows(late, "x: {type: timestamp, min: 1970-01-01, max: 1971-01-01}")[0] == (47 * 3600,)


def test_a_url_takes_its_query_from_the_mapping(reader, url):
    _, table, settings = reader.arguments(None, NUMBER, "query: SELECT 2 AS x")
    assert [batch.to_pydict() for batch in read_table(url, table, settings)] == [{"x": [2000]}]
    assert "and so has the PostgresQuery" in reader.error(PostgresQuery(url, "SELECT 1"), NUMBER, "query: SELECT 2")


def test_no_rows_and_a_column_of_nulls(reader, url):
    assert reader.rows(PostgresQuery(url, "SELECT 1 AS x WHERE false"), NUMBER) == []
    for kind in ("text", "int", "numeric", "real", "date", "bool"):
        for column in (NUMBER, DATE):
            assert reader.rows(PostgresQuery(url, f"SELECT NULL::{kind} AS x"), column) == [(None,)]


def test_a_sample_has_typed_cells(url):
    sample = read_sample(PostgresQuery(url, "SELECT 1.50 AS a, date '2026-04-03' AS b, true AS c"))
    assert sample.columns == {"a": [Decimal("1.50")], "b": [date(2026, 4, 3)], "c": [True]}


def test_the_look_ahead_sees_the_same_snapshot(reader, url):
    with psycopg.connect(url, autocommit=True) as other:
        other.execute("CREATE TABLE visits (n serial, x text)")
        other.execute("INSERT INTO visits (x) VALUES (NULL), (NULL), ('02/01/1970'), (NULL), ('13/01/1970')")
        arguments = reader.arguments(PostgresQuery(url, "SELECT x FROM visits ORDER BY n"), DATE)
        batches = read_table(*arguments, lambda _: other.execute("UPDATE visits SET x = '01/13/1970' WHERE n = 5"))
        assert next(batches)["x"].to_pylist() == [None, None, 1, None, 12]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT x FROM absent", 'relation "absent" does not exist'),
        ("SELECT 1 AS y", 'no column is headed "x"'),
        ("SELECT 1 AS x; COMMIT; CREATE TABLE made ()", "multiple commands"),
        ("CREATE TABLE made ()", "syntax error"),
        ("SELECT nextval('counter') AS x", "read-only transaction"),
        ("SELECT 1 AS x, ('private' || n)::int FROM generate_series(1, 2) n", "InvalidTextRepresentation"),
        ("SELECT n AS x, n > 4 AND pg_terminate_backend(pg_backend_pid()) FROM generate_series(1, 9) n", "connection"),
    ],
)
def test_a_query_that_fails_or_writes_is_refused(reader, url, query, message):
    with psycopg.connect(url) as other:
        other.execute("CREATE SEQUENCE IF NOT EXISTS counter")
    error = reader.error(PostgresQuery(url, query), NUMBER)
    assert message in error
    assert "private" not in error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda url: url, "needs a query"),
        (Path, "starts with postgresql://"),
        (lambda url: url.replace("postgresql", "postgresql+psycopg"), "starts with postgresql://"),
        (lambda url: PostgresQuery(url.replace(PASSWORD, PASSWORD + "x"), "SELECT 1"), "password is wrong"),
        (lambda url: PostgresQuery(url.replace(PASSWORD, PASSWORD + "%zz"), "SELECT 1"), "URL is not valid"),
        (lambda url: PostgresQuery(url + PASSWORD, "SELECT 1"), "database does not exist"),
        (lambda url: PostgresQuery(url.replace(":5432", ":5433"), "SELECT 1"), "no server is listening"),
    ],
)
def test_the_password_is_never_shown(url, change, message):
    data = change(url)
    with pytest.raises(DataError, match=message) as raised:
        read_sample(data)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value)) + repr(PostgresQuery(url, ""))


def test_a_silent_server_is_given_up_on(reader, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("pg")
    monkeypatch.setattr(postgres, "CONNECT_SECONDS", 2)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(f"{folder}/.s.PGSQL.5432")
        silent.listen()
        assert "did not answer in time" in reader.error(PostgresQuery(f"host={folder} port=5432", "SELECT 1"), NUMBER)
