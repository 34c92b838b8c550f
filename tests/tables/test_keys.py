import random
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest

from cipherpool._internal.readers.cells.keys import KeyConverter
from cipherpool._internal.readers.findings import Unfit
from cipherpool._internal.readers.settings import ColumnSettings
from cipherpool_core.study import Column
from tables.test_formats import xls

KEY = "type: key"


@pytest.mark.parametrize(
    ("cells", "key"),
    [
        (["100000", " 100000", "100000.0", "100000.0000000000", "100000,00", "1e+05", "'100000"], "100000"),
        (["1.2e+07", "1.2E7"], "12000000"),
        (["1e5"], "1e5"),
        (["007"], "007"),
        (["756.1234.5678.97"], "756.1234.5678.97"),
        (["", " "], None),
    ],
)
def test_spellings_of_one_key(reader, cells, key):
    assert reader.codes(cells, KEY) == [key] * len(cells)


@pytest.mark.parametrize(
    ("kind", "cell", "key"),
    [
        (pa.decimal128(38, 10), Decimal(1000), "1000"),
        (pa.decimal128(38, 10), Decimal(10**27 + 1), str(10**27 + 1)),
        (pa.decimal128(38, 10), Decimal(0), "0"),
        (pa.decimal128(9, 3), Decimal("12.5"), "12.5"),
        (pa.float64(), 1e14, "100000000000000"),
        (pa.float64(), float("nan"), None),
        (pa.int64(), 2**63 - 1, str(2**63 - 1)),
        (pa.timestamp("s"), 86_400, "1970-01-02"),
        (pa.timestamp("s"), 86_401, "1970-01-02 00:00:01"),
    ],
)
def test_a_typed_key(reader, kind, cell, key):
    assert reader.rows(pa.table({"x": pa.array([cell], kind)}), f"x: {{{KEY}}}") == [(key,)]


@pytest.mark.parametrize("column", [KEY, KEY + ", min: 0, max: 9000000000000000000"])
def test_a_key_that_may_have_lost_digits_is_refused(reader, column):
    for cell in ("1.23E+11", "1.23457e+06", "1.2346e+07", "1e+15", "9007199254740992.0"):
        assert f'line 2, column x: "{cell}" may have lost its last digits' in reader.refusal([cell], column)
    assert "too large for a float" in reader.error(pa.table({"x": [4111111111111110.0]}), f"x: {{{column}}}")
    assert str(reader.codes(["1.23E+11"], column, "exact_exponents: true")[0]) == "123000000000"


def test_long_keys_that_a_spreadsheet_has_cut(reader):
    cut = ["4111111111111110", "5500005555555550", "6011000990139420"]
    assert "every long key has only zeros after its first 15" in reader.refusal(cut, KEY)
    assert reader.codes(cut, KEY, "verbatim_keys: true") == cut
    assert reader.codes([*cut, "4012888888881881"], KEY)[:3] == cut


@pytest.mark.parametrize(
    "mark", [".", ".A", "-", "NA", "null", "NaN", "?", "None", "\\N", "<NA>", "#NULL!", "#NV", "-99"]
)
def test_a_mark_for_a_missing_key_is_never_guessed(reader, mark):
    assert f'line 3, column x: "{mark}" may be a key, or a mark' in reader.refusal(["1001", mark], KEY)
    assert reader.codes(["1001", mark], KEY, f"missing: ['{mark}']") == ["1001", None]
    assert reader.codes(["1001", mark], KEY, "verbatim_keys: true") == ["1001", mark]


def test_a_key_with_a_thousands_separator_is_refused(reader):
    assert all(
        "thousands separator" in reader.refusal([cell], KEY)
        for cell in ("1,001", "1.000", "1.234.567", "1 234", "1'234'567")
    )


def test_keys_in_another_encoding(reader):
    content = "x\n北京一店\n".encode("gbk")
    assert "`encoding: NAME`" in reader.error(content, f"x: {{{KEY}}}")
    assert reader.rows(content, f"x: {{{KEY}}}", "encoding: gbk") == [("北京一店",)]


def test_a_number_whose_format_cannot_be_read_is_no_key_until_zeros_do_not_matter(reader):
    content = xls(pa.table({"x": [123]}))
    assert "may show as another key" in reader.error(content, f"x: {{{KEY}}}")
    assert reader.rows(content, f"x: {{{KEY}, normalise: leading zeros}}") == [("123",)]
    assert reader.rows(content, f"x: {{{KEY}}}", "verbatim_keys: true") == [("123",)]


@pytest.mark.parametrize("own", [{}, {"missing": ["x1"], "codes": {"a7": "b8"}}, {"verbatim_keys": True}])
def test_keys_that_are_read_in_bulk_are_those_that_are_read_one_by_one(own):
    draw = random.Random(0)
    pieces = [
        "",
        "0",
        "7",
        "99",
        "000",
        "1234567",
        "x1",
        "a7",
        "e",
        "E",
        "+",
        "-",
        ".",
        ",",
        " ",
        "'",
        "#",
        "na",
        "null",
    ]
    pieces += ["unknown", "@", "_", "/", "é", "\u200b", "\0", "z" * 999]
    cells = [None, *("".join(draw.choices(pieces, k=draw.randint(1, 4))) for _ in range(20_000))]

    def read(given):
        converter = KeyConverter("x", Column(type="key"), ColumnSettings(**own), findings := Mock())
        findings.each = lambda name, each, values, *rest: [attempt(each, value) for value in values]
        return converter.convert(given, np.arange(len(given))).to_pylist()

    def attempt(each, value):
        try:
            return each(value)
        except Unfit as unfit:
            return unfit.reason

    assert read(pa.array(["sliced off", *cells], pa.string())[1:]) == read(cells)
