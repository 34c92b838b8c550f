"""Window functions inside the circuit. It mirrors `plan/expr/windows.py`.

The groups are put in the window's order with those that are not shown among them, as if they had no value. Each
function is then a scan that starts again at certain rows: those that begin a partition, say.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from cipherpool_core.crypto.garbling import Labels
from cipherpool_core.crypto.sorting import Network
from cipherpool_core.crypto.words import Word
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.plan.expr.windows import Applied
from cipherpool_core.protocols.shares.release.formulas import extreme
from cipherpool_core.protocols.shares.release.values import Value, select

Merge = Callable[[Value, Value], Value]
Move = Callable[[Labels], Labels]


def _add(a: Value, b: Value) -> Value:
    """Adds values of one denominator, whose numerators are zero where they are NULL."""
    return a._replace(top=a.top + b.top, valid=a.valid | b.valid)


def _first(a: Value, b: Value) -> Value:
    return a


class Arrangement:
    """The groups in the order of one window."""

    def __init__(
        self, shown: Word, count: int, partition: Sequence[Word], order: Sequence[Word], public: Sequence[int] | None
    ) -> None:
        """The words rank the groups. `public` is their order if it follows from the keys, and so needs no sorting."""
        self._count, self._places = count, np.arange(count)
        if public is None:
            parts = [*partition, *order, Word.known(shown.gates, list(range(count)))]
            network = Network(reduce(lambda key, part: key.above(part, part.width), parts).spread((count,)), count)
            self._there: Move = network.sorted
            self._back: Move = network.unsorted
        else:
            self._there, self._back = (lambda x: x[list(public)]), (lambda x: x[np.argsort(public)])
        self._shown = self._moved(shown, self._there)
        self._starts = self._changes(partition, Word.known(shown.gates, (self._places == 0).astype(int).tolist()))
        self._peers = self._changes(order, self._starts)

    def value(self, applied: Applied, value: Value) -> Value:
        return self._each(self._sorted(applied, self._each(value, self._there)), self._back)

    def _sorted(self, applied: Applied, value: Value) -> Value:
        function, shown, starts, peers = applied.function, self._shown, self._starts, self._peers
        value = value._replace(valid=value.valid & shown, most=None)
        if function == "lag":
            return self._before(value, shown, starts)
        if function == "lead":
            backwards = self._before(self._each(value, _flip), self._moved(shown, _flip), self._ends(starts))
            return self._each(backwards, _flip)
        if function == "dense_rank":
            return self._running(shown & self._running(shown, peers).top.equals(1), starts)
        if function in ("row_number", "rank"):
            found = self._running(shown, starts)
            return found if function == "row_number" else self._scan(Value.of(found.top - shown + 1), peers, _first)
        if function == "sum":
            if value.rooted or not value.bottom.fixed:
                hint = "Round it first, as in SUM(ROUND(AVG(x), 4)) OVER ()."
                raise Refusal("the servers cannot add up ratios in a window function", hint)
            found = self._scan(value._replace(top=value.top & value.valid), starts, _add)
        else:
            found = self._scan(value, starts, partial(extreme, "<" if function == "min" else ">"))
        if applied.frame == "row":
            return found
        lasts = self._ends(peers if applied.frame == "peers" else starts)
        return self._each(self._scan(self._each(found, _flip), lasts, _first), _flip)

    def _running(self, flags: Word, starts: Word) -> Value:
        return self._scan(Value.of(flags), starts, _add)

    def _before(self, value: Value, shown: Word, starts: Word) -> Value:
        """Returns the value of the last row of the partition that is shown, and comes before each row."""
        found = self._each(self._scan(value, shown | starts, _first), self._shift(1))
        return found._replace(valid=found.valid & ~starts)

    def _scan(self, value: Value, starts: Word, merge: Merge) -> Value:
        """Merges each row with all before it, back to the last that starts a run. The first row must start one."""
        for power in range((self._count - 1).bit_length()):
            shift = self._shift(2**power)
            value = select(starts, value, merge(self._each(value, shift), value))
            starts |= self._moved(starts, shift)
        return value

    def _changes(self, parts: Sequence[Word], known: Word) -> Word:
        """Returns where a row is the first of a run, if it is `known` to be or differs from the one before."""
        for part in (self._moved(part, self._there) for part in parts):
            known |= ~part.equals(self._moved(part, self._shift(1)))
        return known

    def _ends(self, starts: Word) -> Word:
        """Returns, for the rows in reverse, where a run starts."""
        return self._moved(starts, lambda x: _flip(np.roll(x, -1, axis=0)))

    def _shift(self, by: int) -> Move:
        return lambda x: x[np.maximum(self._places - by, 0)]

    def _moved(self, word: Word, move: Move) -> Word:
        return word if word.fixed else replace(word, wires=move(word.spread((self._count,)).wires))

    def _each(self, value: Value, move: Move) -> Value:
        top, bottom, valid = (self._moved(word, move) for word in value[:3])
        return Value(top, bottom, valid, value.rooted)


def _flip(wires: Labels) -> Labels:
    return wires[::-1]
