"""The SQL of a clean room against DuckDB, and what is still refused, with the rewrite that it suggests."""

from random import Random

import duckdb
import pytest

from cipherpool_core.errors import DataError, StudyError
from cipherpool_core.explain.study import explain
from cipherpool_core.plan import serial
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.encode import database
from cipherpool_core.registry import admit
from cipherpool_core.study import Study
from oracle.clean_room import CONSTRUCTS, START, Question, draw_rows, plain_answer, questions, study_of
from support.circuits import released


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_random_questions_agree_with_duckdb(construct):
    for question in questions(construct, 0, len(CONSTRUCTS[construct])):
        question.check(released(question.study, question.rows))


@pytest.mark.lengthy
@pytest.mark.parametrize("reveal", ["answer", "totals"])
def test_more_random_questions_agree_with_duckdb(reveal):
    for construct, forms in CONSTRUCTS.items():
        for question in questions(construct, reveal, len(forms) if construct != "groups of text" else 1):
            question.check(released(study_of(question.query, {"reveal": reveal}), question.rows))


def test_a_stored_plan_is_the_plan():
    for construct, forms in CONSTRUCTS.items():
        for question in questions(construct, 0, len(forms)):
            plan = compile_plan(study := Study.from_data(question.study), per_slot=True, garbles=True)
            loaded = serial.load(text := serial.dump(plan), study.tables)
            assert (serial.dump(loaded), loaded.digest, loaded.features) == (text, plan.digest, plan.features)


