"""The first rows of a table, read without a study, so that a study can be drafted from them."""

import math
from collections import Counter
from dataclasses import dataclass, field

from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.findings import Findings, Flawed
from cipherpool._internal.readers.opening import Data, open_source
from cipherpool._internal.readers.settings import ColumnSettings, ReadSettings
from cipherpool_core.errors import DataError
from cipherpool_core.study import Column


@dataclass(frozen=True)
class Sample:
    name: str
    headers: tuple[str, ...]
    """The headers that a study could declare. An empty or a repeated header is left out."""
    columns: dict[str, list[object]] = field(repr=False)
    """The raw cells of each column: text, or int, float, Decimal, bool, date and None where the source has types."""
    complete: bool
    """Whether the sample holds every row of the table."""


def _value(cell: object) -> object:
    return None if isinstance(cell, Flawed) or (isinstance(cell, float) and math.isnan(cell)) else cell


def read_sample(data: Data, settings: ReadSettings | None = None, rows: int = 100_000) -> Sample:
    """Reads the first rows, guessing the header. It skips totals, notes and broken rows; `check_table` reports them."""
    with open_source(data, settings or ReadSettings()) as source:
        counts = Counter(header.strip() for header in source.headers())
        headers = tuple(header for header, count in counts.items() if header and count == 1)
        if not headers:
            raise DataError(f"{source.name} has no header.", "Give each column a name of its own.")
        fields = {header: Field(header, Column(type="key"), ColumnSettings()) for header in headers}
        columns: dict[str, list[object]] = {header: [] for header in headers}
        count = 0
        for batch in source.batches(fields, Findings(source.name, source.unit)):
            for header, cells in batch.columns.items():
                part = cells[: rows - count]
                columns[header] += map(_value, part if isinstance(part, list) else part.to_pylist())
            count += len(batch.positions)
            if count > rows:
                break
        return Sample(source.name, headers, columns, count <= rows)
