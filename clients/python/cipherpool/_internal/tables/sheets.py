"""A workbook as a source: finds the sheet and its header, and has the rows judged as a file's are."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile

import numpy as np

from cipherpool._internal.tables.cells import Field
from cipherpool._internal.tables.findings import Findings, quoted
from cipherpool._internal.tables.guess import guess_header
from cipherpool._internal.tables.layout import (
    NO_DELIMITER,
    SEARCHED_LINES,
    Dialect,
    Layout,
    filled,
    header_rank,
    no_header,
    skip_titles,
)
from cipherpool._internal.tables.rows import RowJudge
from cipherpool._internal.tables.settings import ReadSettings, setting
from cipherpool._internal.tables.source import Batch, locate
from cipherpool._internal.tables.typed import from_python
from cipherpool._internal.tables.xlsx import MAX_ROW, Extras, Row, Workbook
from cipherpool_core.errors import DataError
from cipherpool_core.text import counted, listing, printable, suggestion

_BATCH_ROWS = 20_000
_SHEET_HINT = "Set " + setting("sheet: NAME")


class Sheets:
    unit = "row"
    favours_point = False

    def __init__(self, workbook: Workbook, name: str, settings: ReadSettings) -> None:
        self.name = name
        self._workbook = workbook
        self._settings = settings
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
        located = locate(top[line], fields, f"{self.name}, sheet {quoted(sheet)}, row {line_number}")
        layout = Layout(Dialect(NO_DELIMITER, None), header, {n: at - left for n, at in located.items()}, len(header))
        skip_titles([row[left:right] for row in top[:line]], layout.width, layout.positions, fields, findings)
        judge = RowJudge(layout, fields, self._settings, findings)

        extras, numbers, hidden = Extras(), array("q"), 0
        rows = self._data(self._workbook.rows(sheet, extras), line_number, range(left, right), judge)
        while part := list(islice(rows, _BATCH_ROWS)):
            positions = [row.number for row in part]
            numbers.extend(positions)
            hidden += sum(row.hidden for row in part)
            columns = {name: from_python([row.cells.get(at) for row in part]) for name, at in located.items()}
            yield Batch(columns, np.array(positions, np.int64), 0.0, judge.has_gap(_text(part[-1], range(left, right))))
        if hidden:
            findings.note(f"Included {counted(hidden, 'hidden or filtered row')}.")
        for name, at in located.items():
            if at in extras.percentages and fields[name].is_number:
                findings.note(f"In {name}, percentages are fractions: 5% is 0.05.")
            for row in _merged_rows(extras, at, numbers) if fields[name].is_read else ():
                reason = f"column {printable(name)} has a merged cell, which gives this row no value"
                findings.row(row, reason, "Unmerge the cells, and fill each one.")

    def _data(self, rows: Iterator[Row], previous: int, span: range, judge: RowJudge) -> Iterator[Row]:
        last = self._settings.last_line or MAX_ROW
        if self._settings.last_line:
            judge.findings.note(f"Read no further than row {last}.")
        # The rows after the last are still passed over, since the merged cells and the checksum follow them.
        for row in rows:
            if not previous < row.number <= last or not filled(text := _text(row, span)):
                continue
            for number in range(previous + 1, row.number):
                if judge.admits([""] * len(span) if len(span) > 1 else [], number, number):
                    yield Row(number, {}, hidden=False, sums=False)
            previous = row.number
            if judge.admits(text, row.number, row.number, row.sums):
                yield row

    def _top(self, sheet: str) -> list[list[str]]:
        """The rows among which the header must be, all of one width. There are none if they are all empty."""
        first = self._settings.header_line or 1
        near = takewhile(lambda row: row.number < first + SEARCHED_LINES, self._workbook.rows(sheet, Extras()))
        rows = {row.number: row for row in near if row.number >= first}
        span = range(max((max(row.cells) + 1 for row in rows.values()), default=0))
        top = [_text(rows[at], span) if at in rows else [""] * len(span) for at in range(first, max([0, *rows]) + 1)]
        return top if any(map(filled, top)) else []

    def _find(self, fields: Mapping[str, Field]) -> tuple[str, int]:
        """The sheet with the most of the declared columns, and the index of its header."""
        found = {}
        for sheet, top in self._tops.items():
            ranks = [header_rank(row, fields) for row in top[: 1 if self._settings.header_line else None]]
            found[sheet] = max(ranks)[0], ranks.index(max(ranks))
        most = max(matched for matched, _ in found.values())
        if not most:
            raise no_header(self.name, fields, "sheet and header_line")
        best = [sheet for sheet, (matched, _) in found.items() if matched == most]
        sheet = self._only(best, "the study's columns") if most == len(fields) else best[0]
        return sheet, found[sheet][1]

    def _only(self, sheets: list[str], what: str) -> str:
        if len(sheets) > 1:
            names = listing(map(quoted, sheets), most=10)
            raise DataError(f"{self.name}: the sheets {names} each hold {what}.", _SHEET_HINT)
        return sheets[0]


def _text(row: Row, span: range) -> list[str]:
    return [str(row.cells.get(at, "")) for at in span]


def _merged_rows(extras: Extras, column: int, numbers: "array[int]") -> Iterator[int]:
    """For each merged range, the first row of data that shows a value which is stored in another cell."""
    for left, right, top, bottom in extras.merged:
        if left <= column <= right:
            first = bisect_left(numbers, top + (column == left))
            if first < bisect_right(numbers, bottom):
                yield numbers[first]
