"""The operations of a table host's owner: putting tables in its folder, and saying who may query them."""

import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cipherpool._internal.offline import MappingLike, OnProgress, load_mapping, stage
from cipherpool_core.crypto.identity import checked_name, fingerprint_bytes, fingerprint_text
from cipherpool_core.errors import DataError, InputError, NotFoundError
from cipherpool_core.files import writing_in
from cipherpool_core.study import Table, document
from cipherpool_core.study.columns import MAX_CODE
from cipherpool_core.subjects.hosted.facts import MAX_ROWS, NULL, ColumnFacts, TableFacts
from cipherpool_core.subjects.hosted.folder import Folder, Grant
from cipherpool_core.text import printable

if TYPE_CHECKING:
    from cipherpool._internal.readers import Data, ReadSettings, Report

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
        mapping: MappingLike | None = None,
        progress: OnProgress | None = None,
    ) -> "Report":
        """Copies numeric columns into the folder, as a new immutable version. Every client can see the ids.

        Decimal places are taken from the first 100,000 rows, unless `round_to` gives them.
        """
        from cipherpool._internal.readers import read_table

        if self._folder.table_file(checked_name(name)).exists() and not replace:
            raise InputError(f"The host has a table {name} already.", "For a new version, add --replace.")
        columns, keys, settings = _distinct(columns, id_column), [id_column] if id_column else [], load_mapping(mapping)
        places = _places(data, columns, settings) if round_to is None else dict.fromkeys(columns, round_to)
        declared = {x: _number(places[x], round_to is not None) for x in columns} | {x: {"type": "key"} for x in keys}
        for column, own in settings.columns.items() if settings else ():
            if own.currency and column in columns:
                declared[column]["currency"] = own.currency
        inner = {x: "party." if x.casefold() == "party" else x for x in declared}  # A study reserves that name.
        named = {inner[x]: column | {"source": x} for x, column in declared.items()}
        table = document.Source("the table").validate(Table, {"max_rows": MAX_ROWS, "columns": named})
        reports: list[Report] = []
        largest = np.zeros(len(columns), np.int64)
        ids: list[str] = []

        def blocks() -> Iterator[NDArray[np.int64]]:
            reading = (stage(progress, "Reading"), reports.append, [inner[x] for x in keys])
            for batch in read_table(data, table, settings, *reading):
                block = np.column_stack([batch[inner[x]].fill_null(NULL).to_numpy() for x in columns])
                np.maximum(largest, np.abs(np.where(block == NULL, 0, block)).max(axis=0), out=largest)
                ids.extend(batch[inner[id_column]].to_pylist() if id_column else ())
                yield block

        def end() -> tuple[TableFacts, list[str]]:
            if not reports[0].rows:
                raise DataError("The table has no rows.")
            _check_ids(ids)
            bits = (min(63, -(-max(1, x.bit_length()) // _STEP_BITS) * _STEP_BITS) for x in largest.tolist())
            facts = {x: ColumnFacts(places=places[x], bits=size) for x, size in zip(columns, bits, strict=True)}
            version = secrets.token_hex(8)
            return TableFacts(
                name=name, version=version, rows=reports[0].rows, columns=facts, id_column=id_column or ""
            ), ids

        with writing_in(self._folder.path):
            self._folder.put(name, blocks(), end)
        return reports[0]

    def drop(self, name: str) -> None:
        self._remove(self._folder.table_file(checked_name(name)), f"The host has no table {name}.")

    def tables(self) -> list[TableFacts]:
        return self._folder.tables()

    def allow(self, name: str, fingerprint: str, queries: int, *, bfv: bool = False) -> None:
        """Lets a client make `queries` queries in all, counting past ones. With `bfv`, it could read every table."""
        if not 0 <= queries < 2**31:
            raise InputError("A budget is from 0 to 2,147,483,647 queries.")
        text = fingerprint_text(fingerprint_bytes(fingerprint))
        with writing_in(self._folder.path):
            self._folder.allow(Grant(name=checked_name(name), fingerprint=text, queries=queries, bfv=bfv))

    def disallow(self, name: str) -> None:
        self._remove(self._folder.grant_file(checked_name(name)), f"{name} is not on the allow-list.")

    def clients(self) -> list[Grant]:
        return list(self._folder.grants())

    def _remove(self, path: Path, absent: str) -> None:
        if not path.exists():
            raise NotFoundError(absent)
        with writing_in(self._folder.path):
            path.unlink()


def _distinct(columns: Sequence[str], id_column: str | None) -> list[str]:
    names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if not names:
        raise InputError("Name at least one column.")
    if id_column in names:
        raise InputError("Every client sees the ids, so their column cannot be one that is summed.")
    return names


def _number(places: int, rounds: bool) -> dict[str, Any]:
    if not 0 <= places <= 18:
        raise InputError("A column can have from 0 to 18 decimal places.")
    most = MAX_CODE // 10**places
    kind = {"type": "decimal", "places": places} if places else {"type": "integer"}
    return {**kind, "min": -most, "max": most, "round": rounds}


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
