"""Random aggregates, and expressions of them."""

import operator
import statistics
from decimal import Decimal
from fractions import Fraction

from oracle import aggregates
from oracle.aggregates import OF_A_CONDITION, OF_A_NUMBER, OF_A_PAIR, aggregate, over
from oracle.terms import (
    Grammar,
    Term,
    arithmetic,
    choose,
    column,
    compare,
    divide,
    extreme,
    literal,
    nullif,
    numeric,
    rounding,
    strict,
)

_EXACT = ["COUNT", "SUM", "AVG", "VARIANCE"]


class Measures(Grammar):
    fits = 0.2
    """How often a query has a least-squares fit."""

    @property
    def settings(self) -> dict[str, object]:
        """Keys of the study."""
        return {}

    def lists(self) -> bool:
        """Whether this query asks for rows, whose columns `cell` then draws."""
        return False

    def released(self, group: list[dict[str, object]]) -> bool:
        return True

    def extremum(self) -> Term:
        """An extreme of a wide number, or what stands beside it. Of rows that tie, the least is shown."""
        name, pick = self.random.choice([("MAX", max), ("MIN", min)])
        ranked, shown = self.random.choice([column("x"), column("fine"), self.bucket()]), self.key()
        if self.chance(0.3):
            return over(f"{name}({ranked.sql})", pick, ranked)

        def beside(values: tuple, ranks: tuple) -> object:
            return min(value for value, rank in zip(values, ranks, strict=True) if rank == pick(ranks))

        return over(f"ARG_{name}({shown.sql}, {ranked.sql})", beside, shown, ranked)

    def sometimes_filtered(self, term: Term) -> Term:
        return aggregates.filtered(term, self.condition(self.random.randrange(2))) if self.chance(0.25) else term

    def variable(self) -> Term:
        return self.wide() if self.chance(0.15) else self.number(self.random.randrange(2))

    def ranked(self, x: Term, numbers: bool) -> Term:
        """An extreme, a mode or a quantile."""
        pick = self.random.choice
        name, function = pick([("DISC", aggregates.discrete), *[("CONT", aggregates.continuous)] * numbers])
        q, way = pick(["0", "0.25", "0.5", "0.333", "0.9", "1"]), pick(["", " DESC"])
        within = f"WITHIN GROUP (ORDER BY {x.sql}{way})"
        forms = [
            (f"MIN({x.sql})", min),
            (f"MAX({x.sql})", max),
            (f"MODE() {within}", lambda v: statistics.mode(sorted(v, reverse=bool(way)))),
            (f"PERCENTILE_{name}({q}) {within}", lambda v: function(sorted(v, reverse=bool(way)), Fraction(q))),
            (f"QUANTILE_{name}({x.sql}, {q})", lambda v: function(sorted(v), Fraction(q))),
            *[(f"MEDIAN({x.sql})", lambda v: statistics.median(map(Fraction, v)))] * numbers,
        ]
        return over(*pick(forms), x)

    def collection(self) -> Term:
        x = self.key()
        union = self.random.choice(["SET_UNION({})", "ARRAY_AGG(DISTINCT {})"]).format(x.sql)
        forms = [
            over(union, lambda values: tuple(sorted(set(values))), x, empty=()),
            over(f"COUNT(DISTINCT {x.sql})", lambda values: len(set(values)), x, empty=0),
            aggregates.intersection(x, self.values["party"]),
        ]
        return self.random.choice(forms)

    def exact(self) -> Term:
        """A number with no root in it, so that it can be compared and rounded."""
        if self.chance(0.2):
            return self.sometimes_filtered(self.ranked(self.bucket(), True))
        return self.sometimes_filtered(aggregate(self.random.choice(_EXACT), self.number(self.random.randrange(3))))

    def test(self) -> Term:
        return compare(self.random.choice([">", "<="]), self.exact(), self.constant())

    def measure(self) -> Term:
        pick = self.random.choice
        plain = [
            lambda: Term("COUNT(*)", len),
            lambda: aggregate("COUNT", self.key()),
            lambda: aggregate(pick(list(OF_A_NUMBER)), self.number(self.random.randrange(3))),
            lambda: aggregate(pick(["SUM", "AVG"]), self.number(3)),
            lambda: aggregate(pick(list(OF_A_CONDITION)), self.condition(self.random.randrange(2))),
            *[lambda: aggregate(pick(list(OF_A_NUMBER)), self.wide())] * 2,
            *[lambda: aggregate(pick(list(OF_A_PAIR)), self.variable(), self.variable())] * 4,
            *[lambda: self.ranked(self.key(), False), lambda: self.ranked(self.bucket(), True), self.collection] * 2,
            self.extremum,
        ]
        formulas = [
            lambda: arithmetic(pick("+-*"), self.exact(), self.exact()),
            lambda: divide(numeric(self.exact()), nullif(self.exact(), literal(0))),
            lambda: rounding(self.random, numeric(self.exact())),
            lambda: choose(self.test(), self.exact(), literal(None)),
            lambda: extreme(self.random, self.exact(), literal(Decimal("0.5"))),
            lambda: strict("SQRT({})", aggregates.root, self.exact()),
            lambda: strict(
                "{} - {}",
                lambda a, b: (a - b).days,
                over("MAX(born)", max, column("born")),
                self.ranked(self.day(), False),
            ),
        ]
        return pick(formulas)() if self.chance(0.25) else self.sometimes_filtered(pick(plain)())

    def fit(self) -> tuple[str, dict[str, Term]]:
        """An item of SELECT, and its columns."""
        names = self.random.sample(["a", "b", "price", "grade", "fine"], self.random.randint(1, 3))
        variables = {name: column(name) for name in names}
        if self.chance(0.3):
            variables[f"x{len(names) + 1}"] = arithmetic(
                "*", column(names[0]), self.random.choice([literal(2), column("b")])
            )
        args = [self.variable(), *variables.values()]
        terms = ["intercept", *variables]
        endings = [*terms, *(f"{term}_se" for term in terms), "r2", "n"]
        sql = f"LEAST_SQUARES({', '.join(arg.sql for arg in args)})"
        fit = self.sometimes_filtered(over(sql, aggregates.least_squares, *args, empty=[None] * len(endings[1:]) + [0]))
        columns = {f"fit_{ending}": strict("{}", operator.itemgetter(at), fit) for at, ending in enumerate(endings)}
        return f"{fit.sql} AS fit", columns