JOINED = "FROM customers c JOIN purchases p USING (email)"
BUYS = "SELECT 1 FROM purchases p WHERE p.email = i.email"
REWRITES = [
    (
        "SELECT email FROM customers INTERSECT SELECT email FROM purchases",
        "SELECT COUNT(*) FROM (SELECT key FROM a INTERSECT",
        "SELECT COUNT(*) FROM (SELECT email FROM customers INTERSECT SELECT email FROM purchases) AS keys",
    ),
    (
        "SELECT COUNT(*) FROM (SELECT email FROM customers UNION ALL SELECT email FROM purchases) AS keys",
        "Leave out ALL",
        "SELECT COUNT(*) FROM (SELECT email FROM customers UNION SELECT email FROM purchases) AS keys",
    ),
    (
        f"SELECT COUNT(*) FROM (SELECT DISTINCT email {JOINED}) AS shared",
        "as with COUNT(DISTINCT key)",
        f"SELECT COUNT(DISTINCT email) {JOINED}",
    ),
    (
        f"SELECT COUNT(*) FROM impressions i WHERE EXISTS ({BUYS} AND p.ts > i.ts)",
        "JOIN the tables with the whole condition",
        "SELECT COUNT(DISTINCT i.email) FROM impressions i JOIN purchases p ON p.email = i.email AND p.ts > i.ts",
    ),
    (
        "SELECT COUNT(p.ts) FROM impressions i LEFT JOIN purchases p ON p.email = i.email AND p.ts > i.ts",
        "Write an inner JOIN",
        "SELECT COUNT(p.ts) FROM impressions i JOIN purchases p ON p.email = i.email AND p.ts > i.ts",
    ),
    (
        "SELECT MEDIAN(amount::double) FROM customers LEFT JOIN purchases USING (email)",
        "Write an inner JOIN",
        "SELECT MEDIAN(amount::double) FROM customers JOIN purchases USING (email)",
    ),
    (
        "SELECT SUM((SELECT COUNT(*) FROM purchases p WHERE p.email = c.email)) FROM customers c",
        "group each table by its key in a subquery",
        "SELECT SUM(n) FROM customers JOIN (SELECT email, COUNT(*) AS n FROM purchases GROUP BY 1) AS f USING (email)",
    ),
    (
        "SELECT MAX(income) FROM customers WHERE email NOT IN (SELECT email FROM purchases)",
        "Write NOT EXISTS",
        "SELECT MAX(income) FROM customers i WHERE NOT EXISTS (SELECT 1 FROM purchases p WHERE p.email = i.email)",
    ),
    (
        "SELECT SUM(n) FROM (SELECT email, COUNT(*) AS n FROM sales GROUP BY email) AS f",
        "add party to GROUP BY",
        "SELECT SUM(n) FROM (SELECT email, COUNT(*) AS n FROM sales GROUP BY email, party) AS f",
    ),
    (
        "SELECT COUNT(*) FROM (SELECT DISTINCT * FROM refunds) AS r",
        "add party to GROUP BY",
        "SELECT COUNT(*) FROM (SELECT email, amount FROM refunds GROUP BY email, amount, party) AS r",
    ),
    (
        "SELECT COUNT(*) FROM customers c WHERE EXISTS (SELECT 1 FROM purchases p WHERE p.sku = c.city AND "
        "p.email = c.email) AND email IN (SELECT email FROM impressions)",
        "with the key of every JOIN",
        "SELECT COUNT(*) FROM customers c WHERE EXISTS (SELECT 1 FROM purchases p WHERE p.email = c.email) "
        "AND email IN (SELECT email FROM impressions)",
    ),
    (
        "SELECT COUNT(*) FROM customers WHERE email IN (SELECT email FROM purchases JOIN impressions USING (email))",
        "Write a test for each party's table",
        "SELECT COUNT(*) FROM customers WHERE email IN (SELECT email FROM purchases) "
        "AND email IN (SELECT email FROM impressions)",
    ),
    (
        "SELECT COUNT(*) FROM customers LEFT JOIN purchases p USING (email) WHERE store IN (SELECT store FROM stores)",
        "Put it in a subquery of FROM",
        "SELECT COUNT(p.email) FROM customers c LEFT JOIN (SELECT email FROM purchases WHERE store IN "
        "(SELECT store FROM stores)) AS p USING (email)",
    ),
    (
        "SELECT COUNT(*) FROM sales WHERE email IN (SELECT email FROM sales AS other WHERE party = 'east')",
        "Count a set of keys with INTERSECT",
        "SELECT COUNT(*) FROM (SELECT email FROM sales INTERSECT SELECT email FROM sales WHERE party = 'east') AS k",
    ),
    (
        f"SELECT COUNT(*) FROM (SELECT email {JOINED}) AS m JOIN impressions USING (email)",
        "Join all the tables in one FROM",
        f"SELECT COUNT(*) {JOINED} JOIN impressions USING (email)",
    ),
    (
        "SELECT COUNT(*) FROM (SELECT email, income FROM customers INTERSECT SELECT email, amount FROM purchases) AS k",
        "Select only the key",
        "SELECT COUNT(*) FROM (SELECT email FROM customers INTERSECT SELECT email FROM purchases) AS k",
    ),
    (
        "SELECT SUM(amount) FROM customers c LEFT JOIN purchases p ON c.email = p.email AND segment = 'mass'",
        "to an aggregate's FILTER",
        "SELECT SUM(amount) FILTER (WHERE segment = 'mass') FROM customers c LEFT JOIN purchases p USING (email)",
    ),
    (
        "SELECT COUNT(*) FROM customers c LEFT JOIN purchases p USING (email) LEFT JOIN impressions i "
        "ON i.email = p.email",
        "Match the first table's key",
        "SELECT COUNT(*) FROM customers c LEFT JOIN purchases p USING (email) LEFT JOIN impressions i "
        "ON i.email = c.email",
    ),
    (
        "SELECT COUNT(*) FROM customers RIGHT JOIN purchases USING (email) JOIN impressions USING (email)",
        "Start with the table to keep",
        "SELECT COUNT(*) FROM purchases LEFT JOIN customers USING (email) JOIN impressions USING (email)",
    ),
    (
        f"SELECT COUNT(DISTINCT sku) {JOINED}",
        "Count the key of the join",
        f"SELECT COUNT(DISTINCT email) {JOINED}",
    ),
    (
        "SELECT SUM(m) FROM (SELECT MEDIAN(items) AS m FROM purchases) AS f",
        "take it in the outer query",
        "SELECT MEDIAN(items) FROM (SELECT items FROM purchases) AS f",
    ),
    (
        "SELECT category, SUM(n) FROM (SELECT category, COUNT(*) AS n FROM purchases GROUP BY ROLLUP (1)) f GROUP BY 1",
        "Use it in the outer query",
        "SELECT category, COUNT(*) FROM (SELECT category FROM purchases) AS f GROUP BY ROLLUP (category)",
    ),
    (
        "SELECT COUNT(*) FROM (SELECT items FROM purchases ORDER BY items) AS f",
        "Order the outer query",
        "SELECT items, COUNT(*) FROM (SELECT items FROM purchases) AS f GROUP BY 1 ORDER BY 1",
    ),
    (
        "SELECT COUNT(*) FROM customers WHERE income > (SELECT MAX(amount) FROM purchases)",
        "Group the other table by its key",
        "SELECT COUNT(*) FROM customers JOIN (SELECT email, MAX(amount) AS most FROM purchases GROUP BY 1) AS f "
        "USING (email) WHERE income > most",
    ),
    (
        "SELECT SUM(items) * 1.0 / (SELECT COUNT(*) FROM stores) FROM purchases",
        "inside MAX",
        "SELECT SUM(items) * 1.0 / NULLIF(MAX((SELECT COUNT(*) FROM stores)), 0) FROM purchases",
    ),
    (
        "SELECT category, SUM(COUNT(*)) FILTER (WHERE category = 'food') OVER () FROM sales GROUP BY 1",
        "Put a CASE inside the window function",
        "SELECT category, SUM(CASE WHEN category = 'food' THEN COUNT(*) END) OVER () FROM sales GROUP BY 1",
    ),
    ("SELECT SUM(LN(items)) FROM sales", "Take it of an aggregate", "SELECT LN(SUM(items)) FROM sales"),
    (
        "SELECT COUNT(*) FROM sales JOIN refunds AS other USING (email)",
        "USING (key, party)",
        "SELECT COUNT(*) FROM sales JOIN refunds AS other USING (email, party)",
    ),
    (
        "SELECT COUNT(*) FROM customers c LEFT JOIN purchases p USING (email) JOIN stores USING (store)",
        "Write LEFT JOIN",
        "SELECT COUNT(*) FROM customers c LEFT JOIN purchases p USING (email) LEFT JOIN stores USING (store)",
    ),
    (
        f"SELECT COUNT(*) {JOINED} RIGHT JOIN impressions i USING (email)",
        "Put that table first, and LEFT JOIN",
        "SELECT COUNT(*) FROM impressions LEFT JOIN customers USING (email) LEFT JOIN purchases USING (email)",
    ),
    (
        "SELECT COUNT(*) FROM (SELECT email, ROW_NUMBER() OVER (ORDER BY ts) AS n FROM purchases) AS r WHERE n = 1",
        "use MIN or MAX with GROUP BY",
        "SELECT COUNT(*), MAX(first) FROM (SELECT email, MIN(ts) AS first FROM purchases GROUP BY email) AS r",
    ),
    (
        f"SELECT ARG_MAX(segment, amount) {JOINED}",
        "ORDER BY MAX(x) DESC LIMIT 1",
        f"SELECT segment, MAX(amount) {JOINED} GROUP BY 1 ORDER BY 2 DESC NULLS LAST, 1 LIMIT 1",
    ),
    (
        "SELECT sku, COUNT(*) FROM sales GROUP BY ROLLUP (sku)",
        "make one with CASE",
        "SELECT CASE WHEN sku LIKE 'P%' THEN 'promo' END AS kind, COUNT(*) FROM sales GROUP BY ROLLUP (kind)",
    ),
    ("SELECT MAX(sku) FROM sales", "Group by it", "SELECT sku, COUNT(*) FROM sales GROUP BY 1"),
    (
        "SELECT sku FROM sales GROUP BY 1 ORDER BY COUNT(*) DESC, 1 LIMIT 2",
        "Add that to SELECT",
        "SELECT sku, COUNT(*) FROM sales GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2",
    ),
    (
        "SELECT sku, COUNT(*) FROM sales GROUP BY 1 HAVING sku LIKE 'P%'",
        "Put it in WHERE",
        "SELECT sku, COUNT(*) FROM sales WHERE sku LIKE 'P%' GROUP BY 1",
    ),
    (
        "SELECT sku, MEDIAN(amount) FROM sales GROUP BY 1",
        "a coarser value such as ROUND",
        "SELECT sku, MEDIAN(ROUND(amount, -4)) FROM sales GROUP BY 1",
    ),
    (
        "SELECT category, SUM(AVG(amount)) OVER () FROM sales GROUP BY 1",
        "SUM(ROUND(AVG(x), 4)) OVER ()",
        "SELECT category, SUM(ROUND(AVG(amount), 4)) OVER () FROM sales GROUP BY 1",
    ),
    (
        "SELECT category, SUM(COUNT(*)) OVER (ORDER BY category ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) "
        "FROM sales GROUP BY 1",
        "ROWS BETWEEN 6 PRECEDING AND CURRENT ROW",
        "SELECT category, SUM(COUNT(*)) OVER (ORDER BY category ROWS BETWEEN 6 PRECEDING AND CURRENT ROW) "
        "FROM sales GROUP BY 1",
    ),
    (
        "SELECT category FROM sales GROUP BY 1 HAVING RANK() OVER (ORDER BY COUNT(*) DESC) = 1",
        "Use ORDER BY and LIMIT",
        "SELECT category, COUNT(*) FROM sales GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 1",
    ),
    (
        "SELECT MAX(ts::date) + INTERVAL '1 month' > '2026-04-01' FROM sales",
        "Do that inside the aggregate",
        "SELECT MAX(ts::date + INTERVAL '1 month') > '2026-04-01' FROM sales",
    ),
    (
        "SELECT COUNT(*) FROM impressions i JOIN purchases p USING (email) WHERE p.ts - i.ts < INTERVAL '1 month'",
        "b < a + INTERVAL '1 month'",
        "SELECT COUNT(*) FROM impressions i JOIN purchases p USING (email) WHERE p.ts < i.ts + INTERVAL '1 month'",
    ),
]


