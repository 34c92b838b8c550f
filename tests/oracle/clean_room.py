"""Random questions over a bank's, a publisher's and two retailers' tables, with DuckDB's answers on the plain rows."""

from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from fractions import Fraction
from random import Random

import duckdb
import pytest

START = 1_767_225_600  # 2026-01-01
EMAIL, TEXT = {"type": "key"}, {"type": "text", "max_values": 9}
TIME = {"type": "timestamp", "min": "2026-01-01", "max": "2026-04-01"}
STORE = {"type": "key", "min": 1, "max": 4}
MONEY = {"type": "decimal", "places": 2, "min": -100, "max": 100_000}


def _category(*values):
    return {"type": "category", "values": list(values)}


_PURCHASES = {
    "email": EMAIL,
    "ts": TIME,
    "store": STORE,
    "sku": TEXT,
    "category": _category("food", "fuel"),
    "amount": MONEY,
    "items": {"type": "integer", "min": 0, "max": 5},
}
TABLES = {
    "customers": (["bank"], {"email": EMAIL, "segment": _category("mass", "private"), "income": MONEY, "city": TEXT}),
    "purchases": (["shop"], _PURCHASES),
    "stores": (["shop"], {"store": STORE, "region": _category("north", "south"), "name": TEXT}),
    "impressions": (["press"], {"email": EMAIL, "ts": TIME, "campaign": _category("brand", "video")}),
    "sales": (["east", "west"], _PURCHASES),
    "refunds": (["east", "west"], {"email": EMAIL, "amount": MONEY}),
}
_TYPES = {"key": "VARCHAR", "text": "VARCHAR", "category": "VARCHAR", "decimal": "DECIMAL(18, 2)", "integer": "INTEGER"}
_WORDS = ["Leeds", "leeds", "St. Ives", "Århus", "PROMO-1", "promo_2", "100%", "it's"]


def _cell(random, name, column):
    if random.random() < 0.15:
        return None
    draws = {
        "key": lambda: f"user{random.randrange(7)}" if name == "email" else random.randint(1, 4),
        "text": lambda: random.choice(_WORDS),
        "category": lambda: random.choice(column["values"]),
        "decimal": lambda: Decimal(random.choice([-10_000, 10**7, 500, *random.sample(range(9000), 4)])) / 100,
        "integer": lambda: random.randint(0, 5),
        "timestamp": lambda: START + random.randrange(90) * 86_400 + random.choice([0, 3600, 86_399]),
    }
    return draws[column["type"]]()


