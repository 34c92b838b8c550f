"""Reads a workbook's cells: xlsx with openpyxl, which gives formulas and formats, and other kinds with calamine."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from typing import IO, Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import column_index_from_string
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from python_calamine import CalamineWorkbook, SheetTypeEnum

from cipherpool._internal.readers.findings import Flawed
from cipherpool_core.errors import DataError

MAX_ROW = 1 << 20
MAX_EXPANSION = 200
"""A real sheet shrinks 10 to 30 times when zipped."""

_ASIAN_DATES = {*range(27, 32), *range(34, 37), *range(50, 59)}
_REFERENCE = re.compile(r"(?<![\w!:$])\$?([A-Z]{1,3})\$?(\d*)(?::\$?([A-Z]{1,3})\$?(\d*))?(?![\w(![\]])")
_OF_A_TABLE = re.compile(r"(?!.*(?:@|#This Row)).*\[\D[^\]]*\]")
_UNCOMPUTED = Flawed("=", "is a formula with no saved result", "Open the workbook, recalculate it and save it.")

Merged = list[tuple[int, int, int, int]]
"""For each merged range, its first and last column, from 0, and its first and last row."""


class Row(NamedTuple):
    number: int
    cells: dict[int, object]
    """The cells that are not empty, by their column from 0."""
    formats: dict[int, str]
    formulas: dict[int, bool]
    """For each cell with a formula, whether that is over a range of its own column."""
    hidden: bool = False


def open_workbook(stream: IO[bytes], name: str, zipped: bool) -> "Xlsx | Calamine":
    with unless_damaged(name):
        parts = (archive := zipfile.ZipFile(stream)).infolist() if zipped else []
        for part in parts:
            # A workbook uses no other method, and only with these does zipfile stop at the size that a part declares.
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError
            if part.file_size > max(10_000_000, MAX_EXPANSION * part.compress_size):
                raise DataError(f"{name} unpacks to too much to be read safely.", "Save the table as CSV.")
        if zipped and not any(x.filename.lower().endswith(("workbook.xml", ".bin", "content.xml")) for x in parts):
            raise DataError(f"{name} is a zip archive, but not a workbook.", "Unpack it first.")
        outline = b"".join(archive.read(x) for x in parts if x.filename.lower().endswith("workbook.xml"))
        stream.seek(0)
        # openpyxl does not know the namespace of Strict Open XML.
        return Xlsx(stream, outline) if b"/spreadsheetml/2006/main" in outline else Calamine(stream)


@contextmanager
def unless_damaged(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl's warnings quote cells.
            yield
    except (DataError, GeneratorExit, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException:  # Neither library has one class of error, and a panic in calamine is no Exception.
        problem = f"{name} is a damaged or incomplete workbook, or is locked with a password."
        raise DataError(problem, "Save it again as xlsx or CSV.") from None


def _value(cell: object) -> object:
    if isinstance(cell, time | timedelta):
        return Flawed(str(cell), "is a time or a duration")
    if isinstance(cell, date) and (cell.year, cell.month) < (1900, 3):  # Excel counts a 29 February 1900.
        return Flawed(str(cell), "is formatted as a date, but is before March 1900")
    if isinstance(cell, int | float) and not isinstance(cell, bool):  # All are doubles, which hold 15 digits.
        return int(cell) if abs(cell) < 1e15 and cell % 1 == 0 else float(cell)
    return cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell


def _over_own_column(formula: str, row: int, column: int) -> bool:
    own, references = 0, _REFERENCE.findall(formula := re.sub(r'"[^"]*"', "", formula))
    for left, top, right, bottom in references:
        if (top or right) and column_index_from_string(left) <= column <= column_index_from_string(right or left):
            own += 2 if right and (top != bottom or not top) else int(top) != row
    return own > 1 or (not references and bool(_OF_A_TABLE.match(formula)))


class _Parser(WorkSheetParser):
    """A sheet parser that returns a cell's formula along with its saved result."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        formula = None if element.find(FORMULA_TAG) is None else self.parse_formula(element)  # type: ignore[no-untyped-call]
        return {**super().parse_cell(element), "formula": getattr(formula, "text", formula)}


class Xlsx:
    values_only = False

    def __init__(self, stream: IO[bytes], outline: bytes) -> None:
        self._book: Any = openpyxl.load_workbook(stream, read_only=True, keep_links=False)
        self.sheets: dict[str, Any] = {sheet.title: sheet for sheet in self._book.worksheets}
        # Libraries that cannot calculate save nothing or 0, and ask for a calculation on loading.
        self._stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', outline))

    def rows(self, name: str, merged: Merged) -> Iterator[Row]:
        """Yields the sheet's rows, then fills `merged`. It ignores the stored dimensions, which are often wrong."""
        book, sheet, previous = self._book, self.sheets[name], 0
        own_name = re.compile(rf"(?<![\w ])'?{re.escape(name)}'?!")
        styles = range(len(book._cell_styles))
        codes = {at: ReadOnlyCell(sheet, 0, 0, None, style_id=at).number_format for at in styles}
        dates = {*book._date_formats, *(at for at in styles if book._cell_styles[at].numFmtId in _ASIAN_DATES)}
        with sheet._get_source() as part:
            parser = _Parser(part, sheet._shared_strings, True, book.epoch, dates, book._timedelta_formats)
            for number, cells in parser.parse():
                if not previous < (previous := number) <= MAX_ROW:
                    raise ValueError
                row = Row(number, {}, {}, {}, parser.row_dimensions.pop(str(number), {}).get("hidden") in ("1", "true"))
                for cell in cells:
                    if (value := self._cell(cell)) not in (None, ""):
                        row.cells[at := cell["column"] - 1] = value
                        row.formats[at] = codes.get(cell["style_id"], "")
                        if cell["formula"]:
                            row.formulas[at] = _over_own_column(own_name.sub("", str(cell["formula"])), number, at + 1)
                yield row
        ranges = parser.merged_cells.mergeCell if parser.merged_cells else ()
        merged += [(x.min_col - 1, x.max_col - 1, x.min_row, x.max_row) for x in ranges]

    def _cell(self, cell: dict[str, Any]) -> object:
        value, kind = cell["value"], cell["data_type"]
        if cell["formula"] and ((value is None and kind != "str") or (self._stale and not value and kind != "b")):
            return _UNCOMPUTED
        if kind == "e" and value != "#N/A":
            return value and Flawed(value, "is a formula's error", "Mend the formula, or list it under `missing`.")
        return unescape(value) if isinstance(value, str) else _value(value)


class Calamine:
    values_only = True

    def __init__(self, stream: IO[bytes]) -> None:
        self._book = CalamineWorkbook.from_filelike(stream)
        self.sheets = [sheet.name for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]

    def rows(self, name: str, merged: Merged) -> Iterator[Row]:
        sheet = self._book.get_sheet_by_name(name)
        merged += [
            (left, right, top + 1, bottom + 1) for (top, left), (bottom, right) in sheet.merged_cell_ranges or ()
        ]
        top, left = sheet.start or (0, 0)
        for number, cells in enumerate(sheet.to_python(), top + 1):
            yield Row(number, {at: _value(cell) for at, cell in enumerate(cells, left) if cell != ""}, {}, {})
