"""Writes a result as text. Names and categories come from other organisations, so they are escaped."""

import csv
import io
import json
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from decimal import Decimal

from rich.cells import cell_len

from cipherpool._internal.results.table import Cell, ResultTable
from cipherpool_core.text import printable, stamp

_NUMBERS = ("integer", "decimal", "ratio")
_FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")


def cell_text(cell: Cell) -> str:
    if isinstance(cell, tuple):
        return "{" + ",".join(map(_member, cell)) + "}"
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return "" if cell is None else str(cell)


def _member(cell: Cell) -> str:
    """Returns a cell's text as PostgreSQL writes an element of an array."""
    text = cell_text(cell)
    plain = text and text.upper() != "NULL" and not re.search(r'[\s{},"\\]', text)
    return text if plain else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def as_csv(result: ResultTable) -> str:
    """Returns a result as CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(cell: Cell) -> str:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell_text(cell)

    def line(row: Sequence[Cell]) -> str:
        texts, out = [inert(cell) for cell in row], io.StringIO()
        # Unquoted, these would start a new cell in a spreadsheet that expects another delimiter.
        risky = any(mark in text for text in texts for mark in ";\t\r")
        csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL).writerow(texts)
        return out.getvalue()

    return "".join(map(line, (result.columns, *result.rows)))


def as_json(result: ResultTable) -> str:
    """Returns a result as JSON. Numbers keep all their digits, which `json.dumps` cannot do for decimals."""

    def value(cell: Cell) -> str:
        if cell is None:
            return "null"
        if isinstance(cell, tuple):
            return f"[{', '.join(map(value, cell))}]"
        return cell_text(cell) if isinstance(cell, int | float | Decimal) else json.dumps(str(cell))

    rows = ",".join(f"\n    [{', '.join(map(value, row))}]" for row in result.rows)
    fields = {
        "version": "1",
        "columns": json.dumps(result.columns),
        "kinds": json.dumps(result.kinds),
        "rows": f"[{rows}\n  ]",
        "contributors": json.dumps(result.contributors),
        "notes": json.dumps(result.notes),
    }
    if result.reports is not None:
        fields |= {"reports": str(result.reports), "rejected": str(result.rejected)}
    if result.windows:
        fields["windows"] = json.dumps([asdict(window) for window in result.windows], default=stamp)
    return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in fields.items()) + "\n}\n"


def several_as_json(tables: Mapping[str, ResultTable], failures: Mapping[str, str]) -> str:
    each = ",\n".join(f"{json.dumps(name)}: {as_json(table).rstrip()}" for name, table in tables.items())
    analyses = '"analyses": {\n' + textwrap.indent(each, "    ") + "\n  }"
    return f'{{\n  "version": 1,\n  {analyses},\n  "failures": {json.dumps(failures)}\n}}\n'


def shown_text(cell: Cell) -> str:
    return "NULL" if cell is None else f"{cell:.12g}" if isinstance(cell, float) else cell_text(cell)


def short_text(cell: Cell) -> str:
    """Returns a cell as a figure shows it: a ratio is rounded, and an exact number keeps all its digits."""
    if isinstance(cell, float):
        return "unbounded" if math.isinf(cell) else f"{cell:,.0f}" if abs(cell) >= 10**4 else f"{cell:.4g}"
    return f"{Decimal(cell):,f}" if type(cell) is int or isinstance(cell, Decimal) else shown_text(cell)


def as_table(result: ResultTable) -> str:
    rows = [[shown_text(cell) for cell in row] for row in result.rows]
    return columns(result.columns, rows, [kind in _NUMBERS for kind in result.kinds])


def columns(header: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool] = ()) -> str:
    """Returns rows as aligned text. It never wraps or cuts a cell, since part of a number would be misread."""
    lines = [[printable(text).replace("\n", "\\n") for text in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(index: int, text: str) -> str:
        space = " " * (widths[index] - cell_len(text))
        return space + text if index < len(right) and right[index] else text + space

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines)