def draw_table(random, table, most_per_key=3):
    rows, columns = [], TABLES[table][1]
    for _ in range(random.choice([0, 4, 7, 9, 9, 9]) // (1 + (table == "stores"))):
        row = {name: _cell(random, name, column) for name, column in columns.items()}
        if "email" not in row or sum(x["email"] == row["email"] for x in rows) < most_per_key:
            rows.append(row)
    return rows


def draw_rows(random, study):
    rows = {}
    for table, declared in study["tables"].items():
        for party in declared["from"]:
            rows.setdefault(party, {})[table] = draw_table(random, table)
    return rows


def study_of(query, privacy=None, **changes):
    """A study of the tables that the query names."""
    named = {name: own for name, own in TABLES.items() if name in query}
    parties = list(dict.fromkeys(party for owners, _ in named.values() for party in owners))
    most = {"max_per_key": 3} if "stores" not in named and "AS other" not in query else {}
    tables = {
        name: {"from": owners, "max_rows": 12 if most else 40, "columns": columns, **most}
        for name, (owners, columns) in named.items()
    }
    privacy = {"trust": parties, **({"reveal": "answer"} if privacy is None else privacy)}
    return {"name": "clean room", "parties": parties, "tables": tables, "query": query, "privacy": privacy, **changes}


def plain_answer(query, rows):
    """DuckDB's answer, from each party's rows by table."""
    with duckdb.connect(config={"threads": 1}) as database:
        for table in dict.fromkeys(table for own in rows.values() for table in own):
            columns = TABLES[table][1]
            types = {
                x: "INTEGER" if own is STORE else _TYPES.get(own["type"], "TIMESTAMP") for x, own in columns.items()
            }
            database.execute(f"CREATE TABLE {table} ({', '.join(map(' '.join, types.items()))}, party VARCHAR)")
            cells = [
                [*(_time(row.get(x)) if kind == "TIMESTAMP" else row.get(x) for x, kind in types.items()), party]
                for party, own in rows.items()
                for row in own.get(table, ())
            ]
            if cells:
                values = ", ".join([f"({', '.join('?' * len(cells[0]))})"] * len(cells))
                database.execute(f"INSERT INTO {table} VALUES {values}", [x for row in cells for x in row])
        return database.execute(query).fetchall()


def _time(seconds):
    return seconds and datetime.fromtimestamp(seconds, timezone.utc).replace(tzinfo=None)


def _comparable(cell):
    if isinstance(cell, date):
        return str(cell)[:19].removesuffix(" 00:00:00")
    return float(cell) if isinstance(cell, int | float | Decimal | Fraction) else cell


def check(query, found, expected):
    """The rows must come in the same order only if the query ends with ORDER BY, or with that and LIMIT."""
    found, expected = ([list(map(_comparable, row)) for row in rows] for rows in (found, expected))
    if "ORDER BY" not in query.rpartition(")")[2]:
        for rows in (found, expected):
            rows.sort(key=lambda row: [f"{x:.6g}" if isinstance(x, float) else str(x) for x in row])
    close = [[pytest.approx(x, rel=1e-12, abs=1e-15) if isinstance(x, float) else x for x in row] for row in expected]
    assert found == close, query


@dataclass
class Question:
    query: str
    rows: dict

    @property
    def study(self):
        return study_of(self.query)

    def check(self, answer):
        check(self.query, answer.rows, plain_answer(self.query, self.rows))


# Each {name} is replaced by one of its choices, and a choice may have names in it too.
CHOICES = {
    "on text": [
        *("{t} LIKE 'PROMO%'", "{t} ILIKE '%e_ds'", "{t} NOT LIKE '%.%'", "LOWER({t}) = 'leeds'", "{t} < 'P'"),
        *("UPPER({t}) IN ('ÅRHUS', 'LEEDS')", "LENGTH({t}) > 5", "SUBSTRING({t} FROM 2 FOR 3) = 'eed'", "{t} IS NULL"),
        *("{t} || '!' = 'it''s!'", "TRIM(BOTH 'Ls' FROM {t}) = 'eed'", "CONCAT({t}, 'x') LIKE '_'"),
        *("COALESCE({t}, 'zz') > 'm'", "RTRIM({t}, '%0') = '1'"),
        *("CHAR_LENGTH(LTRIM({t}, 'Lel')) = 2", "SUBSTR({t}, 5) = 's'"),
    ],
    "of p": [
        *("amount > 20", "category = 'food'", "items IS NULL OR items < 3", "{on text}", "TRUE"),
        *("p.ts < TIMESTAMP '2026-01-31' + INTERVAL '1 month'", "p.ts + INTERVAL '1 month 2 days' > '2026-03-01'"),
        *("UPPER(category) || '-' LIKE 'FU%'", "category || sku LIKE 'food%s'"),
    ],
    "t": ["sku"],
    "of c": ["segment = 'mass'", "income > 30", "city ILIKE 'l%'", "TRUE", "c.email IS NOT NULL"],
    "sums of p": [
        *("SUM(amount)", "COUNT(amount)", "AVG(items)", "SUM(COALESCE(amount, 70000))", "COUNT(*)", "COUNT(sku)"),
        *("COUNT(*) FILTER (WHERE {of p})", "MAX(amount)", "MIN(COALESCE(amount, 3))", "MAX(items)", "MIN(p.ts)"),
        *("MEDIAN(items)", "COUNT(DISTINCT p.email)", "COUNT(DISTINCT category)", "MAX(category)"),
    ],
    "sums of c": ["COUNT(*)", "SUM(income)", "COUNT(DISTINCT c.email)", "MAX(income)", "AVG(income)"],
    "of both": ["{sums of p}", "{sums of p}", "{sums of c}", "SUM(income * items)", "COUNT(*) FILTER (WHERE {either})"],
    "either": ["{of c} AND ({of p})", "{of c} OR {of p}", "p.email IS NULL", "{of p}", "{of c}"],
    "wide": [
        *("MEDIAN(amount::double)", "QUANTILE_CONT(amount::double, 0.9)", "QUANTILE_DISC(amount, 0.3)"),
        *("PERCENTILE_DISC(0.25) WITHIN GROUP (ORDER BY amount DESC)", "QUANTILE_DISC(p.ts, 0.5)"),
        *("MAX(amount), MEDIAN(amount::double), MIN(amount)", "MEDIAN(amount::double) FILTER (WHERE {of p})"),
    ],
    "join": ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"],
    "buyers": ["purchases", "purchases", "sales"],
    "key": ["segment", "category", "p.email IS NULL", "city", "COALESCE(LOWER(city), '?')"],
    "test": [
        "{not}EXISTS (SELECT 1 FROM purchases p WHERE p.email = c.email AND ({of p}))",
        "c.email {not}IN (SELECT email FROM purchases p WHERE {of p})",
        "email {not}IN (SELECT email FROM purchases p WHERE email IS NOT NULL AND ({of p}))",
    ],
    "not": ["", "NOT "],
    "set": ["INTERSECT", "EXCEPT", "UNION"],
    "own test": [
        "{not}EXISTS (SELECT 1 FROM stores s WHERE s.store = p.store AND region = 'north')",
        "store {not}IN (SELECT store FROM stores WHERE name <> 'Leeds')",
        "{not}EXISTS (SELECT 1 FROM purchases AS other WHERE other.email = p.email AND other.amount > p.amount)",
        "amount > (SELECT AVG(amount) FROM purchases AS other)",
        "items >= (SELECT COUNT(*) FROM stores)",
    ],
    "sets": [
        *("ROLLUP (category, (items > 2))", "CUBE (category, (items > 2))", "category, ROLLUP ((items > 2))"),
        "GROUPING SETS ((category), (items > 2), ())",
    ],
    "window": [
        *("SUM(SUM(amount)) OVER ({over})", "RANK() OVER ({over})", "DENSE_RANK() OVER ({over})"),
        *("MAX(AVG(amount)) OVER ({over})", "COUNT(SUM(amount)) OVER ({over})", "AVG(COUNT(*)) OVER ({over})"),
        *("SUM(amount) / NULLIF(SUM(SUM(amount)) OVER (), 0)", "ROW_NUMBER() OVER ({whole order})"),
        *("LAG(SUM(amount)) OVER ({whole order})", "LEAD(COUNT(*), 2, -1) OVER ({whole order})"),
        "SUM(SUM(amount)) OVER ({whole order} ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)",
        "MIN(COUNT(*)) OVER ({whole order} ROWS UNBOUNDED PRECEDING)",
    ],
    "over": ["", "PARTITION BY category", "ORDER BY items", "ORDER BY COUNT(*) DESC", "{whole order}"],
    "whole order": [
        *("ORDER BY category, items", "PARTITION BY category ORDER BY items DESC NULLS LAST"),
        *("ORDER BY SUM(amount), items, category", "PARTITION BY COUNT(*) > 1 ORDER BY items, category"),
    ],
    "of totals": [
        *("LN(COUNT(*))", "EXP(AVG(items))", "POWER(COUNT(*), 0.5)", "LN(ABS(SUM(amount)) + 1) - LN(COUNT(*))"),
        *("POWER(AVG(items) + 1, -2)", "POWER(2, -SUM(items))", "ROUND(LN(1 + STDDEV_POP(items)), 3)"),
    ],
    "top": ["", "ORDER BY 1 LIMIT 3", "ORDER BY 2 DESC NULLS LAST, 1 LIMIT 2 OFFSET 1", "HAVING COUNT(*) > 1"],
}
CONSTRUCTS = {
    "outer joins": [
        "SELECT {of both}, {of both} FROM customers c {join} {buyers} p ON c.email = p.email WHERE {either}",
        "SELECT {key}, {of both} FROM customers c {join} {buyers} p USING (email) GROUP BY 1",
        "SELECT {of both}, COUNT(*) FROM customers c LEFT JOIN purchases p ON c.email = p.email AND ({of p})",
        "SELECT COUNT(DISTINCT email), COUNT(email), COUNT(*) FROM customers c {join} purchases p USING (email)",
    ],
    "three parties": [
        "SELECT campaign, {of both} FROM customers c JOIN impressions i USING (email) LEFT JOIN purchases p "
        "ON p.email = i.email GROUP BY 1",
        "SELECT {of both} FROM customers c JOIN purchases p USING (email) "
        "WHERE {not}EXISTS (SELECT * FROM impressions i WHERE i.email = p.email)",
    ],
    "tests of keys": [
        "SELECT segment, COUNT(DISTINCT email), AVG(income) FROM customers c WHERE {test} GROUP BY 1",
        "SELECT {sums of c} FROM customers c WHERE {not}EXISTS (SELECT 1 FROM sales p WHERE email = c.email)",
        "SELECT COUNT(*), SUM(income) FROM customers c WHERE {test} AND ({test} OR {of c})",
        "SELECT {test}, COUNT(*) FROM customers c GROUP BY 1",
        "SELECT MEDIAN(income::double) FROM customers c WHERE email IN (SELECT email FROM sales p WHERE {of p})",
    ],
    "sets of keys": [
        "SELECT COUNT(*), COUNT(email) FROM (SELECT email FROM customers c WHERE {of c} {set} "
        "SELECT email FROM {buyers} p WHERE {of p}) AS keys",
        "SELECT COUNT(*) FROM (SELECT email FROM customers {set} SELECT email FROM purchases {set} "
        "SELECT email FROM impressions) AS keys",
        "SELECT COUNT(*) FROM (SELECT email FROM sales WHERE party = 'east' {set} SELECT email FROM sales p "
        "WHERE {of p}) AS keys",
        "SELECT COUNT(*) FROM (SELECT DISTINCT email FROM sales p WHERE {of p}) AS keys",
    ],
    "distinct keys": [
        "SELECT category, COUNT(DISTINCT email), {sums of p} FROM sales p WHERE {of p} GROUP BY 1",
        "SELECT COUNT(DISTINCT LOWER(sku)), COUNT(*) FROM sales p",
    ],
    "conditions between sides": [
        "SELECT campaign, {sums of p}, COUNT(*) FROM impressions i JOIN purchases p ON i.email = p.email "
        "AND p.ts BETWEEN i.ts AND i.ts + INTERVAL '3 weeks' GROUP BY 1",
        "SELECT {sums of p} FROM impressions i JOIN purchases p USING (email) WHERE p.ts - i.ts <= INTERVAL '7 days'",
        "SELECT MAX(income - amount), MIN(income - amount) FROM customers c JOIN purchases p USING (email)",
    ],
    "wide quantiles": [
        "SELECT category, {wide} FROM sales p WHERE {of p} GROUP BY 1",
        "SELECT segment, {wide} FROM customers c JOIN purchases p USING (email) GROUP BY 1",
    ],
    "groups of text": [
        "SELECT LOWER(sku), {sums of text} FROM sales p WHERE {of p} GROUP BY 1 {top}",
        "SELECT sku, category, UPPER(sku), COUNT(*), RANK() OVER (ORDER BY sku) FROM sales p GROUP BY 1, 2",
        "SELECT sku, {of both} FROM customers c {join} purchases p USING (email) GROUP BY 1 {top}",
    ],
    "a party's own work": [
        "SELECT region, {sums of p} FROM purchases p {join} stores s USING (store) GROUP BY 1",
        "SELECT name, {of both} FROM customers c JOIN purchases p USING (email) LEFT JOIN stores s "
        "ON s.store = p.store AND (items > 1 OR region = 'south') GROUP BY 1",
        "WITH f AS (SELECT email, COUNT(*) AS n, SUM(amount) AS spent, MAX(sku) AS last FROM purchases p "
        "WHERE {of p} GROUP BY email HAVING COUNT(*) < 3) SELECT LEAST(n, 2), COUNT(*), SUM(spent), COUNT(last) "
        "FROM customers c {join} f USING (email) GROUP BY 1",
        "SELECT {sums of p}, COUNT(*) FROM purchases p WHERE {own test}",
        "SELECT {of both} FROM customers c JOIN purchases p USING (email) WHERE {own test}",
        "SELECT SUM(one), COUNT(*), SUM(twice) FROM customers c LEFT JOIN (SELECT email, 1 AS one, "
        "COALESCE(items, 1) * 2 AS twice FROM purchases p WHERE {of p}) AS b USING (email)",
        "SELECT COUNT(*), SUM(r.amount - p.amount) FROM sales p {join} (SELECT email, party, MIN(amount) AS amount "
        "FROM refunds GROUP BY 1, 2) AS r USING (email, party)",
        "WITH a (x) AS (SELECT amount + 1 FROM sales p WHERE {of p}), b AS (SELECT * FROM a) SELECT SUM(x) FROM b",
        "SELECT COUNT(*) FROM customers WHERE email IN (SELECT email FROM purchases GROUP BY 1 HAVING AVG(items) > 2)",
        "WITH m AS (SELECT segment, amount FROM customers JOIN purchases USING (email)) "
        "SELECT segment, SUM(amount) FROM m GROUP BY 1",
    ],
    "grouping sets": [
        "SELECT category, items > 2, GROUPING(category, items > 2), {sums of p} FROM sales p GROUP BY {sets}",
        "SELECT category, items > 2, {wide} FROM sales p GROUP BY {sets}",
        "SELECT category, items > 2, {of both} FROM customers c JOIN purchases p USING (email) GROUP BY {sets}",
    ],
    "windows": [
        "SELECT category, items, {window} FROM sales p GROUP BY 1, 2",
        "SELECT category, items, {window} FROM sales p GROUP BY 1, 2 HAVING COUNT(amount) > 0 ORDER BY 2, 1 LIMIT 4",
    ],
    "logarithms": ["SELECT category, {of totals} FROM sales GROUP BY 1"],
}
CHOICES["sums of text"] = [x for x in CHOICES["sums of p"] if "email" not in x]


class _Drawn:
    def __init__(self, random):
        self._random = random

    def __getitem__(self, name):
        return self._random.choice(CHOICES[name]).format_map(self)


def questions(construct, seed, count):
    for number in range(count):
        random, forms = Random(f"{construct} {seed} {number}"), CONSTRUCTS[construct]
        query = forms[number % len(forms)].format_map(_Drawn(random))
        yield Question(query, draw_rows(random, study_of(query)))
