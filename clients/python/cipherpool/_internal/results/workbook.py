"""A result as an Excel workbook, in which no cell is a formula and no exact number loses a digit."""

import io
import re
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
FIRST_DATE = date(1900, 3, 1)  # Excel's calendar is wrong before this.


def as_xlsx(result: ResultTable) -> bytes:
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

    about = [("Contributors", ", ".join(result.contributors)), *(("Note", note) for note in result.notes)]
    for title, header, rows in (("Answer", result.columns, result.rows), ("About", (), about)):
        sheet = book.create_sheet(title)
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
