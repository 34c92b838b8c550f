"""Random questions that need multiplication under encryption: joins, group minimums and stored tables."""

import operator
import re
from random import Random
from typing import Any

from oracle.aggregates import OF_A_CONDITION, OF_A_NUMBER, OF_A_PAIR, aggregate
from oracle.measures import Measures
from oracle.studies import Case, Row, ask, labelled, pooled_case, table_of
from oracle.terms import (
    COMPARISONS,
    Grammar,
    Term,
    arithmetic,
    choose,
    coalesce,
    column,
    compare,
    connect,
    divide,
    extreme,
    lenient,
    literal,
    numeric,
    strict,
)


class _Sums(Measures):
    """Aggregates that are made of sums, of whatever `number` draws."""

    fits = 0

    def exact(self) -> Term:
        return self.sometimes_filtered(aggregate(self.random.choice(["COUNT", "SUM", "AVG"]), self.number(1)))

    def measure(self) -> Term:
        pick = self.random.choice
        forms = [
            lambda: Term("COUNT(*)", len),
            lambda: aggregate(pick(["SUM", "AVG"]), self.number(2)),
            lambda: aggregate(pick(list(OF_A_NUMBER)), self.number(self.random.randrange(2))),
            lambda: aggregate(pick(list(OF_A_PAIR)), self.number(0), self.number(0)),
            lambda: aggregate(pick(list(OF_A_CONDITION)), self.condition(0)),
        ]
        return self.sometimes_filtered(pick(forms)())

    def lists(self) -> bool:
        return self.chance(0.25)

    def coded(self) -> Term:
        """A key that takes a condition's 0 and 1, and another value."""
        return choose(
            self.simple(), strict("{}::int", int, self.simple(), whole=True), literal(self.random.choice([2, -1]))
        )

    def cell(self) -> Term:
        return self.random.choice([self.key, lambda: self.number(2), lambda: self.condition(1)])()

    def number(self, depth: int) -> Term:
        if depth == 0:
            return self.leaf()
        pick, a, b = self.random.choice, self.number(depth - 1), self.number(0)
        forms = [
            *[lambda: arithmetic(pick("+-*"), a, b)] * 4,
            lambda: arithmetic(pick("+-*"), self.constant(), a),
            lambda: divide(numeric(a), self.constant()),
            lambda: strict("-{}", operator.neg, a),
            lambda: choose(self.condition(0), a, pick([b, literal(None)])),
            lambda: coalesce(a, b),
        ]
        return pick(forms)()

    def condition(self, depth: int) -> Term:
        if depth == 0:
            return self.simple()
        pick = self.random.choice
        forms = [
            *[lambda: connect(pick(["AND", "OR"]), self.condition(depth - 1), self.condition(0))] * 3,
            lambda: strict("NOT {}", operator.not_, self.condition(depth - 1)),
            lambda: lenient("{} IS NULL", lambda x: x is None, self.number(1)),
            self.simple,
        ]
        return pick(forms)()


class _Joined(_Sums):
    """A joined row maps each table's name to its own row. Within one table, anything goes."""

    def own(self, draw: Any, side: str | None = None) -> Term:
        side = side or self.random.choice(list(self.values))
        term, names = draw(Grammar(self.random, self.values[side])), "|".join(self.values[side])
        return Term(re.sub(rf"\b({names})\b", rf"{side}.\1", term.sql), lambda row: term.of(row[side]), term.whole)

    def pair(self) -> list[Term]:
        """Of one kind, from two tables."""
        draw = self.random.choice([*[lambda own: own.number(0)] * 3, lambda own: column(own.random.choice("xy"), True)])
        return [self.own(draw, side) for side in self.random.sample(list(self.values), 2)]

    def leaf(self) -> Term:
        forms = [
            *[lambda: self.own(lambda own: own.number(self.random.randrange(2)))] * 8,
            lambda: strict("ABS({})", abs, arithmetic("-", *self.pair())),
            lambda: extreme(self.random, *self.pair()),
        ]
        return self.random.choice(forms)()

    def simple(self) -> Term:
        if self.chance(0.6):
            return self.own(lambda own: own.condition(self.random.randrange(2)))
        name, sides = self.random.choice(["site", "born"]), self.random.sample(list(self.values), 2)
        others = [self.own(lambda own: column(name), side) for side in sides]
        return compare(self.random.choice(list(COMPARISONS)), *(others if self.chance(0.25) else self.pair()))

    def key(self) -> Term:
        name = self.random.choice(["site", "party", "grade", "flag"])
        forms = [self.simple, self.coded, *[lambda: self.own(lambda own: column(name))] * 4]
        return self.random.choice(forms)()