@pytest.mark.parametrize(("refused", "hint", "rewritten"), REWRITES, ids=[hint for _, hint, _ in REWRITES])
def test_a_refusal_suggests_a_rewrite_that_works(refused, hint, rewritten):
    with pytest.raises(StudyError) as refusal:
        admit(Study.from_data(study_of(refused)))
    assert hint in refusal.value.hint
    admit(Study.from_data(study := study_of(rewritten)))
    question = Question(rewritten, draw_rows(Random(4), study))
    question.check(released(study, question.rows))


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT COUNT(DISTINCT email) FROM sales", "a count of distinct keys"),
        ("SELECT sku, COUNT(*) FROM sales GROUP BY 1", "text that nobody declared"),
        ("SELECT COUNT(*) FROM sales GROUP BY ROLLUP (category)", "ROLLUP"),
        ("SELECT MEDIAN(amount) FROM sales", "so wide a column"),
        ("SELECT COUNT(*) FROM (SELECT email FROM sales GROUP BY email, party) AS f", "a subquery that aggregates"),
        ("SELECT COUNT(*) FROM customers LEFT JOIN purchases USING (email)", "an outer join"),
        (f"SELECT MAX(items) {JOINED}", "over a join"),
    ],
)
@pytest.mark.parametrize("protocol", ["prefhe", "prio", "unlynx"])
def test_another_protocol_points_to_shares(protocol, query, words):
    with pytest.raises(StudyError, match=f"cannot answer .*{words}.*\nHint: Use protocol: shares"):
        admit(Study.from_data(study_of(query, {"reveal": "totals"}, protocol=protocol)))


