"""A study's analyses as a user gets them: by name, as data frames, in one workbook, and drawn."""

import io
import json
from xml.etree import ElementTree

import openpyxl
import pytest
import typer
from PIL import Image

from cipherpool._internal.cli.showing import printer
from cipherpool._internal.cli.terminal import Format
from cipherpool._internal.studies.answers import of_analyses
from cipherpool.errors import AnalysisError, InputError
from support import study, written
from support.play import Play
from support.trials import ANSWER, LOGISTIC, SURVIVAL, changed, patients, pooled, trial

ODD = "_<b>$x^$ & =1"
TABLES = changed(patients(12), arm=lambda row: ODD if row["arm"] == "drug" else row["arm"])
ANALYSES = {
    "about": {"type": "sql", "query": "SELECT arm, COUNT(*) AS n FROM t GROUP BY arm ORDER BY n", "where": "age > 40"},
    "odds": LOGISTIC,
    "curves": {"type": "kaplan_meier", **SURVIVAL, "by": "arm"},
    "broken": LOGISTIC | {"outcome": "age > 60"},
}
STUDY = trial(ANALYSES, {"arm": {"type": "category", "values": ["placebo", ODD]}}, privacy=ANSWER)


@pytest.fixture(scope="module")
def results():
    (play := Play(STUDY)).analyse(TABLES)
    return of_analyses(play.scope, play.progress, play.release())


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_each_analysis_is_a_data_frame_or_else_an_error(results):
    frames = results.to_pandas()
    assert list(frames) == list(results) == ["about", "odds", "curves"]
    assert dict(frames["about"].values) == dict(pooled(TABLES).query("age > 40").groupby("arm").size())
    assert "broken" not in results
    with pytest.raises(AnalysisError, match=r"broken has no result\. There is separation at age"):
        results["broken"]
    exported = json.loads(results.to_json())
    assert (list(exported["analyses"]), list(exported["failures"])) == (list(results), ["broken"])


def test_one_workbook_holds_every_table_and_says_why_one_is_missing(results):
    *sheets, notes = openpyxl.load_workbook(io.BytesIO(results.to_xlsx()))
    for sheet, result in zip(sheets, results.values(), strict=True):
        header, *rows = sheet.values
        assert (header, [row[0] for row in rows]) == (result.columns, [row[0] for row in result.rows])
    assert "separation" in dict(notes.values)["broken"]


def test_curves_are_drawn_with_the_numbers_at_risk_and_labels_stay_text(results):
    found, rows = texts(results["curves"].to_svg()), pooled(TABLES)
    assert found.count(ODD) == 2
    at_risk = [str((rows.days[rows.arm == arm] >= day).sum()) for arm in ("placebo", ODD) for day in range(0, 36, 5)]
    assert " ".join(at_risk[:8]) in " ".join(found)
    assert " ".join(at_risk[8:]) in " ".join(found)


def test_a_forest_plot_has_each_term_but_the_intercept(results):
    found, (_, (name, *_, ratio, low, high), _) = texts(results["odds"].to_svg()), results["odds"].rows
    assert {name, "age", f"{ratio:#.3g} ({low:#.3g} to {high:#.3g})"} <= set(found)
    assert "intercept" not in found
    assert Image.open(io.BytesIO(results["odds"].to_png())).format == "PNG"


@pytest.mark.parametrize(
    ("data", "name", "form", "words"),
    [
        (STUDY, None, Format.csv, "add --analysis NAME"),
        (STUDY, "ods", None, "Did you mean odds"),
        (
            STUDY | {"analyses": {"table": {"type": "summary", "columns": ["age"]}}},
            "table",
            Format.svg,
            "only kaplan_meier, glm, cox and sql have a figure",
        ),
        (study(), "odds", None, "no analyses to choose from"),
    ],
)
def test_options_that_do_not_fit_the_study_are_refused_before_any_work(data, name, form, words):
    with pytest.raises(InputError, match=words):
        printer(written(data), name, form, None)


def test_the_command_prints_what_is_sound_and_fails_for_the_rest(results, capsys):
    with pytest.raises(AnalysisError):
        printer(written(STUDY), "broken", Format.csv, None)(results)
    assert capsys.readouterr().out == ""
    with pytest.raises(typer.Exit) as ended:
        printer(written(STUDY), None, None, None)(results)
    printed = capsys.readouterr()
    assert (ended.value.exit_code, printed.out.count("intercept")) == (1, 1)
    assert "separation at age" in printed.err
