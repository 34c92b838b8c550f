"""The circuit of the release step. It turns shares of the totals into rows of bits, with zeros for what is withheld.

A row is one bit that says that it exists, then each of the policy's fields: a bit that says that it is not NULL, if it
may be, and a number.
"""

from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import NamedTuple

from cipherpool_core.crypto.garbling import Gates, Labels
from cipherpool_core.crypto.sorting import smallest
from cipherpool_core.crypto.words import Word, end_to_end, fold
from cipherpool_core.plan.expr.expression import Expr, Refusal, ranks_of
from cipherpool_core.plan.model.plan import Ordering, Plan
from cipherpool_core.plan.model.policy import Field, Threshold
from cipherpool_core.protocols.shares.messages import Format
from cipherpool_core.protocols.shares.release.formulas import Formulas
from cipherpool_core.protocols.shares.release.inputs import Inputs
from cipherpool_core.protocols.shares.release.statistics import Statistics
from cipherpool_core.protocols.shares.release.values import Value

_PRECISION = 64
"""The significant bits of a ratio whose terms are too wide to be recovered exactly."""


class Outputs(NamedTuple):
    rows: Labels
    formats: Sequence[Format]


def ranks(plan: Plan) -> dict[int | str, int]:
    return ranks_of([*plan.row_expressions, *plan.formulas])


def build(plan: Plan, gates: Gates, leads: bool, inputs: Inputs) -> Outputs:
    return _Circuit(plan, gates, leads, inputs).outputs()


class _Circuit:
    def __init__(self, plan: Plan, gates: Gates, leads: bool, inputs: Inputs) -> None:
        assert plan.policy is not None
        self._plan, self._policy, self._true = plan, plan.policy, Word.known(gates, 1)
        self._statistics = Statistics(plan, gates, leads, inputs, ranks(plan))
        self._formulas = Formulas(plan, gates, ranks(plan), self._statistics.value)
        self._count = cache(lambda subset: self._statistics.word(inputs.counts[subset]))
        self._passes = cache(self._test)

    def outputs(self) -> Outputs:
        plan, groups = self._plan, self._plan.circuit.groups
        shown = self._all_pass(self._policy.thresholds)
        if plan.keys and all(test.may_be_empty for test in self._policy.thresholds):
            shown &= self._statistics.has_rows()
        if plan.having:
            shown &= self._guarded(plan.having).true
        words, formats = [shown.within(0, 1)], []
        for field in self._policy.fields:
            own, format = self._field(field, shown)
            words += own
            formats.append(format)
        rows = end_to_end([word.spread((groups,)).wires for word in words])
        if self._policy.sorts:
            end = groups if plan.limit is None else min(plan.offset + plan.limit, groups)
            rows = smallest(self._sort_key(shown).spread((groups,)), rows, end)[plan.offset :]
        return Outputs(rows, formats)

    def _test(self, test: Threshold) -> Word:
        count = self._count(test.subset)
        passes = ~(count < test.least)
        passes = (passes | ~count.nonzero if test.may_be_empty else passes).spread(count.shape)
        return fold([passes], lambda left, right: [left[0] & right[0]])[0]

    def _all_pass(self, tests: Iterable[Threshold]) -> Word:
        return reduce(Word.__and__, map(self._passes, tests), self._true)

    def _guarded(self, node: Expr) -> Value:
        value = self._formulas.value(node)
        return value._replace(valid=value.valid & self._all_pass(self._policy.guards_of(node)))

    def _field(self, field: Field, shown: Word) -> tuple[list[Word], Format]:
        value = self._formulas.value(field.node)
        valid = value.valid & self._all_pass(field.thresholds) & shown
        top, bottom, most = value.top, value.bottom.high, 0
        if not value.bottom.fixed:  # Twice the bits of its denominator are enough to recover a fraction.
            places = value.bottom.width + min(value.bottom.width + 1, _PRECISION)
            top, bottom, most = value.fixed_point(places), 2**places, value.bottom.high
        top &= valid
        format = Format(
            bits=top.width, signed=top.low < 0, rooted=value.rooted, bottom=f"{bottom or 1:x}", most=f"{most:x}"
        )
        return [*[valid.within(0, 1)] * field.nullable, top], format

    def _sort_key(self, shown: Word) -> Word:
        """Rows that are not shown come last. Rows that tie stay in the order of their groups."""
        order, place = list(self._plan.order), Word.known(shown.gates, list(range(self._plan.circuit.groups)))
        by_place = [Ordering(key.expression, False, False) for key in self._plan.keys]
        if by_place and order[-len(by_place) :] == by_place:
            del order[-len(by_place) :]
        parts = [~shown, *(part for ordering in order for part in self._rank(ordering)), place]
        return reduce(lambda key, part: key.above(part, part.width), parts)

    def _rank(self, ordering: Ordering) -> list[Word]:
        if ordering.expression.kind == "set":
            raise Refusal("the servers cannot sort groups by a set")
        value = self._guarded(ordering.expression)
        top = value.top if value.bottom.fixed else value.fixed_point(2 * value.bottom.width)
        rank = top.like(top.high) - top if ordering.descending else top - top.low
        return [value.valid if ordering.nulls_first else ~value.valid, rank & value.valid]
