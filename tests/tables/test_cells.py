from datetime import date

import pytest

from cipherpool._internal.readers import ReadSettings
from cipherpool_core.errors import StudyError

INTEGER = "type: integer, min: -1000000000000, max: 1000000000000"
MONEY = "type: decimal, places: 2, min: -100000000, max: 100000000"
FINE = "type: decimal, places: 5, min: -100000, max: 100000"
DATE = "type: date, min: 2020-01-01, max: 2029-12-31"
CITY = "type: category, values: [Köln, New York, NA]"


def day(text):
    return (date.fromisoformat(text) - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("column", "cells", "code"),
    [
        (INTEGER, ["63", "63.0", "+63", " 63 ", "063", "6.3e1", "63,00", "'63", '=""63""', "63."], 63),
        (INTEGER, ["-5", "\u22125", "(5)", "5-", "-$5", "$-5", "($5.00)", "$(5)", "-5.-", "5.00-"], -5),
        (INTEGER, ["CHF 1'250.-", "CHF 1250.\u2013", "1.250,-", "1250.--", "1 250,\u2014 CHF"], 1250),
        ("type: decimal, places: 1, min: 0, max: 400", ["72.099998", "72.09999847", "72.0999984741211"], 721),
        (MONEY, ["1234.5601", "1234.56005859375"], 123456),
        (MONEY + ", missing: [-99.9]", ["-99.900002"], None),
        (MONEY + ", currency: CAD", ["$5", "C$5", "5 CAD", "5"], 500),
        (INTEGER, ["1,234,567", "1.234.567", "1'234'567", "1\u202f234\u202f567", "12,34,567"], 1234567),
        (INTEGER, ["1e+05", "1.00000E+05"], 100000),
        (INTEGER, ["", " ", "NA", "N/A", "#N/A", "NULL", "NaN", "?", "null", "n/a"], None),
        (INTEGER + ", missing: [0, unknown]", ["0", "0.0", "-0", "0,00", "Unknown"], None),
        (MONEY, [".7", "0,7", "0.700", "7e-1", "0.7000000000000001", "0.699999999999989"], 70),
        (MONEY, ["1,234.50", "1.234,50", "1 234,5 €", "€1234.5"], 123450),
        (FINE, ["8.39459000000001"], 839459),
        (MONEY + ", round: true", ["-0.125", "-0.13499", "-1.25e-1"], -13),
        ("type: integer, min: 0, max: 9, clip: true", ["10", "1e9", "9" * 30], 9),
        ("type: integer, min: 0, max: 9223372036854775807", ["9223372036854775807"], 2**63 - 1),
        ("type: boolean", ["true", "TRUE", "Yes", "y", "1", "1.0", "T"], 1),
        ("type: boolean", ["false", "No", "0", "0,0"], 0),
        ("type: category, values: [3, 63]", ["63", "63.0", "63,0", "063"], 1),
        (CITY, ["Köln", "KÖLN", " köln ", "Ko\u0308ln"], 0),
        (CITY, ["NA"], 2),
        (CITY, ["N/A", ""], None),
        (
            DATE,
            [
                "2026-04-03",
                "2026/4/3",
                "20260403",
                "2026-04-03 23:59:59",
                "2026-04-03T13:00-05:00",
            ],
            20546,
        ),
        (DATE, ["3 April 2026", "Apr 3, 2026", "03-APR-26", "03APR2026", "Friday, April 3rd, 2026"], 20546),
        (DATE, ["13/04/2026", "4/13/2026 1:05 PM", "13.04.26"], day("2026-04-13")),
        (DATE + ", missing: [1900-01-01]", ["1900-01-01", "01/01/1900", "1900-01-01 00:00"], None),
    ],
)
def test_spellings_of_one_value(reader, column, cells, code):
    assert reader.codes(cells, column) == [code] * len(cells)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        *[(INTEGER, cell, "is not a number") for cell in ("0x1F", "1_000", "inf", "5%", "--5", "1 2", "(5", "-")],
        (INTEGER, "1,23,4", "is not a number"),
        (INTEGER, "63.5", "is not a whole number"),
        (INTEGER, "100000000000.001", "is not a whole number"),
        (INTEGER, "1.23E+11", "may have lost its last digits"),
        (INTEGER, "1.23457e+06", "may have lost its last digits"),
        (INTEGER, "1e999", "may have lost its last digits"),
        (INTEGER, "1000000000001", "is above the maximum, 1000000000000"),
        (INTEGER, "1,234", "can be read with a decimal mark or with a thousands separator"),
        ("type: integer, min: 0, max: 100", "1,000", "can be read with a decimal mark"),
        (FINE, "1.234", "can be read with a decimal mark"),
        (MONEY, "72.099997", "has more than 2 decimal places"),
        (MONEY, "100000.001", "has more than 2 decimal places"),
        (MONEY + ", currency: EUR", "¥9000", "is not in EUR"),
        ("type: category, values: [Na, K]", "NA", "may be a value, or a mark for a missing one"),
        ("type: category, values: [DE, FR]", "NA", "may be a value, or a mark for a missing one"),
        (DATE, "2026-04-03T00:00+02:00", "falls on another day in UTC"),
        (DATE, "2026-04-03T23:00-05:00", "falls on another day in UTC"),
        (MONEY, "0.125", "has more than 2 decimal places"),
        (MONEY, "0.000000000001", "has more than 2 decimal places"),
        (CITY, "Bonn", 'is not "Köln", "New York" or "NA"'),
        ("type: category, values: [ab, AB]", "Ab", "is not"),
        ("type: category, values: [250.0, x]", "250.00", "is not"),
        ("type: category, values: [1, 1000]", "1.000", "is not"),
        ("type: boolean", "2", "is not true or false"),
        (DATE, "2026-02-30", "is not a date"),
        (DATE, "46115", "is not a date"),
        (DATE, "2019-12-31", "is below the minimum, 2020-01-01"),
        (DATE, "03/04/2026", "can be read with the day, month and year in more than one order"),
        (DATE, "25/04/26", "can be read with the day, month and year in more than one order"),
        (DATE, "13/04/19", "is not between 2020-01-01 and 2029-12-31"),
        ("type: date, min: 1900-01-01, max: 2029-12-31", "3-Apr-26", "has a two-digit year"),
    ],
)
def test_a_cell_without_one_exact_code_is_refused(reader, column, cell, message):
    assert f'FILE, line 2, column x: "{cell}" {message}' in reader.refusal([cell], column)


