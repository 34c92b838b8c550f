"""Streams the cells out of an xlsx file (ECMA-376, part 1, section 18).

openpyxl's reader shows either a formula or its saved result, and in streaming hides merged cells and hidden rows.
"""

import math
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import IO, NamedTuple
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string, range_boundaries

from cipherpool._internal.tables.findings import Flawed
from cipherpool._internal.tables.typed import NO_SUCH_DAY
from cipherpool_core.errors import DataError

MAX_ROW = 1 << 20
MAX_EXPANSION = 200
"""A real sheet shrinks 10 to 30 times when zipped."""
MAX_HELD_BYTES = 500_000_000
"""For any part but a sheet, as those are kept in memory."""

_SMALL_BYTES = 10_000_000
_ASIAN_DATES = dict.fromkeys([*range(27, 32), *range(34, 37), *range(50, 59)], "ymd")
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|general')
_ESCAPE = re.compile(r"_x(00[0-9A-F]{2})_")
_AGGREGATE = re.compile(r"(?:SUM|SUBTOTAL|AVERAGE)\((?:\d+,)?(?:\$?([A-Z]+)\$?\d+:\$?\1\$?\d+|\w*\[[^@\]]+\])\)")
_UNCOMPUTED = Flawed("=", "is a formula with no saved result", "Open the workbook, recalculate it and save it.")


class _Element(NamedTuple):
    tag: str
    parent: str
    attributes: dict[str, str]
    text: str


class Row(NamedTuple):
    number: int
    cells: dict[int, object]
    """The cells that are not empty, by their column from 0."""
    hidden: bool
    sums: bool
    """A cell's formula aggregates its own column."""


@dataclass(repr=False)
class Extras:
    """What is known of a sheet once all its rows are read."""

    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    """The first and last column, from 0, and the first and last row."""
    percentages: set[int] = field(default_factory=set)


def open_workbook(stream: IO[bytes], name: str) -> "Workbook":
    with _unless_damaged(name):
        return Workbook(zipfile.ZipFile(stream), name)


@contextmanager
def _unless_damaged(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, LookupError, ValueError, RuntimeError):
        raise DataError(f"{name} is a damaged or incomplete workbook.", "Save it again as xlsx or CSV.") from None


