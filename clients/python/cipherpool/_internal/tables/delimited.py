"""CSV and its relatives as a source.

Arrow parses a block that is provably one ordinary row to a line. Any other block goes through Python's
strict parser a row at a time, so every position is the true line of the file.
"""

import csv
import os
import re
import stat
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cipherpool._internal.tables import arrays
from cipherpool._internal.tables.cells import Field
from cipherpool._internal.tables.findings import Findings
from cipherpool._internal.tables.layout import NO_DELIMITER, Layout, read_layout
from cipherpool._internal.tables.lines import Lines
from cipherpool._internal.tables.rows import RowJudge
from cipherpool._internal.tables.settings import ReadSettings, setting
from cipherpool._internal.tables.source import Batch
from cipherpool_core.errors import DataError
from cipherpool_core.text import printable


class DelimitedFile:
    unit = "line"

    def __init__(
        self, path: str | os.PathLike[str], fields: Mapping[str, Field], settings: ReadSettings
    ) -> None:
        self.name = printable(os.fspath(path))
        self.favours_point = False
        self._path = path
        self._fields = fields
        self._settings = settings

    def batches(self, findings: Findings) -> Iterator[Batch]:
        try:
            status = os.stat(self._path)
            if stat.S_ISDIR(status.st_mode):
                raise DataError(f"{self.name} is a folder, not a file.")
            if not stat.S_ISREG(status.st_mode):
                raise DataError(f"{self.name} is not a regular file.", "Save it first: it may be read twice.")
            with open(self._path, "rb") as file:
                lines = Lines(file, self.name, self._settings, findings)
                layout = read_layout(lines, self.name, self._fields, self._settings, findings)
                self.favours_point = layout.dialect.delimiter in (",", NO_DELIMITER)
                judge = RowJudge(layout, self._fields, self._settings, findings)
                while block := lines.peek():
                    fraction = min(file.tell() / (status.st_size or 1), 1.0)
                    batch = _whole_block(block, lines, layout, judge, fraction)
                    batch = batch or _row_by_row(block, lines, layout, judge, fraction)
                    if len(batch.positions):
                        yield batch
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror}.") from None


def _holds(block: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(arrays.from_bytes([block]), pattern)[0].as_py())


def _whole_block(
    block: bytes, lines: Lines, layout: Layout, judge: RowJudge, fraction: float
) -> Batch | None:
    delimiter, quote = layout.dialect
    if judge.after_blank or _holds(block, "^" + judge.suspect) or _holds(block, "\n" + judge.suspect):
        return None
    if quote and quote.encode() in block:
        mark = re.escape(delimiter)
        cell = f"(?:{quote}(?:[^{quote}\n]|{quote}{quote})*{quote}|[^{quote}{mark}\n]*)"
        if not _holds(block, f"^(?:{cell}[{mark}\n])*$"):
            return None
    spare = range(len(layout.header), layout.width)
    names = [str(position) for position in sorted({*layout.positions.values(), *spare})]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(layout.width))), block_size=len(block) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, quote_char=quote or False, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    cells = {int(name): table[name].chunk(0) for name in names}
    if any(len(arrays.text_parts(cells[position])[1]) for position in spare):
        return None
    positions = np.arange(lines.number + 1, lines.number + 1 + table.num_rows)
    lines.skip_block(table.num_rows)
    last = next(layout.dialect.reader([block[block.rfind(b"\n", 0, -1) + 1 :].decode()]))
    columns = {name: cells[position] for name, position in layout.positions.items()}
    return Batch(columns, positions, fraction, judge.has_gap(last))


def _row_by_row(block: bytes, lines: Lines, layout: Layout, judge: RowJudge, fraction: float) -> Batch:
    """Reads to the end of the block, and beyond it if a quoted cell runs on."""
    end = lines.number + block.count(b"\n")
    reader = layout.dialect.reader(lines, strict=True)
    cells: dict[int, list[bytes]] = {position: [] for position in layout.positions.values()}
    positions, last = [], []
    while lines.number < end:
        line = lines.number + 1
        try:
            row = next(reader)
        except csv.Error:
            hint = "Double each quote inside a quoted cell. If quotes are just text, set "
            reason = "a quote that opens here is not closed at the end of a cell"
            judge.findings.row(line, reason, hint + setting("quote: none"))
            continue
        if judge.admits(row, line, lines.number):
            last = row
            positions.append(line)
            for position, column in cells.items():
                column.append(row[position].encode())
    columns = {name: arrays.from_bytes(cells[position]) for name, position in layout.positions.items()}
    return Batch(columns, np.array(positions, np.int64), fraction, judge.has_gap(last))
