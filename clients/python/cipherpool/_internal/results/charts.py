"""Draws a query's answer with Matplotlib: lines over time, or bars. The plan, and no guess, says which are its keys."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from cipherpool._internal.results.output import short_text, shown_text
from cipherpool._internal.results.table import ResultTable
from cipherpool._internal.results.typesetting import DASHES, label

MOST_BARS = 60
MOST_POINTS = 5000
MOST_SERIES = 8
_BAR_INCHES = 0.3


class _Mark(NamedTuple):
    """One row of the answer, for one of its numbers."""

    place: Any
    """The label of its group of bars, or its time."""

    series: str
    cell: Any
    interval: tuple[float, float] | None

    @property
    def value(self) -> float:
        return math.nan if self.cell is None else float(self.cell)


def _marks(result: ResultTable, column: str, place: Sequence[Any], series: Sequence[str]) -> list[_Mark]:
    at = result.columns.index(column)
    intervals = [row[at] for row in result.intervals] or [None] * len(result.rows)
    return list(map(_Mark, place, series, (row[at] for row in result.rows), intervals))


def _named(result: ResultTable, keys: Sequence[str]) -> list[str]:
    """Returns each row's label. Labels that only look alike, as when they are cut short, are told apart by a number."""
    rows = [tuple(row[result.columns.index(key)] for key in keys) for row in result.rows]
    names, uses = {}, Counter[str]()
    for cells in dict.fromkeys(rows):
        uses[name := ", ".join(label(shown_text(cell)) for cell in cells)] += 1
        names[cells] = name if uses[name] == 1 else f"{name} ({uses[name]})"
    return [names[cells] for cells in rows]


def _times(result: ResultTable, key: str) -> list[date] | None:
    cells: list[Any] = [row[result.columns.index(key)] for row in result.rows]
    if result.windows and key == result.columns[0]:
        return [datetime.fromisoformat(cell.replace("Z", "+00:00")) for cell in cells]
    return cells if all(isinstance(cell, date) for cell in cells) and len(set(cells)) > 1 else None


def _tells_apart(place: Sequence[Any], series: Sequence[str]) -> bool:
    """Whether every row has a spot of its own. A key that is not selected, or a total's NULL, can make two alike."""
    return len(set(zip(place, series, strict=True))) == len(place) and len(set(series)) <= MOST_SERIES


def _ends(marks: Sequence[_Mark]) -> tuple[float, float]:
    """Returns where an interval that has no end is cut off."""
    reach = [0.0, *(x for mark in marks for x in (mark.value, *(mark.interval or ())) if math.isfinite(x))]
    room = (max(reach) - min(reach) or 1) / 10
    return min(reach) - room, max(reach) + room


def _lines(axes: Axes, marks: Sequence[_Mark]) -> list[Any]:
    handles, (least, most) = [], _ends(marks)
    for at, series in enumerate(dict.fromkeys(mark.series for mark in marks)):
        own = sorted((mark for mark in marks if mark.series == series), key=lambda mark: mark.place)
        times, style = [mark.place for mark in own], DASHES[at % len(DASHES)]
        handles += axes.plot(times, [mark.value for mark in own], marker="o", markersize=3, linestyle=style)
        if bounded := [(mark.place, *mark.interval) for mark in own if mark.interval]:
            when, low, high = zip(*bounded, strict=True)
            axes.vlines(when, [max(x, least) for x in low], [min(x, most) for x in high], handles[-1].get_color())
    zone = getattr(marks[0].place, "tzinfo", None)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator(), tz=zone))
    axes.axhline(0, color="grey", linewidth=0.8)
    return handles


def _bars(axes: Axes, marks: Sequence[_Mark]) -> list[Any]:
    places, names = (list(dict.fromkeys(own)) for own in zip(*(mark[:2] for mark in marks), strict=True))
    handles, (least, most), thickness = [], _ends(marks), 0.8 / len(names)
    for at, series in enumerate(names):
        own = [mark for mark in marks if mark.series == series]
        rows = [places.index(mark.place) - 0.4 + (at + 0.5) * thickness for mark in own]
        handles.append(axes.barh(rows, [0 if x.cell is None else x.value for x in own], thickness, color=f"C{at}"))
        for row, mark in zip(rows, own, strict=True):
            end = 0 if mark.cell is None else max(mark.value, 0)
            if mark.interval:
                low, high = max(mark.interval[0], least), min(mark.interval[1], most)
                axes.plot([low, high], [row, row], color="black", linewidth=1, marker="|")
                end = max(end, high)
            axes.annotate(short_text(mark.cell), (end, row), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(places)), [str(place[-1]) for place in places])
    axes.set_ylim(len(places) - 0.5, -0.5)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.margins(x=0.12)
    return handles


def _chart(figure: Figure, axes: Axes, result: ResultTable, column: str) -> float:
    """Draws one number, and returns the height in inches that it needs."""
    keys, count = list(result.keys), len(result.rows)
    numbers: Axis
    noisy = any(row[result.columns.index(column)] for row in result.intervals)
    title = label(column) + ", with 95% intervals" * noisy
    for key in keys if count <= MOST_POINTS else ():
        others = [other for other in keys if other != key]
        if (times := _times(result, key)) and _tells_apart(times, series := _named(result, others)):
            handles, height, numbers = _lines(axes, marks := _marks(result, column, times, series)), 3.6, axes.yaxis
            axes.set(xlabel=label(key), ylabel=title)
            break
    else:
        outer, others = keys[:-1], keys[-1:]
        if not (outer and _tells_apart(_named(result, outer), _named(result, others))):
            outer, others = keys, []
        names, series = _named(result, outer), _named(result, others)
        places = [(name,) if others else (at, name or f"row {at + 1}" * (count > 1)) for at, name in enumerate(names)]
        marks = _marks(result, column, places, series)[:MOST_BARS]
        handles, numbers = _bars(axes, marks), axes.xaxis
        height = 1 + _BAR_INCHES * len({x.place for x in marks}) * (len({x.series for x in marks}) + 0.3)
        cut = f"\nThe first {MOST_BARS} of {count:,} rows" * (count > MOST_BARS)
        axes.set(xlabel=title + cut, ylabel=", ".join(map(label, outer)))
    whole = result.kinds[result.columns.index(column)] == "integer"
    numbers.set_major_locator(MaxNLocator(int(figure.get_figwidth() * 0.7), integer=whole))
    numbers.set_major_formatter(FuncFormatter(lambda value, place: f"{value:,.12g}"))
    if others:
        names = list(dict.fromkeys(mark.series for mark in marks))
        columns = min(len(names), int(figure.get_figwidth() // 2))
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": columns, "alignment": "left"}
        axes.legend(handles, names, title=", ".join(map(label, others)), frameon=False, **place)
        height += 0.3 + 0.25 * math.ceil(len(names) / columns)
    return height


def charts(result: ResultTable, columns: Sequence[str], width: float) -> Figure:
    """Returns a figure with a chart for each of these columns, one above the other."""
    figure = Figure((width, 1), layout="constrained")
    panels = figure.subplots(len(columns), squeeze=False)[:, 0]
    figure.set_figheight(sum(_chart(figure, axes, result, x) for axes, x in zip(panels, columns, strict=True)))
    return figure
