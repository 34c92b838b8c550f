"""What an agent would do with a study, by its policy."""

import json
from datetime import datetime, timedelta, timezone

import pytest

from cipherpool import Budgets, Home, check_policy
from cipherpool._internal.agent.policy import load_policy
from cipherpool.errors import InputError, StudyError
from support import cli
from support.policies import COLUMNS, LISTED, MODEL, USES, asking, dataset, patients, policy, write

NOISY = {"privacy": {"epsilon": 1}}
MEAN = "SELECT AVG(cost) FROM patients"


@pytest.fixture(autouse=True)
def _rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "patients.csv", patients("north"))


def missed(study, proposer=None, uses=USES, **rules):
    return [
        miss.rule for miss in check_policy(policy(uses=uses, **rules), study, party="north", proposer=proposer).misses
    ]


def test_by_default_only_what_is_listed_or_under_the_budget_is_approved():
    assert missed(asking(MEAN)) == ["exact"]
    assert missed(asking(MEAN, **NOISY)) == ["epsilon_budget"]
    assert missed(asking(MEAN, **NOISY), epsilon_budget=2) == []
    assert missed(asking(MEAN), epsilon_budget=2, queries=[LISTED]) == ["exact"]
    assert missed(asking(LISTED), queries=[LISTED]) == []
    assert missed(asking(MEAN), exact="any") == []


def test_noise_that_no_budget_counts_does_not_get_round_the_rule_on_small_groups():
    for privacy in ({"epsilon": 100}, {"epsilon": 100, "reveal": "safe"}, {"epsilon": 100, "reveal": "answer"}):
        assert missed(asking(MEAN, privacy=privacy), exact="any", reveal="answer") == ["reveal"]
        assert missed(asking(LISTED, privacy=privacy), queries=[LISTED]) == ["reveal"]


@pytest.mark.parametrize(("keys", "wanted"), [([16, 17, 18, None, None], []), ([16, 17, 17, 18], ["data"])])
def test_whether_it_takes_part_in_a_noisy_join_says_nothing_of_a_key_that_the_proposer_picks(tmp_path, keys, wanted):
    write(tmp_path / "patients.csv", [{"id": key, "other": 1} for key in keys])
    own = dataset(columns={"id": {"type": "key", "min": 1, "max": 99, "use": "join"}}, epsilon_budget=9)
    for key in (16, 17):
        study = asking("SELECT COUNT(*) FROM patients JOIN theirs USING (id)", (), parties=["north", "south"], **NOISY)
        for name, party, least, most in (("patients", "north", 1, 99), ("theirs", "south", key, key)):
            columns = {"id": {"type": "key", "min": least, "max": most}}
            study["tables"][name] = {"from": [party], "max_rows": 100, "columns": columns}
        assert [x.rule for x in check_policy({"datasets": {"patients": own}}, study, party="north").misses] == wanted


@pytest.mark.parametrize(
    ("query", "same"),
    [
        ("select ARM as a, count(*) n, sum(p.cost) from patients p -- mine\n group by 1", True),
        ("SELECT arm, COUNT(*), SUM(cost) FROM patients WHERE age <> 61 GROUP BY arm", False),
        ("SELECT arm, COUNT(*), SUM(age) AS cost FROM patients GROUP BY arm", False),
        ("SELECT arm, COUNT(*), SUM(cost) FROM patients GROUP BY arm HAVING SUM(cost) > 9000", False),
        ("SELECT arm, COUNT(*), SUM(cost) FROM patients GROUP BY arm ORDER BY MAX(age)", False),
    ],
)
def test_a_listed_query_is_known_by_its_plan(query, same):
    assert missed(asking(query), queries=[LISTED]) == ([] if same else ["exact"])


