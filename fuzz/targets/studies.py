"""Study files: their YAML, their settings and their SQL, as far as the plan and its explanation."""

import json
from importlib.resources import files
from typing import Any

import pyarrow as pa

from cipherpool._internal.datasets.judging import misses
from cipherpool._internal.datasets.rules import Rules
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.encode.rows import prepare
from cipherpool_core.registry import admit
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from fuzz.edits import NONE, edited
from fuzz.target import Target, split

_COLUMNS: dict[str, dict[str, Any]] = {
    "x": {"type": "integer", "min": -5, "max": 20},
    "y": {"type": "decimal", "places": 1, "min": 1, "max": 9, "clip": True, "missing": ["NA"]},
    "g": {"type": "category", "values": ["a", "b"]},
    "f": {"type": "boolean"},
    "d": {"type": "date", "min": "2026-01-01", "max": "2026-01-31"},
    "k": {"type": "key", "min": 0, "max": 9},
}
_TABLE = {"max_rows": 9, "columns": _COLUMNS}
_STUDY = {"name": "fuzz", "parties": ["north", "south"], "tables": {"t": _TABLE}, "query": "SELECT SUM(x) FROM t"}
_JOINED = {"t": {**_TABLE, "from": ["north"], "max_per_key": 1}, "u": {**_TABLE, "from": ["south"]}}
_OPENED = {"privacy": {"reveal": "totals", "trust": ["north", "south"]}}
_VARIANTS: list[dict[str, Any]] = [
    {"release": "reencrypt", "recipients": ["west"], "min_parties": 2, "deadline": "2099-01-01", **_OPENED},
    {"protocol": "prio", "proof": "snip", "min_batch": 2, "max_rejected": 5, **_OPENED},
    {"protocol": "unlynx", "range_proof": "pairing", "verifiers": "all", **_OPENED},
    {"protocol": "unlynx", "records": True, "queries": ["SELECT COUNT(*) FROM t"], **_OPENED},
    {"protocol": "outsourced", "parties": ["north"]},
    {"privacy": {"epsilon": "1", "delta": "0.000001"}},
    {"tables": _JOINED, "query": "SELECT COUNT(*) FROM t JOIN u USING (k)", "recipients": ["west"]},
    {"privacy": {"min_group": 2}, "servers": {"keyserver": {"operator": "vault"}}},
    {"custody": {"holders": ["first", "second"], "threshold": 2}},
    {"protocol": "prefhe-aes", "rounds": 2},
    {"protocol": "prefhe-sgx", "enclave": {"measurement": "ab" * 32}},
    {"protocol": "prefhe", "tables": _JOINED, "query": "SELECT COUNT(*) FROM t JOIN u USING (k)", **_OPENED},
    {"privacy": {"reveal": "safe"}},
    {
        "query": None,
        "analyses": {
            "baseline": {"type": "summary", "by": "g", "columns": ["x", "f"], "where": "y > 2"},
            "odds": {"type": "glm", "family": "binomial", "outcome": "x > 3", "predictors": ["g", "y"]},
            "curves": {"type": "kaplan_meier", "time": "k", "event": "f", "by": "g", "every": 3},
        },
    },
]
_QUERIES = [
    (0, "SELECT g, COUNT(*) AS n, ROUND(AVG(y), 2) FROM t WHERE x BETWEEN 1 AND 5 GROUP BY g ORDER BY n DESC LIMIT 1"),
    (0, "SELECT SUM(CASE WHEN f THEN x * 2 ELSE -1 END), COUNT(*) FILTER (WHERE g IN ('a') OR x IS NULL) FROM t"),
    (0, "SELECT CORR(x, y), STDDEV(x) / 2, MIN(x), MAX(d) FROM t WHERE d < DATE '2026-01-09' + INTERVAL '3 days'"),
    (0, "SELECT EXTRACT(MONTH FROM d), SUM(ABS(x) % 3), SUM(COALESCE(CAST(y AS INTEGER), 0)) FROM t GROUP BY 1"),
    (0, "SELECT party, COUNT(DISTINCT g), SUM(FLOOR(y / 2)) FROM t GROUP BY party HAVING COUNT(*) > 1"),
    (1, "SELECT g, AVG(x), COUNT(*) FROM t WHERE NOT f GROUP BY g"),
    (2, "SELECT SUM(x * y), BOOL_OR(f) FROM t"),
    (3, "SELECT g, SUM(x) FROM t WHERE g = 'a' AND f GROUP BY g"),
    (4, "SELECT SUM(x * y), COUNT(*) FROM t WHERE g = 'b'"),
    (5, "SELECT g, COUNT(*), AVG(x) FROM t GROUP BY g"),
    (6, "SELECT t.g, SUM(t.x * u.y) FROM t JOIN u ON t.k = u.k WHERE u.f GROUP BY t.g"),
    (12, "SELECT g, MEDIAN(x) > 2, SUM(x) / COUNT(*) FILTER (WHERE f) AS r FROM t GROUP BY g ORDER BY r LIMIT 1"),
]
_SQL_WORDS = """
    NULL TRUE FALSE 0 -1 0.0 1e400 1e-400 9223372036854775807 99999999999999999999999999999999999999999 '' 'NaN'
    '9999-12-31' '0001-01-01' <> <= >= :: LIKE NULLIF LEAST GREATEST POWER SQRT MOD CEIL SIGN LN DATE_PART YEAR MEDIAN
    PERCENTILE_CONT WITHIN MODE ARG_MAX ARRAY_AGG VAR_POP REGR_SLOPE NUMERIC(3,1) TEXT BOOLEAN LEFT CROSS OFFSET NULLS
    FIRST USING x y g f d k (x) (*) ()
"""
_YAML_WORDS = r"""&a *a <<: !!binary ! ? | > |9 --- %YAML %TAG 1.3 ~ "\ud800" "\U99999999" "\0" !<%ff> 1e999 [] {}"""


