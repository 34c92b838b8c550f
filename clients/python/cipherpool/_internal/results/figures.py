"""Draws an analysis with Matplotlib: survival curves above their numbers at risk, or a forest plot."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from cipherpool._internal.results.output import cell_text
from cipherpool._internal.results.table import ResultTable
from cipherpool._internal.results.typesetting import DASHES, label
from cipherpool_core.errors import InputError
from cipherpool_core.study.analyses import Analysis

_LINE = 0.28


def _label(cell: Any) -> str:
    return label(cell_text(cell))


def _curves(analysis: Analysis, result: ResultTable, at_risk: ResultTable, width: float) -> Figure:
    keyed = int(bool(analysis.by))
    groups: dict[tuple[Any, ...], list[tuple[float, Any]]] = {}
    for row in at_risk.rows:
        time: Any = row[-2]
        groups.setdefault(row[:keyed], []).append((float(time), row[-1]))
    if not groups:
        raise InputError("There is nothing to draw, since every curve is withheld.")
    height = _LINE * (len(groups) + 1)
    figure = Figure((width, 4.6 + height), layout="constrained")
    curves, table = figure.subplots(2, sharex=True, height_ratios=(4, height))
    end = max(steps[-1][0] for steps in groups.values()) or 1
    ticks = [tick for tick in MaxNLocator(int(width)).tick_values(0, end) if 0 <= tick <= end]
    lines, names = [], [_label(group[0]) if group else "All" for group in groups]
    for at, (group, steps) in enumerate(groups.items()):
        own: list[Any] = [(0, 0, 0, 1, 1, 1), *(row[keyed:] for row in result.rows if row[:keyed] == group)]
        times = [*(float(row[0]) for row in own), steps[-1][0]]
        survival, low, high = ([row[column] or 0 for row in (*own, own[-1])] for column in (3, 4, 5))
        lines += curves.step(times, survival, where="post", linestyle=DASHES[at % len(DASHES)])
        curves.fill_between(times, low, high, step="post", color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        for tick in ticks:
            left = next((count for time, count in steps if time >= tick), 0)
            table.text(tick, at, f"{left:,}", ha="center", va="center")
    curves.set(ylim=(0, 1.02), xlim=(-0.05 * end, 1.03 * end), xticks=ticks, xlabel=_label(analysis.time))
    curves.set_ylabel("Survival, with 95% confidence band")
    curves.tick_params(labelbottom=True)
    if keyed:
        curves.legend(lines, names, title=_label(analysis.by), frameon=False, loc="lower left")
    table.set(ylim=(len(groups) - 0.5, -0.5), yticks=range(len(groups)), yticklabels=names, frame_on=False)
    table.set_title("Number at risk", loc="left", fontsize="medium")
    table.tick_params(length=0, labelbottom=False)
    return figure


def _forest(result: ResultTable, has_intercept: bool, width: float) -> Figure:
    ratio = next((name for name in result.columns if name.endswith("_ratio")), None)
    columns = [ratio, f"{ratio}_low", f"{ratio}_high"] if ratio else ["estimate", "conf_low", "conf_high"]
    rows = result.rows[has_intercept:]
    values: list[Any] = [[row[result.columns.index(str(name))] for name in columns] for row in rows]
    figure = Figure((width, 1.2 + 1.3 * _LINE * len(rows)), layout="constrained")
    axes = figure.subplots()
    for at, (value, low, high) in enumerate(values):
        if None not in (value, low, high):
            axes.errorbar(value, at, xerr=[[value - low], [high - value]], fmt="s", color="C0", capsize=3)
    axes.axvline(int(bool(ratio)), color="grey", linewidth=0.8, zorder=0)
    if ratio:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(
            MaxNLocator(int(width) - 2) if high < 4 * low else LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        )
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, place: f"{value:g}"))
    name = (ratio or "estimate").replace("_", " ").capitalize()
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{name}, with 95% interval")
    axes.set_yticks(range(len(rows)), [_label(row[0]) for row in rows])
    figures = axes.secondary_yaxis("right")
    texts = ("out of range" if None in own else "{:#.3g} ({:#.3g} to {:#.3g})".format(*own) for own in values)
    figures.set_yticks(range(len(rows)), list(texts))
    figures.tick_params(length=0)
    figures.spines["right"].set_visible(False)
    return figure


def figure_of(analysis: Analysis, result: ResultTable, at_risk: ResultTable | None, width: float) -> Figure:
    return _curves(analysis, result, at_risk, width) if at_risk else _forest(result, analysis.type == "glm", width)
