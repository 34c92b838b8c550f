"""A study's answer, as the SDK returns it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from cipherpool._internal.results.table import Cell, ResultTable
from cipherpool_core.errors import InputError, UnavailableError
from cipherpool_core.plan.expr.answer import Answer, CellKind
from cipherpool_core.text import printable, suggestion

if TYPE_CHECKING:
    import pandas

WIDTH = 8.0
MOST_CHARTS = 12


def _with_floats(value: object) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_with_floats, value))
    return float(value) if isinstance(value, Fraction) else value


class Result(ResultTable):
    """A study's answer. Integers and decimals are exact. A ratio is computed exactly, then rounded once to a float."""

    @classmethod
    def of(cls, answer: Answer, contributors: tuple[str, ...], notes: tuple[str, ...]) -> "Result":
        table = (answer.columns, answer.kinds, _with_floats(answer.rows))
        return cls(*table, contributors, notes, intervals=answer.intervals, keys=answer.keys)

    def with_intervals(self) -> "Result":
        """Returns a copy with the columns NAME_low and NAME_high after each noisy column. An unbounded end is NULL."""
        noisy = {at for row in self.intervals for at, interval in enumerate(row) if interval}
        columns: list[str] = []
        kinds: list[CellKind] = []
        for at, (name, kind) in enumerate(zip(self.columns, self.kinds, strict=True)):
            while {f"{name}_low", f"{name}_high"} & {*self.columns, *columns}:
                name += "_"
            columns += [self.columns[at], *[f"{name}_low", f"{name}_high"] * (at in noisy)]
            kinds += [kind, "ratio", "ratio"] if at in noisy else [kind]

        def cells(row: tuple[Cell, ...], intervals: tuple[tuple[float, float] | None, ...]) -> Iterator[Cell]:
            for at, (cell, interval) in enumerate(zip(row, intervals, strict=True)):
                yield cell
                yield from (float(end) if math.isfinite(end) else None for end in interval or ()) if at in noisy else ()

        rows = tuple(map(tuple, map(cells, self.rows, self.intervals))) if noisy else self.rows
        return replace(self, columns=tuple(columns), kinds=tuple(kinds), rows=rows, intervals=())

    def to_csv(self) -> str:
        from cipherpool._internal.results import output

        return output.as_csv(self)

    def to_json(self) -> str:
        from cipherpool._internal.results import output

        return output.as_json(self)

    def to_xlsx(self) -> bytes:
        """Returns an Excel workbook. An exact number with more digits than Excel keeps is written as text."""
        from cipherpool._internal.results import workbook

        about = [("Contributors", ", ".join(self.contributors)), *(("Note", note) for note in self.notes)]
        return workbook.as_xlsx({"Answer": self}, about)

    def to_svg(self, column: str | None = None, *, width: float = WIDTH) -> str:
        """Draws a chart of one number, or of each, by the answer's keys. `width` is in inches."""
        return self._drawn("svg", column, width).decode()

    def to_png(self, column: str | None = None, *, width: float = WIDTH) -> bytes:
        return self._drawn("png", column, width)

    def _drawn(self, form: str, column: str | None, width: float) -> bytes:
        from cipherpool._internal.results import charts, typesetting

        if not (self.rows and self.measures):
            raise InputError(
                "There is nothing to draw, since the answer has no rows, or no aggregate that is a number."
            )
        if column is not None and column not in self.measures:
            raise InputError(printable(f"{column} is not a number of the answer."), suggestion(column, self.measures))
        columns = self.measures[:MOST_CHARTS] if column is None else [column]
        return typesetting.saved(lambda: charts.charts(self, columns, width), form)

    def to_pandas(self) -> "pandas.DataFrame":
        """Returns a data frame. Nothing is rounded: decimals, and integers past 64 bits, stay Python objects."""
        try:
            import pandas
        except ImportError:
            raise UnavailableError("pandas is not installed.", "Install it with: pip install pandas") from None
        types = {"integer": "Int64", "ratio": "Float64", "boolean": "boolean", "text": "string"}
        series = {}
        for index, kind in enumerate(self.kinds):
            cells = [row[index] for row in self.rows]
            wide = any(isinstance(cell, int) and abs(cell) >= 2**63 for cell in cells)
            series[index] = pandas.Series(cells, dtype=object if wide else types.get(kind, object))
        return pandas.DataFrame(series).set_axis(self.columns, axis="columns")

    def __str__(self) -> str:
        from cipherpool._internal.results import output

        return output.as_table(self)
