"""Models against statsmodels on the pooled plain rows, and the fits that must fail."""

from random import Random

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from cipherpool_core.errors import DataError
from cipherpool_core.plan.fit.likelihood import products
from support.trials import LOGISTIC, SURVIVAL, changed, fitted, frame, patients, played, pooled

PREDICTORS = ["arm", "age", "grade", "bmi", "smoker"]
TERMS = ["arm=drug", "age", "grade=mid", "grade=high", "bmi", "smoker"]
MODELS = {
    "gaussian": {"type": "glm", "family": "gaussian", "outcome": "visits", "predictors": PREDICTORS},
    "binomial": LOGISTIC | {"predictors": PREDICTORS},
    "poisson": {"type": "glm", "family": "poisson", "outcome": "visits", "predictors": PREDICTORS},
    "rates": {"type": "glm", "family": "poisson", "outcome": "event", "exposure": "bmi", "predictors": PREDICTORS},
    "cox": {"type": "cox", **SURVIVAL, "predictors": PREDICTORS},
}
WIDEST = {"type": "integer", "min": -(2**63) + 1, "max": 2**63 - 1}


def reference(name, tables):
    used = [*PREDICTORS, *(MODELS[name][key] for key in ("outcome", "time", "event") if key in MODELS[name])]
    rows = pooled(tables).dropna(subset=used)
    levels = {term: rows[term.split("=")[0]] == term.split("=")[1] for term in TERMS if "=" in term}
    design = pd.DataFrame({term: levels[term] if term in levels else rows[term] for term in TERMS}).astype(float)
    if name == "cox":
        return sm.PHReg(rows.days, design, rows.event, strata=rows.party, ties="efron").fit(), len(rows)
    given = rows[MODELS[name]["outcome"]], sm.add_constant(design)
    if name == "gaussian":
        return sm.OLS(*given).fit(), len(rows)
    family = sm.families.Binomial() if name == "binomial" else sm.families.Poisson()
    return sm.GLM(*given, family, exposure=rows.bmi if name == "rates" else None).fit(tol=1e-14), len(rows)


def check(findings, name, tables):
    got, (wanted, rows) = frame(findings), reference(name, tables)
    assert list(got.term) == ["intercept"] * (name != "cox") + TERMS
    columns = (wanted.params, wanted.bse, wanted.tvalues, wanted.pvalues, wanted.conf_int())
    np.testing.assert_allclose(got.iloc[:, 1:7], np.column_stack(columns), rtol=1e-6, atol=1e-12)
    if name != "gaussian":
        np.testing.assert_allclose(got.iloc[:, 7:], np.exp(np.column_stack([wanted.params, wanted.conf_int()])), 1e-6)
    assert f"rests on {rows} rows" in findings.notes[0]
    return rows


def hard_case(seed):
    """It has ties and NULLs, and every other one has a site with no events, or with no rows."""
    tables = patients(seed, (70, 0 if seed % 4 == 3 else 40, 90), nulls=0.03)
    return tables | changed({"south": tables["south"]}, event=lambda row: 0) if seed % 4 == 1 else tables


@pytest.mark.parametrize("name", MODELS)
def test_random_fits_agree_with_statsmodels(name):
    for seed in range(4):
        check(fitted(MODELS[name], hard_case(seed)), name, hard_case(seed))


@pytest.mark.parametrize("by", ["arm", "grade"])
def test_random_log_rank_tests_agree_with_statsmodels(by):
    for seed in range(4):
        rows = pooled(hard_case(seed)).dropna(subset=[by, "days", "event"])
        wanted = sm.duration.survdiff(rows.days, rows.event, rows[by], strata=rows.party)
        ((statistic, df, p_value),) = frame(fitted({"type": "log_rank", **SURVIVAL, "by": by}, hard_case(seed))).values
        assert (statistic, p_value, df) == pytest.approx((*wanted, rows[by].nunique() - 1), rel=1e-6)


def test_models_that_need_different_numbers_of_rounds_share_them():
    tables = changed(patients(5, (120, 90, 100)), bmi=lambda row: row["bmi"] if row["age"] % 9 else None)
    found = played({name: MODELS[name] for name in ("gaussian", "binomial", "cox")}, tables)
    for name, findings in found.items():
        assert f"{310 - check(findings, name, tables)} rows are left out for a missing value." in findings.notes


@pytest.mark.parametrize("name", MODELS)
def test_badly_scaled_predictors_give_the_same_fit(name):
    tables, tiny = patients(1), {"type": "decimal", "places": 18, "min": -9, "max": 9}
    moved = changed(tables, far=lambda row: 2**62 + row["age"], tiny=lambda row: row["bmi"] / 10**15)
    scaled = MODELS[name] | {"predictors": ["arm", "far * 1000", "grade", "tiny", "smoker"]}
    got, plain = frame(fitted(scaled, moved, {"far": WIDEST, "tiny": tiny}))[-6:], reference(name, tables)[0]
    units = np.array([1, 1e-3, 1, 1, 1e15, 1])
    np.testing.assert_allclose(got.estimate, np.array(plain.params)[-6:] * units, rtol=1e-6)
    np.testing.assert_allclose(got.std_error, np.array(plain.bse)[-6:] * units, rtol=1e-6)


