"""Random tables, split over parties, with a random query and its answer."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from random import Random
from typing import Any

from oracle.measures import Measures
from oracle.terms import Term

Row = dict[str, Any]
Tables = dict[str, list[Row]]

_WIDEST = 2**63 - 1
_MAX_ROWS = 12


@dataclass(frozen=True)
class Case:
    study: dict[str, Any]
    rows: dict[str, list[Row]]
    """For each party. A value is None, an int, a Decimal, a str, a bool or a date."""

    columns: tuple[str, ...]
    expected: list[tuple[Any, ...]]
    ordered: bool
    keys: int
    """How many of the columns, from the first, are group keys."""

    def check(self, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """A ratio may be a Fraction or a float. Any other cell must be exact."""
        query = self.study["query"]
        assert tuple(columns) == self.columns, query
        assert len(rows) == len(self.expected), query
        expected = self.expected
        if not self.ordered:
            rows, expected = (sorted(table, key=self._place) for table in (rows, expected))
        for got, wanted in zip(rows, expected, strict=True):
            for name, cell, value in zip(columns, got, wanted, strict=True):
                assert _same(cell, value), f"{name} is {cell!r}, not {value!r}, in {query}"

    def _place(self, row: Sequence[Any]) -> list[tuple[bool, Any]]:
        return [(key is None, Fraction(key) if isinstance(key, Decimal) else key) for key in row[: self.keys]]


def _same(cell: Any, value: Any) -> bool:
    if isinstance(value, tuple):
        return isinstance(cell, tuple) and len(cell) == len(value) and all(map(_same, cell, value))
    if isinstance(value, bool | str | date | None) or isinstance(cell, bool | str | date | None):
        return type(cell) is type(value) and cell == value
    # The oracle's own square roots have 50 digits.
    inexact = isinstance(cell, Fraction) and cell.denominator > 10**40
    tolerance = Fraction(1, 10**11 if isinstance(cell, float) else 10**45)
    return abs(Fraction(cell) - value) <= (abs(value) * tolerance if inexact or isinstance(cell, float) else 0)


def _table(random: Random) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The declared columns, and values for each: its two bounds first."""
    columns: dict[str, Any] = {"flag": {"type": "boolean"}}
    values: dict[str, list[Any]] = {"flag": [False, True]}
    for name, low, high, places in [
        ("a", random.choice([-50, 0, 3]), random.choice([9, 60]), 0),
        ("b", random.choice([-7, -4]), random.choice([-1, 0, 5]), 0),
        ("price", random.choice([-2000, 0]), 3550, 2),
        ("x", random.choice([-_WIDEST, 0]), _WIDEST, 0),
        ("y", -_WIDEST, random.choice([-1, _WIDEST]), 0),
        ("fine", -_WIDEST, _WIDEST, 6),
    ]:
        codes = [low, high, max(low, min(high, 0)), *(random.randint(low, high) for _ in range(8))]
        values[name] = [Decimal(f"{code}e-{places}") if places else code for code in codes]
        columns[name] = {"type": "integer", "min": str(values[name][0]), "max": str(values[name][1])}
        if places:
            columns[name] |= {"type": "decimal", "places": places}
    for name, labels in [("grade", [0, 1, 2, -5, 40]), ("site", ["north", "South", "Århus", "o'hare", "p1"])]:
        values[name] = random.sample(labels, random.randint(2, len(labels)))
        columns[name] = {"type": "category", "values": values[name]}
    values["seen"] = [date(1969, 12, 30) + timedelta(days) for days in (0, 4, 1, 2, 3)]
    first = random.choice([date(1899, 12, 20), date(1969, 11, 2), date(1999, 12, 25), date(2026, 8, 30)])
    values["born"] = [first + timedelta(days) for days in (0, 75, *random.sample(range(75), 8))]
    for name in ("seen", "born"):
        columns[name] = {"type": "date", "min": str(values[name][0]), "max": str(values[name][1])}
    return columns, values


def _rows(random: Random, values: dict[str, list[Any]], style: str) -> list[Row]:
    if style in ("lowest", "highest"):
        return [{name: pool[style == "highest"] for name, pool in values.items()}] * _MAX_ROWS
    nulls = {name: random.choice([0, 0, 0, 0, 0.2, 0.2, 0.2, 0.5, 1]) for name in values}
    return [
        {
            name: None if random.random() < nulls[name] else random.choice(pool[: 2 if style == "ends" else None])
            for name, pool in values.items()
        }
        for _ in range(0 if style == "empty" else random.choice([0, 1, 7, _MAX_ROWS, _MAX_ROWS]))
    ]


def _of_group(key: Term) -> Term:
    return Term(key.sql, lambda rows: key.of(rows[0]))


def _sort(groups: list[list[Row]], order: list[tuple[Term, str]]) -> None:
    def precedence(first: list[Row], second: list[Row]) -> int:
        for term, how in order:
            a, b = term.of(first), term.of(second)
            if a == b:
                continue
            if a is None or b is None:
                nulls_first = "FIRST" in how or ("DESC" in how and "LAST" not in how)
                return -1 if (a is None) == nulls_first else 1
            return -1 if (a > b if "DESC" in how else a < b) else 1
        return 0

    groups.sort(key=functools.cmp_to_key(precedence))


