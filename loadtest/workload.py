"""The question that every scenario asks, its synthetic rows, and its answer in plain Python."""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

PARTIES = ("north", "south", "west")
HOLDERS = {f"{party}-holder": party for party in PARTIES}
OWNERS, ANALYST = tuple(f"{party}-owner" for party in PARTIES), "analyst"
HOST = "host"
ENCLAVE = "enclave"
"""A second key server, and its operator. It is simulated."""

ROWS = 1000
"""Of each party, in a whole study."""

GROUPS = ("a", "b", "c")
LARGEST = 1000
WAIT = 120.0

Row = tuple[str, int]
Totals = dict[str, list[int]]
"""The count and the sum of each group."""


class WrongAnswerError(Exception):
    pass


def study(protocol: str, parties: Sequence[str] = PARTIES, max_rows: int = ROWS) -> dict[str, Any]:
    columns = {"g": {"type": "category", "values": list(GROUPS)}, "x": {"type": "integer", "min": 0, "max": LARGEST}}
    own: dict[str, dict[str, Any]] = {
        "prefhe": {"servers": {"keyserver": {"operator": "keyserver-operator"}}},
        "prefhe-sgx": {"servers": {"keyserver": {"operator": ENCLAVE}}, "enclave": {"simulated": True}},
    }
    own["shares"] = own["prefhe-aes"] = own["prefhe"]
    return own.get(protocol, {}) | {
        "name": "load",
        "protocol": protocol,
        "parties": list(parties),
        "tables": {"t": {"max_rows": max_rows, "columns": columns}},
        "query": "SELECT g, COUNT(*), SUM(x) FROM t GROUP BY g",
    }


def join() -> dict[str, Any]:
    """The first two parties hold the rows, and the third a text key for each of them."""
    pooled, key = study("shares"), {"id": {"type": "key"}}
    rows = {"from": PARTIES[:2], "max_rows": ROWS, "columns": pooled["tables"]["t"]["columns"] | key}
    tables = {"t": rows, "u": {"from": PARTIES[2:], "max_rows": ROWS, "columns": key}}
    query = pooled["query"].replace("FROM t", "FROM t JOIN u USING (id)")
    return pooled | {"tables": tables, "query": query, "privacy": {"trust": list(PARTIES)}}


def model() -> dict[str, Any]:
    """The same query as an analysis, beside a Poisson model whose rates are the groups' means."""
    pooled = study("shares")
    rates = {"type": "glm", "family": "poisson", "outcome": "x", "predictors": ["g"]}
    analyses = {"totals": {"type": "sql", "query": pooled.pop("query")}, "rates": rates}
    return pooled | {"analyses": analyses}


def policy(data: Path) -> dict[str, Any]:
    """Each owner's agent offers the host's table to the analyst, for the one query."""
    pooled = study("shares")
    columns = {name: own | {"use": ["group", "aggregate"]} for name, own in pooled["tables"]["t"]["columns"].items()}
    people = {"proposers": [ANALYST], "recipients": [ANALYST], "parties": OWNERS, "servers": ["keyserver", "evaluator"]}
    rules = {"queries": [pooled["query"]], "studies_per_day": 10**9, "publish": True}
    return {"datasets": {"t": {"data": str(data), "max_rows": ROWS, "columns": columns, **people, **rules}}}


def collection() -> dict[str, Any]:
    windowed = {"open": {"window": "90 days"}, "min_batch": 1, "privacy": {"reveal": "answer"}}
    return study("prio", PARTIES[:1], max_rows=10**9) | windowed


def random_rows(count: int) -> list[Row]:
    return list(zip(random.choices(GROUPS, k=count), random.choices(range(LARGEST + 1), k=count), strict=True))


HOSTED: list[Row] = [(GROUPS[at * at % 7 % len(GROUPS)], at * 7919 % (LARGEST + 1)) for at in range(ROWS)]
"""The host's table, which every process can work out."""


def as_table(rows: Sequence[Row]) -> Any:
    return pa.table(
        {
            "id": [f"k{at}" for at in range(len(rows))],
            "g": [group for group, _ in rows],
            "x": [value for _, value in rows],
        }
    )


def added(parts: Iterable[Sequence[Any]]) -> Totals:
    """Each part ends with a group, a count and a sum. An open collection has such parts for each window."""
    totals = {group: [0, 0] for group in GROUPS}
    for *_, group, count, value in parts:
        totals[group][0] += count
        totals[group][1] += value
    return totals


def expected(rows: Iterable[Row]) -> Totals:
    return added((group, 1, value) for group, value in rows)


def check(got: object, wanted: object) -> None:
    if got != wanted:
        raise WrongAnswerError(f"got {got}, expected {wanted}")
