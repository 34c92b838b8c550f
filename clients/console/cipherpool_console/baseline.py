"""Lays a summary out as papers print it: a row for each variable or level, and a column for each group."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from cipherpool import AnalysisResult
from cipherpool._internal.results.output import short_text, shown_text
from cipherpool_console.context import Grid

Line = Mapping[str, Any]
_FORMS = {
    "mean (SD)": ("{} ({})", "mean", "sd"),
    "median [quartiles]": ("{} [{}, {}]", "median", "q1", "q3"),
    "level": ("{} ({}%)", "n", "percent"),
    "count": ("{}", "n"),
    "missing": ("{}", "missing"),
}


def _cell(line: Line, form: str) -> str:
    text, *names = _FORMS[form]
    if line["n"] is None:
        return "withheld"
    return text.format(*("-" if line[name] is None else short_text(line[name]) for name in names))


def _rows(variable: str, levels: list[list[Line]]) -> Iterator[list[str]]:
    first = levels[0]
    if first[0]["level"] is None:
        shown = [(f"{variable}, {form}", first, form) for form in ("mean (SD)", "median [quartiles]")]
    else:
        shown = [(f"{variable}: {own[0]['level']}", own, "level") for own in levels]
    shown += [(f"{variable}, missing", first, "missing")] * any(line["missing"] for line in first)
    test = f"{short_text(first[0]['p_value'])} ({first[0]['test']})" if first[0]["test"] else ""
    for at, (name, lines, form) in enumerate(shown):
        yield [name, *(_cell(line, form) for line in lines), "" if at else test]


def baseline_of(result: AnalysisResult) -> Grid:
    lines: list[Line] = [dict(zip(result.columns, row, strict=True)) for row in result.rows]
    by = result.columns[2] if result.analysis.by else None
    count = len({line[by] for line in lines}) if by else 1
    groups, rest = lines[:count], [lines[at : at + count] for at in range(count, len(lines), count)]
    rows = [["rows", *(_cell(line, "count") for line in groups), ""]]
    for variable, levels in groupby(rest, lambda own: str(own[0]["variable"])):
        rows += _rows(variable, list(levels))
    columns = ["Variable", *(f"{by}: {shown_text(line[by])}" if by else "All" for line in groups), "p"]
    width = len(columns) - (by is None)
    return Grid(columns[:width], [False, *[True] * count, False][:width], [row[:width] for row in rows], len(rows))
