"""The program of a join. Rows with the same key share a slot, and each term is a product of one input per table.

Sums need no more than that, however often keys repeat: each party first adds up its own rows of a key. A
comparison, a listing or a quantile looks at single rows, so there each pairing of a key's rows takes a slot of its own.
"""

import itertools
from collections.abc import Callable, Sequence

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import KEY_SETS, Expr, Refusal
from cipherpool_core.plan.lower import comparison
from cipherpool_core.plan.lower.gate import gated, thresholds
from cipherpool_core.plan.lower.lowering import Lowering
from cipherpool_core.plan.lower.polynomial import Polynomial, whole
from cipherpool_core.plan.lower.terms import Terms, lowering_of
from cipherpool_core.plan.lower.totals import Members, cells
from cipherpool_core.plan.model.join import Join
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.listing import PIECES
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import Subset
from cipherpool_core.plan.model.program import Node, Output, Program
from cipherpool_core.plan.model.ranked import Ranked


def piece(key: Expr, number: int) -> Expr:
    """Returns an expression that reads a few bytes of a text key as a number."""
    return Expr("piece", "integer", (key,), number, high=2**24)


def join_program(plan: Plan, per_slot: bool, has_insiders: bool) -> Program:
    """`has_insiders` says that a party reads the answer. In a pooled study nobody has agreed to trust its flags."""
    assert plan.join is not None
    join, lowering = plan.join, lowering_of(plan, plan.join)
    if plan.listing:
        columns = [x for c in plan.listing.columns for x in ([piece(c, n) for n in range(PIECES)] if c.opaque else [c])]
        return _listing(plan, join, Terms(join, lowering, True, per_slot), cells(plan, lowering, columns), per_slot)
    return _Totals(plan, join, lowering, per_slot, has_insiders and not plan.joins_tables).program()


