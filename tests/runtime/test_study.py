from datetime import datetime, timezone

import pytest

from cipherpool_core.errors import StudyError
from cipherpool_core.registry import admit
from cipherpool_core.study import Study

TEXT = """\
name: trial
parties: [north, south]
tables:
  t:
    columns:
      x: {type: integer, min: 0, max: 120}
      land: {type: category, values: [NO, yes, 1.10, 007, é]}
query: |
  SELECT land,
    SUM(x)
  FROM t GROUP BY land
"""


def test_scalars_stay_as_written():
    column = Study.parse(TEXT).tables["t"].columns["land"]
    assert column.categories == ("NO", "yes", "1.10", "007", "é")


def test_a_pair_of_escapes_is_one_character_as_in_json():
    study = Study.parse(TEXT.replace("é", r'"\ud842\udfb7"'))
    assert study.tables["t"].columns["land"].categories[-1] == "\U00020bb7"


@pytest.mark.parametrize("text", [r'name: "\U99999999"', r'name: "\U00110000"', "%YAML 1.3\n---\nname: trial"])
def test_numbers_out_of_range_in_the_yaml_itself(text):
    with pytest.raises(StudyError, match=r"not valid YAML: .* out of range"):
        Study.parse(text)


def test_defaults():
    study = Study.parse(TEXT)
    assert (study.protocol, study.recipients, study.quorum) == ("shares", ("north", "south"), 2)
    assert study.tables["t"].max_rows == 1_000_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(encoding, newline):
    saved = TEXT.replace("\n", newline).encode(encoding)
    assert Study.parse(saved).to_data() == Study.parse(TEXT).to_data()


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("name: trial", "name: trial\ncustdoy: {}", 2, "Did you mean custody?"),
        ("name: trial", "name: trial\nrelease: open", 2, "'masked' or 'reencrypt'"),
        ("name: trial", "name: trial\nname: again", 2, "appears twice"),
        ("name: trial", "name: trial\nprotocol: prefeh", 2, "Did you mean prefhe?"),
        ("name: trial", "name: trial\nprivacy: {anonymous: 5}", 2, "refused"),
        ("name: trial", "name: trial\nprivacy: {min_group: 0}", 2, "from 1 to 1,000"),
        ("name: trial", "name: trial\nmin_parties: 3", 2, "more than the number of parties"),
        ("name: trial", "name: trial\ndeadline: 2030-01-01T10:00", 2, "with its zone"),
        ("name: trial", "name: trial\nservers: {keyservr: {operator: a}}", 2, "Did you mean keyserver?"),
        ("[north, south]", "[north, North]", 2, "appears twice"),
        ("[north, south]", "north", 2, "must be a list"),
        ("[north, south]", "[north, ../x]", 2, "is not a name"),
        ("[north, south]", "[north, evaluator]", 2, "name of a server"),
        ("    columns:", "    from: [nort]\n    columns:", 5, "Did you mean north?"),
        ("    columns:", "\tcolumns:", 5, "not valid YAML"),
        ("max: 120", "maxx: 120", 6, "Did you mean max?"),
        (", max: 120", "", 6, "needs max"),
        ("max: 120", "max: -1", 6, "above max"),
        ("max: 120", "max: 1.5", 6, "more decimal places"),
        ("max: 120", "max: 1e999999999", 6, "past the limit"),
        ("max: 120", "max: 120, clip: yes", 6, "true or false"),
        ("max: 120", "max: 120, places: 2", 6, "does not apply"),
        ("type: integer", "type: float", 6, "'decimal'"),
        ("      x:", "      party:", 6, "built in"),
        ("007, é", "007, NULL", 7, "put it in quotes"),
        ("007, é", "007, NO", 7, "appears twice"),
        ("007, é", r'007, "\ud800"', 7, "half of a character"),
        ("      x:", r'      "\udc00":', 6, "half of a character"),
        ("SUM(x)", "SUM(y)", 10, "y"),
    ],
)
def test_an_error_points_at_its_line(old, new, line, words):
    with pytest.raises(StudyError) as caught:
        admit(Study.parse(TEXT.replace(old, new), "s.yaml"))
    assert f"s.yaml, line {line}:" in str(caught.value)
    assert words in str(caught.value)


def test_several_faults_are_listed_at_once():
    with pytest.raises(StudyError, match=r"(?s)line 6.*line 7"):
        Study.parse(TEXT.replace("max: 120", "max: x").replace("values:", "value:"))


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 10)
)


@pytest.mark.parametrize(
    "text", ["", "[a]", "a: &a [*a]", "[" * 100_000, BOMB, "#" * 1_000_001, b"\xff\x00"], ids=range(7)
)
def test_what_is_no_study_is_refused(text):
    with pytest.raises(StudyError):
        Study.parse(text)


def test_a_deadline_is_kept_in_utc():
    study = Study.parse(TEXT + "deadline: 2030-01-31T17:00+01:00")
    assert Study.from_data(study.to_data()).deadline == datetime(2030, 1, 31, 16, tzinfo=timezone.utc)
    assert Study.parse(TEXT + "deadline: 2030-01-31").deadline == datetime(2030, 1, 31, 23, 59, 59, tzinfo=timezone.utc)


def test_an_override_is_checked_and_not_blamed_on_the_file():
    study = Study.parse(TEXT, "s.yaml")
    assert study.changed({"tables.t.max_rows": 5}).tables["t"].max_rows == 5
    with pytest.raises(StudyError, match=r"s\.yaml: tables\.t\.columns\.x\.max"):
        study.changed({"tables.t.columns.x.max": "many"})
