"""Picks a chart for each number of a result, and lays it out. Positions are percentages of the axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal

from cipherpool import Result, Study
from cipherpool._internal.results.output import shown_text
from cipherpool_core.plan.expr.expression import NUMBERS

MOST_BARS = 40
MOST_POINTS = 1000

Interval = tuple[float, float] | None


@dataclass(frozen=True)
class Mark:
    label: str
    text: str
    range_text: str
    value: float | None
    interval: Interval
    along: float
    """The mark's position along the time axis of a line chart."""


@dataclass(frozen=True)
class Chart:
    form: Literal["figure", "bars", "line"]
    title: str
    marks: Sequence[Mark]
    zero: float
    ends: tuple[str, str]
    left_out: int


def _short(cell: Any) -> str:
    if isinstance(cell, float):
        return "unbounded" if math.isinf(cell) else f"{cell:,.0f}" if abs(cell) >= 10**4 else f"{cell:.4g}"
    return shown_text(cell) if cell is None or isinstance(cell, bool | str | tuple | date) else f"{cell:,}"


def _labels(result: Result, study: Study | None) -> list[int]:
    """Returns the positions of the columns that label a row, including categories and keys that are numbers."""
    tables = study.tables.values() if study else ()
    coded = {
        name.casefold() for x in tables for name, column in x.columns.items() if column.type in ("category", "key")
    }
    named = zip(result.columns, result.kinds, strict=True)
    return [at for at, (name, kind) in enumerate(named) if kind not in NUMBERS or name.casefold() in coded]


def draw(result: Result, study: Study | None) -> list[Chart]:
    """Returns a result's charts: figures for a single row, lines for rows by date, and otherwise bars."""
    if not result.rows:
        return []
    columns, labels = range(len(result.columns)), _labels(result, study)
    if len(result.rows) == 1:
        return [_chart("figure", result, at, [], [0]) for at in columns]
    if not labels and len(columns) > 1 and len({row[0] for row in result.rows}) == len(result.rows):
        labels = [0]
    cells = [row[labels[0]] for row in result.rows] if len(labels) == 1 else []
    days = [
        int(cell.timestamp()) if isinstance(cell, datetime) else cell.toordinal()
        for cell in cells
        if isinstance(cell, date)
    ]
    if result.windows and len(cells) == len(set(cells)):
        days = list(range(len(cells)))
    if len(set(days)) == len(result.rows) <= MOST_POINTS:
        return [_chart("line", result, at, labels, days) for at in columns if at not in labels]
    shown = [0] * min(MOST_BARS, len(result.rows))
    return [_chart("bars", result, at, labels, shown) for at in columns if at not in labels]


def _chart(form: Any, result: Result, column: int, labels: Sequence[int], times: Sequence[int]) -> Chart:
    rows: Sequence[Any] = result.rows[: len(times)]
    intervals = [row[column] for row in result.intervals[: len(rows)]] or [None] * len(rows)
    values = [None if form == "figure" or row[column] is None else float(row[column]) for row in rows]
    reach = [0.0, *filter(None, values), *(end for ends in intervals for end in ends or () if math.isfinite(end))]
    low, high, first, last = min(reach), max(reach), min(times), max(times)

    def place(number: float) -> float:
        return round(100 * (min(max(number, low), high) - low) / (high - low or 1), 2)

    marks = [
        Mark(
            ", ".join(shown_text(row[at]) for at in labels) or f"Row {number}",
            _short(row[column]),
            " to ".join(_short(float(end)) for end in ends or ()),
            None if value is None else place(value),
            ends and (place(ends[0]), place(ends[1])),
            round(100 * (time - first) / (last - first or 1), 2),
        )
        for number, (row, value, ends, time) in enumerate(zip(rows, values, intervals, times, strict=True), 1)
    ]
    marks.sort(key=lambda mark: mark.along)
    return Chart(
        form, result.columns[column], marks, place(0), (_short(low), _short(high)), len(result.rows) - len(rows)
    )
