"""The shortcuts change nothing: not splitting whole blocks, not converting whole columns, not where blocks end."""

import random
import re

import pyarrow as pa
import pytest

from cipherpool._internal.readers.columns import convert, totals
from cipherpool._internal.readers.columns.plain import Plain
from cipherpool._internal.readers.formats import delimited, layout, lines
from cipherpool_core.errors import DataError

ODD_LINES = [
    "",
    " ",
    "{0}{0}",
    "Total{0}1{0}",
    "North total{0}1{0}",
    '"Costs{0} mean_2026"{0}1{0}',
    " {0}max:{0}",
    "2026{0} total:{0}",
    "admin{0}1{0}",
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
        return reader.rows(*arguments), report.null_spellings, report.clipped, report.rounded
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


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe"])
@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_whole_columns_of_times_agree_with_single_cells(reader, monkeypatch, kind, zone):
    rng = random.Random(zone)
    moments = [
        rng.randrange(1_500_000_000, 1_560_000_000) // 1800 * 1800 * 1000 + rng.choice([0, 5]) for _ in range(300)
    ]
    column, mapping = f"x: {{type: {kind}, min: 2017-01-01, max: 2019-01-01, clip: true}}", f"timezone: {zone}"
    tables = [pa.table({"x": pa.array(moments, pa.timestamp("ms", own))}) for own in (None, "Asia/Tokyo", "-03:30")]
    tables += [table.cast(pa.schema({"x": pa.string()})) for table in tables]
    cases = [(table, column, own) for table in tables for own in ("", mapping + "\nrepeated_hour: first")]
    expected = [outcome(reader, arguments) for arguments in cases]
    monkeypatch.setattr(convert.Converter, "_plain", lambda _, cells: Plain.nothing(len(cells)))
    assert [outcome(reader, arguments) for arguments in cases] == expected


def test_the_quick_look_at_a_block_misses_no_word_for_a_summary():
    words = re.sub(r"\(\?:[^()]*\)\?", "", totals.WORDS).split("|")
    assert [word for word in words if word.isascii() and not set(word.encode()) & set(totals.LETTERS)] == []


@pytest.mark.parametrize("line", ["", ",", "# no,", "id,x", "All,3", "3,Sum", "3 avg,3"])
def test_an_odd_line_among_figures_is_seen(reader, line):
    content, column = f"id,x\n1,1\n2,2\n{line}\n4,4\n", "x: {type: integer, min: 0, max: 9}"
    assert reader.rows(content, column, "total_labels: ['# no', All, Sum, 3 avg]") == [(1,), (2,), (4,)]
    found = outcome(reader, (content, column))
    assert "looks like" in found[0] or found[0] == [(1,), (2,), (4,)]
