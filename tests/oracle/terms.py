"""Random SQL expressions, each paired with a Python function that follows PostgreSQL's manual."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from random import Random
from typing import Any

COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ROUNDINGS = {
    "ROUND": lambda x: math.floor(abs(x) + Fraction(1, 2)) * (-1 if x < 0 else 1),
    "TRUNC": math.trunc,
    "FLOOR": math.floor,
    "CEIL": math.ceil,
}
PERIODS = {
    "day": lambda day: day,
    "week": lambda day: day.isocalendar()[:2],
    "month": lambda day: (day.year, day.month),
    "quarter": lambda day: (day.year, FIELDS["quarter"](day)),
    "year": lambda day: day.year,
}
FIELDS = {
    "year": lambda day: day.year,
    "quarter": lambda day: math.ceil(day.month / 3),
    "month": lambda day: day.month,
    "day": lambda day: day.day,
    "dow": lambda day: int(day.strftime("%w")),
}


@dataclass(frozen=True)
class Term:
    sql: str
    of: Callable[[Any], Any]
    """Takes a row or, for an aggregate, a list of rows."""

    whole: bool = False
    """Has an integer type in SQL."""


def column(name: str, whole: bool = False) -> Term:
    return Term(name, lambda row: Fraction(v) if isinstance(v := row[name], Decimal) else v, whole)


def literal(value: Any) -> Term:
    if isinstance(value, str | date):
        return Term("'" + str(value).replace("'", "''") + "'", lambda _: value)
    exact = Fraction(value) if isinstance(value, Decimal) else value
    return Term("NULL" if value is None else f"({value})", lambda _: exact, isinstance(value, int | None))


def lenient(template: str, function: Callable[..., Any], *args: Term, whole: bool | None = None) -> Term:
    return Term(
        f"({template.format(*(arg.sql for arg in args))})",
        lambda row: function(*(arg.of(row) for arg in args)),
        all(arg.whole for arg in args) if whole is None else whole,
    )


def strict(template: str, function: Callable[..., Any], *args: Term, whole: bool | None = None) -> Term:
    return lenient(template, lambda *values: None if None in values else function(*values), *args, whole=whole)


def connect(word: str, a: Term, b: Term) -> Term:
    """Kleene's logic: AND is the lesser, and OR the greater, of false < NULL < true."""
    pick = min if word == "AND" else max
    return lenient(f"{{}} {word} {{}}", lambda *both: pick(both, key=[False, None, True].index), a, b)


def compare(symbol: str, a: Term, b: Term) -> Term:
    return strict(f"{{}} {symbol} {{}}", COMPARISONS[symbol], a, b)


def arithmetic(symbol: str, a: Term, b: Term) -> Term:
    return strict(f"{{}} {symbol} {{}}", ARITHMETIC[symbol], a, b)


def choose(when: Term, then: Term, otherwise: Term) -> Term:
    template = "CASE WHEN {} THEN {} END" if otherwise.sql == "NULL" else "CASE WHEN {} THEN {} ELSE {} END"
    whole = then.whole and otherwise.whole
    return lenient(template, lambda c, a, b: a if c else b, when, then, otherwise, whole=whole)


def nullif(a: Term, b: Term) -> Term:
    return lenient("NULLIF({}, {})", lambda x, y: None if x == y else x, a, b)


def coalesce(a: Term, b: Term) -> Term:
    return lenient("COALESCE({}, {})", lambda x, y: y if x is None else x, a, b)


def numeric(a: Term) -> Term:
    return strict("{}::numeric", Fraction, a, whole=False)


def divide(a: Term, b: Term) -> Term:
    settle = math.trunc if a.whole and b.whole else Fraction
    return strict("{} / {}", lambda x, y: settle(Fraction(x) / y), a, b)


def remainder(a: Term, b: Term, template: str = "{} % {}") -> Term:
    return strict(template, lambda x, y: abs(x) % abs(y) * (-1 if x < 0 else 1), a, b)


def rounding(random: Random, a: Term) -> Term:
    name = random.choice(list(ROUNDINGS))
    places = random.randint(-1, 3) if name in ("ROUND", "TRUNC") else 0
    scale = Fraction(10) ** places
    template = f"{name}({{}}, {places})" if places else f"{name}({{}})"
    return strict(template, lambda x: ROUNDINGS[name](x * scale) / scale, numeric(a) if a.whole else a)