def joined_case(random: Random, name: str) -> Case:
    """Two or three tables, one of which may repeat its keys or have two parties."""
    owners = random.choice([{"l": ["p1"], "r": ["p2"]}] * 3 + [{"l": ["p1", "Q3"], "r": ["p2"]}])
    owners = random.choice([owners] * 4 + [{"l": ["p1"], "r": ["p2"], "s": ["Q3"]}])
    text, parts = random.random() < 0.5, random.choice([["id"], ["id"], ["id", "branch"]])
    tables, values, rows, joined = {}, {}, {}, [{}]
    for side, parties in owners.items():
        table, values[side], own = table_of(random, parties)
        repeats, first = 2 if side == "r" and random.random() < 0.5 else 1, random.randint(-1, 1)
        ids = [f"kéy {n}" if text else n for n in range(first, first + 12 // len(parts))]
        keys = [{"id": key, "branch": branch} for key in ids for branch in range(len(parts))]
        for party, held in own.items():
            chosen = random.sample([*keys * repeats, {"id": None, "branch": 0}], len(held))
            own[party] = [row | key for row, key in zip(held, chosen, strict=True)]
        table["columns"]["id"] = {"type": "key"} if text else {"type": "key", "min": ids[0], "max": ids[-1]}
        table["columns"]["branch"] = {"type": "integer", "min": 0, "max": 1}
        tables[side], rows = table | {"from": parties, "max_per_key": repeats}, rows | own
        joined = [
            known | {side: row}
            for known in joined
            for row in labelled(own)
            if row["id"] is not None and all(row[part] == other[part] for other in known.values() for part in parts)
        ]
    source = " ".join(["l", *(f"JOIN {side} USING ({', '.join(parts)})" for side in list(owners)[1:])])
    return ask(_Joined(random, values), {"name": name, "parties": list(rows), "tables": tables}, rows, source, joined)


class _Protected(_Sums):
    def __init__(self, random: Random, values: dict[str, list[Any]]) -> None:
        super().__init__(random, values)
        self.least, self.insiders = random.choice([1, 2, 3, 5]), random.sample(values["party"], random.randrange(3))
        self.needs: list[list[Term]] = [[]]
        self.condition = Grammar(random, values).condition
        self.unused = random.sample(["a", "b", "price", "x", "y", "fine"], 6)

    @property
    def settings(self) -> dict[str, object]:
        return {"privacy": {"min_group": self.least}, "recipients": self.insiders or ["analyst"]}

    def lists(self) -> bool:
        return False

    def key(self) -> Term:
        return column(self.random.choice(["site", "grade", "flag"]))

    def measure(self) -> Term:
        """Each has a column to itself, so that no two can be subtracted."""
        name = self.unused.pop()
        number = arithmetic(self.random.choice("+-*"), column(name, name not in ("price", "fine")), literal(3))
        name, args = self.random.choice(["SUM", "AVG", "SUM" if self.least == 2 else "VARIANCE"]), [number]
        self.needs.append(args)
        return aggregate(name, *args)

    def test(self) -> Term:
        return Term("COUNT(*) < 20", lambda rows: len(rows) < 20)

    def released(self, group: list[Row]) -> bool:
        return all(
            sum(row["party"] != insider and all(x.of(row) is not None for x in args) for row in group) >= self.least
            for args in self.needs
            for insider in self.insiders or [None]
        )


def protected_case(random: Random, name: str) -> Case:
    return pooled_case(random, name, _Protected, least=2)


class _Stored(_Sums):
    @property
    def settings(self) -> dict[str, object]:
        return {"protocol": "outsourced"}

    def leaf(self) -> Term:
        name = self.random.choice(["a", "b", "grade", "price", "x", "fine"])
        return column(name, name not in ("price", "fine"))

    def simple(self) -> Term:
        name = self.random.choice(["site", "site", "grade", "party"])
        forms = [
            column("flag"),
            compare(self.random.choice(list(COMPARISONS)), column(name), self.sample(name)),
            compare("=", column(name), self.sample(name)),
            lenient("{} IS NOT NULL", lambda x: x is not None, column(self.random.choice([name, "a", "born"]))),
        ]
        return self.random.choice(forms)

    def key(self) -> Term:
        forms = [column(name) for name in ("site", "grade", "flag", "party")]
        return self.random.choice(
            [*forms, self.condition(1), self.coded(), coalesce(column("site"), literal("Unknown"))]
        )

    def cell(self) -> Term:
        anything = Grammar(self.random, self.values)
        return self.random.choice([super().cell, anything.key, lambda: anything.number(2)])()


def stored_case(random: Random, name: str) -> Case:
    return pooled_case(random, name, _Stored, most=1)


class _Records(_Sums):
    """Here `site` is text that the study does not declare."""

    @property
    def settings(self) -> dict[str, object]:
        return {"protocol": "unlynx", "records": True, "range_proof": "none"}

    def lists(self) -> bool:
        return False

    def key(self) -> Term:
        return column(self.random.choice(["site", "site", "grade", "flag", "seen", "b"]))

    def exact(self) -> Term:
        return aggregate(self.random.choice(["SUM", "AVG"]), column(self.random.choice(["a", "grade", "price", "y"])))

    def measure(self) -> Term:
        return self.random.choice([Term("COUNT(*)", len), aggregate("COUNT", self.key()), self.exact(), self.exact()])

    def condition(self, depth: int) -> Term:
        pick = self.random.choice
        if depth:
            return connect(pick(["AND", "OR", "OR"]), self.condition(depth - 1), self.condition(0))
        name = pick(["site", "grade", "seen", "price", "x"])
        first, second = self.sample(name), self.sample(name)
        either = connect("OR", compare("=", column(name), first), compare("=", second, column(name)))
        listed = Term(f"({name} IN ({first.sql}, {second.sql}))", either.of)
        return pick([either, listed, column("flag"), lenient("{} IS NULL", lambda x: x is None, column(name))])


def records_case(random: Random, name: str) -> Case:
    case = pooled_case(random, name, _Records)
    case.study["tables"]["t"]["columns"]["site"] = {"type": "key"}
    return case
