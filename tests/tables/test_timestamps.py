from datetime import datetime

import pyarrow as pa
import pytest

from tables.test_workbooks import workbook

UTC = "type: timestamp, min: 2026-01-01, max: 2027-01-01"
BERLIN = UTC + ", timezone: Europe/Berlin"


def at(text):
    return int(datetime.fromisoformat(text + "+00:00").timestamp())


@pytest.mark.parametrize(
    ("column", "cells", "mapping", "instant"),
    [
        (UTC, ["2026-01-10T20:00:00-08:00", "2026-01-11 04:00Z", "2026-01-11 09:30+0530"], "", "2026-01-11 04:00"),
        (UTC, ["2026-01-11 04:00:00.9", "11JAN2026:04:00:00", "20260111T040000Z"], "", "2026-01-11 04:00"),
        (UTC, ["1/13/2026 12:05 AM", "Tue, 13 Jan 2026 01:05 GMT+0100", "13.01.26 0:05"], "", "2026-01-13 00:05"),
        (UTC, ["1/13/2026 12:05 PM"], "", "2026-01-13 12:05"),
        (BERLIN, ["2026-07-01 12:00", "2026-07-01 10:00Z"], "", "2026-07-01 10:00"),
        (BERLIN, ["2026-07-01"], "", "2026-06-30 22:00"),
        (BERLIN, ["2026-07-01 12:00"], "timezone: Asia/Tokyo", "2026-07-01 03:00"),
        (BERLIN, ["2026-10-25 02:30"], "repeated_hour: first", "2026-10-25 00:30"),
        (BERLIN, ["2026-10-25 02:30"], "repeated_hour: second", "2026-10-25 01:30"),
        (UTC, ["01|02|2026 10h +0200"], "date_format: '%d|%m|%Y %Hh %z'", "2026-02-01 08:00"),
        (BERLIN, ["2026-04-03T17:00Z"], "date_format: '%Y-%m-%dT%H:%MZ'", "2026-04-03 17:00"),
        (UTC + ", missing: ['2026-03-01 00:00:00']", ["2026-03-01 00:00:01"], "", "2026-03-01 00:00:01"),
    ],
)
def test_spellings_of_one_instant(reader, column, cells, mapping, instant):
    assert reader.codes(cells, column, mapping) == [at(instant)] * len(cells)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("2026-10-25 02:30", "show twice"),
        ("2026-03-29 02:30", "skip"),
        ("2026-01-11 04:00 EST", "is not a date"),
        ("2027-01-01 00:00:01", "is above the maximum"),
    ],
)
def test_a_time_with_no_one_instant_is_refused(reader, cell, message):
    assert message in reader.refusal([cell], BERLIN)


def test_typed_times(reader):
    noon, column = datetime.fromisoformat("2026-07-01 12:00"), f"x: {{{BERLIN}}}"
    for data in (pa.table({"x": [noon]}), workbook([["x"], [noon]]), [{"x": noon}]):
        assert reader.rows(data, column) == [(at("2026-07-01 10:00"),)]
    zoned = pa.table({"x": pa.array([at("2026-07-01 12:00") * 10**9 + 5000], pa.timestamp("ns", "Asia/Tokyo"))})
    assert reader.rows(zoned, column) == [(at("2026-07-01 12:00"),)]
    assert reader.report(zoned, column).rounded == {"x": 1}


def test_a_missing_time(reader):
    assert reader.codes(["2026-03-01 00:00:00"], BERLIN + ", missing: [2026-03-01]") == [None]
