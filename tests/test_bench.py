import platform
import re
from pathlib import Path

import pytest

from bench import __main__ as runner
from harness import report

BEFORE = "# Title\n\n<!-- begin a -->\nold\n<!-- end a -->\n\nProse.\n\n<!-- begin a/b -->\nkept\n<!-- end a/b -->\n"


@pytest.fixture
def doc(tmp_path):
    (path := tmp_path / "page.md").write_text(BEFORE)
    return path


def test_a_region_is_replaced_and_the_rest_is_untouched(doc):
    report.write("a", "make first", "stale", doc)
    report.write("a", "make it", report.markdown(("x", "y"), [(r"\1", "")]), doc)
    body = f"| x | y |\n|---|---|\n| \\1 | |\n\n<sub>`make it` on {report.hardware()}</sub>\n"
    assert doc.read_text() == BEFORE.replace("old\n", body)
    assert platform.python_version() in body
    assert list(doc.parent.iterdir()) == [doc]


@pytest.mark.parametrize(
    "text",
    [
        BEFORE.replace("<!-- begin a -->", ""),
        BEFORE.replace("<!-- end a -->", ""),
        BEFORE * 2,
        "<!-- end a -->\n<!-- begin a -->\n",
    ],
)
def test_broken_markers_are_an_error_that_loses_neither_page_nor_figures(doc, text, capsys):
    doc.write_text(text)
    with pytest.raises(LookupError, match="needs one line <!-- begin a -->"):
        report.write("a", "make it", "12 ms", doc)
    assert doc.read_text() == text
    assert "12 ms" in capsys.readouterr().out


def test_a_row_must_fit_its_header():
    with pytest.raises(ValueError, match="does not fit"):
        report.markdown(("x", "y"), [(1,)])


def test_a_missed_target_is_shown():
    assert report.verdict(1.5, 2) == ("1.50", "< 2")
    assert report.verdict(22.04, 2) == ("22.0", "< 2, **missed**")
    assert report.verdict(3054.2, 1000, at_least=True) == ("3,054", "≥ 1,000")
    assert report.verdict(0.3, 0.4, at_least=True) == ("0.30", "≥ 0.4, **missed**")


def test_every_benchmark_writes_its_own_regions_of_the_page():
    """From the source, because importing a benchmark needs its peer."""
    text = report.PAGE.read_text("utf-8")
    regions = re.findall(r"^<!-- begin (\S+) -->$", text, re.MULTILINE)
    assert regions == re.findall(r"^<!-- end (\S+) -->$", text, re.MULTILINE)
    sources = {path.stem: path.read_text("utf-8") for path in Path(runner.__file__).parent.glob("*/*.py")}
    written = {name: re.findall(r'\breport\(\s*"([^"]+)"', source) for name, source in sources.items()}
    assert {name for name in written if written[name]} == set(runner.NAMES)
    for name in runner.NAMES:
        assert sorted(written[name]) == sorted(region for region in regions if region.partition("/")[0] == name)


def test_a_failed_benchmark_does_not_stop_the_next(tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("def main(): raise SystemExit(3)")
    (tmp_path / "sound.py").write_text("def main(): open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    assert runner.run_all(["broken", "sound"]) == ["broken"]
    assert (tmp_path / "ran").exists()
