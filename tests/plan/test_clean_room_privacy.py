"""What `reveal: safe`, `min_group` and `epsilon` make of the SQL of a clean room."""

import copy
import math
from collections import Counter
from random import Random

import numpy as np
import pytest

from cipherpool_core.errors import DataError, StudyError
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.registry import admit
from cipherpool_core.study import Study
from oracle.clean_room import draw_rows, draw_table, study_of
from plan.pooling import totals
from support.circuits import released

JOINED = "FROM customers c JOIN purchases p USING (email)"


def safely(query, rows, privacy=None, **changes):
    return released(study_of(query, privacy or {}, **{"recipients": ["analyst"], **changes}), rows).rows


def sales(east, west=()):
    return {"east": {"sales": list(east)}, "west": {"sales": list(west)}}


def of(name, counts, **cells):
    return [{name: value, **cells} for value, count in counts.items() for _ in range(count)]


def people(names, **cells):
    return [{"email": name, **cells} for name in names]


def test_a_total_over_a_withheld_group_is_null():
    query = "SELECT category, items, SUM(amount) FROM sales GROUP BY ROLLUP (category, items)"
    rows = sales(
        of("items", {1: 3, 2: 4}, category="food", amount=1), of("items", {1: 3, 2: 1}, category="fuel", amount=1)
    )
    shown = (("food", 1, 3), ("food", 2, 4), ("fuel", 1, 3), ("food", None, 7))
    assert safely(query, rows) == (*shown, ("fuel", None, None), (None, None, None))
    assert safely(query, rows, {"min_group": 3, "reveal": "totals"}) == shown


def test_two_grouping_sets_cannot_be_subtracted_down_to_one_row():
    query = "SELECT category, items, COUNT(*) FROM sales GROUP BY GROUPING SETS ((category), (items))"
    rows = sales(of("items", {1: 5, 2: 1}, category="food"), of("items", {2: 4, 3: 3}, category="fuel"))
    assert safely(query, rows) == (("food", None, None), ("fuel", None, 7), (None, 1, 5), (None, 2, None), (None, 3, 3))


def test_a_window_function_sees_no_withheld_group():
    query = "SELECT items, SUM(SUM(amount)) OVER (ORDER BY items), RANK() OVER (ORDER BY SUM(amount) DESC), "
    query += "LAG(COUNT(*)) OVER (ORDER BY items) FROM sales GROUP BY 1"
    rows = sales(of("items", {1: 3, 3: 4}, amount=1), of("items", {2: 1}, amount=999))
    assert safely(query, rows) == ((1, 3, 2, None), (3, 7, 1, 3))


def test_a_label_that_few_rows_have_is_withheld_even_beside_a_recipients_own():
    query, rows = (
        "SELECT sku, COUNT(*) FROM sales GROUP BY 1",
        sales(of("sku", {"a": 3, "b": 5}), of("sku", {"b": 1, "c": 2})),
    )
    assert safely(query, rows) == (("a", 3), ("b", 6))
    assert safely(query, rows, recipients=["east"]) == (("a", 3),)


def test_an_outer_join_counts_the_people_behind_each_aggregate():
    query = "SELECT COUNT(*), SUM(amount), MAX(amount) FROM customers LEFT JOIN purchases USING (email)"
    rows = {"bank": {"customers": people("abcdef")}, "shop": {"purchases": people("aaab", amount=5)}}
    assert safely(query, rows) == ((8, None, None),)
    rows["shop"]["purchases"] += people("c", amount=7)
    assert safely(query, rows) == ((8, 27, 7),)


def test_an_anti_join_that_leaves_two_people_is_withheld():
    query = "SELECT AVG(income) FROM customers c WHERE NOT EXISTS (SELECT 1 FROM purchases p WHERE p.email = c.email)"
    bank = {"customers": people("abcde", income=9)}
    assert [safely(query, {"bank": bank, "shop": {"purchases": people(x)}}) for x in ("abc", "ab")] == [(), ((9,),)]


def test_two_counts_of_keys_cannot_be_subtracted_down_to_one_person():
    query = f"SELECT COUNT(DISTINCT email), COUNT(DISTINCT email) FILTER (WHERE category = 'food') {JOINED}"
    purchases = people("abc", category="food") + people("abcd", category="fuel")
    assert safely(query, {"bank": {"customers": people("abcd")}, "shop": {"purchases": purchases}}) == ((4, None),)


