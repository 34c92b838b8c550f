"""The circuit of the release step. It turns shares of the totals into rows of bits, with zeros for what is withheld.

A row is one bit that says that it exists, then each of the policy's fields: a bit that says that it is not NULL, if it
may be, and a number.
"""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from cipherpool_core.crypto.garbling import Bits, Gates, Labels
from cipherpool_core.crypto.sorting import ranked, smallest
from cipherpool_core.crypto.words import Word, appended, end_to_end, fold
from cipherpool_core.plan.expr.expression import TOTALS, Expr, Refusal, ranks_of, walk
from cipherpool_core.plan.expr.windows import Applied, Ordering, Window, in_order
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import Field, Threshold
from cipherpool_core.protocols.shares.messages import Format
from cipherpool_core.protocols.shares.release.formulas import Formulas
from cipherpool_core.protocols.shares.release.inputs import Inputs, SharedBits
from cipherpool_core.protocols.shares.release.statistics import Statistics
from cipherpool_core.protocols.shares.release.values import Value
from cipherpool_core.protocols.shares.release.windows import Arrangement

_PRECISION = 64
"""The significant bits of a ratio whose terms are too wide to be recovered exactly."""


class Outputs(NamedTuple):
    rows: Labels
    formats: Sequence[Format]


def ranks(plan: Plan) -> dict[int | str, int]:
    return ranks_of([*plan.row_expressions, *plan.formulas])


def build(plan: Plan, gates: Gates, leads: bool, inputs: Inputs) -> Outputs:
    if plan.labels and not plan.labels.holder:
        plan = plan.with_labels(inputs.size)
    return _Circuit(plan, gates, leads, inputs).outputs()


def locked_labels(gates: Gates, outputs: Outputs, labels: Bits | None) -> bytes:
    """Returns a server's shares of the labels, each under a pad made from the wire that says that its row exists.

    The garbler takes the wire's label for 1, and the evaluator the one that it holds. So the pads cancel only where the
    row is shown, and a label costs no gates.
    """
    if labels is None:
        return b""
    keys = (at.to_bytes(8, "big") + wire.tobytes() for at, wire in enumerate(outputs.rows[:, 0] ^ gates.one))
    pads = b"".join(hashlib.shake_256(b"cipherpool label" + key).digest(labels.shape[1]) for key in keys)
    return (labels.reshape(-1) ^ np.frombuffer(pads, np.uint8)).tobytes()


