"""A workbook as a source. It finds the sheet and its header, and checks the rows as for a delimited file."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile

import numpy as np

from cipherpool._internal.readers.cells.keys import VERBATIM
from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.findings import Findings, Flawed, Unfit, quoted
from cipherpool._internal.readers.formats import layout as layouts
from cipherpool._internal.readers.formats.guess import guess_header
from cipherpool._internal.readers.formats.layout import NO_DELIMITER, Dialect, Layout, filled
from cipherpool._internal.readers.formats.rows import RowJudge
from cipherpool._internal.readers.formats.typed import from_python
from cipherpool._internal.readers.formats.workbooks import MAX_ROW, Calamine, Merged, Row, Xlsx, unless_damaged
from cipherpool._internal.readers.settings import ReadSettings, setting
from cipherpool._internal.readers.source import Batch, Source, locate
from cipherpool_core.errors import DataError
from cipherpool_core.study.currency import SIGN
from cipherpool_core.text import counted, listing, printable, suggestion

_BATCH_ROWS = 20_000
_SIGN = re.compile(rf"(?<=\[\$)[^\]-]+|(?<!\[)(?:{SIGN})").search
_PADDING = re.compile(r"[_*].|\\")
_MASK = re.compile(r'^[^.E]*0[- ]?0|["\\]').search


class Sheets(Source):
    favours_point, laid_out = False, True

    def __init__(self, workbook: Xlsx | Calamine, name: str, settings: ReadSettings) -> None:
        self.name, self._workbook, self._settings = name, workbook, settings
        sheets = list(workbook.sheets)
        if settings.sheet is not None:
            wanted = str(settings.sheet)
            sheets = [sheet for sheet in sheets if sheet.strip().casefold() == wanted.casefold()]
            if not sheets:
                hint = printable(suggestion(wanted, workbook.sheets))
                raise DataError(f"{name} has no sheet named {quoted(wanted)}.", hint)
        self._tops = {sheet: top for sheet in sheets if (top := self._top(sheet))}
        if not self._tops:
            raise DataError(f"{name} is empty.", "A table with no rows still needs its header.")

    def headers(self) -> list[str]:
        headers = {
            sheet: top[0] if self._settings.header_line else guess_header(top) for sheet, top in self._tops.items()
        }
        tables = [sheet for sheet, header in headers.items() if len(filled(header)) > 1] or list(headers)
        return headers[self._only(tables, "a table")]

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        sheet, line = self._find(fields)
        top = self._tops[sheet]
        findings.note(f"Read the sheet {quoted(sheet)}.")
        line_number = line + (self._settings.header_line or 1)
        # Cells to the right of the header are side notes. Those to its left may be labels, such as "Total".
        right = max(at for at, cell in enumerate(top[line], 1) if cell.strip())
        left = min(at for row in top[line:] for at, cell in enumerate(row) if cell.strip())
        header = [cell.strip() for cell in top[line][left:right]]
        located = locate(top[line], fields, f"{self.name}, sheet {quoted(sheet)}, row {line_number}", findings)
        layout = Layout(Dialect(NO_DELIMITER, None), header, {n: at - left for n, at in located.items()}, len(header))
        layouts.skip_titles([row[left:right] for row in top[:line]], layout.width, layout.positions, fields, findings)
        judge = RowJudge(layout, fields, self._settings, findings)

        previous = line_number + layouts.below_header(line_number, self.name, self._settings, findings)
        merged: Merged = []
        numbers, hidden, span = [], 0, range(left, right)
        figures = [at for name, at in located.items() if fields[name].is_number and fields[name].column.type != "key"]
        rows = self._data(self._rows(sheet, merged), previous, span, figures, judge)
        while part := list(islice(rows, _BATCH_ROWS)):
            numbers += [row.number for row in part]
            hidden += sum(row.hidden for row in part)
            cells = {name: [_as_shown(row, at, fields[name], findings) for row in part] for name, at in located.items()}
            columns = {name: own if fields[name].is_date else from_python(own) for name, own in cells.items()}
            yield Batch(columns, np.array(numbers[-len(part) :], np.int64), 0.0, _text(part[-1], span))
        if hidden:
            findings.note(f"Included {counted(hidden, 'hidden or filtered row')}.")
        if self._workbook.values_only:
            findings.note("Only values can be read from this format, not formulas: a formula's error is NULL.")
        for name, at in located.items():
            for row in _merged_rows(merged, at, numbers) if fields[name].is_read else ():
                reason = f"column {printable(name)} has a merged cell, which gives this row no value"
                findings.row(row, reason, "Unmerge the cells, and fill each one.")

    def _rows(self, sheet: str, merged: Merged) -> Iterator[Row]:
        rows = self._workbook.rows(sheet, merged)
        while True:
            with unless_damaged(self.name):
                part = list(islice(rows, layouts.SEARCHED_LINES))
            if not part:
                return
            yield from (row for row in part if row.cells)

    def _data(
        self, rows: Iterator[Row], previous: int, span: range, figures: list[int], judge: RowJudge
    ) -> Iterator[Row]:
        last = self._settings.last_line or MAX_ROW
        if self._settings.last_line:
            judge.findings.note(f"Read no further than row {last}.")
        # The rows after the last are still read, since the merged cells and the checksum follow them.
        for row in rows:
            if not previous < row.number <= last or not filled(text := _text(row, span)):
                continue
            for number in range(previous + 1, row.number):
                if judge.admits([""] * len(span) if len(span) > 1 else [], number, number):
                    yield Row(number, {}, {}, {})
            previous, sums = row.number, None
            if any(own and at in span for at, own in row.formulas.items()):
                sums = all(at in row.formulas or not isinstance(row.cells.get(at), int | float) for at in figures)
            if judge.admits(text, row.number, row.number, sums):
                yield row

    def _top(self, sheet: str) -> list[list[str]]:
        """Returns the rows among which the header must be, all of one width, or no rows if they are all empty."""
        first = self._settings.header_line or 1
        near = takewhile(lambda row: row.number < first + layouts.SEARCHED_LINES, self._rows(sheet, []))
        rows = {row.number: row for row in near if row.number >= first}
        span = range(max((max(row.cells) + 1 for row in rows.values()), default=0))
        top = [_text(rows[at], span) if at in rows else [""] * len(span) for at in range(first, max([0, *rows]) + 1)]
        return top if any(map(filled, top)) else []

    def _find(self, fields: Mapping[str, Field]) -> tuple[str, int]:
        """Returns the sheet with the most of the declared columns, and the index of its header."""
        found = {}
        for sheet, top in self._tops.items():
            ranks = [layouts.header_rank(row, fields) for row in top[: 1 if self._settings.header_line else None]]
            found[sheet] = max(ranks)[0], ranks.index(max(ranks))
        most = max(matched for matched, _ in found.values())
        if not most:
            raise layouts.no_header(self.name, fields, "sheet and header_line")
        best = [sheet for sheet, (matched, _) in found.items() if matched == most]
        sheet = self._only(best, "the study's columns") if most == len(fields) else best[0]
        return sheet, found[sheet][1]

    def _only(self, sheets: list[str], what: str) -> str:
        if len(sheets) > 1:
            names = listing(map(quoted, sheets), most=10)
            raise DataError(f"{self.name}: the sheets {names} each hold {what}.", "Set " + setting("sheet: NAME"))
        return sheets[0]


def _text(row: Row, span: range) -> list[str]:
    return [str(row.cells.get(at, "")) for at in span]


def _as_shown(row: Row, at: int, field: Field, findings: Findings) -> object:
    """Returns a cell as the workbook shows it, since a number's format may give it leading zeros or a currency."""
    cell, code = row.cells.get(at), row.formats.get(at, "").partition(";")[0]
    if not isinstance(cell, int | float) or code == "General" or not field.is_read or cell in field.labels.by_value:
        return cell
    if field.is_number:
        if "%" in code:
            findings.note(f"In {field.name}, percentages are fractions: 5% is 0.05.")
        try:
            field.admit_currency(sign[0] if (sign := _SIGN(_PADDING.sub("", code))) else "")
        except Unfit as unfit:
            return Flawed(f"{cell} in the format {code}", unfit.reason, unfit.hint)
    elif set(code) == {"0"} and type(cell) is int:
        return str(cell).zfill(len(code))
    elif not (field.column.has_code or field.settings.verbatim_keys) and (
        _MASK(code) if code else "leading zeros" not in field.column.normalise
    ):
        return Flawed(
            str(cell), "is a number that the workbook may show as another key", f"Save it as text. {VERBATIM}"
        )
    return cell


def _merged_rows(merged: Merged, column: int, numbers: list[int]) -> Iterator[int]:
    """Yields, for each merged range, the first row of data that shows a value which is stored in another cell."""
    for left, right, top, bottom in merged:
        if left <= column <= right and (first := bisect_left(numbers, top + (column == left))) < bisect_right(
            numbers, bottom
        ):
            yield numbers[first]
