"""The shortcuts change nothing: not splitting whole blocks, not converting whole columns, not where blocks end."""

import random
from array import array
from itertools import pairwise

import pytest

from cipherpool._internal.tables import convert, delimited, layout, lines
from cipherpool._internal.tables.plain import Plain
from cipherpool_core import _native
from cipherpool_core.errors import DataError

ODD_LINES = [
    "",
    " ",
    "{0}{0}",
    "Total{0}1{0}",
    "id{0}x{0}d",
    '"a\nb"{0}1{0}',
    "a{0}1",
    '"a{0}1{0}',
    "# note{0}{0}",
]
ODD_NUMBERS = ["", "NA", "-", ".", "-.5", "5.", "1.2.3", "1-2", "+7", "-0", "9", "9.0", "0.1000000000000001"]
ODD_DATES = [
    "",
    "2026-02-30",
    "0000-01-01",
    "13/04/2026",
    "03/04/2026",
    "2026-04-03T10:00Z",
    "2026-04-03 24:00",
]


def number(rng, marks, odd):
    if rng.random() < odd:
        return rng.choice(ODD_NUMBERS)
    whole, part = ("".join(rng.choices("00123459", k=rng.choice([1, 1, 2, 3, 3, 4, 9, 17]))) for _ in "ab")
    return rng.choice(["", "-"]) + whole + rng.choice(["", rng.choice(marks) + part])


def case(rng):
    delimiter, marks, odd = rng.choice(",;\t"), rng.choice([".", ",", ".,"]), rng.choice([0, 0, 0.2])
    rows = [delimiter.join(["id", "x", "d"])]
    for _ in range(rng.randrange(12)):
        day = f"20{rng.randrange(15, 35)}-0{rng.randint(1, 9)}-1{rng.randrange(9)}" + rng.choice(["", " 23:59"])
        cells = ["é", number(rng, marks, odd), rng.choice(ODD_DATES) if rng.random() < odd else day]
        row = delimiter.join(f'"{cell}"' if delimiter in cell or rng.random() < 0.1 else cell for cell in cells)
        rows.append(rng.choice(ODD_LINES).format(delimiter) if rng.random() < odd else row)
    bound = rng.choice([500, 10**12])
    options = rng.choice(["", "round: true", *["round: true, clip: true"] * 4])
    columns = (
        f"x: {{type: decimal, places: {rng.choice([0, 2, 3, 6])}, min: -{bound}, max: {bound}, "
        f"missing: [9], {options}}}\nd: {{type: date, min: 2020-01-01, max: 2030-01-01, clip: true}}"
    )
    content = rng.choice(["\n", "\r\n", "\r"]).join(rows).encode(rng.choice(["utf-8", "utf-16", "cp1252"]))
    return content, columns, rng.choice(["", "", "decimal_mark: point", "decimal_mark: comma"])


def outcome(reader, arguments):
    try:
        report = reader.report(*arguments)
        return reader.rows(*arguments), report.nulls, report.clipped, report.rounded
    except DataError as error:
        return sorted(error.message.splitlines())


@pytest.mark.parametrize("seed", range(60))
def test_every_path_gives_the_same_outcome(reader, monkeypatch, seed):
    arguments = case(random.Random(seed))
    expected = outcome(reader, arguments)
    with monkeypatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", 1 + seed % 50)
        patch.setattr(layout, "SEARCHED_LINES", 2)
        assert outcome(reader, arguments) == expected
    monkeypatch.setattr(delimited, "_is_ordinary", lambda *_: False)
    monkeypatch.setattr(convert.Converter, "_plain", lambda _, cells: Plain.nothing(len(cells)))
    assert outcome(reader, arguments) == expected


@pytest.mark.parametrize("seed", range(100))
def test_bare_lines_are_split_as_python_splits_them(seed):
    rng = random.Random(seed)
    width, sizes = rng.randint(1, 5), [0, 0, 1, 7, 15, 16, 17, 64, 130]
    letters = b"a1 \x0b\x2d\x8a\xac\xff"  # Some are one bit from a line feed or a comma.
    rows = [[bytes(rng.choices(letters, k=rng.choice(sizes))) for _ in range(width)] for _ in range(rng.randint(2, 9))]
    wanted = rng.sample(range(width), rng.randint(1, width))

    def split():
        return _native.split_lines(b"".join(b",".join(row) + b"\n" for row in rows), ord(","), width, wanted)

    columns = [[data[a:b] for a, b in pairwise(array("i", offsets))] for offsets, data in split()]
    assert columns == [[row[position] for row in rows] for position in wanted]
    rows[0].append(rows[-1].pop())  # As many cells as before, in rows of the wrong widths.
    assert split() is None
