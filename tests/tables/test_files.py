import gzip
import os
import subprocess
import sys

import pytest

from cipherpool._internal.readers import read_table
from cipherpool._internal.readers.formats import lines

COLUMNS = "city: {type: category, values: [Köln, Bonn]}\nage: {type: integer, min: 0, max: 1000}"
AGE = "age: {type: integer, min: 0, max: 1000}"
CLEAN = "id,city,age\na,Bonn,30\nb,Köln,\nc,Bonn,41\n"
ROWS = [(1, 30), (0, None), (1, 41)]


@pytest.fixture(autouse=True, params=[7, lines.BLOCK_BYTES])
def _block_size(request, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", request.param)
    monkeypatch.setattr("cipherpool._internal.readers.formats.layout.SEARCHED_LINES", 5)


@pytest.mark.parametrize(
    "content",
    [
        *[CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")],
        CLEAN.encode().replace(b"b,", b"\xe9,"),
        *[CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", ",\n", "\n,,\n", "\n \n")],
        *[CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", " , ")],
        CLEAN.rstrip(),
        CLEAN + "\x1a",
        CLEAN.replace("Bonn", ' "Bonn" '),
        CLEAN.replace("age", "age,"),
        CLEAN.replace("\n", ",\n").replace("age,", "age"),
        CLEAN.replace("city,age", " City ,AGE"),
        CLEAN.replace("b,", '"two\nlines, ""quoted""",'),
        CLEAN.replace("b,", '5" disk,'),
        CLEAN.replace("b,", "Total Recall,"),
        CLEAN.replace("b,", "\ufeffid,city,age\nb,"),
        "sep=:\n" + CLEAN.replace(",", ":"),
        '"Age, by city\nYear,2026,\n\n' + CLEAN,
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(reader, content):
    assert reader.rows(content, COLUMNS) == ROWS


@pytest.mark.parametrize(
    ("content", "message", "mapping", "extra"),
    [
        (CLEAN + "d,Bonn\n", "line 5: the row has fewer", "short_rows: fill", [(1, None)]),
        (CLEAN + "d,Bonn,1,234\n", "line 5: the row has more", "last_line: 4", []),
        (CLEAN + "Total,,71\n", "line 5: this looks like a row of totals", "total_rows: skip", []),
        (CLEAN + "Total,,71\n", "line 5: this looks like a row of totals", "total_rows: keep", [(None, 71)]),
        (CLEAN + "Source: census,,\n", "line 5: this looks like a note", "last_line: 4", []),
        (CLEAN + "\nAll ages checked,,\n", "line 6: this looks like a note", "last_line: 5", []),
        (CLEAN + '"d,Bonn,1\ne,Bonn,2\n', "line 5: a quote that opens here", "quote: none", [(1, 1), (1, 2)]),
        (
            CLEAN + '"d,Bonn,1\ne",Bonn,2\n',
            "line 5: a quote that opens here",
            "multiline_cells: true",
            [(1, 2)],
        ),
        ("z,Bonn,5\n" + CLEAN, "line 1: this looks like a row of data", "header_line: 2", []),
        (
            CLEAN.replace("age", "yrs"),
            'line 1: no column is headed "age"',
            "columns: {age: {source: yrs}}",
            [],
        ),
        (CLEAN.replace(",", "~"), "none of the study's columns", "delimiter: '~'", []),
        (CLEAN.encode("cp1252"), 'line 3, column city: "K\ufffdln" has bytes', "encoding: windows-1252", []),
        (CLEAN.encode("mac-roman"), "`encoding: NAME`", "encoding: mac-roman", []),
        (CLEAN.encode("utf-16-le"), "`encoding: utf-16-le`", "encoding: utf-16-le", []),
        (CLEAN.replace("age\n", "age\nId,City?,How old?\n"), "`first_line: 3`", "first_line: 3", []),
        (CLEAN.replace("age\n", 'age\n,,\n"{""ImportId"":1}",,\n'), "`first_line: 4`", "first_line: 4", []),
        (
            CLEAN + "d,Bonn,9\n,,80\n",
            "line 6: the last row is the sum",
            "total_rows: keep",
            [(1, 9), (None, 80)],
        ),
    ],
)
def test_a_doubtful_file_is_refused_until_a_setting_settles_it(reader, content, message, mapping, extra):
    assert message in reader.error(content, COLUMNS)
    assert reader.rows(content, COLUMNS, mapping) == ROWS + extra


def test_an_exact_header_wins_and_two_equal_matches_are_refused(reader):
    assert reader.rows("Age,age\n1,2\n", AGE) == [(2,)]
    assert "columns 1 and 2 both match" in reader.error("Age,AGE\n1,2\n", AGE)


@pytest.mark.parametrize(
    ("declared", "alike", "different"),
    [
        ("q1_1", ["Q1-1", "q1 1", "Q_1_1"], ["Q11", "q1.1"]),
        ("patient_id", ["Patient ID", "PatientID", "patient-id"], ["_patient_id", "patien_tid"]),
        ("is_land", ["IsLand"], ["island"]),
        ("t1", ["T 1"], ["t-1", "t1-"]),
    ],
)
def test_a_loose_header_keeps_every_break_between_words(reader, declared, alike, different):
    column = AGE.replace("age", declared)
    assert [reader.rows(f"n,{header}\n1,2\n", column) for header in alike] == [[(2,)]] * len(alike)
    assert all(f'"{declared}"' in reader.error(f"n,{header}\n1,2\n", column) for header in different)


def test_the_first_line_is_below_the_header(reader):
    assert "first_line must be below the header, which is on line 2" in reader.error(
        "T\n" + CLEAN, AGE, "first_line: 2"
    )


SITES = "site,age\nA,120\nB,340\n{}C,260\nD,80\n{}"


@pytest.mark.parametrize(
    ("middle", "foot"),
    [
        ("", "Total cost,800\n"),
        ("", "Average,200\nMedian age,190\nMax,340\nMin,80\nCount,4\nAll,800\n"),
        ("North total,460\n", "South total,340\nGrand total,800\n"),
        ('"North, subtotal",460\n', "TOTAL_2026,800.00\n"),
    ],
)
def test_a_row_labelled_as_a_summary_follows_total_rows(reader, middle, foot):
    content = SITES.format(middle, foot)
    assert "looks like a row of totals" in reader.error(content, AGE)
    assert reader.rows(content, AGE, "total_rows: skip") == [(120,), (340,), (260,), (80,)]
    assert len(reader.rows(content, AGE, "total_rows: keep")) == content.count("\n") - 1


def test_a_row_of_totals_is_skipped_where_two_columns_have_one_source(reader):
    columns = AGE + "\n" + AGE.replace("age:", "again:", 1).replace("{", "{source: age, ", 1)
    assert reader.rows(SITES.format("", "Total cost,800\n"), columns, "total_rows: skip")[0] == (120, 120)


@pytest.mark.parametrize(("middle", "foot"), [("Total Recall,25\n", ""), ("", "Max,25\n"), ("Mean Girls,25\n", "")])
def test_a_record_with_such_a_label_is_never_skipped(reader, middle, foot):
    content = SITES.format(middle, foot + "Total,825\n")
    assert "may be data, as its figures do not follow" in reader.error(content, AGE, "total_rows: skip")
    assert sum(age for (age,) in reader.rows(content, AGE, "total_labels: [Total]")) == 825


def test_a_total_in_a_later_cell(reader):
    content = "year,site,unit,age\n2025,A,EUR,10\n2025,B,EUR,20\n2025,Total,EUR,30\n2026,A,EUR,5\nTotal cost,,EUR,35\n"
    assert "line 4: this looks like a row of totals" in reader.error(content, AGE)
    assert reader.rows(content, AGE, "total_rows: skip") == [(10,), (20,), (5,)]
    assert len(reader.rows("n,x\n1,Total\n", "x: {type: category, values: [Partial, Total]}")) == 1


@pytest.mark.parametrize("content", ["n,age\na,50\nb,70\nTotal Recall,2\nc,9\n", "n,age\nMax,0\na,1\n"])
def test_only_the_figure_that_a_label_names_confirms_it(reader, content):
    assert "may be data" in reader.error(content, AGE, "total_rows: skip")


def test_a_listed_label_is_skipped(reader):
    assert len(reader.rows(SITES.format("Nord (2),460\n", ""), AGE, "total_labels: [nord (2)]")) == 4


def test_a_title_may_be_the_only_declared_header(reader):
    assert reader.rows("Age\nid,age\na,2\n", AGE) == [(2,)]


def test_empty_lines_in_a_file_of_one_column(reader):
    assert reader.rows('age\n1\n""\n2\n\n', AGE) == [(1,), (None,), (2,)]
    for gap in ("", "  "):
        assert "line 3: with one column" in reader.error(f"age\n1\n{gap}\n2\n", AGE)
    assert reader.rows("age\n1\n\n2\n", AGE, "blank_rows: keep") == [(1,), (None,), (2,)]
    assert reader.rows("age\n1\n\n2\n", AGE, "blank_rows: skip") == [(1,), (2,)]


def test_a_row_of_delimiters_counts_if_asked(reader):
    assert reader.rows(CLEAN + ",,\n\n", COLUMNS, "blank_rows: keep") == [*ROWS, (None, None)]


def test_a_declared_category_is_never_a_total(reader):
    assert reader.rows("x,y\nTotal,1\n", "x: {type: category, values: [Partial, Total]}") == [(1,)]


def test_a_header_alone_is_a_table_of_no_rows(reader):
    assert reader.report("id,city,age", COLUMNS).rows == 0


def test_rows_are_counted_when_no_column_has_a_code(reader):
    batches = read_table(*reader.arguments(CLEAN, "id: {type: key}"))
    assert [batch.shape for batch in batches] == [(3, 0)]


def test_all_problems_come_at_once_with_their_true_lines(reader):
    content = 'Title\n\nid,city,age\n"secret\nname",Bonn,1\n\nsecret,\x1b[2J' + "x" * 99 + ",1\n"
    listed = reader.error(content + "secret,Bonn,1001\n" * 8 + "secret\n", COLUMNS).split("\nHint")[0]
    assert listed.splitlines() == [
        f'FILE, line 7, column city: "\\x1b[2J{"x" * 53}..." is not "Köln" or "Bonn".',
        *[f'FILE, line {line}, column age: "1001" is above the maximum, 1000.' for line in range(8, 13)],
        "... and 3 more lines like that in column age.",
        "FILE, line 16: the row has fewer than the table's 3 cells.",
    ]


def test_too_many_rows(reader):
    assert reader.rows(CLEAN, COLUMNS, "", 3) == ROWS
    assert "line 4: the table has more than the study's limit of 2 rows" in reader.error(CLEAN, COLUMNS, "", 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "FILE is empty"),
        (b"\xef\xbb\xbf\r\n", "FILE is empty"),
        (gzip.compress(b"PK\3\4", mtime=0), "none of the study's columns"),
        (b"PK\3\4", "FILE is a damaged"),
        (CLEAN.encode() + b"\0\0", "FILE, line 5: this is not text"),
    ],
)
def test_what_is_not_a_table(reader, content, message):
    assert message in reader.error(content, COLUMNS)


def test_what_is_not_a_file(reader):
    assert "Cannot read FILE: No such file" in reader.error(reader.path, COLUMNS)
    assert "is a folder with no Parquet file" in reader.error(reader.path.parent, COLUMNS)
    os.mkfifo(reader.path)
    assert "is not a regular file" in reader.error(reader.path, COLUMNS)
    assert "Cannot read a table from a set" in reader.error(set(), COLUMNS)


def test_the_report_says_how_the_file_was_read(reader):
    content = ("Title\n" + CLEAN + "\n").replace(",", ";").encode("utf-16")
    assert set(reader.report(content, COLUMNS).notes) == {
        "Read as UTF-16.",
        "Skipped 1 line above the header.",
        "The delimiter is a semicolon.",
        "Skipped 1 blank row.",
    }


def test_progress_rises_to_one(reader):
    seen = []
    list(read_table(*reader.arguments(CLEAN + "d,Bonn,1\n" * 20, COLUMNS), seen.append))
    assert seen == sorted(seen)
    assert 0 < seen[0] <= seen[-1] == 1


def test_reading_a_file_imports_no_other_sources_library(reader):
    path, table, _ = reader.arguments(CLEAN + "\n", COLUMNS)
    script = (
        "import sys; from cipherpool._internal.readers import check_table;"
        "from cipherpool_core.study import Table;"
        "check_table(sys.argv[1], Table.model_validate_json(sys.argv[2])); "
        "sys.exit(bool({'pandas', 'polars', 'openpyxl', 'psycopg', 'pyarrow.parquet'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, path, table.model_dump_json(exclude_unset=True)]
    assert subprocess.run(command, check=False).returncode == 0