@pytest.mark.parametrize(
    "source",
    [
        "read_csv('/etc/passwd')",
        "'/etc/passwd'",
        "(SELECT * FROM read_parquet('http://localhost/x')) AS sales",
        "duckdb_settings()",
        "sales WHERE sku = current_setting('home_directory')",
        "sales WHERE sku IN (SELECT content FROM read_text('x'))",
        "sales WHERE sku = getenv('HOME')",
        "sales; INSTALL httpfs",
        "sales, range(1000000000)",
        "sales, LATERAL (SELECT 1) AS x",
        "(SELECT * FROM information_schema.tables) AS sales",
    ],
)
def test_a_query_reaches_no_file_address_extension_or_setting(source):
    with pytest.raises(StudyError):
        admit(Study.from_data(study_of("sales") | {"query": f"SELECT COUNT(*) FROM {source}"}))


@pytest.mark.parametrize(
    "statement", ["FROM read_text('{}')", "LOAD httpfs", "SET threads = 2", "COPY (SELECT 1) TO '{}'"]
)
def test_nor_could_a_statement_that_escaped_the_planner(statement, tmp_path):
    (file := tmp_path / "rows.csv").write_text("kept")
    with database.connect() as connection, pytest.raises((duckdb.PermissionException, duckdb.InvalidInputException)):
        connection.execute(statement.format(file))
    assert file.read_text() == "kept"


