"""A party's table in a join: its rows by key, and the value of each of its wires in every slot."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cipherpool_core.caching import cached_property
from cipherpool_core.errors import DataError
from cipherpool_core.plan.encode.database import evaluate_rows, evaluate_text
from cipherpool_core.plan.expr.aggregates import conjuncts
from cipherpool_core.plan.expr.answer import cell
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.lower.polynomial import Atom
from cipherpool_core.plan.lower.pooling import Integers, in_bits
from cipherpool_core.plan.lower.wires import AnyWire, KeyFlag, KeyMax, TableFlag, in_pairings
from cipherpool_core.plan.model.labels import Labels
from cipherpool_core.plan.model.listing import KEY_BYTES, PIECE_BYTES, PIECES
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.text import printable


# Arrow's own conversions from and to Python would import pandas, which takes longer than encoding a million rows.
def _byte(value: bytes) -> pa.Scalar:
    offsets = pa.py_buffer(np.arange(2, dtype=np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(value)])[0]


_SEPARATOR, _NULL = b"\xff", b"\xfe"
"""The byte between the parts of a key, and the one that stands for NULL. UTF-8 has neither."""


def _arrow(values: Integers) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(np.ascontiguousarray(values, np.int64))])


def _numpy(values: pa.Array, kind: Any) -> Integers:
    return np.frombuffer(values.buffers()[1] or b"", kind)[values.offset :][: len(values)]


def _decimal(codes: Integers) -> pa.Array:
    return _arrow(codes).cast(pa.large_string()).cast(pa.large_binary())


def _flags(values: pa.Array) -> Integers:
    return _numpy(values.cast(pa.uint8()), np.bool_)


def _atom(atom: Atom, columns: Mapping[Expr, tuple[Integers, Integers]]) -> Integers:
    assert atom.expression is not None
    values, valid = columns[atom.expression]
    if atom.form == "value":
        return values
    return (valid if atom.form == "valid" else valid & (values == atom.code)).astype(np.int64)


def _evaluated(wire: AnyWire, columns: Mapping[Expr, tuple[Integers, Integers]], rows: int, kind: Any) -> Integers:
    values = np.zeros(rows, kind)
    for monomial, weight in wire.polynomial.terms:
        term = np.full(rows, weight, kind)
        for atom in monomial:
            term *= _atom(atom, columns).astype(kind, copy=False)
        values += term
    return values


class KeyedRows:
    """In an inner join, rows with a NULL in their key, or a key that another table cannot have, are dropped. In any
    other, a row with a NULL gets a key that no other row has, unless NULL is itself a key.
    """

    def __init__(self, plan: Plan, party: str, batches: Iterable[pa.Table]) -> None:
        assert plan.join is not None
        assert plan.program is not None
        self._plan, self._join, self._party = plan, plan.join, party
        self._source = plan.join.source_of(party)
        self._key = plan.join.key_of(self._source)
        wires: list[AnyWire] = [node.wire for node in plan.program.nodes if node.party == party]
        self._paired = any(node.wire.by_row for node in plan.program.nodes if node.party)
        self._by_row = self._paired and self._source.role != "tested"
        labels = plan.labels if plan.labels and plan.labels.holder in ("", party) else None
        used = {atom.expression for wire in wires for atom in wire.polynomial.atoms if atom.expression}
        tests = self._own_filter() if labels else []
        coded = {*tests, *(x for x in self._key if not x.opaque), *(x for x in used if x.op not in ("piece", "label"))}
        tables = [table for table in batches if table.num_rows]
        count = sum(table.num_rows for table in tables)
        self._columns = evaluate_rows(plan, party, sorted(coded, key=lambda x: x.identity), tables)
        texts = [x for x in (*self._key, *(labels.texts if labels else ())) if x.opaque]
        self._texts = {x: evaluate_text(plan, party, x, tables) for x in dict.fromkeys(texts)}

        kept = np.all([np.ones(count, np.bool_), *(self._columns[test][0] == 1 for test in tests)], axis=0)
        index: Integers = np.zeros(count, np.int64)
        if plan.join.is_inner:
            kept &= self._has_key(count)
        keyed = kept.copy()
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
        if plan.join.bounded and (keyed & ~kept).any():
            self._check_every_key(keyed)
        if not kept.all():
            self._columns = {x: (values[kept], valid[kept]) for x, (values, valid) in self._columns.items()}
            self._texts = {x: texts.take(_arrow(np.flatnonzero(kept))) for x, texts in self._texts.items()}
            index = index[kept]
        self.index: Integers = index
        """For each row, the slot of its key, or else the key's number among `distinct`."""
        self.distinct: tuple[bytes, Integers] = (b"", np.zeros(0, np.int64))
        """The keys that are to be matched by pseudonyms, end to end, and the place where each of them ends."""
        if plan.join.ranges is None:
            self._number_keys()
        self.labels: list[bytes] = []
        """The packed label of each key or, in a join, of each label's number."""
        if labels:
            self._find_labels(labels)
        self._firsts: dict[AnyWire, int] = {}
        self._occurrence = self._count_repeats(self.index)
        for key in {x.args[0] for x in used if x.op == "piece"}:
            self._cut(key, used)

    @cached_property
    def keys(self) -> list[bytes]:
        text, ends = self.distinct
        return [text[start:end] for start, end in itertools.pairwise([0, *ends.tolist()])]

    @property
    def mark(self) -> bytes:
        """A digest of all that the wires are made from."""
        state = hashlib.sha256(self.distinct[0] + self.distinct[1].tobytes() + self.index.tobytes())
        for column in sorted(self._columns, key=lambda x: x.identity):
            for array in self._columns[column]:
                state.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
        return state.digest()

    def wire(self, wire: AnyWire, slots: Integers | None) -> Integers:
        """Returns the wire's value in every slot. `slots` holds the slot of each of `keys`."""
        places = self.index if slots is None else slots[self.index]
        (own,) = self.by_key([wire], slice(None), places, self._join.slots)
        return (in_pairings(own, self._join, self._party) if self._paired else own).reshape(-1)

    def by_key(
        self, wires: Sequence[AnyWire], rows: Integers | slice, places: Integers, keys: int
    ) -> Iterator[Integers]:
        """Yields each wire over some of the rows, given the place of each row's key among a number of `keys`.

        A wire has three axes: its bits, the keys, and a key's rows. Rows that need no slots of their own are added up.
        """
        most = self._join.repeats(self._source, self._by_row)
        columns = {x: (values[rows], valid[rows]) for x, (values, valid) in self._columns.items()}
        depth, cells = (most, places * most + self._occurrence[rows]) if self._by_row else (1, places)
        for wire in wires:
            kind: Any = np.int64 if wire.largest(self._plan, most) < 2**63 else object
            values, totals = _evaluated(wire, columns, len(places), kind), np.zeros(keys * depth, kind)
            if isinstance(wire, TableFlag):
                totals[cells[np.arange(len(self.index))[rows] == self._first_passing(wire)]] = 1
            elif isinstance(wire, KeyFlag):
                totals[cells[values != 0]] = 1
            else:
                (np.maximum if isinstance(wire, KeyMax) else np.add).at(totals, cells, values)
            yield in_bits(totals, wire.bits).reshape(max(wire.bits, 1), keys, depth)

    def _first_passing(self, wire: TableFlag) -> int:
        if wire not in self._firsts:
            passing = np.flatnonzero(_evaluated(wire, self._columns, len(self.index), np.int64))
            self._firsts[wire] = int(passing[0]) if len(passing) else -1
        return self._firsts[wire]

    def _own_filter(self) -> list[Expr]:
        """Returns the conditions that this party can apply alone, so that the rows that fail them take no label."""
        conditions = conjuncts(self._plan.filter) if self._plan.filter and self._source.role == "kept" else ()
        return [x for x in conditions if self._join.holding(x) == self._source]

    def _has_key(self, count: int) -> Integers:
        parts = (_flags(self._texts[x].is_valid()) if x.opaque else self._columns[x][1] for x in self._key)
        return np.asarray(np.all([np.ones(count, np.bool_), *parts], axis=0))

    def _part(self, column: Expr) -> pa.Array:
        if column.opaque:
            return (
                self._texts[column].fill_null(_byte(_NULL)) if self._texts[column].null_count else self._texts[column]
            )
        codes, valid = self._columns[column]
        return (
            _decimal(codes)
            if valid.all()
            else pc.if_else(_arrow(valid).cast(pa.bool_()), _decimal(codes), _byte(_NULL))
        )

    def _number_keys(self) -> None:
        parts, count = list(map(self._part, self._key)), len(self.index)
        keys = pc.binary_join_element_wise(*parts, _byte(_SEPARATOR)) if parts[1:] else parts[0]
        if not (self._join.null_is_a_key or (valued := self._has_key(count)).all()):
            numbers = _decimal(np.arange(count) * len(self._plan.parties) + self._plan.parties.index(self._party))
            alone = pc.binary_join_element_wise(_byte(_NULL), numbers, _byte(_NULL))
            keys = pc.if_else(_arrow(valued).cast(pa.bool_()), keys, alone)
        numbered = pc.dictionary_encode(keys)
        self.index = _numpy(numbered.indices, np.int32).astype(np.int64)
        if count := len(numbered.dictionary):
            _, ends, text = numbered.dictionary.buffers()
            self.distinct = (text.to_pybytes() if text else b"", np.frombuffer(ends, np.int64, count, 8))

    def _find_labels(self, labels: Labels) -> None:
        if not labels.holder:
            self.labels = [
                labels.packed([None if x == _NULL else x for x in key.split(_SEPARATOR)]) for key in self.keys
            ]
            return
        absent = (evaluate(text, dict.fromkeys(text.columns)) for text in labels.texts)
        numbers = {tuple(x if x is None else x.encode() for x in absent): 0} if self._source.role == "optional" else {}
        rows = zip(*(self._texts[text].to_pylist() for text in labels.texts), strict=True)
        codes = np.array([numbers.setdefault(row, len(numbers)) for row in rows], np.int64)
        if len(numbers) > labels.count:
            what = describe(labels.key.expression)
            raise DataError(
                f"{self._party} has {len(numbers):,} different values of {what}, and the limit is {labels.count:,}.",
                "Raise max_values on the column in the study. Each value that it allows takes space in every upload.",
            )
        self.labels = [*map(labels.packed, numbers), *[bytes(labels.width)] * (labels.count - len(numbers))]
        self._columns[labels.key.expression] = (codes, np.ones(len(codes), np.bool_))

    def _check_every_key(self, keyed: Integers) -> None:
        """Counts repeats outside the other tables' range too. Else a refusal would tell of the keys in a chosen one."""
        parts = [np.where(keyed, -1, np.arange(len(keyed))), *(self._columns[part][0] for part in self._key)]
        self._count_repeats(np.unique(np.stack(parts, axis=1).astype(np.int64), axis=0, return_inverse=True)[1].ravel())

    def _count_repeats(self, index: Integers) -> Integers:
        """Returns, for each row, how many earlier rows have its key. Raises `DataError` if a key repeats too often."""
        if np.bincount(index).max(initial=0) <= 1:
            return np.zeros(len(index), np.int64)
        order = np.argsort(index, kind="stable")
        ordered = index[order]
        occurrence = np.empty(len(order), np.int64)
        occurrence[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        most, table = self._join.repeats(self._source, self._by_row), self._source.table
        if (worst := int(occurrence.max()) + 1) > most:
            reason = "The noise rests on that bound" if self._join.bounded else "This query looks at single rows"
            why = "" if self._source.declared.max_per_key else f" {reason}, so the default is 1."
            raise DataError(
                f"{self._party} has {worst:,} rows with {self._named(int(occurrence.argmax()), self._key)}, "
                f"and the study allows {most:,} for one key.",
                f"Remove the repeats, or set tables.{table}.max_per_key in the study.{why}",
            )
        return occurrence

    def _cut(self, key: Expr, used: Iterable[Expr]) -> None:
        texts: list[bytes] = self._texts[key].to_pylist()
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
            code = self._texts[x][row].as_py().decode() if x.opaque else self._columns[x][0][row]
            value = code if x.opaque else labels[code] if x.kind == "text" else cell(x, x.over(int(code)))
            found.append(f"{describe(x)} = {printable(str(value)[:80])}")
        return " and ".join(found)

    def __repr__(self) -> str:
        return "KeyedRows(...)"
