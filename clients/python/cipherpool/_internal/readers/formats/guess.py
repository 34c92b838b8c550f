"""Finds a header by its shape alone, for when no study says what it holds."""

from collections import Counter
from collections.abc import Sequence

from cipherpool._internal.readers.cells.dates import read_date
from cipherpool._internal.readers.cells.numbers import read_number

_RIVALS = 10
"""How many rows may lie between a title as wide as the table and its header."""


def usual_width(rows: Sequence[list[str]]) -> tuple[int, int]:
    """Returns the most common row width above one, and how many rows have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1 and any(map(str.strip, row)))
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def is_name(cell: str) -> bool:
    text = cell.strip()
    return bool(text) and not read_number(text).readings and not read_date(text)


def guess_header(rows: Sequence[list[str]]) -> list[str]:
    """Returns the first row that spans most of the table, unless it is a title such as "Year, 2026"."""
    spans = [sum(bool(cell.strip()) for cell in row) for row in rows]
    used = sorted(filter(None, spans))
    if not used:
        return []
    usual = used[len(used) * 3 // 4]
    # An index column often has no header, which makes a header of one cell as good as a row of two.
    wide = [at for at, span in enumerate(spans) if 2 * span > usual or (span and usual == 2 and not rows[at][0])]
    best = wide[0]
    for at in wide[1:_RIVALS]:
        names = sum(map(is_name, rows[at]))
        set_apart = not spans[at - 1] and all(spans[at : at + 3]) and names > sum(map(is_name, rows[best]))
        if names == spans[at] and (names > spans[best] + (not rows[best][0]) or (set_apart and rows[best][0])):
            best = at
    return rows[best]