def test_every_analysis_must_be_listed():
    assert missed(asking(analyses={"fit": MODEL}), analyses=[MODEL]) == []
    assert missed(asking(analyses={"fit": MODEL | {"where": "age <> 61"}}), analyses=[MODEL]) == ["exact"]
    assert missed(asking(analyses={"fit": MODEL, "n": {"type": "sql", "query": MEAN}}), analyses=[MODEL]) == ["exact"]


@pytest.mark.parametrize(
    "study",
    [
        asking("SELECT AVG(salary) AS cost FROM patients", COLUMNS),
        asking("SELECT AVG(cost) FROM (SELECT salary AS cost FROM patients) AS p", COLUMNS),
        asking("SELECT AVG(cost) FROM patients WHERE salary > 100", COLUMNS),
        asking("SELECT AVG(cost) FILTER (WHERE salary > 100) FROM patients", COLUMNS),
        asking(None, COLUMNS, analyses={"fit": MODEL | {"predictors": ["salary"]}}),
        asking(None, COLUMNS, analyses={"fit": MODEL | {"where": "salary > 100"}}),
    ],
)
def test_a_forbidden_column_is_found_wherever_it_hides(study):
    assert missed(study, exact="any") == ["columns"]
    assert missed(study, uses=USES | {"salary": ["group"]}, exact="any") == ["use"]
    assert missed(study, uses=USES | {"salary": ["aggregate", "filter"]}, exact="any") == []


@pytest.mark.parametrize(
    ("column", "key"),
    [
        ({"source": "salary"}, "source"),
        ({"max": 999}, "min or max"),
        ({"min": 1}, "min or max"),
        ({"missing": [7]}, "missing"),
        ({"clip": True}, "clip"),
        ({"type": "decimal", "places": 1}, "type"),
    ],
)
def test_a_study_cannot_read_a_column_in_a_way_of_its_own(column, key):
    study = asking(MEAN, declared={"cost": COLUMNS["cost"] | column})
    (miss,) = check_policy(policy(exact="any"), study, party="north").misses
    assert str(miss) == f"columns: the study declares patients.cost with another {key}"


def test_a_column_that_is_declared_and_not_used_must_be_offered_too():
    assert missed(asking(MEAN, COLUMNS), exact="any") == ["columns"]


def test_a_bound_that_clips_cannot_be_widened():
    rules = policy(exact="any")
    rules["datasets"]["patients"]["columns"]["cost"] |= {"max": 500, "clip": True}
    for most, wanted in ((500, True), (1000, False)):
        study = asking(MEAN, declared={"cost": COLUMNS["cost"] | {"max": most, "clip": True}})
        assert check_policy(rules, study, party="north").approves is wanted


def test_whether_the_rows_fit_does_not_depend_on_the_study(tmp_path):
    wider = asking(MEAN, declared={"cost": COLUMNS["cost"] | {"max": 9000}}, table={"max_rows": 200})
    assert missed(wider, exact="any") == []
    for rows in ([*patients("north"), patients("x")[0] | {"cost": 4321}], patients("north", 101)):
        write(tmp_path / "patients.csv", rows)
        verdict = check_policy(policy(exact="any"), wider, party="north")
        assert [miss.rule for miss in verdict.misses] == ["data"]
        assert "4321" not in str(verdict.misses)


