import pandas as pd
import pytest

from cipherpool import check, draft_study
from cipherpool.errors import DataError

HEADER = "Patient ID;Name;Body Mass (g);Temp °C;Seen;order;Smoker;party;Empty"
LINES = [
    f"{4100 + n};Person {n};{3017 + 113 * n};-{n},25;{13 + n}.04.2024;"
    f"{'ab'[n % 2] if n else 'rare: #1'};{n > 3};{n % 2};"
    for n in range(12)
]


@pytest.fixture
def sample(tmp_path):
    (tmp_path / "visits.csv").write_text("\n".join(["Exported visits", HEADER, *LINES]), encoding="utf-8")
    return tmp_path / "visits.csv"


def test_a_draft_has_round_bounds_and_fits_its_sample(sample):
    draft = draft_study(sample, parties=["north", "south"])
    assert (draft.study.name, draft.study.parties) == ("visits", ("north", "south"))
    assert draft.study.to_data()["tables"]["records"]["columns"] == {
        "body_mass_g": {"type": "integer", "min": 0, "max": 10000, "source": "Body Mass (g)"},
        "temp_c": {"type": "decimal", "places": 2, "min": -20, "max": 0, "source": "Temp °C"},
        "seen": {"type": "date", "min": "2020-01-01", "max": "2029-12-31", "source": "Seen"},
        "order": {"type": "category", "values": ["a", "b", "rare: #1"]},
        "smoker": {"type": "boolean", "source": "Smoker"},
        "party_2": {"type": "category", "values": [0, 1], "source": "party"},
    }
    assert check(draft.study, sample).rows == 12


def test_a_draft_warns_of_what_becomes_public_and_names_nobody(sample):
    draft = draft_study(sample)
    assert "will see these bounds and categories" in draft.warnings[0]
    assert draft.warnings[1:] == ("order lists 1 value held by fewer than 5 rows, which may identify someone.",)
    assert not any(secret in draft.text for secret in ("Person", "4100", "3017", "4260"))


def test_an_ambiguous_sample_gets_the_readers_advice(tmp_path):
    (tmp_path / "s.csv").write_text("day,n\n03/04/2026,1\n05/04/2026,2\n")
    assert "date_order" in draft_study(tmp_path / "s.csv").warnings[-1]
    assert len(draft_study(tmp_path / "s.csv", mapping={"date_order": "dmy"}).warnings) == 1


def test_a_data_frame_with_odd_headers():
    frame = pd.DataFrame({'a "b"\n: c': [0.1 + 0.2, 0.5, None], "2nd": [1 / 3, 2.0, 3.0]})
    columns = draft_study(frame).study.tables["records"].columns
    assert [(name, c.places, c.round) for name, c in columns.items()] == [("a_b_c", 1, False), ("c_2nd", 6, True)]


def test_nothing_to_declare_is_an_error():
    with pytest.raises(DataError, match="No column"):
        draft_study(pd.DataFrame({"note": ["one", "two"]}))


def test_a_draft_declares_no_garbled_text(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("city\nKöln\nKöln\n".encode("cp1252"))
    with pytest.raises(DataError, match="encoding: NAME"):
        draft_study(path)
    draft = draft_study(path, mapping={"encoding": "cp1252"})
    assert draft.study.tables["records"].columns["city"].values == ("Köln",)


def test_a_draft_declares_a_currency_and_a_time_with_an_offset():
    rows = [{"paid": "€5", "at": "2026-01-10T20:00-08:00"}, {"paid": "€7", "at": "2026-01-11T09:00Z"}]
    draft = draft_study(rows)
    columns = draft.study.tables["records"].columns
    assert (columns["paid"].currency, columns["at"].type, len(draft.warnings)) == ("EUR", "timestamp", 1)
