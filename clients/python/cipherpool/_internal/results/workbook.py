"""A result as an Excel workbook, in which no cell is a formula and no exact number loses a digit."""

import io
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font

from cipherpool._internal.results.output import cell_text
from cipherpool._internal.results.table import Cell, ResultTable
from cipherpool_core.errors import LimitError
from cipherpool_core.text import printable

MAX_DIGITS = 15
MAX_TEXT = 32_767
MAX_TITLE = 29  # Excel takes 31 characters, and openpyxl numbers titles that are the same.
FIRST_DATE = date(1900, 3, 1)  # Excel's calendar is wrong before this.


def as_xlsx(tables: Mapping[str, ResultTable], about: Sequence[tuple[str, str]]) -> bytes:
    """Returns a workbook with a sheet for each table, and a last one with the lines of `about`."""
    book = Workbook(write_only=True)

    def entry(value: Cell, bold: bool = False) -> object:
        if _is_native(value):
            return value
        # Excel would read _x0041_ as the letter A.
        text = re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", printable(cell_text(value)))
        if len(text) > MAX_TEXT:
            raise LimitError(f"A cell is past Excel's limit of {MAX_TEXT:,} characters.", "Use CSV or JSON.")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl takes a leading = for a formula, and #N/A for an error.
        cell.quotePrefix = True  # It then stays text when someone edits it, too.
        if bold:
            cell.font = Font(bold=True)
        return cell

    sheets = [(name, table.columns, table.rows) for name, table in tables.items()]
    for title, header, rows in (*sheets, ("About", (), about)):
        sheet = book.create_sheet(title[:MAX_TITLE])
        if header:
            sheet.append([entry(name, bold=True) for name in header])
        for row in rows:
            sheet.append([entry(value) for value in row])
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


def _is_native(value: Cell) -> bool:
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= MAX_DIGITS
    if isinstance(value, datetime):  # Excel has no time zones, so the offset is kept in text.
        return False
    return value >= FIRST_DATE if isinstance(value, date) else value is None or isinstance(value, float)
