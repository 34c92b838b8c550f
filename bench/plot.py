"""The plots of docs/performance.md."""

from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure

from harness.report import PAGE


def lines(file: str, across: str, xs: Sequence[int], panels: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """Seconds on logarithmic axes, by each panel's title and each line's name."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (title, series) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for (name, seconds), marker in zip(series.items(), "os^", strict=False):
            axes.loglog(xs, seconds, marker=marker, label=name)
        axes.set(title=title, xlabel=across, ylabel="CPU seconds")
        axes.set_xticks(xs, map(str, xs))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    # Text stays text, which keeps the file small, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": file}):
        figure.savefig(PAGE.with_name(file), metadata={"Date": None, "Creator": None})
