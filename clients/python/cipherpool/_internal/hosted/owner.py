"""The operations of a table host's owner: putting tables in its folder, and saying who may query them."""

import math
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cipherpool._internal.offline import MappingLike, OnProgress, load_mapping, stage
from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto.identity import checked_name, fingerprint_bytes, fingerprint_text
from cipherpool_core.errors import DataError, InputError, NotFoundError
from cipherpool_core.files import writing_in
from cipherpool_core.study import Table, document
from cipherpool_core.study.columns import MAX_CODE
from cipherpool_core.subjects.hosted.facts import MAX_ROWS, NULL, ColumnFacts, Rules, TableFacts
from cipherpool_core.subjects.hosted.folder import Folder, Grant
from cipherpool_core.text import counted, listing, printable, suggestion

if TYPE_CHECKING:
    from cipherpool._internal.readers import Data, ReadSettings, Report

Number = int | float | Decimal | str

_MOST_GUESSED = 12
_STEP_BITS = 16
"""A column's width is rounded up to a multiple of this many bits, so that clients do not learn it exactly."""


class TableHost:
    """The folder that a table host serves. A running host takes up each change at once."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Folder(Path(folder).expanduser())

    def put(
        self,
        name: str,
        data: "Data",
        columns: Sequence[str],
        *,
        id_column: str | None = None,
        round_to: int | None = None,
        replace: bool = False,
        bounds: Mapping[str, tuple[Number, Number]] | None = None,
        min_values: int | None = None,
        epsilon: Number | None = None,
        budget: Number | None = None,
        mapping: MappingLike | None = None,
        progress: OnProgress | None = None,
    ) -> "Report":
        """Copies numeric columns into the folder, as a new immutable version. The table's clients can see the ids.

        Decimal places are taken from the first 100,000 rows, unless `round_to` gives them. A column's `bounds` set its
        noise, and are by default the powers of ten that enclose its values. A new version keeps what was declared.
        """
        from cipherpool._internal.readers import read_table

        if self._folder.table_file(checked_name(name)).exists() and not replace:
            raise InputError(f"The host has a table {name} already.", "For a new version, add --replace.")
        earlier = self._earlier(name)
        rules = _rules(earlier.rules if earlier else Rules(), min_values=min_values, epsilon=epsilon, budget=budget)
        columns, keys, settings = _distinct(columns, id_column), [id_column] if id_column else [], load_mapping(mapping)
        places = _places(data, columns, settings) if round_to is None else dict.fromkeys(columns, round_to)
        given = {x: _codes(x, ends, places) for x, ends in {**_declared(earlier, columns), **(bounds or {})}.items()}
        declared = {x: _number(places[x], round_to is not None, given.get(x)) for x in columns}
        declared |= {x: {"type": "key"} for x in keys}
        for column, own in settings.columns.items() if settings else ():
            if own.currency and column in columns:
                declared[column]["currency"] = own.currency
        inner = {x: "party." if x.casefold() == "party" else x for x in declared}  # A study reserves that name.
        named = {inner[x]: column | {"source": x} for x, column in declared.items()}
        table = document.Source("the table").validate(Table, {"max_rows": MAX_ROWS, "columns": named})
        reports: list[Report] = []
        least, largest = np.zeros((2, len(columns)), np.int64)
        ids: list[str] = []

        def blocks() -> Iterator[NDArray[np.int64]]:
            reading = (stage(progress, "Reading"), reports.append, [inner[x] for x in keys])
            for batch in read_table(data, table, settings, *reading):
                block = np.column_stack([batch[inner[x]].fill_null(NULL).to_numpy() for x in columns])
                present = np.where(block == NULL, 0, block)
                np.minimum(least, present.min(axis=0), out=least)
                np.maximum(largest, present.max(axis=0), out=largest)
                ids.extend(batch[inner[id_column]].to_pylist() if id_column else ())
                yield block

        def end() -> tuple[TableFacts, list[str]]:
            if not reports[0].rows:
                raise DataError("The table has no rows.")
            _check_ids(ids)
            found = zip(columns, least.tolist(), largest.tolist(), strict=True)
            facts = {x: _facts(places[x], Bounds(low, high), given.get(x)) for x, low, high in found}
            own = {"version": secrets.token_hex(8), "rows": reports[0].rows, "id_column": id_column or ""}
            return TableFacts.model_validate({"name": name, "columns": facts, "rules": rules, **own}), ids

        with writing_in(self._folder.path):
            for grant in (grant for grant in self._folder.grants() if grant.tables is None):
                self._folder.allow(grant.model_copy(update={"version": 2, "tables": self._folder.names()}))
            self._folder.put(name, blocks(), end)
        return reports[0]

    def drop(self, name: str) -> None:
        """Deletes a table, and takes it out of every grant, so that a later table of that name starts with none."""
        self._remove(self._folder.table_file(checked_name(name)), f"The host has no table {name}.")
        with writing_in(self._folder.path):
            for grant in (grant for grant in self._folder.grants() if name.lower() in (grant.tables or ())):
                others = [table for table in grant.tables or () if table != name.lower()]
                self._folder.allow(grant.model_copy(update={"tables": others}))

    def tables(self) -> list[TableFacts]:
        return self._folder.tables()

    def allow(
        self,
        name: str,
        fingerprint: str,
        queries: int,
        *,
        tables: str | Sequence[str] | None = None,
        exact: bool = False,
        paillier: bool = False,
        weights: bool = False,
        bfv: bool = False,
    ) -> Grant:
        """Lets a client make `queries` queries to `tables` in all, counting past ones. It replaces the client's grant.

        `tables` may be left out if the host has only one, or to keep the client's. Answers have noise, unless one of
        the last four is granted. Each of those includes the ones before it, and lets the client read single values.
        """
        if not 0 <= queries < 2**31:
            raise InputError("A budget is from 0 to 2,147,483,647 queries.")
        text, earlier = fingerprint_text(fingerprint_bytes(fingerprint)), self._folder.grant(checked_name(name))
        kept = earlier.tables if earlier and earlier.fingerprint == text else None
        names = self._granted([tables] if isinstance(tables, str) else tables or kept or None, first=kept is None)
        rights = {"exact": exact, "paillier": paillier, "weights": weights, "bfv": bfv}
        grant = Grant.model_validate({"name": name, "fingerprint": text, "queries": queries, "tables": names, **rights})
        with writing_in(self._folder.path):
            self._folder.allow(grant)
        return grant

    def disallow(self, name: str) -> None:
        self._remove(self._folder.grant_file(checked_name(name)), f"{name} is not on the allow-list.")

    def clients(self) -> list[Grant]:
        return list(self._folder.grants())

    def _granted(self, tables: Sequence[str] | None, first: bool) -> list[str]:
        known = self._folder.names()
        if not (tables or (first and len(known) == 1)):
            hint = f"Name each with --table: {listing(known, 'or', most=8)}." if known else "Put one first."
            raise InputError(f"A grant is for named tables, and the host has {counted(len(known), 'table')}.", hint)
        for table in (table for table in tables or () if checked_name(table).lower() not in known):
            raise NotFoundError(f"The host has no table {table}.", suggestion(table, known) if known else None)
        return sorted({table.lower() for table in tables or known})

    def _earlier(self, name: str) -> TableFacts | None:
        with suppress(InputError):  # The table is new, or its file is damaged.
            return self._folder.facts(name)
        return None

    def _remove(self, path: Path, absent: str) -> None:
        if not path.exists():
            raise NotFoundError(absent)
        with writing_in(self._folder.path):
            path.unlink()


def _rules(kept: Rules, **given: object) -> Rules:
    changes = {key: value for key, value in given.items() if value is not None}
    rules = document.Source("the table's rules").validate(Rules, kept.model_dump() | changes)
    if Decimal(rules.epsilon) > Decimal(rules.budget):
        raise InputError(f"One query's epsilon, {rules.epsilon}, is more than the budget of {rules.budget}.")
    return rules


def _declared(table: TableFacts | None, columns: Sequence[str]) -> dict[str, tuple[Number, Number]]:
    """Returns the bounds that were declared for these columns in the table's last version."""
    kept = {name: x for name, x in (table.columns.items() if table else ()) if x.declared and name in columns}
    return {name: (f"{x.low}e-{x.places}", f"{x.high}e-{x.places}") for name, x in kept.items()}