def table_of(random: Random, parties: Sequence[str]) -> tuple[dict[str, Any], dict[str, list[Any]], Tables]:
    """Its declaration, some values of each column, and each party's rows."""
    columns, values = _table(random)
    style = random.choice(["lowest", "highest", "empty", "ends", "ends", *["mixed"] * 9])
    rows = {party: _rows(random, values, style) for party in parties}
    return {"max_rows": _MAX_ROWS, "columns": columns}, values | {"party": list(parties)}, rows


def labelled(rows: Tables) -> list[Row]:
    return [row | {"party": party} for party, own in rows.items() for row in own]


def pooled_case(random: Random, name: str, form: type[Measures] = Measures, least: int = 1, most: int = 3) -> Case:
    table, values, rows = table_of(random, ["p2", "p1", "Q3"][: random.randint(least, most)])
    study = {"name": name, "parties": list(rows), "tables": {"t": table}}
    return ask(form(random, values), study, rows, "t", labelled(rows))


def ask(grammar: Measures, study: dict[str, Any], rows: Tables, source: str, pooled: list[Row]) -> Case:
    """A random question about `pooled`, which are the rows of `source`."""
    random, study = grammar.random, study | grammar.settings
    if study.get("protocol") != "outsourced":
        study["privacy"] = {"reveal": "totals", "trust": study["parties"], **study.get("privacy", {})}
    if grammar.lists():
        return _listing(grammar, study, rows, source, pooled)
    keys = [grammar.key() for _ in range(random.choice([0, 1, 1, 2]))]
    outputs = [*map(_of_group, keys), *(grammar.measure() for _ in range(random.randint(1, 4)))]
    names = tuple(f"Out{index}" for index in range(len(outputs)))

    def mention(index: int) -> str:
        return random.choice([str(index + 1), names[index], outputs[index].sql])

    items = [f"{x.sql} AS {alias}" for x, alias in zip(outputs, names, strict=True)]
    if random.random() < grammar.fits:
        item, fitted = grammar.fit()
        items, outputs, names = [*items, item], [*outputs, *fitted.values()], (*names, *fitted)
    query = f"SELECT {', '.join(items)} FROM {source}"
    if random.random() < 0.5:
        condition = grammar.condition(random.randrange(3))
        query += f" WHERE {condition.sql}"
        pooled = [row for row in pooled if condition.of(row)]

    grouped: dict[tuple[Any, ...], list[Row]] = {} if keys else {(): []}
    for row in pooled:
        grouped.setdefault(tuple(key.of(row) for key in keys), []).append(row)
    groups = list(grouped.values())
    if keys:
        query += f" GROUP BY {', '.join(map(mention, range(len(keys))))}"
    if random.random() < 0.15:
        having = grammar.test()
        query += f" HAVING {having.sql}"
        groups = [group for group in groups if having.of(group)]

    ordered = bool(keys) and random.random() < 0.7
    if ordered:
        # Every key takes part, so that there are no ties.
        chosen = [(outputs[index], mention(index)) for index in range(len(keys))]
        if random.random() < 0.5:
            hidden = grammar.measure()
            chosen.insert(0, (hidden, hidden.sql))
        ways = [
            random.choice(["", " ASC", " DESC"]) + random.choice(["", " NULLS FIRST", " NULLS LAST"]) for _ in chosen
        ]
        query += f" ORDER BY {', '.join(sql + how for (_, sql), how in zip(chosen, ways, strict=True))}"
        _sort(groups, [(term, how) for (term, _), how in zip(chosen, ways, strict=True)])
        if random.random() < 0.3 and not grammar.settings.get("privacy"):
            skip, most = random.randrange(3), random.randrange(5)
            query += random.choice([f" LIMIT {most} OFFSET {skip}", f" OFFSET {skip} FETCH FIRST {most} ROWS ONLY"])
            groups = groups[skip : skip + most]

    expected = [tuple(output.of(group) for output in outputs) for group in groups if grammar.released(group)]
    return Case(study | {"query": query}, rows, names, expected, ordered, len(keys))


def _listing(grammar: Measures, study: dict[str, Any], rows: Tables, source: str, pooled: list[Row]) -> Case:
    cells = [grammar.cell() for _ in range(grammar.random.randint(1, 3))]
    names, condition = tuple(f"Out{index}" for index in range(len(cells))), grammar.condition(1)
    query = f"SELECT {', '.join(f'{x.sql} AS {name}' for x, name in zip(cells, names, strict=True))} FROM {source}"
    if grammar.chance(0.5):
        query, pooled = f"{query} WHERE {condition.sql}", [row for row in pooled if condition.of(row)]
    expected = [tuple(cell.of(row) for cell in cells) for row in pooled]
    return Case(study | {"query": query}, rows, names, expected, False, len(cells))


def cases(seed: int, count: int, draw: Callable[[Random, str], Case] = pooled_case) -> Iterator[Case]:
    """The same seed always gives the same cases."""
    for index in range(count):
        name = f"random-{seed}-{index}"
        yield draw(Random(name), name)
