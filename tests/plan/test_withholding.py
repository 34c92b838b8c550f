"""`privacy.reveal` and `privacy.trust`: what is refused, what the other protocols enforce, and what is signed."""

import pytest

from cipherpool_core.errors import DataError, StudyError
from cipherpool_core.explain.release import notes
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.encode.rows import prepare
from cipherpool_core.registry import PROTOCOLS, admit
from cipherpool_core.runtime import defaults
from cipherpool_core.study import Study
from plan.pooling import batches, totals
from support import study
from support.joins import SMALL, grouped, joined

COLUMNS = {"g": {"type": "category", "values": ["a", "b"]}, "x": SMALL, "y": SMALL}
TRUSTING = {"trust": ["north"]}
LISTING = "SELECT id, x + y FROM l JOIN r USING (id)"


def pooled(select, rest="", privacy=None, **changes):
    tables = {"t": {"max_rows": 20, "columns": COLUMNS}}
    return study(query=f"SELECT {select} FROM t {rest}", tables=tables, privacy=privacy or {}, **changes)


def admitted(data):
    return admit(Study.from_data(data))


REFUSED = {
    "privacy.reveal: must be safe, answer or totals": pooled("SUM(x)", privacy={"reveal": "all"}),
    "must be a list of parties": pooled("SUM(x)", privacy={"trust": "north"}),
    "nort is not a party. Did you mean north?": pooled("SUM(x)", privacy={"trust": ["nort"]}),
    "add privacy: {trust: [north]}": joined(privacy={"reveal": "totals", "trust": []}),
    "south would both contribute": joined(privacy=TRUSTING, recipients=["north", "south"]),
    "shows single rows": joined(LISTING, privacy=TRUSTING),
    "apply LIMIT themselves": joined(f"{LISTING} LIMIT 3", privacy=TRUSTING | {"reveal": "answer"}),
    "apply ORDER BY l.x themselves": joined(f"{LISTING} ORDER BY x", privacy=TRUSTING | {"reveal": "answer"}),
    "no keys to count": joined("SELECT SUM(x * y) FROM l, r", max_rows=1, privacy={"min_group": 2}),
    "a power above 2": pooled("SUM(x), SUM(x * x), SUM(x * x * x)", privacy={"min_group": 3}),
    "powers of y": pooled("VARIANCE(x + y * y)", privacy={"min_group": 9, "reveal": "totals"}),
    "a power above 1": pooled("VARIANCE(x)", privacy={"min_group": 2, "reveal": "answer"}),
    "under epsilon the recipients open": pooled("MEDIAN(x)", privacy={"epsilon": 1, "reveal": "safe"}),
    "by a column of LEAST_SQUARES": pooled("g, LEAST_SQUARES(y, x)", "GROUP BY g ORDER BY fit_r2 LIMIT 1"),
    "cannot sort groups by a set": pooled("SET_UNION(x) AS xs", "GROUP BY g ORDER BY xs"),
    "more than 500 subsets": pooled(", ".join(f"SUM(x) FILTER (WHERE x * y > {n})" for n in range(40))),
    "would exchange more than 400": study(
        query="SELECT x / 10, COUNT(*), AVG(x), STDDEV(x) FROM t GROUP BY 1", privacy={}
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_study_that_cannot_keep_its_promise_is_refused(words):
    with pytest.raises(StudyError) as refusal:
        admitted(REFUSED[words])
    assert words in f"{refusal.value.message} {refusal.value.hint}"


@pytest.mark.parametrize("protocol", ["prefhe", "prio", "unlynx"])
@pytest.mark.parametrize(
    ("select", "rest", "words"),
    [
        ("g, SUM(x)", "GROUP BY g HAVING COUNT(*) > 5", "the groups that HAVING would drop"),
        ("g, SUM(x)", "GROUP BY g LIMIT 1", "the groups that LIMIT would drop"),
        ("MEDIAN(x)", "", "the whole histogram of x"),
        ("COUNT(DISTINCT x)", "", "every value of x that occurs"),
        ("MAX(x) > 2 AS high", "", "the totals behind the column high"),
        ("g, COUNT(*)", "GROUP BY g ORDER BY SUM(x)", "the totals behind ORDER BY"),
        ("SUM(x)", "GROUP BY g", "each group's value of g"),
    ],
)
def test_a_protocol_without_a_release_step_refuses_to_open_more_than_the_answer(protocol, select, rest, words):
    with pytest.raises(StudyError, match=f"{words}, which privacy.reveal: answer") as refusal:
        admitted(pooled(select, rest, {"reveal": "answer"}, protocol=protocol))
    assert "protocol: shares" in refusal.value.hint
    assert admitted(pooled(select, rest, {"reveal": "totals"}, protocol=protocol)).plan.policy is None


@pytest.mark.parametrize(
    "data",
    [
        joined(protocol="prefhe", privacy=TRUSTING),
        pooled("SUM(x)", protocol="prio", open={"window": "1 day"}, min_batch=3),
        pooled("SUM(x)", privacy={"reveal": "answer"}, protocol="unlynx", records=True),
    ],
)
def test_a_protocol_that_cannot_count_a_group_refuses_the_default(data):
    with pytest.raises(StudyError, match=r"privacy\.reveal") as refusal:
        admitted(data)
    assert "protocol: shares" in refusal.value.hint


@pytest.mark.parametrize("by_row", [False, True])
def test_a_party_with_a_small_group_does_not_contribute_where_the_servers_cannot_withhold_it(by_row):
    def contribute(rows, **changes):
        terms = admitted(pooled("g, COUNT(*), COUNT(x)", "GROUP BY g", protocol="prio", **changes))
        return prepare(terms.plan, "north", {"t": batches(terms.study, rows)}, by_row)

    with pytest.raises(DataError, match="only 1 or 2 rows in the group g = b, and"):
        contribute(grouped(a=[1] * 3, b=[2]))
    with pytest.raises(DataError, match=r"in the group g = a that meet the condition \(NOT \(x IS NOT NULL\)\)"):
        contribute(grouped(a=[1, 1, 1, None]))
    assert list(contribute(grouped(a=[1] * 3)).vector) == ([] if by_row else [3, 3, 0, 0, 0, 0])
    assert list(contribute(grouped(b=[2]), recipients=["north"]).vector) == ([] if by_row else [0, 0, 1, 1, 0, 0])


def test_the_gate_of_min_group_counts_the_keys_of_a_join_and_the_rows_between_two_sums():
    def answer(data, rows):
        terms = admitted(data | {"protocol": "prefhe"})
        return terms.plan.decode(totals(terms.study, terms.plan, rows)).rows

    data, customers = joined(privacy=TRUSTING | {"min_group": 3}), [{"id": key, "x": 7} for key in range(3)]
    for buyers, rows in (([0] * 5, ()), ([0, 1, 2, 2], ((28,),))):
        assert answer(data, {"north": customers, "south": [{"id": key, "y": 1} for key in buyers]}) == rows
    data = pooled("SUM(x), SUM(x + y)", privacy={"min_group": 3}, recipients=["analyst"])
    for missing, rows in ((0, ((3, 6),)), (2, ()), (3, ((6, 6),))):
        assert answer(data, {"north": [{"x": 1, "y": 1}] * 3, "south": [{"x": 1}] * missing, "west": []}) == rows


def test_tables_of_one_row_need_neither_thresholds_nor_trust():
    terms = admitted(joined("SELECT x > y FROM l, r", number=SMALL, max_rows=1, privacy={"trust": []}))
    assert (terms.plan.policy, notes(terms)) == (None, [])


@pytest.mark.parametrize(
    ("data", "sentence", "marks"),
    [
        (pooled("AVG(x)"), "can open only the answer, less its small groups", 0),
        (pooled("AVG(x)", protocol="prio"), "a party that has a small group does not contribute", 0),
        (pooled("AVG(x)", privacy={"epsilon": 1}), "every total behind the answer, with noise", 0),
        (
            pooled("AVG(x)", privacy={"reveal": "answer"}),
            "Weaker than the default: the recipients can open the answer",
            1,
        ),
        (joined(privacy=TRUSTING | {"reveal": "totals"}), "Weaker than the default: the recipients can open every", 2),
    ],
)
def test_explain_says_what_is_opened_and_marks_what_is_weaker(data, sentence, marks):
    sections = explain(admitted(data)).sections
    assert sum(sentence in line for line in sections["The study totals"]) == 1
    assert sum(line.startswith("Weaker") for line in sections.get("Warnings", ())) == marks


def test_explain_lists_the_totals_behind_a_mean_and_no_others():
    data = pooled("g, AVG(x), MEDIAN(y), SUM(y) > 3", "GROUP BY g HAVING SUM(x * y) > 0")
    _, behind, *_ = explain(admitted(data)).sections["What the recipients learn"]
    assert behind.split("\n* ")[1:] == ["the sum of x", "the number of rows that have a value of x"]


@pytest.mark.parametrize(
    ("data", "signed"),
    [
        (pooled("SUM(x)"), {"reveal": "safe"}),
        (pooled("SUM(x)", privacy={"reveal": "totals"}), None),
        (pooled("SUM(x)", privacy={"epsilon": 1}), {"epsilon": "1"}),
        (pooled("SUM(x)", privacy={"reveal": "totals", "min_group": 3}), {"reveal": "totals", "min_group": 3}),
        (joined(privacy=TRUSTING | {"reveal": "totals"}), None),
        (joined(privacy=TRUSTING), TRUSTING | {"reveal": "safe"}),
    ],
)
def test_a_signed_study_means_what_was_proposed_and_omits_only_what_the_first_release_implies(data, signed):
    proposed = Study.from_data(data)
    text = defaults.to_sign(proposed, PROTOCOLS["shares"])
    assert text.get("privacy") == signed
    loaded = defaults.as_signed(text, PROTOCOLS["shares"])
    assert admit(loaded).digest == admit(proposed).digest
    assert (loaded.reveal, loaded.privacy.get("trust")) == (proposed.reveal, proposed.privacy.get("trust"))


def test_a_min_group_that_the_first_release_signed_keeps_its_meaning_and_a_repeat_of_it_does_not():
    loaded = defaults.as_signed(joined(protocol="prefhe") | {"privacy": {"min_group": 5}}, PROTOCOLS["prefhe"])
    assert "one key that repeats may make up a group" in " ".join(str(explain(admit(loaded))).split())
    assert "5 distinct keys" in " ".join(str(explain(admit(loaded.changed({"name": "again"})))).split())