def _distinct(columns: Sequence[str], id_column: str | None) -> list[str]:
    names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if not names:
        raise InputError("Name at least one column.")
    if id_column in names:
        raise InputError("A client sees the ids, so their column cannot be one that is summed.")
    return names


def _codes(column: str, ends: tuple[Number, Number], places: Mapping[str, int]) -> Bounds:
    """Returns a column's declared bounds, times 10^places."""
    if column not in places:
        raise InputError(printable(f"{column} has bounds, and is not one of the table's columns."))
    with suppress(ValueError, TypeError, ZeroDivisionError):
        low, high = (Fraction(str(end)) * 10 ** places[column] for end in ends)
        if -MAX_CODE <= low < high <= MAX_CODE:
            return Bounds(math.floor(low), math.ceil(high))
    raise InputError(printable(f"The bounds of {column} must be two numbers that fit in 64 bits, the lower first."))


def _number(places: int, rounds: bool, bounds: Bounds | None) -> dict[str, Any]:
    if not 0 <= places <= 18:
        raise InputError("A column can have from 0 to 18 decimal places.")
    most = MAX_CODE // 10**places
    low, high = (Decimal(f"{x}e-{places}") if places else x for x in astuple(bounds)) if bounds else (-most, most)
    kind = {"type": "decimal", "places": places} if places else {"type": "integer"}
    return {**kind, "min": low, "max": high, "round": rounds}


