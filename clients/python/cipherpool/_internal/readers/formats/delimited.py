"""CSV and its relatives as a source.

A block that is provably one ordinary row to a line is split by Arrow. Any other block goes through Python's
strict parser a row at a time, so every position is the true line of the file.
"""

import csv
import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cipherpool._internal.readers import arrays
from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.findings import Findings
from cipherpool._internal.readers.formats.layout import NO_DELIMITER, Dialect, Layout, guess_layout, read_layout
from cipherpool._internal.readers.formats.lines import Lines
from cipherpool._internal.readers.formats.rows import RowJudge
from cipherpool._internal.readers.settings import ReadSettings, setting
from cipherpool._internal.readers.source import Batch, File, Source
from cipherpool_core.errors import DataError

_Rows = tuple[dict[str, pa.Array], arrays.Integers, list[str]]
"""The declared columns, the line of each row, and every cell of the last row."""


class DelimitedFile(Source):
    unit, laid_out = "line", True

    def __init__(self, file: File, settings: ReadSettings, gzipped: bool) -> None:
        self.name, self._file, self._settings, self._gzipped = file.name, file, settings, gzipped

    def headers(self) -> list[str]:
        with self._lines(Findings(self.name, self.unit), to_the_end=False) as (lines, _):
            return guess_layout(lines, self.name, self._settings)

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        with self._lines(findings) as (lines, fraction), ThreadPoolExecutor(1) as worker:
            layout = read_layout(lines, self.name, fields, self._settings, findings)
            self.favours_point = layout.dialect.delimiter in (",", NO_DELIMITER)
            judge = RowJudge(layout, fields, self._settings, findings)
            for columns, positions, last in _blocks(lines, layout, judge, worker):
                if len(positions):
                    yield Batch(columns, positions, fraction(), last[: len(layout.header)])

    @contextmanager
    def _lines(self, findings: Findings, to_the_end: bool = True) -> Iterator[tuple[Lines, Callable[[], float]]]:
        with self._file.open() as raw:
            size = os.fstat(raw.fileno()).st_size or 1
            stream: Any = gzip.GzipFile(fileobj=raw) if self._gzipped else raw
            try:
                lines = Lines(stream, self.name, self._settings, findings)
                yield lines, lambda: min(raw.tell() / size, 1.0)
                # The checksum is at the end, which `last_line` stops short of.
                while self._gzipped and to_the_end and stream.read(1 << 20):
                    pass
            except (gzip.BadGzipFile, zlib.error, EOFError):
                raise DataError(f"{self.name} is a damaged or incomplete gzip file.", "Copy it again.") from None
            except UnicodeError:  # A few codecs raise even when they are told to replace.
                raise DataError(f"{self.name} is not in the mapping's encoding.") from None


def _blocks(lines: Lines, layout: Layout, judge: RowJudge, worker: Executor) -> Iterator[_Rows]:
    """Yields the rows of each block. The worker parses a block while the caller converts the one before."""
    ready: list[_Rows] = []
    while block := lines.peek():
        parsing = worker.submit(_parse, block, layout)
        yield from ready
        ordinary = not judge.after_blank and _is_ordinary(block, layout.dialect, judge)
        columns = parsing.result()
        if not ordinary or columns is None:
            ready = [_row_by_row(block, lines, layout, judge)]
            continue
        count = len(next(iter(columns.values())))
        last = next(layout.dialect.reader([block[block.rfind(b"\n", 0, -1) + 1 :].decode()]))
        ready = [(columns, np.arange(1, count + 1) + lines.number, last)]
        lines.skip_block(count)
    yield from ready


def _is_ordinary(block: bytes, dialect: Dialect, judge: RowJudge) -> bool:
    """Returns whether no line matches `judge.suspect`, and each quoted cell is well formed and within one line."""

    def holds(pattern: str) -> bool:
        return bool(pc.match_substring_regex(arrays.from_bytes([b"\n" + block]), pattern)[0].as_py())

    quote, mark = dialect.quote, re.escape(dialect.delimiter)
    if quote and quote.encode() in block:
        cell = f"(?:{quote}(?:[^{quote}\n]|{quote}{quote})*{quote}|[^{quote}{mark}\n]*)"
        if not holds(f"^\n(?:{cell}[{mark}\n])*$"):
            return False
    return judge.is_clear(block) or not holds("\n" + judge.suspect)


def _parse(block: bytes, layout: Layout) -> dict[str, pa.Array] | None:
    """Returns the block's declared columns, or None if a row has the wrong number of cells."""
    spare, (delimiter, quote) = range(len(layout.header), layout.width), layout.dialect
    names, wanted = list(map(str, range(layout.width))), list(map(str, {*layout.positions.values(), *spare}))
    quoting = quote if quote and quote.encode() in block else False
    # Arrow's own thread may be the last to let go of the input. If freeing it needed the interpreter while that
    # is shutting down, the process would abort.
    copy = pa.BufferOutputStream()
    copy.write(block)
    try:
        # On Python 3.10, read_csv would walk the whole heap at each call.
        table = pyarrow.csv.open_csv(
            copy.getvalue(),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quoting, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string()), check_utf8=False
            ),
        ).read_all()
    except pa.ArrowInvalid:
        return None
    if table[0].num_chunks != 1 or any(len(arrays.text_parts(table[str(at)].chunk(0))[1]) for at in spare):
        return None
    return {name: table[str(at)].chunk(0) for name, at in layout.positions.items()}


def _row_by_row(block: bytes, lines: Lines, layout: Layout, judge: RowJudge) -> _Rows:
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
        if not lines.latest.strip() and layout.width == 1:
            row = []
        if judge.admits(row, line, lines.number):
            last = row
            positions.append(line)
            for position, column in cells.items():
                column.append(row[position].encode())
    columns = {name: arrays.from_bytes(cells[position]) for name, position in layout.positions.items()}
    return columns, np.array(positions, np.int64), last
