import pandas as pd
import pytest

from cipherpool._internal.readers import ReadSettings, read_sample

TABLE = "city,age\nBonn,30\nKöln,\nBonn,41\n"
COLUMNS = {"city": ["Bonn", "Köln", "Bonn"], "age": ["30", "", "41"]}


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (TABLE, COLUMNS),
        ("Ages\n\n" + TABLE + "Total,71\n", COLUMNS),
        ("Ages,\nYear,2026\n,\n" + TABLE, COLUMNS),
        ("Ages, by city\n" + TABLE.replace(",", "\t"), COLUMNS),
        ("sep=:\n" + TABLE.replace(",", ":"), COLUMNS),
        ("a;b\n1,5;2,5\n3,5;4,5\n", {"a": ["1,5", "3,5"], "b": ["2,5", "4,5"]}),
        ("a\n1,5\n2,5\n", {"a": ["1,5", "2,5"]}),
        (",a\nx,y\nz,w\n", {"a": ["y", "w"]}),
        ("land,2025,2026\nx,NA,NA\ny,1,2\n", {"land": ["x", "y"], "2025": ["NA", "1"], "2026": ["NA", "2"]}),
        ("a,a,b\n1,2,3\n", {"b": ["3"]}),
        ("a,b\n", {"a": [], "b": []}),
    ],
)
def test_the_header_is_found_without_a_study(reader, content, columns):
    reader.path.write_text(content, "utf-8")
    sample = read_sample(reader.path)
    assert (sample.headers, sample.columns, sample.complete) == (tuple(columns), columns, True)


def test_a_setting_overrules_the_guess(reader):
    reader.path.write_text("from,to\n" + TABLE, "utf-8")
    assert read_sample(reader.path, ReadSettings(header_line=2)).columns == COLUMNS


def test_a_sample_says_whether_it_is_the_whole_table_and_shows_no_cell():
    frame = pd.DataFrame({"x": [1.5, None, 777]})
    sample = read_sample(frame, rows=2)
    assert (sample.columns, sample.complete) == ({"x": [1.5, None]}, False)
    assert read_sample(frame, rows=3).complete
    assert "1.5" not in repr(sample)