def _facts(places: int, found: Bounds, given: Bounds | None) -> ColumnFacts:
    """Returns what clients are told of a column. Without declared bounds, it shows only the values' rough size."""

    def rounded(size: int) -> int:
        return min(10 ** len(str(size - 1)), MAX_CODE) if size > 1 else size

    bounds, exact = given or Bounds(-rounded(-found.low), max(1, rounded(found.high))), given or found
    bits = min(63, math.ceil(max(1, -exact.low, exact.high).bit_length() / _STEP_BITS) * _STEP_BITS)
    return ColumnFacts(places=places, bits=bits, low=bounds.low, high=bounds.high, declared=given is not None)


def _places(data: "Data", columns: Sequence[str], settings: "ReadSettings | None") -> dict[str, int]:
    """Infers each column's decimal places from a sample. A cell that is not a number is left for `read_table`."""
    from cipherpool._internal.readers import read_sample
    from cipherpool._internal.readers.cells.labels import fold
    from cipherpool._internal.readers.cells.numbers import read_number
    from cipherpool._internal.readers.settings import setting
    from cipherpool._internal.studies.draft import not_null, places_of

    sample = read_sample(data, settings)
    found: dict[str, int] = {}
    for name in columns:
        header = (settings and settings.of(name).source) or name
        alike = (cells for other, cells in sample.columns.items() if fold(other) == fold(header))
        cells = set(not_null(sample.columns.get(header) or next(alike, [])))
        readings = [each for cell in cells if (each := read_number(str(cell).strip()).readings)]
        typed = not all(isinstance(cell, str) for cell in cells)
        given = "point" if typed else settings and settings.of(name).decimal_mark
        marks = [given] if given else [x for x in ("point", "comma") if all(x in reading for reading in readings)]
        readings = [reading for reading in readings if all(mark in reading for mark in marks)]
        if any(len({reading[mark] for mark in marks}) > 1 for reading in readings):
            raise DataError(
                printable(f"In {name}, values like 1.234 or 1,234 can be read in two ways."),
                "Set " + setting("decimal_mark: point", "decimal_mark: comma"),
            )
        places = places_of([reading[mark] for reading in readings for mark in marks], _MOST_GUESSED)
        if places is None:
            raise DataError(
                printable(f"{name} has values with more than {_MOST_GUESSED} decimal places."),
                "Say how many to keep, with --round.",
            )
        found[name] = places
    return found


def _check_ids(ids: Sequence[str | None]) -> None:
    seen: dict[str, int] = {}
    for row, text in enumerate(ids, 1):
        if text is None:
            raise DataError(f"Row {row:,} has no id.")
        if seen.setdefault(text, row) != row:
            raise DataError(f"Rows {seen[text]:,} and {row:,} have the same id.")