def test_a_step_that_goes_too_far_is_taken_back():
    """From the common rate, Newton's first step for a rare level of a far higher rate would overflow."""
    tables = changed(patients(2, (300, 300, 300)), smoker=lambda row: False)
    tables["west"] += [row | {"smoker": True, "visits": 900_000 + at} for at, row in enumerate(tables["west"][:3])]
    rows = pooled(tables)
    means = rows.groupby("smoker").visits.mean()
    got = frame(fitted(MODELS["poisson"] | {"predictors": ["smoker"]}, tables))
    assert list(got.rate_ratio) == pytest.approx([means[0], means[1] / means[0]], rel=1e-9)


@pytest.mark.parametrize("name", ["binomial", "poisson", "cox"])
def test_a_site_that_is_unlike_the_others_does_not_decline_a_sound_fit(name):
    tables = patients(6, (400, 25, 12))
    tables |= changed({"south": tables["south"]}, event=lambda row: 1, visits=lambda row: 50 * row["visits"])
    tables |= changed({"west": tables["west"]}, age=lambda row: 115 - row["age"])
    check(fitted(MODELS[name], tables), name, tables)


def test_an_outlier_is_not_taken_for_separation():
    tables = changed(patients(3), far=lambda row: row["age"])
    tables["north"][0] |= {"far": 10**7, "event": 1}
    rest = pooled(tables)[1:]  # The outlier is fitted perfectly, and so has no weight.
    wanted = sm.Logit(rest.event, sm.add_constant(rest.far)).fit(disp=False)
    got = frame(fitted(LOGISTIC | {"predictors": ["far"]}, tables, {"far": WIDEST}))
    np.testing.assert_allclose(got[["estimate", "std_error"]], np.column_stack([wanted.params, wanted.bse]), 1e-6)


def test_sums_of_products_are_exact():
    random = Random(0)
    columns = [[random.randrange(-(2**bits), 2**bits) for _ in range(17_000)] for bits in (1, 19, 38, 62, 100)]
    columns.append([-(2**19)] * 17_000)
    wanted = [sum(x * y for x, y in zip(a, b, strict=True)) for at, a in enumerate(columns) for b in columns[at:]]
    assert products([np.array(x, np.int64 if max(x) < 2**63 else object) for x in columns]) == wanted


COX, POISSON, GAUSSIAN = MODELS["cox"], MODELS["poisson"], MODELS["gaussian"]
NONE_IF_LOW = {"event": lambda row: row["event"] * (row["grade"] != "low")}
FAILURES = [
    ("separation at age", MODELS["binomial"], {"event": lambda row: int(row["age"] > 60)}),
    ("separation at age", LOGISTIC, {"event": lambda row: row["event"] if row["age"] == 60 else int(row["age"] > 60)}),
    ("separation at grade=low", MODELS["binomial"], NONE_IF_LOW),
    ("separation at smoker=1", MODELS["binomial"], {"event": lambda row: max(row["event"], row["smoker"])}),
    ("separation at grade=low", COX, NONE_IF_LOW),
    ("separation at age", COX, {"age": lambda row: 100 - row["days"]}),
    ("separation at grade=mid", POISSON, {"visits": lambda row: row["visits"] * (row["grade"] != "mid")}),
    ("separation at age", POISSON, {"age": lambda row: 0 if row["visits"] else row["age"]}),
    ("singular at bmi", GAUSSIAN, {"bmi": lambda row: 10 + (row["arm"] == "drug")}),
    ("singular at grade=high", POISSON, {"grade": lambda row: "mid" if row["grade"] == "high" else row["grade"]}),
    ("singular at age", LOGISTIC, {"age": lambda row: 50}),
    ("singular at party=south and party=west", COX | {"predictors": ["age", "party"]}, {}),
    ("singular", {"type": "log_rank", **SURVIVAL, "by": "party"}, {}),
    ("no events: event is 0", LOGISTIC, {"event": lambda row: 0}),
    ("no events: event is 0", COX, {"event": lambda row: 0}),
    ("no events: visits is 0", POISSON, {"visits": lambda row: 0}),
    ("only events", LOGISTIC, {"event": lambda row: 1}),
    ("No row meets", LOGISTIC | {"where": "age > 100"}, {}),
    ("give visits exactly", GAUSSIAN, {"visits": lambda row: 3 * row["age"]}),
]


@pytest.mark.parametrize(("words", "analysis", "formulas"), FAILURES)
def test_a_fit_that_is_not_sound_has_no_table_and_names_its_cause(words, analysis, formulas):
    found = fitted(analysis, changed(patients(4), **formulas))
    assert found.answer is None
    assert words in found.problem


def test_a_fit_that_runs_out_of_rounds_says_so():
    found = played({"fit": LOGISTIC}, patients(4), max_rounds=3)["fit"]
    assert found.answer is None
    assert "no convergence after 3 rounds: " in found.problem


@pytest.mark.parametrize(
    ("analysis", "words"),
    [(COX | {"time": "days - 1"}, "where days - 1 is negative"), (POISSON | {"exposure": "days"}, "zero or negative")],
)
def test_a_time_that_cannot_be_one_is_refused_on_the_partys_machine(analysis, words):
    with pytest.raises(DataError, match=words):
        fitted(analysis, patients(4))