class Workbook:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive = archive
        self._name = name
        self._members = {member.filename.lower().replace("\\", "/"): member for member in archive.infolist()}
        main = next((path for kind, path in self._links("").values() if kind == "officeDocument"), "")
        if not main.endswith("workbook.xml"):
            hint = "Unpack it, or save the table as xlsx or CSV."
            raise DataError(f"{name} is a zip archive, but not an xlsx workbook.", hint)
        links = self._links(main)
        self.sheets: dict[str, str] = {}
        self._from_1904 = self._stale = False
        for tag, parent, attributes, _ in self._elements(main):
            if tag == "sheet":
                kind, path = links[{key.rpartition(":")[2]: value for key, value in attributes.items()}["id"]]
                if kind == "worksheet":
                    self.sheets[attributes["name"]] = path
            elif parent == "workbook":
                self._from_1904 |= _is_set(attributes, "date1904")
                self._stale |= _is_set(attributes, "fullCalcOnLoad")
        parts = dict(links.values())
        self._strings = list(self._shared(parts["sharedStrings"])) if "sharedStrings" in parts else []
        self._formats = self._styles(parts["styles"]) if "styles" in parts else {}

    def rows(self, sheet: str, extras: Extras) -> Iterator[Row]:
        """The rows that hold something. The sheet's stored dimensions are often wrong, and are not used."""
        number, column, sums = 0, -1, False
        cells: dict[int, object] = {}
        formula = value = None
        with _unless_damaged(self._name):
            for tag, parent, attributes, text in self._elements(self.sheets[sheet], held=False):
                if tag == "v" or (tag == "t" and parent != "rPh"):
                    value = (value or "") + text
                elif tag == "f" and parent == "c":
                    formula = text
                elif tag == "c":
                    letters = attributes.get("r", "").rstrip("0123456789")
                    column = column_index_from_string(letters) - 1 if letters else column + 1
                    shown = self._formats.get(attributes.get("s", "0"), "")
                    cell = self._cell(attributes.get("t", "n"), value, formula is not None, shown)
                    if cell is not None and cell != "":
                        cells[column] = cell
                        if shown == "percent" and isinstance(cell, int | float):
                            extras.percentages.add(column)
                    if formula and (match := _AGGREGATE.fullmatch(formula)):
                        sums |= match[1] == letters or (not match[1] and formula.startswith("SUBTOTAL"))
                    formula = value = None
                elif tag == "row" and parent == "sheetData":
                    previous, number = number, int(attributes.get("r", number + 1))
                    if not previous < number <= MAX_ROW:
                        raise ValueError
                    if cells:
                        yield Row(number, cells, _is_set(attributes, "hidden"), sums)
                    cells, column, sums = {}, -1, False
                elif tag == "mergeCell":
                    left, top, right, bottom = range_boundaries(attributes["ref"])
                    extras.merged.append(((left or 1) - 1, (right or MAX_ROW) - 1, top or 1, bottom or MAX_ROW))

    def _cell(self, kind: str, value: str | None, is_formula: bool, shown: str) -> object:
        # Libraries that cannot calculate save nothing or 0, and ask for a calculation on loading.
        if is_formula and ((not value and (kind != "str" or value is None)) or (self._stale and value in ("", "0"))):
            return _UNCOMPUTED
        if not value:
            return None
        if kind == "n":
            if shown in ("date", "time"):
                return self._day(float(value)) if shown == "date" else Flawed(value, "is a time or a duration")
            # A workbook's numbers are doubles, so a longer one may have lost digits.
            return int(value) if len(value) <= 15 and value.lstrip("-").isdigit() else float(value)
        if kind == "s":
            return self._strings[int(value)]
        if kind == "b":
            return value in ("1", "true")
        if kind == "e" and value != "#N/A":
            return Flawed(value, "is a formula's error", "Mend the formula, or clear the cell.")
        if kind == "d" and value[4:5] == "-":
            return date.fromisoformat(value[:10])
        return _unescaped(value)

    def _day(self, serial: float) -> date | Flawed:
        if not 0 <= serial < 3e6:
            return NO_SUCH_DAY
        # Arithmetic can leave midnight a hair short of a whole number.
        days = math.floor(serial + 1e-9)
        if not self._from_1904 and days <= 60:
            # Excel counts a 29 February 1900 and other programs do not.
            return Flawed(f"{serial:g}", "is formatted as a date, but is before March 1900")
        try:
            return (date(1904, 1, 1) if self._from_1904 else date(1899, 12, 30)) + timedelta(days)
        except OverflowError:
            return NO_SUCH_DAY

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and path of each part that a part refers to."""
        folder, base = posixpath.split(part)
        path = posixpath.join(folder, "_rels", base + ".rels")
        return {
            link["Id"]: (
                posixpath.basename(link["Type"]),
                posixpath.normpath(posixpath.join(folder, link["Target"].lower())).lstrip("/"),
            )
            for tag, _, link, _ in (self._elements(path) if path in self._members else ())
            if tag == "Relationship"
        }

    def _shared(self, path: str) -> Iterator[str]:
        runs = []
        for tag, parent, _, text in self._elements(path):
            if tag == "t" and parent != "rPh":  # rPh is a guide to pronunciation.
                runs.append(text)
            elif tag == "si":
                yield _unescaped("".join(runs))
                runs = []

    def _styles(self, path: str) -> dict[str, str]:
        codes, used = BUILTIN_FORMATS | _ASIAN_DATES, []
        for tag, parent, attributes, _ in self._elements(path):
            if (parent, tag) == ("numFmts", "numFmt"):
                codes[int(attributes["numFmtId"])] = attributes["formatCode"]
            elif (parent, tag) == ("cellXfs", "xf"):
                used.append(int(attributes.get("numFmtId", 0)))
        return {str(style): _shown_as(codes.get(number, "")) for style, number in enumerate(used)}

    def _elements(self, path: str, held: bool = True) -> Iterator[_Element]:
        """Each element of a part, as it closes."""
        member = self._members[path]
        # A workbook uses no other method, and only with these does zipfile stop at the size that a member declares.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError
        limit = max(_SMALL_BYTES, MAX_EXPANSION * member.compress_size)
        if member.file_size > (min(limit, MAX_HELD_BYTES) if held else limit):
            raise DataError(f"{self._name} unpacks to too much to be read safely.", "Save the table as CSV.")
        stack: list[tuple[str, dict[str, str]]] = [("", {})]
        closed: list[_Element] = []
        text: list[str] = []

        def start(tag: str, attributes: dict[str, str]) -> None:
            stack.append((tag.rpartition(":")[2], attributes))
            text.clear()

        def end(_: str) -> None:
            tag, attributes = stack.pop()
            closed.append(_Element(tag, stack[-1][0], attributes, "".join(text)))

        def refuse_entities(*_: object) -> None:
            raise ValueError

        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = text.append
        parser.StartDoctypeDeclHandler = refuse_entities
        with self._archive.open(member) as stream:
            while chunk := stream.read(1 << 16):
                parser.Parse(chunk)
                yield from closed
                closed.clear()
        parser.Parse(b"", True)
        yield from closed


def _is_set(attributes: dict[str, str], key: str) -> bool:
    return attributes.get(key) in ("1", "true")


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text) if "_x" in text else text


def _shown_as(code: str) -> str:
    code = _LITERAL.sub("", code.lower()).partition(";")[0]
    if "d" in code or "y" in code or "mmm" in code:
        return "date"
    if "h" in code or "s" in code:
        return "time"
    return "percent" if "%" in code else ""
