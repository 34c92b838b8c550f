"""What a plan uses each column for."""

import json

import pytest

from cipherpool import load_study
from cipherpool_core.plan import serial
from cipherpool_core.plan.uses import PRESENT, needs_of
from cipherpool_core.registry import admit
from cipherpool_core.runtime.subject import compile_query
from oracle.clean_room import CONSTRUCTS, questions, study_of
from support.policies import COLUMNS, asking


def uses(study, party):
    found = needs_of(admit(load_study(study)).compiled, party)
    words = {f"{table}.{name}": {"|".join(need) for need in own - {PRESENT}} for (table, name), own in found.items()}
    return {name: " ".join(sorted(own)) for name, own in words.items()}


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("SELECT COUNT(*) FROM patients", {}),
        ("SELECT COUNT(cost) FROM patients", {"cost": ""}),
        (
            "SELECT arm, AVG(cost) FROM patients WHERE age > 3 GROUP BY 1",
            {"arm": "group", "cost": "aggregate", "age": "filter"},
        ),
        (
            "SELECT CORR(age, cost), SUM(2 * cost - age), AVG(cost / 2.0) FROM patients",
            {"age": "aggregate", "cost": "aggregate"},
        ),
        ("SELECT MIN(age), MEDIAN(cost) FROM patients", {"age": "aggregate", "cost": "aggregate"}),
        ("SELECT SUM(cost) FILTER (WHERE salary > 3) FROM patients", {"cost": "aggregate", "salary": "filter"}),
        (
            "SELECT SUM(CASE WHEN salary > 3 THEN cost ELSE 0 END) FROM patients",
            {"cost": "aggregate", "salary": "filter"},
        ),
        ("SELECT SUM((salary = 3)::int * cost) FROM patients", {"cost": "aggregate", "salary": "filter"}),
        (
            "SELECT SUM(cost * LEAST(ABS(salary - 7), 1)) FROM patients",
            {"cost": "aggregate", "salary": "aggregate filter"},
        ),
        ("SELECT COUNT(NULLIF(salary, 7)) FROM patients", {"salary": "filter"}),
        ("SELECT COUNT(*) FROM patients WHERE CASE WHEN salary = 7 THEN 1 END IS NULL", {"salary": "filter"}),
        ("SELECT salary / 100 AS age, COUNT(*) FROM patients GROUP BY 1", {"salary": "group"}),
        ("SELECT AVG(cost) FROM (SELECT salary AS cost FROM patients) AS p", {"salary": "aggregate"}),
        (
            "WITH p AS (SELECT * FROM patients WHERE salary > 9) SELECT SUM(cost) FROM p",
            {"cost": "aggregate", "salary": "filter"},
        ),
        ("SELECT COUNT(*) FROM patients GROUP BY arm HAVING SUM(salary) > 9", {"arm": "group", "salary": "aggregate"}),
        ("SELECT COUNT(*) FROM patients GROUP BY arm ORDER BY MAX(salary)", {"arm": "group", "salary": "aggregate"}),
        ("SELECT ARG_MAX(age, cost) FROM patients", {"age": "group", "cost": "aggregate filter"}),
        ("SELECT ARRAY_AGG(DISTINCT age) FROM patients", {"age": "aggregate group"}),
        ("SELECT COUNT(DISTINCT email) FROM patients", {"email": "aggregate|join"}),
        ("SELECT SUM(cost) FROM patients WHERE party = 'north'", {"cost": "aggregate", "party": "filter"}),
        (
            "SELECT m, COUNT(*) FROM (SELECT party, email, MAX(age) m FROM patients GROUP BY 1, 2) p GROUP BY 1",
            {"age": "group", "email": "group|join", "party": "group|join"},
        ),
    ],
)
def test_a_pooled_query(query, wanted):
    assert uses(asking(query, COLUMNS), "north") == {f"patients.{name}": own for name, own in wanted.items()}


