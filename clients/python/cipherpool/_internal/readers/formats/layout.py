"""Finds a delimited file's header and delimiter, by looking for the declared columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.findings import Findings, quoted
from cipherpool._internal.readers.formats.guess import guess_header, is_name, usual_width
from cipherpool._internal.readers.formats.lines import MAX_LINE_BYTES, Lines
from cipherpool._internal.readers.settings import DELIMITERS, ReadSettings, setting
from cipherpool._internal.readers.source import locate, matches
from cipherpool_core.errors import DataError
from cipherpool_core.text import counted

SEARCHED_LINES = 200
NO_DELIMITER = "\x1f"
"""A stand-in for the delimiter of a file with one column, where a comma is part of a number."""

_QUOTES = {"double": '"', "single": "'", "none": None}
_EXCEL_HINT = re.compile(r'"?sep=([^\w"\n])"?[,;\t]*\n', re.IGNORECASE | re.ASCII)


class Dialect(NamedTuple):
    delimiter: str
    quote: str | None

    def reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        # The limit is global, and its default is less than some real cells.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        if self.quote and self.delimiter != " ":
            padded, padding = self.quote + " ", re.compile(f"{self.quote} +(?=[{re.escape(self.delimiter)}\n])")
            lines = (padding.sub(padded[0], line) if padded in line else line for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.delimiter != " ",
            strict=strict,
        )


@dataclass(frozen=True, repr=False)
class Layout:
    dialect: Dialect
    header: list[str]
    positions: dict[str, int]
    width: int
    """The number of cells in a row. Any beyond the header's must be empty."""


class _Candidate(NamedTuple):
    line: int
    dialect: Dialect
    cells: list[str]
    matched: int


def filled(cells: Iterable[str]) -> list[str]:
    return [text for cell in cells if (text := cell.strip())]


def _top(lines: Lines, name: str, settings: ReadSettings) -> list[str]:
    """Returns the lines among which the header must be. It consumes those above `header_line`."""
    for _ in islice(lines, (settings.header_line or 1) - 1):
        pass
    sample = [line.decode() + "\n" for line in lines.peek(SEARCHED_LINES).split(b"\n", SEARCHED_LINES)[:-1]]
    if not filled(sample):
        where = f" from line {settings.header_line} on" if lines.number else ""
        raise DataError(f"{name} is empty{where}.", "A table with no rows still needs its header.")
    return sample


def _dialects(sample: list[str], settings: ReadSettings) -> list[Dialect]:
    hint = _EXCEL_HINT.fullmatch(sample[0])
    given = settings.delimiter or (hint and hint[1])
    return [Dialect(mark, _QUOTES[settings.quote]) for mark in given or DELIMITERS.values()]


def guess_layout(lines: Lines, name: str, settings: ReadSettings) -> list[str]:
    """Returns the header, split by the delimiter that gives the most rows of one width."""
    sample = _top(lines, name, settings)
    dialects = _dialects(sample, settings)
    sample = sample[bool(_EXCEL_HINT.fullmatch(sample[0])) :]
    # In a tie the comma loses, being the likeliest to occur within cells.
    tables = [list(dialect.reader(sample)) for dialect in reversed(dialects)]
    for rows in sorted(tables, key=lambda rows: usual_width(rows)[::-1], reverse=True):
        header = rows[0] if settings.header_line and rows else guess_header(rows)
        if len(dialects) == 1 or (len(header) > 1 and any(map(is_name, header))):
            return header
    return guess_header(list(dialects[0]._replace(delimiter=NO_DELIMITER).reader(sample)))