def test_a_pooled_count_of_keys_does_not_tell_a_party_that_one_is_new_to_it():
    query = "SELECT COUNT(DISTINCT email) FROM sales"
    found = [safely(query, sales(people("abc"), people(x)), recipients=["east"]) for x in ("abcd", "adef")]
    assert found == [((None,),), ((6,),)]


def test_a_partys_own_join_does_not_make_a_group_of_one_person():
    query = "SELECT AVG(sales.amount) FROM sales JOIN refunds AS other USING (email, party)"
    rows = {"east": {"sales": people("a", amount=4), "refunds": people("aaa")}, "west": {"sales": [], "refunds": []}}
    assert safely(query, rows) == ()
    rows["west"] = {"sales": people("bc", amount=4), "refunds": people("bc")}
    assert safely(query, rows) == ((4,),)


@pytest.mark.parametrize(
    "source",
    [
        "JOIN (SELECT email, SUM(CASE WHEN sku = 'rare' THEN amount ELSE 0 END) AS x FROM purchases GROUP BY 1) AS p",
        "JOIN (SELECT email, SUM(amount) FILTER (WHERE sku <> 'rare') AS x FROM purchases GROUP BY 1) AS p",
        "LEFT JOIN (SELECT email, amount * (sku = 'rare')::int AS x FROM purchases) AS p",
        "JOIN (SELECT email, MAX(x) AS x FROM (SELECT email, ts, SUM(amount) FILTER (WHERE sku <> 'rare') AS x "
        "FROM purchases GROUP BY 1, 2) AS q GROUP BY 1) AS p",
    ],
)
def test_a_condition_in_a_subquery_cannot_pick_out_one_person(source):
    def total(rare):
        purchases = people("abcdef", sku="common", amount=10) + people(rare, sku="rare", amount=10)
        rows = {"bank": {"customers": people("abcdef")}, "shop": {"purchases": purchases}}
        return safely(f"SELECT SUM(x) FROM customers {source} USING (email)", rows)[0][0]

    assert total("a") is None
    assert total("abc") == (60 if "<>" in source else 30)


def test_under_epsilon_a_partys_other_table_of_people_is_joined_on_the_key():
    def admitted(query):
        data = study_of(query, {"epsilon": 1})
        data["tables"]["refunds"]["from"], data["parties"] = ["shop"], ["bank", "shop"]
        return admit(Study.from_data(data | {"privacy": {"epsilon": 1, "trust": data["parties"]}}))

    assert admitted(f"SELECT COUNT(*) {JOINED} JOIN stores USING (store) JOIN refunds r USING (email)").noise
    with pytest.raises(StudyError, match="many rows"):
        admitted(f"SELECT COUNT(*) {JOINED} WHERE p.amount IN (SELECT amount FROM refunds)")


def test_a_quantile_of_two_rows_is_withheld():
    rows = sales(of("category", {"food": 3}, amount=7), of("category", {"fuel": 2}, amount=8))
    assert safely("SELECT category, MEDIAN(amount) FROM sales GROUP BY 1", rows) == (("food", 7),)


@pytest.mark.parametrize(
    ("query", "privacy", "words"),
    [
        ("SELECT SUM(a.amount) FROM purchases a, purchases AS other", {"min_group": 5}, "could single out a row"),
        (
            "SELECT SUM(x) FROM (SELECT CASE WHEN items = 5 THEN amount END AS x FROM sales) AS s",
            {"min_group": 5},
            "single out",
        ),
        (
            "SELECT COUNT(*) FROM purchases WHERE amount > (SELECT MIN(amount) FROM purchases)",
            {"epsilon": 1},
            "many rows",
        ),
        (f"SELECT COUNT(*) {JOINED} WHERE amount > (SELECT MIN(amount) FROM purchases)", {"epsilon": 1}, "many rows"),
        (
            "SELECT COUNT(*) FROM customers WHERE email NOT IN (SELECT email FROM purchases)",
            {"epsilon": 1},
            "NOT EXISTS",
        ),
        (
            f"SELECT AVG(other.amount) {JOINED} JOIN purchases AS other ON other.sku = 'a'",
            {"min_group": 5},
            "single out",
        ),
        (f"SELECT COUNT(*) {JOINED} WHERE store IN (SELECT store FROM purchases)", {"epsilon": 1}, "many rows"),
        ("SELECT COUNT(DISTINCT email) FROM stores LEFT JOIN purchases USING (store)", {"epsilon": 1}, "many rows"),
        ("SELECT COUNT(*), COUNT(DISTINCT sku) FROM sales", {"epsilon": 1}, "sku is not a key"),
        ("SELECT sku, COUNT(*) FROM sales GROUP BY 1", {"epsilon": 1}, "does not go with epsilon"),
        (f"SELECT MAX(amount) {JOINED}", {"epsilon": 1}, "one row can decide"),
    ],
)
def test_what_a_rule_cannot_protect_is_refused(query, privacy, words):
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(study_of(query, privacy, recipients=["analyst"])))