def test_a_quantile_whose_histogram_is_opened_groups():
    for privacy in ({"epsilon": 1}, {"reveal": "totals"}):
        assert uses(asking("SELECT MEDIAN(age) FROM patients", privacy=privacy), "north") == {
            "patients.age": "aggregate group"
        }


@pytest.mark.parametrize(
    ("analysis", "wanted"),
    [
        (
            {
                "type": "glm",
                "family": "gaussian",
                "outcome": "cost",
                "predictors": ["arm", "age"],
                "where": "salary > 1",
            },
            {"cost": "aggregate", "arm": "group", "age": "aggregate", "salary": "filter"},
        ),
        (
            {"type": "glm", "family": "binomial", "outcome": "salary > 9", "predictors": ["age"]},
            {"salary": "filter", "age": "aggregate"},
        ),
        (
            {"type": "kaplan_meier", "time": "age", "event": "cost > 9", "by": "arm"},
            {"age": "group", "cost": "filter", "arm": "group"},
        ),
        (
            {"type": "cox", "time": "age", "event": "cost > 9", "predictors": ["salary"]},
            {"age": "aggregate", "cost": "filter", "salary": "aggregate"},
        ),
        ({"type": "summary", "by": "arm", "columns": ["salary"]}, {"arm": "group", "salary": "aggregate"}),
    ],
)
def test_an_analysis(analysis, wanted):
    found = uses(asking(None, COLUMNS, analyses={"a": analysis}), "north")
    assert found == {f"patients.{name}": own for name, own in wanted.items()}


def test_each_party_of_a_join_answers_for_its_own_columns():
    query = """SELECT segment, SUM(amount) FROM customers JOIN purchases USING (email) JOIN stores USING (store)
        WHERE region = 'north' GROUP BY 1"""
    assert uses(study_of(query), "bank") == {"customers.email": "join", "customers.segment": "group"}
    assert uses(study_of(query), "shop") == {
        "purchases.email": "join",
        "purchases.amount": "aggregate",
        "purchases.store": "join",
        "stores.store": "join",
        "stores.region": "filter",
    }


def test_a_column_is_used_as_whatever_a_join_sets_equal_to_it():
    own = "SELECT s.store, SUM(amount) FROM purchases p JOIN stores s ON p.store = s.store GROUP BY 1"
    assert uses(study_of(own), "shop")["purchases.store"] == "group join"
    study = study_of("SELECT c.email, COUNT(*) FROM customers c JOIN purchases p USING (email) GROUP BY 1")
    for table in study["tables"].values():
        table["columns"] = table["columns"] | {"email": {"type": "key", "min": 1, "max": 9}}
    assert uses(study, "shop") == {"purchases.email": "group join"}


def test_listing_anothers_columns_lists_ones_own_key():
    assert uses(study_of("SELECT segment FROM customers JOIN purchases USING (email)"), "shop") == {
        "purchases.email": "join list"
    }


def test_a_subquery_on_anothers_table_joins_and_filters_it():
    query = "SELECT COUNT(*) FROM customers WHERE email IN (SELECT email FROM purchases WHERE items > 1)"
    assert uses(study_of(query), "shop") == {"purchases.email": "join", "purchases.items": "filter"}


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_no_column_that_a_random_plan_holds_goes_unnoticed(construct):
    """The stored plan is searched as text, so this does not rest on knowing where a plan keeps its expressions."""
    for question in questions(construct, 0, 4):
        plan = compile_query(study := load_study(study_of(question.query)), per_slot=True, garbles=True)
        parts = [fields for tag, fields in json.loads(serial.dump(plan)) if tag == "expression"]
        declared = {name for table in study.tables.values() for name in table.columns}
        held = {x["value"] for x in parts if x["op"] == "column"} & declared
        assert held <= {name for party in plan.parties for _, name in needs_of(plan, party)}, question.query