@pytest.mark.parametrize(
    ("column", "cells", "mapping", "code"),
    [
        (FINE, ["1,234", "2.5"], "", 123400000),
        (FINE, ["1,234", "2,5"], "", 123400),
        (FINE, ["1.234", "2,5"], "", 123400000),
        (FINE, ["1,234"], "decimal_mark: comma", 123400),
        (FINE, ["1,234"], "decimal_mark: comma\ncolumns: {x: {decimal_mark: point}}", 123400000),
        ("type: decimal, places: 3, min: 0, max: 100", ["1.234"], "", 1234),
        (INTEGER, ["1.23E+11"], "exact_exponents: true", 123 * 10**9),
        (INTEGER, ["-"], "missing: ['-']", None),
        (INTEGER, ["99.0"], "columns: {x: {codes: {99: 5}}}", 5),
        (DATE, ["03/04/2026", "13/04/2026"], "", day("2026-04-03")),
        (DATE, ["03/04/26", "04/13/26"], "", day("2026-03-04")),
        (DATE, ["03/04/2026"], "date_order: mdy", day("2026-03-04")),
        (DATE, ["25-Apr-26"], "date_order: ymd", day("2025-04-26")),
        (DATE, ["2026-03-04"], "columns: {x: {date_format: '%Y-%d-%m'}}", day("2026-04-03")),
        (DATE, ["2026-04-03T23:00-05:00"], "timezone: UTC", day("2026-04-04")),
        (DATE, ["2026-04-03T23:00Z"], "timezone: Asia/Tokyo", day("2026-04-04")),
        (DATE, ["2026-04-03T23:00-05:00"], "timezone: as written", day("2026-04-03")),
        ("type: category, values: [Na, K]", ["NA"], "missing: [NA]", None),
        ("type: category, values: [K, Na]", ["NA"], "columns: {x: {codes: {NA: Na}}}", 1),
        (CITY, ["nyc"], "columns: {x: {codes: {NYC: New York}}}", 1),
        ("type: category, values: [0, 1]", ["1.0"], "columns: {x: {codes: {1: 0, 2: 1}}}", 0),
    ],
)
def test_other_cells_or_the_mapping_settle_a_cell(reader, column, cells, mapping, code):
    assert reader.codes(cells, column, mapping)[0] == code