@pytest.mark.parametrize(
    ("changes", "rules", "rule"),
    [
        ({"recipients": ["analyst", "south"]}, {}, "recipients"),
        ({"parties": ["north", "east"]}, {}, "parties"),
        ({}, {"servers": ["keyserver"]}, "servers"),
        ({"protocol": "prefhe", "privacy": {"reveal": "totals"}}, {"reveal": "totals"}, "protocols"),
        ({"min_parties": 1}, {"min_parties": 2}, "min_parties"),
        ({"privacy": {"reveal": "answer"}}, {}, "reveal"),
        ({"privacy": {"reveal": "totals"}}, {"reveal": "answer"}, "reveal"),
        ({}, {"min_group": 5}, "min_group"),
        ({"privacy": {"min_group": 4}}, {"min_group": 5}, "min_group"),
        ({"privacy": {"trust": ["south"]}}, {}, "trust"),
        ({"privacy": {"epsilon": 1.5}}, {"epsilon_budget": 9}, "epsilon_per_study"),
        ({"privacy": {"epsilon": 1}}, {"epsilon_budget": 0.5}, "epsilon_budget"),
        ({"table": {"max_rows": 99}}, {}, "max_rows"),
        ({"table": {"max_rows": 1}}, {}, "max_rows"),
        ({"table": {"max_per_key": 2}}, {}, "max_per_key"),
        ({}, {"studies_per_day": 0}, "studies_per_day"),
        ({"query": "SELECT party, AVG(cost) FROM patients GROUP BY 1"}, {}, "by_party"),
        ({"query": "SELECT age, COUNT(*) FROM patients GROUP BY 1"}, {}, "use"),
    ],
)
def test_each_rule_is_enforced(changes, rules, rule):
    assert missed(asking(**{"query": MEAN, **changes}), exact="any", **rules) == [rule]


def test_what_is_within_each_rule_is_approved():
    study = asking(
        "SELECT party, AVG(cost) FROM patients GROUP BY 1",
        privacy={"reveal": "answer", "min_group": 6, "trust": ["south"]},
    )
    assert missed(study, exact="any", by_party=True, reveal="totals", min_group=5, trust="south", min_parties=3) == []


def test_a_stranger_learns_of_no_other_rule():
    assert missed(asking("SELECT AVG(salary) FROM patients", COLUMNS), proposer="south") == ["proposers"]
    assert missed(asking(MEAN, COLUMNS, recipients=["analyst", "west"])) == ["recipients"]


def test_an_unknown_table_and_a_standing_study_are_left_to_a_person():
    other = asking("SELECT AVG(cost) FROM staff")
    other["tables"] = {"staff": other["tables"]["patients"]}
    assert missed(other, exact="any") == ["datasets"]
    records = asking(MEAN, ["cost"], protocol="unlynx", records=True, privacy={"reveal": "totals"})
    assert missed(records, exact="any", protocols=["unlynx"], reveal="totals") == ["protocols"]


def test_noise_does_not_count_where_the_owner_first_works_out_a_subquery():
    def joined(source):
        study = asking(
            f"SELECT SUM(cost) FROM theirs LEFT JOIN {source} USING (email)", parties=["north", "south"], **NOISY
        )
        study["tables"]["patients"]["from"] = ["north"]
        study["tables"]["theirs"] = {"from": ["south"], "max_rows": 100, "columns": {"email": COLUMNS["email"]}}
        return study

    assert missed(joined("patients"), epsilon_budget=9) == []
    assert missed(joined("(SELECT * FROM patients WHERE age > 61) AS p"), epsilon_budget=9) == ["exact"]


def test_the_ledgers_in_the_folder_count(tmp_path):
    home = Home(tmp_path / "home")
    Budgets(home).set("patients", 2)
    ledger = json.loads((file := home.path / "budgets/patients.json").read_text())
    file.write_text(json.dumps(ledger | {"debits": {"0" * 64: {"study": "earlier", "epsilon": "1.5", "delta": 0}}}))
    assert missed(asking(MEAN, **NOISY), epsilon_budget=2) == ["epsilon_budget"]
    assert missed(asking(MEAN, **NOISY), epsilon_budget=2.5) == []
    (home.path / "decisions").mkdir()
    for number, hours in enumerate((1, 23, 25)):
        made = {"time": (datetime.now(timezone.utc) - timedelta(hours=hours)).isoformat(), "outcome": "allowed"}
        made |= {
            "study": str(number),
            "name": "",
            "proposer": "a",
            "question": "",
            "datasets": ["patients"],
            "policy": "",
        }
        (home.path / f"decisions/{number}.json").write_text(json.dumps({"decisions": [made]}))
    assert [missed(asking(MEAN), exact="any", studies_per_day=most) for most in (2, 3)] == [["studies_per_day"], []]