def _sales(*skus):
    return {"east": {"sales": [{"sku": sku, "ts": START} for sku in skus]}, "west": {"sales": []}}


def test_the_querys_text_stays_text():
    odd = "x'); DROP TABLE batch; -- {0} \\ [a-z] é"
    quoted = odd.replace("'", "''")
    query = f"SELECT COUNT(*) FILTER (WHERE sku = '{quoted}'), COUNT(*) FILTER (WHERE sku LIKE '%[a-z] _') FROM sales"
    assert released(study_of(query), _sales(odd, "b é", None)).rows == ((1, 1),)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("SUBSTRING(sku, 0, 3)", "St"),
        ("SUBSTRING(sku, -2)", "Straße_%"),
        ("SUBSTRING(sku, -5, 2)", ""),
        ("BTRIM(sku, 'S%')", "traße_"),
        ("UPPER(sku)", "STRAßE_%"),
        ("CASE WHEN sku LIKE '%e\\_\\%' AND sku NOT LIKE '%\\_' THEN TRIM(TRAILING '%_' FROM sku) END", "Straße"),
    ],
)
def test_text_follows_postgresql_where_duckdb_does_not(expression, expected):
    constant = expression.replace("sku", "'Straße_%'")
    query = f"SELECT COUNT(*), {constant} FROM sales WHERE {expression} = '{expected}'"
    assert released(study_of(query), _sales("Straße_%")).rows == ((1, expected),)


def test_a_pattern_cannot_take_exponential_time():
    pattern = "%a_" * 300 + "b"
    query = f"SELECT COUNT(*), '{'a' * 1000}' LIKE '{pattern}' FROM sales WHERE sku NOT LIKE '{pattern}'"
    assert released(study_of(query), _sales("a" * 1000)).rows == ((1, False),)


def test_a_partys_own_join_stops_at_max_rows():
    query = "SELECT COUNT(*) FROM purchases a, purchases AS other, purchases c, purchases d, purchases e, purchases f"
    study = study_of(query)
    study["tables"]["purchases"]["max_rows"] = 1000
    with pytest.raises(DataError, match="pairs more than 1,000 rows"):
        released(study, {"shop": {"purchases": [{"items": 1}] * 1000}})


def test_subqueries_and_texts_cannot_multiply_without_end():
    doubled = (f"t{n + 1} AS (SELECT a.items FROM t{n} a JOIN t{n} b USING (items))" for n in range(15))
    with pytest.raises(StudyError, match="more than 100 tables and subqueries"):
        admit(
            Study.from_data(
                study_of(f"WITH t0 AS (SELECT items FROM purchases), {', '.join(doubled)} SELECT COUNT(*) FROM t15")
            )
        )
    with pytest.raises(StudyError, match="more than 10,000 characters"):
        admit(Study.from_data(study_of(f"SELECT COUNT({' || '.join(['sku'] * 11)}) FROM sales")))