def read_layout(
    lines: Lines, name: str, fields: Mapping[str, Field], settings: ReadSettings, findings: Findings
) -> Layout:
    """Returns the file's layout, and consumes the lines before its first row of data."""
    sample = _top(lines, name, settings)
    before = lines.number
    found = _search(sample, fields, settings)
    if not found.matched and not settings.header_line:
        raise no_header(name, fields, "delimiter, encoding and header_line")
    positions = locate(found.cells, fields, f"{name}, line {before + found.line + 1}", findings)
    dialect = found.dialect
    if len(found.cells) == 1 and not settings.delimiter:
        dialect = dialect._replace(delimiter=NO_DELIMITER)

    titles = [next(dialect.reader([text])) for text in islice(lines, found.line)]
    skip_titles(titles, len(found.cells), positions, fields, findings)
    header = [cell.strip() for cell in next(dialect.reader(lines))]
    if any(cell.count("\n") and dialect.delimiter in cell.rpartition("\n")[2] for cell in header[-1:]):
        findings.row(before + found.line + 1, "a quote that opens in the header runs on into the rows")
    for _ in islice(lines, below_header(lines.number, name, settings, findings)):
        pass
    if dialect.delimiter != NO_DELIMITER:
        names = {delimiter: f"a {word}" for word, delimiter in DELIMITERS.items()}
        findings.note(f"The delimiter is {names.get(dialect.delimiter, quoted(dialect.delimiter))}.")
    return Layout(dialect, header, positions, _width(header, dialect.reader(sample[lines.number - before :])))


def below_header(header: int, name: str, settings: ReadSettings, findings: Findings) -> int:
    """Returns the number of lines between the header's last line and the first row."""
    if (count := (settings.first_line or header + 1) - header - 1) < 0:
        raise DataError(f"{name}: the mapping's first_line must be below the header, which is on line {header}.")
    if count:
        findings.note(f"Skipped {counted(count, 'line')} below the header.")
    return count


def no_header(name: str, fields: Mapping[str, Field], keys: str) -> DataError:
    hint = f"If your headers differ, set {setting('columns: {NAME: {source: YOUR HEADER}}')}"
    headers = ", ".join(quoted(field.header) for field in islice(fields.values(), 10))
    problem = f"{name}: none of the study's columns ({headers}) is in a header near the top."
    return DataError(problem, f"{hint}\nThe keys {keys} can be set there too.")


def skip_titles(
    rows: list[list[str]], width: int, positions: Mapping[str, int], fields: Mapping[str, Field], findings: Findings
) -> None:
    """Notes that the rows above a detected header were skipped, and reports any that look like data."""
    for line, cells in enumerate(rows, 1):
        if _is_row(cells, width, positions, fields):
            hint = "If it is not data, set " + setting(f"header_line: {len(rows) + 1}")
            findings.row(line, "this looks like a row of data, but is above the header", hint)
    if rows:
        findings.note(f"Skipped {counted(len(rows), 'line')} above the header.")


def header_rank(cells: list[str], fields: Mapping[str, Field]) -> tuple[int, bool]:
    """Ranks a row by how many declared columns it names, then by width, since a title may name the only column."""
    return sum(map(bool, matches(cells, fields).values())), len(filled(cells)) > 1


def _search(sample: list[str], fields: Mapping[str, Field], settings: ReadSettings) -> _Candidate:
    """Returns the first line that names the most declared columns."""
    dialects = _dialects(sample, settings)
    best, best_rank = _Candidate(0, dialects[0], [], 0), (-1, False)
    for line in range(1 if settings.header_line else len(sample)):
        for dialect in dialects:
            cells = next(dialect.reader(sample[line : line + 20]))
            rank = header_rank(cells, fields)
            if rank > best_rank or (rank == best_rank and line == best.line and len(cells) > len(best.cells)):
                best, best_rank = _Candidate(line, dialect, cells, rank[0]), rank
        if best_rank == (len(fields), True):
            break
    return best


def _is_row(cells: list[str], width: int, positions: Mapping[str, int], fields: Mapping[str, Field]) -> bool:
    if len(cells) != width or len(filled(cells)) < min(width, 2):
        return False
    declared = {name: cells[at] for name, at in positions.items() if fields[name].column.has_code}
    return bool(filled(declared.values())) and all(fields[name].recognises(declared[name]) for name in declared)


def _width(header: list[str], rows: Iterable[list[str]]) -> int:
    """Returns the rows' width. Some programs end each row with a delimiter but not the header, or the reverse."""
    named = max(position for position, cell in enumerate(header, 1) if cell)
    widths = Counter(len(row) for row in rows if filled(row) and len(row) >= named and not filled(row[len(header) :]))
    return max(widths, key=lambda width: (widths[width], width == len(header)), default=len(header))