def test_evidence_may_come_from_another_column_far_below(reader):
    content = "x;y\n" + "1.234;1\n" * 150_000 + "1;2,5\n"
    assert reader.rows(content, f"x: {{{INTEGER}}}\ny: {{{MONEY}}}")[0] == (1234, 100)


def test_conflicting_evidence_names_its_lines_and_the_setting(reader):
    message = reader.refusal(["03/04/2026", "13/04/2026", "04/13/2026"], DATE)
    assert "lines 3 and 4 disagree" in message
    assert "`date_order: dmy`" in message
    assert "`decimal_mark: comma`" in reader.refusal(["1,234", "2.5", "2,5"], FINE)


def test_three_places_are_a_decimal_in_a_comma_separated_file_unless_it_shows_otherwise(reader):
    assert reader.codes(["1.234"], FINE, "", ",") == [123400]
    assert 'line 2, column x: "1.234" can be read' in reader.refusal(["1.234", "2,5"], FINE, "", ",")


def test_a_cell_against_the_mapping_is_refused(reader):
    assert "does not fit the mapping's decimal_mark" in reader.refusal(["2.5"], MONEY, "decimal_mark: comma")


def test_currencies_do_not_mix(reader):
    assert 'line 3, column x: "€5" is not in $' in reader.refusal(["$5", "€5"], MONEY)


def test_a_currency_sign_needs_a_declaration_if_other_rows_will_meet_these(reader):
    reader.alone = False
    assert "has a currency sign, but the column declares no currency" in reader.refusal(["€5"], MONEY)
    assert reader.codes(["€5"], MONEY + ", currency: EUR") == [500]
    assert "currency for x is not one" in reader.refusal(["€5"], MONEY, "columns: {x: {currency: EUR}}")


def test_two_columns_in_different_currencies_need_declarations(reader):
    assert '"$2" is not in €' in reader.error("x;y\n€1;$2\n", f"x: {{{MONEY}}}\ny: {{{MONEY}}}")
    assert reader.rows("x;y\n€1;$2\n", f"x: {{{MONEY}}}\ny: {{{MONEY}, currency: USD}}") == [(100, 200)]


def test_a_declared_na_is_in_doubt_where_the_file_uses_it_for_null(reader):
    content, columns = "x,y\nNA,1\nKöln,NA\n", f"x: {{{CITY}}}\ny: {{{INTEGER}}}"
    assert 'line 2, column x: "NA" may be a value' in reader.error(content, columns)
    assert reader.rows(content, columns, "columns: {x: {codes: {NA: NA}}}") == [(2, 1), (0, None)]
    assert reader.rows(content, columns, "missing: [NA]") == [(None, 1), (0, None)]


def test_the_report_gives_nulls_by_spelling_and_loose_headers(reader):
    report = reader.report("id,X\na,\nb,NA\nc,NA\nd,-99\ne,72.099998\n", f"x: {{{MONEY}, missing: [-99]}}")
    assert report.null_spellings == {"x": {"": 1, "NA": 2, "-99": 1}}
    assert 'x has 4 NULLs: 2 "NA", 1 empty and 1 "-99". 1 value of x rounded.' in str(report)
    assert 'Read the column headed "X" as x.' in report.notes


def test_the_report_counts_what_was_changed(reader):
    column = "type: integer, min: 0, max: 9, clip: true, round: true"
    report = reader.report(*reader.cells(["1.5", "+1.5", "12", "+12", "9.6", "", "3"], column))
    assert (report.rows, report.nulls, report.clipped, report.rounded) == (7, {"x": 1}, {"x": 3}, {"x": 3})


def test_a_mapping_must_fit_the_study(reader):
    assert "y, which is not a column" in reader.refusal([], CITY, "columns: {y: {source: Y}}")
    assert 'codes for x: "Bonn" is not' in reader.refusal([], CITY, "columns: {x: {codes: {B: Bonn}}}")


@pytest.mark.parametrize("line", ["encoding: hex", "delimiter: ab", "date_format: '%d/%m'", "delimeter: tab"])
def test_a_mistake_in_a_mapping_names_its_line(line):
    with pytest.raises(StudyError, match=f"map.yaml, line 2: {line.split(':')[0]}"):
        ReadSettings.parse(f"# mine\n{line}".encode(), "map.yaml")