def test_a_query_that_makes_too_much_text_is_stopped(monkeypatch):
    tests = " OR ".join(f"{' || '.join(['sku'] * 9)} = '{n}'" for n in range(20))
    with pytest.raises(StudyError, match="500,000 characters for each row"):
        admit(Study.from_data(study_of(f"SELECT COUNT(*) FROM sales WHERE {tests}")))
    monkeypatch.setitem(database._CONFIG, "memory_limit", "20MB")
    monkeypatch.setattr(database, "MAX_TEXT_BYTES", 1_000_000)
    rows, long = {"shop": {"purchases": [{"sku": str(n)} for n in range(30_000)]}}, f"sku || '{'x' * 990}'"
    for query in (
        f"COUNT(*) FROM (SELECT DISTINCT {long} FROM purchases) AS p",
        f"COUNT(DISTINCT {long}) FROM purchases",
    ):
        (study := study_of(f"SELECT {query}"))["tables"]["purchases"]["max_rows"] = 30_000
        with pytest.raises(DataError, match="needs more memory"):
            released(study, rows)


def test_months_keep_the_time_on_the_clock_and_end_with_the_month():
    query = "SELECT COUNT(*) FROM sales WHERE ts + INTERVAL '1 month' = '2026-02-28 23:59:59'"
    query += " OR ts + INTERVAL '3 months 1 hour' = '2026-04-15 13:00'"
    (study := study_of(query))["tables"]["sales"]["columns"] = {
        "ts": {"type": "timestamp", "min": "2026-01-01", "max": "2026-04-01", "timezone": "Europe/Berlin"}
    }
    days = [(27, 86_399), (28, 86_399), (30, 86_399), (26, 86_399), (14, 43_200), (14, 46_800)]
    rows = [{"ts": START - 3600 + day * 86_400 + seconds} for day, seconds in days]
    assert released(study, {"east": {"sales": rows}, "west": {"sales": []}}).rows == ((4,),)


def test_not_in_is_never_true_once_the_subquery_has_a_null():
    query = "SELECT COUNT(*) FROM customers WHERE email NOT IN (SELECT email FROM sales)"
    bank = {"customers": [{"email": "ann"}, {"email": "bob"}, {"email": None}]}
    for east, west, count in [([], [], 3), (["ann"], ["cy"], 1), (["cy"], [None], 0)]:
        rows = {
            "bank": bank,
            "east": {"sales": [{"email": x} for x in east]},
            "west": {"sales": [{"email": x} for x in west]},
        }
        assert list(released(study_of(query), rows).rows) == plain_answer(query, rows) == [(count,)]


def test_too_many_labels_or_too_long_a_one_is_refused_on_the_owners_machine():
    study = study_of(f"SELECT city, COUNT(*) {JOINED} GROUP BY 1")
    for cities, words in [(map(str, range(10)), "10 different values of c.city"), (["é" * 51], "has 102 bytes")]:
        customers = [{"email": str(at), "city": city} for at, city in enumerate(cities)]
        with pytest.raises(DataError, match=words):
            released(study, {"bank": {"customers": customers}, "shop": {"purchases": []}})


def test_explain_says_which_part_runs_where():
    query = "WITH f AS (SELECT email, COUNT(*) AS n FROM purchases JOIN stores USING (store) WHERE region = 'north' "
    query += "GROUP BY email) SELECT SUM(n) FROM customers c JOIN f USING (email) WHERE city LIKE 'L%'"
    bank, shop, servers = explain(admit(Study.from_data(study_of(query)))).sections[
        "What each party works out on its own machine"
    ]
    assert bank.startswith("bank reads customers; tests c.city LIKE 'L%';")
    assert "inner join of purchases and stores on purchases.store = stores.store" in shop
    assert "groups purchases by purchases.email into f, with f.n" in shop
    assert servers.startswith("The servers match the parties' rows by c.email")