NOISY = [
    f"SELECT segment, COUNT(DISTINCT email), SUM(amount) {JOINED} GROUP BY 1",
    "SELECT category, COUNT(*), AVG(income) FROM customers FULL JOIN sales USING (email) GROUP BY ROLLUP (category)",
    "SELECT items, COUNT(DISTINCT email) FROM sales GROUP BY 1",
    "SELECT COUNT(*) FROM (SELECT email FROM customers EXCEPT SELECT email FROM purchases) AS keys",
    "SELECT SUM(n) FROM customers JOIN (SELECT email, COUNT(*) AS n FROM purchases GROUP BY 1) AS f USING (email)",
]


@pytest.mark.parametrize("query", NOISY)
def test_replacing_all_the_rows_of_a_key_moves_no_total_by_more_than_its_noise_allows(query):
    data, random, moved = study_of(query, {"epsilon": 1}), Random(0), False
    plan = compile_plan(study := Study.from_data(data))
    for _ in range(6):
        after = copy.deepcopy(before := draw_rows(random, data))
        for table, own in ((table, own) for tables in after.values() for table, own in tables.items()):
            own[:] = [row for row in own if row["email"] != "user0"]
            own += [row | {"email": "user0"} for row in draw_table(random, table)[:3]]
        first, second = (
            np.array(totals(study, plan, x), object).reshape(plan.circuit.groups, -1) for x in (before, after)
        )
        spent = [
            x / scale for x, scale in zip(abs(first - second).sum(axis=0), plan.budget.scales, strict=True) if scale
        ]
        assert sum(spent) <= 1
        moved |= any(spent)
    assert moved


def test_under_epsilon_a_key_has_one_row_unless_the_study_allows_more():
    del (data := study_of(f"SELECT COUNT(*) {JOINED}", {"epsilon": 1}))["tables"]["purchases"]["max_per_key"]
    rows = {"bank": {"customers": []}, "shop": {"purchases": people("aa")}}
    with pytest.raises(DataError, match=r"max_per_key in the study\. The noise rests on that bound"):
        totals(study := Study.from_data(data), compile_plan(study), rows)


def test_the_intervals_of_a_noisy_join_cover_the_truth():
    data = study_of(f"SELECT COUNT(DISTINCT email), SUM(items), AVG(items) {JOINED}", {"epsilon": 50})
    data["tables"]["customers"]["max_per_key"] = 1
    rows = {"bank": {"customers": people("abcdefghij")}, "shop": {"purchases": people("aabcdefghz", items=4)}}
    terms, study, random, covered = (
        admit(Study.from_data(data)),
        Study.from_data(data),
        np.random.default_rng(0),
        Counter(),
    )
    exact = totals(study, compile_plan(study), rows)

    def noise(scale):
        draws = random.geometric(-math.expm1(-1 / scale), (2, terms.noise.draws)) if scale else np.zeros((2, 1))
        return int((draws[0] - draws[1]).sum())

    for _ in range(400):
        answer = terms.decode([x + noise(scale) for x, scale in zip(exact, terms.noise.scales, strict=True)])
        for at, (truth, (low, high)) in enumerate(zip((8, 36, 4), answer.intervals[0], strict=True)):
            covered[at] += low <= truth <= high
    assert min(covered.values()) >= 0.93 * 400
    assert covered[1] < 400
