"""An SPSS, Stata or SAS file as a source. What the file itself declares to be missing is NULL."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyreadstat

from cipherpool._internal.readers.cells.meaning import Field, one_reading
from cipherpool._internal.readers.findings import Findings, Flawed, Unfit
from cipherpool._internal.readers.formats.typed import from_arrow, from_python
from cipherpool._internal.readers.settings import ReadSettings, setting
from cipherpool._internal.readers.source import Batch, File, RawColumn, Source, locate, numbered
from cipherpool_core.errors import DataError


class StatisticalFile(Source):
    def __init__(self, file: File, kind: str, settings: ReadSettings) -> None:
        self.name, self._file, self._kind, self._encoding = file.name, file, kind, settings.encoding

    def headers(self) -> list[str]:
        return list(self._read(metadataonly=True)[1].column_names)

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        headers = self.headers()
        wanted = {name: headers[at] for name, at in locate(headers, fields, self.name, findings).items()}
        data, facts = self._read(usecols=sorted({headers[0], *wanted.values()}))
        columns = {name: _column(list(data[header]), header, facts, fields[name]) for name, header in wanted.items()}
        rows = len(next(iter(columns.values())))
        return numbered([(columns, [cells[-1] for cells in data.values()])] if rows else [], rows)

    def _read(self, **options: Any) -> tuple[Any, Any]:
        with self._file.open() as stream:
            try:
                if self._kind == "xport" and os.fstat(stream.fileno()).st_size % 80:  # It stores no row count.
                    raise ValueError
                read = getattr(pyreadstat, f"read_{self._kind}")
                return tuple(read(stream, output_format="dict", encoding=self._encoding, **options))
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError):
                hint = "Export it again. If it names the wrong encoding, set " + setting("encoding: NAME")
                raise DataError(f"{self.name} is a damaged or incomplete {self._kind} file.", hint) from None


def _column(cells: list[object], header: str, facts: Any, field: Field) -> RawColumn:
    labels = facts.variable_value_labels.get(header)
    if labels and field.column.type in ("category", "boolean"):
        meant = {value: _labelled(value, label, field) for value, label in labels.items()}
        return [meant.get(cell, cell) for cell in cells]
    single = facts.readstat_variable_types[header] == "float" and not field.is_date
    return from_arrow(pa.array(cells, pa.float32())) if single else from_python(cells)


def _labelled(value: object, label: str, field: Field) -> object:
    """Returns the value, or its label if that is what the study declares."""
    codes = {}
    for cell in (label, value):
        with suppress(Unfit):
            codes[field.read(cell, one_reading).code] = cell
    own = (*field.settings.codes, *field.settings.missing, *field.column.missing)
    if len(codes) > 1 and not {str(value), str(value).removesuffix(".0")} & set(map(str, own)):
        hint = "Set " + setting("columns: {NAME: {codes: {YOURS: THE STUDY'S}}}")
        return Flawed(f"{value} ({label})", "is one value of the study by its code, and another by its label", hint)
    return [value, *codes.values()][-1]