def test_the_owners_headers_and_codes_are_its_own(tmp_path):
    rows = [{"Kosten": cost, "cost": 5000, "ARM": arm} for cost, arm in ((7, "D"), (9999, "P"), ("-", "P"))]
    write(tmp_path / "patients.csv", rows)
    own = dataset(uses={"cost": ["aggregate"], "arm": ["group"]}, exact="any")
    own["columns"]["cost"] |= {"source": "Kosten", "missing": [9999]}
    own["mapping"] = {"missing": ["-"], "columns": {"arm": {"source": "ARM", "codes": {"D": "drug", "P": "placebo"}}}}
    for columns in (["cost"], ["cost", "arm"]):
        verdict = check_policy({"datasets": {"patients": own}}, asking(MEAN, columns), party="north")
        assert verdict.approves, verdict


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"min_grup": 5}, "datasets.patients.min_grup: unknown key. Did you mean min_group?"),
        ({"columns": {"age": COLUMNS["age"]}}, "columns.age.use: is required"),
        ({"columns": {"age": COLUMNS["age"] | {"use": ["grup"]}}}, "columns.age.use: must be 'join'"),
        ({"columns": {"party": COLUMNS["age"] | {"use": "group"}}}, "party is built in"),
        ({"exact": True}, "exact: must be 'listed' or 'any'"),
        ({"protocols": ["share"]}, "Did you mean shares?"),
        ({"recipients": None}, "recipients: is required"),
        ({"epsilon_per_study": 2}, "applies only with epsilon_budget"),
        ({"epsilon_budget": -1}, "epsilon_budget: must be a number from 0"),
        ({"queries": ["SELECT AVG(salary) FROM patients"]}, "no column salary"),
        ({"queries": ["SELEKT"]}, "datasets.patients.queries"),
        ({"analyses": [MODEL | {"outcome": "salary"}]}, "no column salary"),
        ({"mapping": {"columns": {"agee": {"source": "x"}}}}, "Did you mean age?"),
        ({"mapping": {"delimeter": "tab"}}, "Did you mean delimiter?"),
        ({"data": "postgresql://me:hunter2@db/x"}, "the mapping needs query"),
    ],
)
def test_a_mistake_in_the_policy_is_an_error(changes, words):
    with pytest.raises(StudyError) as caught:
        load_policy({"datasets": {"patients": dataset() | changes}})
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_policy_keeps_its_passwords_out_of_its_repr():
    loaded = load_policy(
        policy("postgresql://me:hunter2@db/x", mapping={"query": "SELECT 1"}) | {"notify": "json://a:hunter2@b"}
    )
    assert "hunter2" not in repr(loaded) + str(loaded) + loaded.model_dump_json()


def test_only_a_party_has_a_verdict():
    with pytest.raises(InputError, match="analyst is not a party"):
        check_policy(policy(), asking(MEAN), party="analyst")


@pytest.mark.lengthy
def test_the_command_says_what_it_would_do_and_why(tmp_path, monkeypatch):
    (tmp_path / "policy.yaml").write_text(json.dumps(policy(queries=[LISTED])), "utf-16")
    (study := tmp_path / "study.yaml").write_text(json.dumps(asking(LISTED)))
    monkeypatch.chdir("/")  # The policy's paths are relative to its own folder.
    check = ("agent", "check", tmp_path / "policy.yaml", study, "--party", "north")
    assert all(words in cli(*check) for words in ("would approve", "patients.arm for: group", "The 40 rows fit."))
    refusal = cli(*check, "--set", "query=SELECT age, COUNT(*) FROM patients GROUP BY 1", status=1, shown=True)
    assert "  - use: patients.age is not allowed for group\n  - exact: " in refusal