def _admitted(study: Study) -> Terms:
    terms = admit(study)
    str(explain(terms)).encode()
    # What a proposer signs must be what the others read.
    assert Study.from_data(json.loads(json.dumps(study.to_data()))).to_data() == study.to_data()
    return terms


def yaml() -> Target:
    studies = (folder / "study.yaml" for folder in (files("cipherpool") / "examples").iterdir())
    seeds = sorted(study.read_bytes() for study in studies if study.is_file())
    return Target(lambda data: _admitted(Study.parse(data)), seeds, _YAML_WORDS)


def settings() -> Target:
    """Past the YAML, with the keys of every protocol."""

    def read(data: bytes) -> None:
        which, data = split(data, len(_VARIANTS))
        _admitted(Study.from_data(edited(_STUDY | _VARIANTS[which], data)))

    return Target(read, [bytes([at]) + NONE for at in range(len(_VARIANTS))])


def sql() -> Target:
    """A query that is admitted must also run, on the lowest values, the highest, and NULL."""

    def read(data: bytes) -> None:
        which, data = split(data, len(_VARIANTS) - 1)  # The last has analyses, and so no query.
        terms = _admitted(Study.from_data(_STUDY | _VARIANTS[which] | {"query": data.decode(errors="replace")}))
        if (form := terms.protocol.subject.row_form(terms.study)) != "whole" and not terms.plan.join:
            columns = terms.study.tables[terms.plan.table].columns
            table = pa.table({name: pa.array([x.low, x.high, None], pa.int64()) for name, x in columns.items()})
            rows = prepare(terms.plan, "north", {terms.plan.table: [table]}, form == "each")
            list(rows.each)
            if rows.vector and not terms.plan.program:
                terms.decode(rows.vector)

    return Target(read, [bytes([which]) + query.encode() for which, query in _QUERIES], _SQL_WORDS)


def policy() -> Target:
    """Any query, put to a dataset's rules. Whatever compiles must get a verdict."""
    columns = {name: own | {"use": ["aggregate", "group"]} for name, own in _COLUMNS.items()}
    people = {"proposers": ["south"], "recipients": ["south", "west"], "parties": ["south"], "trust": ["south"]}
    stated = {"columns": columns, "max_rows": 9, "servers": ["keyserver", "evaluator"], "exact": "any", **people}
    rules = Rules.model_validate(stated)
    cases = [(variant, query) for variant, query in _QUERIES if variant in (5, 6, 12)]

    def read(data: bytes) -> None:
        variant, data = split(data, len(_VARIANTS))
        study = Study.from_data({**_STUDY, **_VARIANTS[variant], "query": data.decode(errors="replace")})
        if (terms := admit(study)).is_query:
            misses({"t": rules}, terms, "north", "south")

    return Target(read, [bytes([variant]) + query.encode() for variant, query in cases])
