"""A party's table in a join: its rows by key, and the value of each of its wires in every slot."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cipherpool_core.errors import DataError
from cipherpool_core.plan.encode.vectors import evaluate_rows
from cipherpool_core.plan.expr.answer import cell
from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.lower.joining import Wire
from cipherpool_core.plan.lower.polynomial import Atom
from cipherpool_core.plan.lower.pooling import Integers, in_bits
from cipherpool_core.plan.model.listing import KEY_BYTES, PIECE_BYTES, PIECES
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.text import printable


class KeyedRows:
    """Rows with a NULL in their key, or a key that another table cannot have, match nothing and are dropped."""

    def __init__(self, plan: Plan, party: str, batches: Iterable[pa.Table]) -> None:
        assert plan.join is not None
        assert plan.program is not None
        self._plan, self._join, self._party = plan, plan.join, party
        self._source = plan.join.source_of(party)
        self._key = plan.join.key_of(self._source)
        wires: list[Wire] = [node.wire for node in plan.program.nodes if node.party == party]
        self._by_row = any(wire.by_row for wire in wires)
        used = {atom.expression for wire in wires for atom in wire.polynomial.atoms if atom.expression}
        wanted = sorted({*self._key, *(x for x in used if x.op != "piece")}, key=lambda x: x.identity)
        count, self._columns = evaluate_rows(plan, party, wanted, batches)

        kept, index = np.ones(count, np.bool_), np.zeros(count, np.int64)
        for part in self._key:
            kept &= self._columns[part][1]
        for part, values in zip(self._key, plan.join.ranges or (), strict=False):
            given = self._columns[part][0]
            if isinstance(values, range):
                codes = np.arange(len(values)) + values.start
                at = (given - values.start).clip(0, len(codes) - 1).astype(np.int64)
            else:
                codes = np.array([plan.ranks.get(label, label) for label in values])
                at = np.searchsorted(codes, given).clip(max=len(codes) - 1)
            kept &= codes[at] == given
            index = index * len(codes) + at
        self._columns = {x: (values[kept], valid[kept]) for x, (values, valid) in self._columns.items()}
        self._index = index[kept]
        self.keys: list[bytes] = []
        """The distinct keys, if they are to be matched by pseudonyms."""
        if plan.join.ranges is None:
            self._number_keys()
        self._occurrence = self._count_repeats()
        for key in {x.args[0] for x in used if x.op == "piece"}:
            self._cut(key, used)

    @property
    def mark(self) -> bytes:
        """A digest of all that the wires are made from."""
        state = hashlib.sha256(b"".join(self.keys) + self._index.tobytes())
        for column in sorted(self._columns, key=lambda x: x.identity):
            for array in self._columns[column]:
                state.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
        return state.digest()

    def wire(self, wire: Wire, slots: Integers | None) -> Integers:
        """Returns the wire's value in every slot. `slots` holds the slot of each of `keys`."""
        join, most = self._join, self._join.repeats(self._source, self._by_row)
        kind: Any = np.int64 if wire.largest(self._plan, most) < 2**63 else object
        values = np.zeros(len(self._index), kind)
        for monomial, weight in wire.polynomial.terms:
            term = np.full(len(self._index), weight, kind)
            for atom in monomial:
                term *= self._atom(atom).astype(np.int64 if atom.form != "value" else kind).astype(kind, copy=False)
            values += term
        places = self._index if slots is None else slots[self._index]
        if not self._by_row:
            totals = np.zeros(join.slots, kind)
            np.add.at(totals, places, values)
            return totals
        # Each table has an axis for its rows of a key, and is repeated along the axes of the others.
        shape = [join.repeats(source, True) * len(source.owners) for source in join.sources]
        own = np.zeros((join.slots, most * len(self._source.owners)), kind)
        own[places, self._source.owners.index(self._party) * most + self._occurrence] = values
        axes = [length if source is self._source else 1 for source, length in zip(join.sources, shape, strict=True)]
        return in_bits(np.broadcast_to(own.reshape(join.slots, *axes), (join.slots, *shape)).reshape(-1), wire.bits)

    def _atom(self, atom: Atom) -> Integers:
        assert atom.expression is not None
        values, valid = self._columns[atom.expression]
        return values if atom.form == "value" else valid if atom.form == "valid" else valid & (values == atom.code)

    def _number_keys(self) -> None:
        numbers: dict[tuple[object, ...], int] = {}
        rows = zip(*(self._columns[part][0].tolist() for part in self._key), strict=True)
        self._index = np.fromiter((numbers.setdefault(row, len(numbers)) for row in rows), np.int64, len(self._index))
        self.keys = [b"\xff".join(str(part).encode() for part in row) for row in numbers]  # UTF-8 never has 0xff.

    def _count_repeats(self) -> Integers:
        """Returns, for each row, how many earlier rows have its key. Raises `DataError` if a key repeats too often."""
        if np.bincount(self._index).max(initial=0) <= 1:
            return np.zeros(len(self._index), np.int64)
        order = np.argsort(self._index, kind="stable")
        ordered = self._index[order]
        occurrence = np.empty(len(order), np.int64)
        occurrence[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        most, table = self._join.repeats(self._source, self._by_row), self._source.table
        if (worst := int(occurrence.max()) + 1) > most:
            why = "" if self._source.declared.max_per_key else " This query looks at single rows, so the default is 1."
            raise DataError(
                f"{self._party} has {worst:,} rows with {self._named(int(occurrence.argmax()), self._key)}, "
                f"and the study allows {most:,} for one key.",
                f"Remove the repeats, or set tables.{table}.max_per_key in the study.{why}",
            )
        return occurrence

    def _cut(self, key: Expr, used: Iterable[Expr]) -> None:
        texts = [text.encode() for text in self._columns[key][0]]
        for row, text in enumerate(texts):
            if len(text) > KEY_BYTES:
                named = self._named(row, [key])
                raise DataError(f"{self._party} has {named}, and a key in an answer has at most {KEY_BYTES} bytes.")
        padded = np.frombuffer(b"".join(text.ljust(KEY_BYTES, b"\0") for text in texts), np.uint8)
        pieces = padded.reshape(-1, PIECES, PIECE_BYTES) @ 256 ** np.arange(PIECE_BYTES)[::-1]
        for x in used:
            if x.op == "piece" and x.args[0] == key and isinstance(x.value, int):
                self._columns[x] = (pieces[:, x.value], np.ones(len(texts), np.bool_))

    def _named(self, row: int, parts: Sequence[Expr]) -> str:
        labels, found = list(self._plan.ranks), []
        for x in parts:
            code = self._columns[x][0][row]
            value = code if x.opaque else labels[code] if x.kind == "text" else cell(x, x.over(int(code)))
            found.append(f"{describe(x)} = {printable(str(value)[:80])}")
        return " and ".join(found)

    def __repr__(self) -> str:
        return "KeyedRows(...)"