class _Totals:
    """The outputs are the plan's slots, then its samples and, for the release step, the size of each subset."""

    def __init__(self, plan: Plan, join: Join, lowering: Lowering, per_slot: bool, checks_flags: bool) -> None:
        self._plan, self._join, self._lowering, self._per_slot = plan, join, lowering, per_slot
        self._by_label = bool(plan.labels and not plan.labels.holder)
        members = Members(plan, lowering)
        self._slots = [(layout, slot) for layout in plan.layouts for slot in members.slots(layout)]
        self._subsets = {x: list(map(members.meeting, _parts(x))) for x in (plan.policy.subsets if plan.policy else ())}
        self._samples = [(x, members.meeting(x.conditions), lowering.value(x.value)) for x in plan.samples]
        every = itertools.chain(
            *(slot for _, slot in self._slots),
            *itertools.chain(*self._subsets.values()),
            *([*tests, value] for _, tests, value in self._samples),
        )
        by_row = any(atom.addends for x in every for atom in x.atoms) or not all(map(self._by_best, plan.samples))
        if by_row and self._by_label:
            hint = "Use a coarser value such as ROUND(x, -2), or declare the text as a category."
            raise Refusal("a quantile of a wide column does not go with groups of free text in a pooled study", hint)
        self._terms, self._rows = Terms(join, lowering, by_row, per_slot, checks_flags), join.most_rows(by_row)
        self._build = self._terms.build

    def program(self) -> Program:
        plan, join, build, rows = self._plan, self._join, self._build, self._rows
        sizes = {subset: self._size(subset) for subset in self._subsets}
        any_keys, outputs = Bounds(0, rows if self._by_label else min(rows, join.slots)), list[Output]()
        slots = (slot for block in plan.circuit.blocks for slot in block.slots(rows))
        for at, (slot, (layout, polynomials)) in enumerate(zip(slots, self._slots, strict=True)):
            # Of these slots the answer needs only whether they are zero, and the release step takes any count.
            tested = (
                plan.garbled and isinstance(layout, Sums) and not layout.counted and at in plan.count_slots.values()
            )
            if tested and layout.conditions in sizes:
                outputs.append(Output(sizes[layout.conditions], any_keys, each=self._by_label))
                continue
            counts_keys = isinstance(layout, Sums) and layout.counts_keys
            totals = self._totals(polynomials, self._terms.keys if counts_keys else self._terms.node)
            if slot.zero_test and not tested:
                outputs.append(Output(build.stack(list(map(build.blind, totals))), slot.bounds.times(rows), True))
            else:
                outputs.append(
                    Output(build.stack(totals), Bounds(0, rows) if tested else slot.bounds, each=self._by_label)
                )
        outputs += [output for sample in self._samples for output in self._sample(*sample)]
        outputs += [Output(size, any_keys, each=self._by_label) for size in sizes.values() if plan.garbled]
        program = Program(comparison.guarded(build, outputs), plan.circuit.groups, None, join.quotas, self._per_slot)
        if plan.garbled or not plan.minimum:
            return program
        counts = sizes or {subset: outputs[at].node for subset, at in plan.count_slots.items()}
        return gated(build, plan, program, [(counts[x.subset], x.failing) for x in thresholds(plan)])

    def _totals(self, polynomials: Sequence[Polynomial], by_slot: Callable[[Polynomial], Node]) -> list[Node]:
        return [by_slot(x) if self._by_label else self._terms.total(x, by_slot) for x in polynomials]

    def _size(self, subset: Subset) -> Node:
        """Returns the number of a subset's distinct keys in each group or, where the key is a label, of its rows."""
        count = self._terms.node if self._by_label else self._terms.keys
        first, *others = (self._build.stack(self._totals(x, count)) for x in self._subsets[subset])
        if not others:
            return first
        second, either = others
        if subset[0].op == "keys only in":
            return self._build.sum([either, second], [1, -1])
        return self._build.sum([first, second, either], [1, 1, -1])

    def _by_best(self, sample: Ranked) -> bool:
        """Returns whether each party can first find its own best value of each key."""
        source = self._join.holding(sample.value)
        return bool(sample.extreme and source and source.role != "tested")

    def _sample(self, sample: Ranked, tests: Sequence[Polynomial], value: Polynomial) -> list[Output]:
        """For an extreme, each group has some rows of scores. A quantile has each group's flags, then the values."""
        build, terms, bounds = self._build, self._terms, sample.value.bounds
        if not sample.extreme:
            flags = Output(build.stack(list(map(terms.node, tests))), Bounds(0, 1), each=True)
            distance = terms.node(self._lowering.valid(sample.value) * (value - whole(bounds.low)))
            return [flags, Output(distance, Bounds(0, sample.span), each=True)]
        score = value - whole(bounds.low - 1) if sample.extreme == "max" else whole(bounds.high + 1) - value
        bests = [list(terms.bests(test, score)) for test in tests]
        width, nothing = max(*map(len, bests), 1), build.constant(0, terms.slots)
        rows = [node for own in bests for node in (*own, *[nothing] * (width - len(own)))]
        return [Output(build.stack(rows), Bounds(0, sample.span + 1), each=True)]


def _parts(subset: Subset) -> list[Subset]:
    """Returns the subsets from whose numbers of keys this one's follows."""
    if not (subset and subset[0].op in KEY_SETS):
        return [subset]
    first, second = subset[0].args
    return [(first,), (second,), (ops.logic("or", first, second),)]


def _listing(plan: Plan, join: Join, terms: Terms, cells: Sequence[Polynomial], per_slot: bool) -> Program:
    """Returns a listing's program. A slot's position reveals its key, so rows are shuffled unless they show it."""
    assert plan.listing is not None
    nodes = list(map(terms.node, cells))
    # Where only matches have slots, the gaps between the rows that are shown would count the matches that are not.
    only_matches = per_slot and bool(join.quotas)
    if terms.pairings > 1 or only_matches or not (join.shown_by(plan.listing.columns) or join.slots == 1):
        nodes = list(map(terms.build.shuffle, nodes))
    outputs = comparison.guarded(terms.build, list(map(Output, nodes, plan.listing.bounds)))
    return Program(outputs, terms.slots, quotas=join.quotas, per_slot=per_slot)
