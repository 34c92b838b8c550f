"""Random studies under `reveal: safe` and `min_group`, answered by applying the rules to the plain rows."""

import itertools
from collections.abc import Callable
from fractions import Fraction
from random import Random
from statistics import median
from typing import NamedTuple

from oracle.studies import Case

NUMBER = {"type": "integer", "min": -9, "max": 30}
TESTS = {
    "x > 3": lambda row: row["x"] is not None and row["x"] > 3,
    "x <> 7": lambda row: row["x"] is not None and row["x"] != 7,
    "y < 20": lambda row: row["y"] is not None and row["y"] < 20,
    "(x > 12 OR y < 0)": lambda row: (row["x"] or 0) > 12 or (row["y"] or 0) < 0,
}
ACROSS = {"x < y": lambda row: None not in (row["x"], row["y"]) and row["x"] < row["y"]}
VALUES = {
    "COUNT": len,
    "SUM": sum,
    "AVG": lambda xs: Fraction(sum(xs), len(xs)),
    "MAX": max,
    "MEDIAN": lambda xs: median(map(Fraction, xs)),
}


class Measure(NamedTuple):
    name: str
    column: str
    """It is * for every row."""
    test: str
    holds: Callable

    @property
    def sql(self):
        return f"{self.name}({self.column})" + f" FILTER (WHERE {self.test})" * bool(self.test)

    @property
    def conditions(self):
        return {self.column, self.test} - {"*", ""}

    def rows(self, group):
        return [row for row in group if row.get(self.column, 1) is not None and self.holds(row)]

    def of(self, group):
        values = [row.get(self.column) for row in self.rows(group)]
        return VALUES[self.name](values) if values or self.name == "COUNT" else None

    @property
    def parts(self):
        """What it adds up: rows, or a column."""
        return {"COUNT": ["*"], "SUM": [self.column], "AVG": ["*", self.column]}.get(self.name, [])


def _isolated(a, b, group):
    """The rows that subtracting the two would tell about."""
    common = set(a.parts) & set(b.parts)
    if common == {"*"} and "AVG" in (a.name, b.name) and a.test == b.test:
        return []  # A mean's count tells only how many values are missing.
    return [row for row in group if bool(a.rows([row])) != bool(b.rows([row]))] * bool(common)


def _tables(random, joined, compares):
    def cell(nulls):
        return None if random.random() < nulls else random.randint(-9, 30)

    nulls, group = random.choice([0, 0.05, 0.3]), {"g": {"type": "category", "values": list("abc")}}
    if not joined:
        sizes = {party: random.choice([0, 3, 12, 30]) for party in ("p", "q", "r")}
        rows = {
            p: [{"g": random.choice("aabbbc"), "x": cell(nulls), "y": cell(nulls)} for _ in range(n)]
            for p, n in sizes.items()
        }
        pooled = [row | {"party": party} for party, own in rows.items() for row in own]
        return {"t": {"max_rows": 30, "columns": group | {"x": NUMBER, "y": NUMBER}}}, rows, "t", pooled
    key = {"id": {"type": "key", "min": 0, "max": 15}}
    left, most = random.choice([["p"], ["p", "r"]]), [random.randint(1, 2 if compares else 3) for _ in range(2)]
    rows = {
        p: [
            {"id": at, "g": random.choice("aabbbc"), "x": cell(nulls)}
            for at in random.sample([*range(16)] * most[0], 12)
        ]
        for p in left
    }
    rows["q"] = [{"id": at, "y": cell(nulls)} for at in random.sample([*range(16)] * most[1], 14)]
    tables = {
        "l": {"from": left, "max_rows": 30, "max_per_key": most[0], "columns": key | group | {"x": NUMBER}},
        "r": {"from": ["q"], "max_rows": 30, "max_per_key": most[1], "columns": key | {"y": NUMBER}},
    }
    pairs = [a | b for party in left for a in rows[party] for b in rows["q"] if a["id"] == b["id"]]
    return tables, rows, "l JOIN r USING (id)", pairs


def safe_case(random: Random, name: str) -> Case:
    joined, minimum = random.random() < 0.4, random.choice([0, 0, 0, 4])
    tests = {} if minimum else TESTS | (ACROSS if joined and random.random() < 0.4 else {})
    tables, rows, source, pooled = _tables(random, joined, "x < y" in tests)
    recipients = random.choice([["analyst"], ["p"], ["p", "q"], ["q", "analyst"]])
    measures = []
    for kind in random.choices(["COUNT", "SUM", "AVG", *["MAX", "MEDIAN"] * (not joined and not minimum)], k=2):
        test = random.choice(["", "", *tests])
        measures.append(Measure(kind, random.choice("xxy" + "**" * (kind == "COUNT")), test, tests.get(test, bool)))

    def too_few(subset, may_be_empty):
        sizes = (
            [len({row["id"] for row in subset})]
            if joined
            else [sum(row["party"] != who for row in subset) for who in recipients]
        )
        return any(size in range(may_be_empty, minimum or 3) for size in sizes)

    def answer(group):
        """Returns the group's cells, or None if it is left out."""
        own = [too_few(x.rows(group), not (joined or minimum)) for x in measures]
        subtracted = too_few(_isolated(*measures, group), True)
        if too_few(group, not (joined or minimum)) or (minimum and (any(own) or subtracted)):
            return None
        own[0 if measures[0].conditions > measures[1].conditions else 1] |= subtracted
        return [None if withheld else x.of(group) for x, withheld in zip(measures, own, strict=True)]

    query = f"SELECT {', '.join(f'{x.sql} AS m{at}' for at, x in enumerate(measures))}"
    keyed, cut = random.random() < 0.8, random.random() < 0.4
    by_key = itertools.groupby(sorted(pooled, key=lambda row: row["g"]), lambda row: row["g"])
    groups = {(key,): list(group) for key, group in by_key} if keyed else {(): pooled}
    expected = [(*cells, *key) for key, group in groups.items() if (cells := answer(group))]
    query += f", g FROM {source} GROUP BY g" if keyed else f" FROM {source}"
    if cut:
        query += f" HAVING {measures[0].sql} > 3 ORDER BY m1 DESC NULLS LAST LIMIT 2"
        kept = [row for row in expected if row[0] is not None and row[0] > 3]
        expected = sorted(kept, key=lambda row: (row[1] is None, -(row[1] or 0)))[:2]
    privacy = {"trust": [x for x in recipients if x in rows], **({"min_group": minimum} if minimum else {})}
    study = {"name": name, "parties": list(rows), "recipients": recipients, "tables": tables, "query": query}
    return Case(study | {"privacy": privacy}, rows, ("m0", "m1", "g")[: 2 + keyed], expected, True, 0)
