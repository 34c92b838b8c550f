"""What a chart plots is what the table holds. The marks are read back by where they lie on its axes."""

import math
from dataclasses import replace
from datetime import date
from xml.etree import ElementTree

import pytest

from cipherpool import Result, load_study
from cipherpool._internal.results.charts import MOST_BARS, charts
from cipherpool.errors import InputError
from cipherpool_core.registry import admit
from support.browser import MARKUP, texts_of

COLUMNS = {
    "age": {"type": "integer", "min": 0, "max": 99},
    "sex": {"type": "category", "values": ["f", "m"]},
    "day": {"type": "date", "min": "2030-01-01", "max": "2030-01-09"},
}


def answer(query, rows, intervals=()):
    study = {"name": "s", "parties": ["a", "b"], "tables": {"t": {"columns": COLUMNS}}, "query": query}
    return replace(Result.of(admit(load_study(study)).plan.tabulate([]), (), ()), rows=tuple(rows), intervals=intervals)


def bars(result, column):
    """Returns each bar's label on the axis, its series in the legend, and its length."""
    (axes,) = charts(result, [column], 8).axes
    ticks = dict(zip(axes.get_yticks(), (label.get_text() for label in axes.get_yticklabels()), strict=True))
    legend = axes.get_legend()
    series = (
        {x.get_facecolor(): text.get_text() for x, text in zip(legend.legend_handles, legend.texts, strict=True)}
        if legend
        else {}
    )
    return [(ticks[round(x.get_center()[1])], series.get(x.get_facecolor()), x.get_width()) for x in axes.patches]


def test_a_computed_key_labels_the_bars_and_is_not_drawn():
    rows = [(3, "f", 7), (3, "m", 4), (4, "m", 9), (None, "f", 5)]
    result = answer("SELECT age / 10 AS decade, sex, COUNT(*) AS n FROM t GROUP BY 1, 2", rows)
    assert (result.keys, result.measures) == (("decade", "sex"), ("n",))
    assert set(bars(result, "n")) == {("3", "f", 7), ("3", "m", 4), ("4", "m", 9), ("NULL", "f", 5)}
    assert {"decade", "sex", "n"} <= set(texts_of(result.to_svg()))
    with pytest.raises(InputError, match="decade is not a number of the answer"):
        result.to_svg("decade")


def test_an_aggregate_is_drawn_whatever_its_name_and_place():
    result = answer(
        "SELECT MAX(age) AS sex, age / 50 AS half, AVG(age) - 60 AS gap FROM t GROUP BY 2",
        [(49, 0, -35.5), (99, 1, None)],
    )
    assert (result.keys, result.measures) == (("half",), ("sex", "gap"))
    assert bars(result, "sex") == [("0", None, 49), ("1", None, 99)]
    assert bars(result, "gap") == [("0", None, -35.5), ("1", None, 0)]
    assert "NULL" in texts_of(result.to_svg("gap"))


def test_rows_with_the_same_keys_keep_a_bar_each():
    hidden = answer("SELECT sex, COUNT(*) AS n FROM t GROUP BY sex, age / 50", [("f", 3), ("f", 4), ("m", 5)])
    assert bars(hidden, "n") == [("f", None, 3), ("f", None, 4), ("m", None, 5)]
    rows = [(0, None, 3), (0, None, 8), (1, "m", 5)]
    rolled = answer("SELECT age / 50 AS half, sex, COUNT(*) AS n FROM t GROUP BY ROLLUP (1, 2)", rows)
    assert bars(rolled, "n") == [("0, NULL", None, 3), ("0, NULL", None, 8), ("1, m", None, 5)]


def test_labels_that_differ_only_far_along_keep_a_bar_each():
    first, second = "x" * 50 + "a", "x" * 50 + "b"
    result = answer("SELECT sex, age, COUNT(*) AS n FROM t GROUP BY 1, 2", [(first, 1, 3), (second, 2, 4)])
    found = bars(result, "n")
    assert [length for _, _, length in found] == [3, 4]
    assert found[0][0] != found[1][0]


def test_too_many_bars_are_cut_and_the_chart_says_so():
    result = answer("SELECT age, COUNT(*) AS n FROM t GROUP BY 1", [(age, age + 3) for age in range(99)])
    assert bars(result, "n") == [(str(age), None, age + 3) for age in range(MOST_BARS)]
    assert f"The first {MOST_BARS} of 99 rows" in texts_of(result.to_svg())


def test_dates_give_a_line_for_each_series_in_order_of_time():
    rows = [
        ("m", date(2030, 1, 8), 6),
        ("f", date(2030, 1, 2), 4),
        ("m", date(2030, 1, 1), 3),
        ("f", date(2030, 1, 3), None),
    ]
    (axes,) = charts(answer("SELECT sex, day, SUM(age) AS total FROM t GROUP BY 1, 2", rows), ["total"], 8).axes
    legend = axes.get_legend()
    series = {line.get_color(): text.get_text() for line, text in zip(legend.legend_handles, legend.texts, strict=True)}
    lines = [line for line in axes.lines if line.get_color() in series]
    drawn = [
        (series[x.get_color()], day, None if math.isnan(y) else y)
        for x in lines
        for day, y in zip(*x.get_data(), strict=True)
    ]
    assert drawn == [rows[2], rows[0], rows[1], rows[3]]


def test_an_interval_spans_its_ends_and_one_with_no_end_leaves_the_others_behind():
    intervals = ((None, (2.0, 9.0)), (None, (4.0, math.inf)))
    (axes,) = charts(
        answer("SELECT sex, AVG(age) AS mean FROM t GROUP BY 1", [("f", 5.0), ("m", 6.0)], intervals), ["mean"], 8
    ).axes
    first, second = (
        (round(line.get_ydata()[0]), *line.get_xdata()) for line in axes.lines if line.get_color() == "black"
    )
    assert first == (0, 2, 9)
    assert second[:2] == (1, 4)
    assert 9 < second[2] < math.inf


def test_others_text_stays_text_and_the_image_needs_no_inline_style():
    rows = [(MARKUP, "_hidden", 3), ("$x^2$ 研究", "m", 4)]
    svg = answer("SELECT age, sex, COUNT(*) AS n FROM t GROUP BY 1, 2", rows).to_svg()
    assert {MARKUP, "$x^2$ 研究", "_hidden"} <= set(texts_of(svg))
    assert not [
        x for x in ElementTree.fromstring(svg).iter() if "style" in x.attrib or x.tag.endswith(("style", "img"))
    ]


def test_an_answer_with_no_number_cannot_be_drawn():
    with pytest.raises(InputError, match="nothing to draw"):
        answer("SELECT sex, MAX(day) FROM t GROUP BY 1", [("f", date(2030, 1, 1))]).to_png()