class _Circuit:
    def __init__(self, plan: Plan, gates: Gates, leads: bool, inputs: Inputs) -> None:
        assert plan.policy is not None
        self._plan, self._policy, self._true = plan, plan.policy, Word.known(gates, 1)
        self._statistics = Statistics(plan, gates, leads, inputs, ranks(plan))
        self._formulas = Formulas(plan, gates, ranks(plan), self._total)
        self._count = cache(lambda subset: self._statistics.word(inputs.counts[subset]))
        self._passes, self._covered, self._arranged = cache(self._test), cache(self._cover), cache(self._arrange)
        self._text = cache(lambda text: self._label(text, leads, inputs))
        self._shown = self._true

    def outputs(self) -> Outputs:
        plan, groups, gates = self._plan, self._plan.circuit.groups, self._true.gates
        shown = self._all_pass(self._policy.thresholds)
        if plan.minimum:
            shown &= self._all_covered(())
        if plan.keys and all(test.may_be_empty for test in self._policy.thresholds):
            always = [int(not plan.needs_rows(group)) for group in range(groups)] if plan.sets else 0
            shown &= self._statistics.has_rows() | Word.known(gates, always)
        if plan.hides_finest:
            shown &= Word.known(gates, [int(group >= plan.finest) for group in range(groups)])
        if plan.having:
            shown &= self._guarded(plan.having).true
        self._shown = shown
        if plan.labels and (plan.limit is not None or plan.offset):
            shown = self._within_limit(shown)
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

    def _cover(self, test: Threshold) -> Word:
        """Returns whether all the finest groups within each group pass. A total would show one that does not."""
        plan = self._plan
        finest = self._passes(test._replace(may_be_empty=True)).spread((plan.circuit.groups,))
        found = finest[: plan.finest]
        for targets in plan.rollups:
            within = finest[np.argsort(targets, kind="stable").reshape(len(set(targets)), -1)]
            found = appended(found, fold([within], lambda left, right: [left[0] & right[0]])[0])
        return found

    def _all_covered(self, tests: Iterable[Threshold]) -> Word:
        every = dict.fromkeys([*self._policy.thresholds, *tests]) if self._plan.sets else ()
        return reduce(Word.__and__, map(self._covered, every), self._true)

    def _allowed(self, node: Expr, tests: Sequence[Threshold]) -> Word:
        has_total = any(part.op in TOTALS for part in walk([node]))
        return self._all_pass(tests) & (self._all_covered(tests) if has_total else self._true)

    def _guarded(self, node: Expr) -> Value:
        value = self._formulas.value(node)
        return value._replace(valid=value.valid & self._allowed(node, self._policy.guards_of(node)))

    def _total(self, node: Expr) -> Value:
        if node.op != "window":
            return self._statistics.value(node)
        applied = Applied.of(node)
        return self._arranged(applied.window).value(applied, self._guarded(applied.value))

    def _arrange(self, window: Window) -> Arrangement:
        sorting, keys, public = window.sorting, self._formulas.keys, None
        parts = [self._rank(ordering) for ordering in sorting]
        if not any(x.expression.pooled or x.expression.opaque for x in sorting):
            numbers = {id(known): number for number, known in enumerate(keys)}
            public = [numbers[id(known)] for known in in_order(keys, sorting)]
        partition, order = (
            list(itertools.chain(*x)) for x in (parts[: len(window.partition)], parts[len(window.partition) :])
        )
        return Arrangement(self._shown, len(keys), partition, order, public)

    def _label(self, text: Expr, leads: bool, inputs: Inputs) -> Value:
        """Returns a text of each group's label as a number that sorts as the text does."""
        assert self._plan.labels is not None
        assert inputs.labels is not None
        bits = np.unpackbits(inputs.labels[:, self._plan.labels.span(text)], axis=1)[:, :6:-1]
        word = SharedBits(bits).word(self._true.gates, leads)
        return Value.of(word, word.bit(word.width - 1))

    def _within_limit(self, shown: Word) -> Word:
        """Applies LIMIT and OFFSET with each row in its place, by finding the sort key of each one's last row."""
        plan, groups = self._plan, self._plan.circuit.groups
        keys, shown = self._sort_key(self._true).spread((groups,)), shown.spread((groups,))

        def among_first(count: int) -> Word:
            if not 0 < count < groups:
                return shown.like(int(count > 0))
            return ~(ranked(keys, shown, shown.like(count - 1)) < keys)

        return (
            shown & among_first(groups if plan.limit is None else plan.offset + plan.limit) & ~among_first(plan.offset)
        )

    def _field(self, field: Field, shown: Word) -> tuple[list[Word], Format]:
        value = self._formulas.value(field.node)
        valid = value.valid & self._allowed(field.node, field.thresholds) & shown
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
        if by_place and not self._plan.sets and order[-len(by_place) :] == by_place:
            del order[-len(by_place) :]
        parts = [~shown, *(part for ordering in order for part in self._rank(ordering)), place]
        return reduce(lambda key, part: key.above(part, part.width), parts)

    def _rank(self, ordering: Ordering) -> list[Word]:
        if ordering.expression.kind == "set":
            raise Refusal("the servers cannot sort groups by a set")
        is_label = self._plan.labels and ordering.expression in self._plan.labels.texts
        value = self._text(ordering.expression) if is_label else self._guarded(ordering.expression)
        top = value.top if value.bottom.fixed else value.fixed_point(2 * value.bottom.width)
        rank = top.like(top.high) - top if ordering.descending else top - top.low
        return [value.valid if ordering.nulls_first else ~value.valid, rank & value.valid]
