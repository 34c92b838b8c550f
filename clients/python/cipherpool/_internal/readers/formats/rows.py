"""Separates a file's rows of data from the blank lines, totals, notes and broken rows among them."""

import re
from collections.abc import Mapping

import numpy as np

from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.columns import totals
from cipherpool._internal.readers.findings import Findings, Summary
from cipherpool._internal.readers.formats.layout import Layout, filled
from cipherpool._internal.readers.settings import ReadSettings, setting
from cipherpool_core.text import counted

# These patterns are read by both Python and RE2.
_NOTE = r"(?:[#*] |(?:source|notes?) ?:|(?:generated|exported|printed|end of|copyright|\(c\)|©) )"
_SURVEY = r'\{"+ImportId'
_SPACE = r"\t\x0b\x0c\x1c-\x20\x85\p{Z}"
_IS_NOTE = re.compile(_NOTE, re.IGNORECASE).match

_END_HINT = "To leave out notes below the table, set " + setting("last_line: NUMBER")


def further_headers(first: int) -> str:
    return "If the table has more than one row of headers, set " + setting(f"first_line: {first}")


class RowJudge:
    def __init__(self, layout: Layout, fields: Mapping[str, Field], settings: ReadSettings, findings: Findings) -> None:
        self.findings, self._layout, self._settings = findings, layout, settings
        self.after_blank = 0
        """The line number of the first of the blank lines just passed, or 0 if there are none."""
        self._positions = {name: at for name, at in layout.positions.items() if fields[name].column.has_code}
        self._fields = {at: fields[name] for name, at in self._positions.items()}
        self._header, self._values = filled(layout.header), totals.declared_values(fields)
        delimiter, quote = map(re.escape, (layout.dialect.delimiter, layout.dialect.quote or " "))
        first = re.sub(r"[^ -~]|[\"']", "\0", self._header[0])
        whole = [re.escape(first).replace("\0", r"[^\x00]{1,2}"), *(re.escape(str(x)) for x in settings.total_labels)]
        starts = ["\n", _NOTE, _SURVEY]
        if settings.total_rows != "keep":
            whole.append(f"(?:{totals.ALONE}) ?:?")
            whole.append(f"[^\n]*{delimiter}[{_SPACE}{quote}]*(?:{totals.SUM}) ?:?")
            label = rf"(?:{quote}[^{quote}\n]*|[^{delimiter}\n]*)"
            starts.append(rf"(?:{label}[^0-9a-z{delimiter}\n])?(?:{totals.WORDS})[^0-9a-z]")
        starts.append(f"(?:{'|'.join(whole)})[{_SPACE}{quote}]*[{delimiter}\n]")
        self.suspect = f"[{_SPACE}{delimiter}{quote}]*(?i:{'|'.join(starts)})"
        """An RE2 pattern for the start of every well-formed line that `admits` might reject."""
        self._numbered_are_data = not (settings.total_labels or self._header[0][0].isdigit())

    def is_clear(self, block: bytes) -> bool:
        """Returns True only if each line starts with a digit and none names a summary. It is faster than `suspect`."""
        if not (self._numbered_are_data and block.isascii()) or any(letter in block for letter in totals.LETTERS):
            return False
        data = np.frombuffer(block, np.uint8)
        return block[:1].isdigit() and not ((data[:-1] == ord("\n")) & (data[1:] - ord("0") > 9)).any()

    def admits(self, row: list[str], line: int, last_line: int, sums: bool | None = None) -> bool:
        """Returns whether a row is data, and if so leaves it with the layout's width. Reports a row that is wrong.

        `sums` is None unless the row has a formula over its own column. It is then False if the row also has numbers
        that were typed in, and otherwise True.
        """
        width, cells = self._layout.width, filled(row)
        if not cells and not self._is_null_row(row):
            self.after_blank = self.after_blank or line
            self.findings.skipped["blank row"] += 1
            return False
        blank, self.after_blank = self.after_blank, 0
        if blank and width == 1 and not self._settings.blank_rows:
            hint = "Set " + setting("blank_rows: keep", "blank_rows: skip")
            self.findings.row(blank, "with one column, an empty line may be a NULL or just a gap", hint)
        if cells and self._is_furniture(row, cells, line, bool(blank), sums):
            return False
        if len(row) < width and (self._settings.short_rows or not cells):
            row += [""] * (width - len(row))
        if len(row) != width or filled(row[len(self._layout.header) :]):
            self._ragged(row, line)
        elif last_line > line and self._swallows_rows(row) and not self._settings.multiline_cells:
            hint = "Close the quote. If the cell does hold several lines, set "
            reason = "a quote that opens here swallows lines that look like rows"
            self.findings.row(line, reason, hint + setting("multiline_cells: true"))
        else:
            return True
        return False

    def _is_null_row(self, row: list[str]) -> bool:
        keep = self._settings.blank_rows == "keep"
        if self._layout.width == 1:
            # Writers quote a lone empty cell so that it is not taken for a blank line.
            return keep or (len(row) == 1 and not self._settings.blank_rows)
        return keep and len(row) == self._layout.width

    def _is_furniture(self, row: list[str], cells: list[str], line: int, after_blank: bool, sums: bool | None) -> bool:
        first, settings = cells[0], self._settings
        repeated, survey = cells == self._header, re.match(_SURVEY, first)
        found = settings.total_rows != "keep" and totals.labelled(cells, settings, self._values)
        label, certain = found or (first, None)
        field = self._fields.get([cell.strip() for cell in row].index(label))
        note = len(cells) == 1 < self._layout.width and (_IS_NOTE(first) or (after_blank and " " in first))
        suspect = repeated or survey or note or certain is not None
        if settings.total_rows != "keep" and sums is not None and (sums or not settings.total_labels):
            certain = certain or sums
        elif not suspect or (field and field.recognises(label) and not (repeated and len(cells) > 1)):
            return False
        if repeated:
            self.findings.skipped["repeated header"] += 1
        elif survey:
            self.findings.row(line, "this looks like a further header, not a row", further_headers(line + 1))
        elif certain is None:
            self.findings.row(line, "this looks like a note, not a row", _END_HINT)
        elif settings.total_rows or settings.total_labels:
            self.findings.skipped["total row"] += 1
            own = {name: row[at] if at < len(row) else "" for name, at in self._positions.items()}
            self.findings.summaries.append(Summary(line, label, own, certain))
        else:
            hint = "Set " + setting("total_rows: skip", "total_rows: keep")
            self.findings.row(line, "this looks like a row of totals", hint)
        return True

    def _ragged(self, row: list[str], line: int) -> None:
        width = self._layout.width
        if len(row) < width:
            hint = f"If the absent cells are the last ones and empty, set {setting('short_rows: fill')}"
            reason, hint = "fewer", f"{hint}\n{_END_HINT}"
        else:
            reason, hint = "more", "A cell that holds the delimiter must be in quotes."
        expected = min(width, len(self._layout.header))
        self.findings.row(line, f"the row has {reason} than the table's {counted(expected, 'cell')}", hint)

    def _swallows_rows(self, row: list[str]) -> bool:
        """Returns whether each line of the row looks like a row itself, as when two stray quotes join several rows."""
        delimiter = self._layout.dialect.delimiter
        return all(line.count(delimiter) >= len(row) - 1 for line in delimiter.join(row).split("\n") if line)
