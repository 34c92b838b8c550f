"""The statements that a party runs on each batch of its rows, and how their results fill the slots."""

import itertools
from collections.abc import Sequence

from cipherpool_core.plan.encode.scalar_sql import HUGEINT, Integer, Translator, compute, constant, within_limit
from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.model.extrema import Extremum
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.tally import Tally

MAX_BATCH = 2**20
_LIMB_BITS = 48
"""The product of two limbs, summed over a batch, needs 116 bits."""

Parts = list[tuple[str, int]]
"""A slot is the sum of these aggregates, each shifted left by its number of bits."""


class Statement:
    """The SQL that reads the table `batch`. Each row that `sql` gives holds a group's keys, then its sums' parts."""

    def __init__(self, plan: Plan, party: str) -> None:
        self.translator = Translator(plan.row_expressions, party, plan.ranks)
        self._computed: dict[str, str] = {}
        self._filter = [plan.filter] if plan.filter else []
        placed = list(zip(plan.layouts, plan.circuit.spans, strict=True))
        keys = [self.named(key.expression).sql for key in plan.keys]
        slots = [
            pair
            for layout, span in placed
            if isinstance(layout, Sums)
            for pair in zip(span, _moments(layout, self), strict=True)
        ]
        self.destinations = [(slot, shift) for slot, parts in slots for _, shift in parts]
        """The slot within the group, and the shift, of each part."""

        computed = ", ".join(f"{sql} AS {name}" for sql, name in self._computed.items()) or "1"
        results = ", ".join([*keys, *(sql for _, parts in slots for sql, _ in parts)])
        grouping = f" GROUP BY {', '.join(keys)}" if keys else ""
        self.sql = within_limit(f"SELECT {results} FROM (SELECT {computed} {self._source()}){grouping}")

        self.tallies = [(x, span, self._tally(plan, x)) for x, span in placed if isinstance(x, Tally)]
        """Each `Tally` with its span, and SQL that gives a group's keys, a bin's code and its count, n."""

        self.extrema = [(x, span, self._best(plan, x)) for x, span in placed if isinstance(x, Extremum)]
        """Each `Extremum` with its span, and SQL that gives a group's keys and the two values of its best row."""

    def _source(self, conditions: Sequence[Expr] = ()) -> str:
        tests = " AND ".join(map(self.translator.truth, [*self._filter, *conditions]))
        return f"FROM batch WHERE {tests}" if tests else "FROM batch"

    def _tally(self, plan: Plan, layout: Tally) -> str:
        codes = [self.translator.number(key.expression).sql for key in (*plan.keys, layout.key)]
        computed = ", ".join(f"{sql} AS k{at}" for at, sql in enumerate(codes))
        rows = f"SELECT {computed} {self._source(layout.conditions)}"
        return within_limit(f"SELECT *, count(*) AS n FROM ({rows}) GROUP BY ALL")

    def _best(self, plan: Plan, layout: Extremum) -> str:
        keys = [self.translator.number(key.expression).sql for key in plan.keys]
        names = [f"k{at}" for at in range(len(keys))]
        values = [self.translator.number(x).sql for x in (layout.ranked, layout.shown)]
        computed = ", ".join(f"{sql} AS {name}" for sql, name in zip(keys + values, [*names, "a", "b"], strict=True))
        order = f"ORDER BY a {'DESC' if layout.largest else 'ASC'}, b"
        results = ", ".join([*names, f"first(a {order})", f"first(b {order})"])
        rows = f"SELECT {computed} {self._source(layout.conditions)}"
        return within_limit(f"SELECT {results} FROM ({rows}) GROUP BY ALL HAVING count(*) > 0")

    def by_row(self, plan: Plan) -> str:
        """Returns SQL that gives, for each row that passes the filter, its keys and each block's flag and values."""
        results = [self.translator.number(key.expression).sql for key in plan.keys]
        for layout in plan.layouts:
            tests = " AND ".join(map(self.translator.truth, layout.conditions)) or "true"
            values = layout.factors if isinstance(layout, Sums) else layout.expressions[-1:]
            results += [
                f"(CASE WHEN {tests} THEN 1 ELSE 0 END)::BIGINT",
                *(self.translator.number(x).sql for x in values),
            ]
        return f"SELECT {', '.join(results)} {self._source()}"

    def named(self, node: Expr) -> Integer:
        """Computes the node once for each row, however often it is used."""
        value = self.translator.number(node)
        return Integer(self._computed.setdefault(value.sql, f"v{len(self._computed)}"), value.magnitude)


def _limbs(value: Integer) -> list[tuple[Integer, int]]:
    """Splits a value into limbs with their shifts. Each has the value's sign, as // and % truncate toward zero."""
    base = constant(2**_LIMB_BITS)
    return [
        (compute("({} // {}) % {}", base.magnitude, value, constant(2**shift), base), shift)
        for shift in range(0, max(value.magnitude.bit_length(), 1), _LIMB_BITS)
    ]


def _sum(factors: list[Integer]) -> Parts:
    if len(factors) == 1:
        (value,) = factors
        limbs = [(value, 0)] if value.magnitude * MAX_BATCH <= HUGEINT else _limbs(value)
    else:
        a, b = factors
        if a.magnitude * b.magnitude * MAX_BATCH <= HUGEINT:
            limbs = [(a * b, 0)]
        else:
            limbs = [(x * y, i + j) for (x, i), (y, j) in itertools.product(_limbs(a), _limbs(b))]
    return [(f"sum({limb.sql})", shift) for limb, shift in limbs]


def _only_where(conditions: tuple[Expr, ...], sql: str, statement: Statement) -> str:
    tests = " AND ".join(f"{statement.named(condition).sql} = 1" for condition in conditions)
    return f"(CASE WHEN {tests} THEN {sql} END)"


def _witness(conditions: tuple[Expr, ...], statement: Statement) -> str:
    """Returns the argument of count() that counts the rows that meet all the conditions."""
    if len(conditions) == 1 and conditions[0].op == "is not null":
        return statement.named(conditions[0].args[0]).sql
    return _only_where(conditions, "1", statement) if conditions else "*"


def _moments(layout: Sums, statement: Statement) -> list[Parts]:
    sums = []
    for summand, term in zip(layout.summands, layout.terms, strict=True):
        first, *rest = map(statement.named, term)
        if layout.restricts(summand):
            first = Integer(_only_where(layout.conditions, first.sql, statement), first.magnitude)
        sums.append(_sum([first, *rest]))
    return [[(f"count({_witness(layout.conditions, statement)})", 0)], *sums]