def extreme(random: Random, a: Term, b: Term) -> Term:
    name, pick = random.choice([("GREATEST", max), ("LEAST", min)])
    return lenient(f"{name}({{}}, {{}})", lambda *both: pick(set(both) - {None}, default=None), a, b)


def width_bucket(random: Random, a: Term) -> Term:
    start, end, count = random.choice([(0, 10, 5), (-4, 3, 4), (9, -6, 3), (Decimal("0.5"), 30, 7)])
    edges = [Fraction(start) + Fraction(end - start) * step / count for step in range(count + 1)]
    passed = operator.ge if start < end else operator.le
    template = f"WIDTH_BUCKET({{}}, {start}, {end}, {count})"
    return strict(template, lambda x: sum(passed(x, edge) for edge in edges), a, whole=True)


def truncated(unit: str, a: Term) -> Term:
    def first(day: date) -> date:
        while PERIODS[unit](day - timedelta(1)) == PERIODS[unit](day):
            day -= timedelta(1)
        return day

    return strict(f"DATE_TRUNC('{unit}', {{}})::date", first, a)


class Grammar:
    """Expressions of a row of the table that `studies` declares."""

    def __init__(self, random: Random, values: dict[str, list[Any]]) -> None:
        self.random = random
        self.values = values
        """Some values that each column may have."""

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def sample(self, name: str) -> Term:
        return literal(self.random.choice(self.values[name]))

    def constant(self) -> Term:
        return literal(self.random.choice([1, 2, -3, 7, 10, Decimal("0.5"), Decimal("-2.50"), Decimal("0.3")]))

    def number(self, depth: int) -> Term:
        pick = self.random.choice
        if depth == 0:
            return pick([column("a", True), column("b", True), column("grade", True), column("price")])
        a = self.number(depth - 1)
        b = self.constant() if self.random.random() < 0.3 else self.number(self.random.randrange(depth))
        divisor = nullif(arithmetic("+", b, literal(0)), literal(0))
        return pick(
            [
                lambda: arithmetic(pick("+-*"), a, b),
                lambda: arithmetic(pick("+-*"), b, a),
                lambda: strict("-{}", operator.neg, a),
                lambda: strict("ABS({})", abs, a),
                lambda: divide(a, self.constant()),
                lambda: divide(a, divisor) if a.whole and b.whole else rounding(self.random, divide(a, divisor)),
                lambda: remainder(a, divisor),
                lambda: rounding(self.random, a),
                lambda: strict("{}::bigint", ROUNDINGS["ROUND"], a, whole=True),
                lambda: strict("{}::int", int, self.condition(depth - 1), whole=True),
                lambda: choose(self.condition(depth - 1), a, pick([b, literal(None)])),
                lambda: lenient(
                    f"CASE grade WHEN {self.values['grade'][0]} THEN {{1}} ELSE {{2}} END",
                    lambda grade, x, y: x if grade == self.values["grade"][0] else y,
                    *(column("grade", True), a, b),
                ),
                lambda: coalesce(a, b),
                lambda: nullif(a, b),
                lambda: remainder(a, divisor, "MOD({}, {})"),
                lambda: extreme(self.random, a, b),
                lambda: width_bucket(self.random, a),
                lambda: divide(strict("{}::double precision", Fraction, a, whole=False), literal(4)),
                lambda: divide(self.power(), literal(2)),
                lambda: divide(self.field(), literal(2)),
                lambda: strict("{} - {}", lambda x, y: (x - y).days, column("born"), self.day(), whole=True),
            ]
        )()

    def power(self) -> Term:
        exponent = self.random.randint(1, 3)
        return strict(f"POWER({{}}, {exponent})", lambda x: x**exponent, self.number(0), whole=False)

    def day(self) -> Term:
        """With at most about twenty values."""
        pick = self.random.choice
        seen, days = column("seen"), self.random.randint(-40, 40)
        return pick(
            [
                truncated(pick(list(PERIODS)), seen),
                *[truncated(pick(list(PERIODS)[1:]), column("born"))] * 3,
                strict("{} + {}", lambda day, n: day + timedelta(n), seen, column("b")),
                strict("{} - {}", lambda day, n: day - timedelta(n), seen, literal(days)),
                strict(f"({{}} + INTERVAL '{days} days')::date", lambda day: day + timedelta(days), seen),
                extreme(self.random, seen, self.sample("seen")),
            ]
        )

    def field(self) -> Term:
        name = self.random.choice(list(FIELDS))
        template = self.random.choice([f"EXTRACT({name} FROM {{}})", f"DATE_PART('{name}', {{}})"])
        return strict(template, FIELDS[name], self.random.choice([column("born"), self.day()]), whole=False)

    def bucket(self) -> Term:
        """A number with at most about thirty values."""
        pick = self.random.choice
        a, ten = column("a", True), literal(10)
        capped = lenient("LEAST({}, 4)", lambda x: 4 if x is None else min(x, 4), column("x", True))
        return pick(
            [
                column(pick(["b", "grade"]), True),
                arithmetic("*", divide(a, ten), ten),
                remainder(pick([a, column("x", True)]), literal(3)),
                strict("ROUND({} / 40, 1)", lambda x: Fraction(ROUNDINGS["ROUND"](x / 4), 10), column("price")),
                strict("FLOOR({} / 10)", lambda x: x // 10, column("price")),
                choose(self.condition(0), self.constant(), column("grade", True)),
                width_bucket(self.random, column(pick(["a", "price", "x"]))),
                strict("GREATEST({}, -3)", lambda x: max(x, -3), capped),
                self.field(),
            ]
        )

    def wide(self) -> Term:
        """Up to 126 bits in a row."""
        x, y = column("x", True), column("y", True)
        product = arithmetic("*", x, y)
        divisor = nullif(column("b", True), literal(0))
        terms = [x, product, arithmetic("*", x, x), arithmetic("-", x, y), arithmetic("*", x, column("fine"))]
        terms += [divide(product, divisor), remainder(product, nullif(arithmetic("+", x, y), literal(0)))]
        terms += [rounding(self.random, column("fine")), choose(self.condition(0), product, y)]
        return self.random.choice(terms)

    def condition(self, depth: int) -> Term:
        pick = self.random.choice
        symbol, name = pick(list(COMPARISONS)), pick(["site", "party", "grade", "seen", "a", "price"])
        subject, first, second = column(name), self.sample(name), self.sample(name)
        if depth == 0:
            listed = [first, second, *pick([[], [], [literal(None)]])]
            member = connect("OR", compare("=", subject, first), compare("=", subject, second))
            member = connect("OR", member, compare("=", subject, listed[-1]))
            within = connect("AND", compare(">=", subject, first), compare("<=", subject, second))
            return pick(
                [
                    column("flag"),
                    compare(symbol, subject, first),
                    compare(symbol, first, subject),
                    compare(symbol, column("site"), column("party")),
                    compare(symbol, column("born"), self.day()),
                    Term(f"({name} IN ({', '.join(item.sql for item in listed)}))", member.of),
                    Term(f"({name} BETWEEN {first.sql} AND {second.sql})", within.of),
                    lenient("{} IS NOT NULL", lambda x: x is not None, subject),
                ]
            )
        return pick(
            [
                lambda: connect(pick(["AND", "OR"]), self.condition(depth - 1), self.condition(depth - 1)),
                lambda: strict("NOT {}", operator.not_, self.condition(depth - 1)),
                lambda: compare(symbol, self.number(depth), self.number(depth - 1)),
                lambda: lenient("{} IS NULL", lambda x: x is None, self.number(depth)),
                lambda: lenient("{} IS NOT FALSE", lambda x: x is not False, self.condition(depth - 1)),
            ]
        )()

    def key(self) -> Term:
        """With at most about thirty values."""
        pick = self.random.choice
        return pick(
            [
                *[lambda: column(pick(["site", "party", "grade", "flag", "seen", "b"])), self.bucket] * 3,
                self.day,
                lambda: self.condition(1),
                lambda: choose(self.condition(0), literal("high"), pick([column("site"), literal(None)])),
                lambda: coalesce(column("site"), literal("Unknown")),
                lambda: nullif(column("site"), self.sample("site")),
                lambda: extreme(self.random, column("site"), column("party")),
            ]
        )()
