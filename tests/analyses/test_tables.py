"""Baseline tables and survival curves, against pandas, SciPy and statsmodels."""

import itertools
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

from support.trials import ANSWER, PARTIES, SURVIVAL, changed, frame, patients, played, pooled

CURVES = {"type": "kaplan_meier", **SURVIVAL, "by": "arm", "every": 3}


@pytest.mark.parametrize("by", ["arm", "grade"])
def test_a_summary_agrees_with_pandas(by):
    tables, other = patients(6, nulls=0.05), "grade" if by == "arm" else "smoker"
    summary = {"type": "summary", "by": by, "columns": ["age", "bmi", other], "where": "days > 1"}
    found = played({"s": summary}, tables, privacy=ANSWER)["s"]
    got, rows = frame(found), pooled(tables).query("days > 1")
    assert f"{rows[by].isna().sum()} rows are left out for a missing value." in found.notes
    groups = {
        level: rows[rows[by] == level] for level in {"arm": ["placebo", "drug"], "grade": ["low", "mid", "high"]}[by]
    }
    assert got[got.variable == "rows"][[by, "n"]].values.tolist() == [[k, len(x)] for k, x in groups.items()]
    for name in ("age", "bmi"):
        own = [x[name].dropna() for x in groups.values()]
        test = stats.ttest_ind(*own, equal_var=False) if by == "arm" else anova_oneway(own, use_var="unequal")
        wanted = [
            [len(x), x.mean(), x.std(), *x.quantile([0.25, 0.5, 0.75]), len(group) - len(x), test.pvalue]
            for x, group in zip(own, groups.values(), strict=True)
        ]
        columns = ["n", "mean", "sd", "q1", "median", "q3", "missing", "p_value"]
        np.testing.assert_allclose(got[got.variable == name][columns], wanted, rtol=1e-9)
    levels = ["low", "mid", "high"] if other == "grade" else [False, True]
    counts = np.array([[(x[other] == level).sum() for x in groups.values()] for level in levels])
    own = got[got.variable == other]
    assert list(own.level.unique()) == [str(level).lower() for level in levels]
    assert list(own.n) == list(counts.flat)
    assert list(own.percent) == pytest.approx(list((100 * counts / counts.sum(axis=0)).flat))
    assert list(own.missing) == [x[other].isna().sum() for x in groups.values()] * len(levels)
    assert own.p_value.iloc[0] == pytest.approx(stats.chi2_contingency(counts, correction=False).pvalue)


@pytest.mark.lengthy
def test_a_sparse_table_gets_fishers_test_and_a_wide_column_its_quartiles():
    tables = changed(patients(7, (5, 4, 3)), cost=lambda row: Fraction(row["age"] ** 4, 100))
    cost = {"cost": {"type": "decimal", "places": 2, "min": 0, "max": 10**6}}
    summary = {"type": "summary", "by": "arm", "columns": ["smoker", "cost"]}
    got, rows = frame(played({"s": summary}, tables, cost, privacy=ANSWER)["s"]), pooled(tables)
    exact = stats.fisher_exact(rows.groupby(["arm", "smoker"]).size().unstack(fill_value=0))
    assert got[got.variable == "smoker"][["test", "p_value"]].values[0].tolist() == [
        "Fisher's exact",
        pytest.approx(exact.pvalue),
    ]
    wanted = rows.groupby("arm").cost.quantile([0.25, 0.5, 0.75]).unstack().loc[["placebo", "drug"]]
    np.testing.assert_allclose(got[got.variable == "cost"][["q1", "median", "q3"]], wanted)


def check_curve(got, rows, times):
    """`times` are the rows' own, rounded up."""
    wanted = sm.SurvfuncRight(times, rows.event)
    columns = (wanted.surv_times, wanted.n_risk, wanted.n_events, wanted.surv_prob, wanted.surv_prob_se)
    np.testing.assert_allclose(got[["time", "at_risk", "events", "survival", "std_error"]], np.column_stack(columns))
    estimate = stats.ecdf(stats.CensoredData.right_censored(times, rows.event == 0)).sf
    inner = got[got.survival > 0]
    for column, end in zip(("conf_low", "conf_high"), estimate.confidence_interval(method="log-log"), strict=True):
        np.testing.assert_allclose(inner[column], end.evaluate(inner.time))


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
def test_curves_agree_with_statsmodels():
    tables = patients(8, nulls=0.04)
    found, rows = (
        played({"km": CURVES}, tables, privacy=ANSWER)["km"],
        pooled(tables).dropna(subset=["arm", "days", "event"]),
    )
    assert list(frame(found).arm.unique()) == ["placebo", "drug"]
    for arm, own in rows.groupby("arm"):
        check_curve(frame(found).query(f"arm == '{arm}'"), own, times := np.ceil(own.days / 3) * 3)
        at_risk = [(arm, time, (times >= time).sum()) for time in sorted(set(times))]
        assert [row for row in found.at_risk.rows if row[0] == arm] == at_risk


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
@pytest.mark.parametrize("recipients", [PARTIES, ["north"]])
def test_safe_curves_merge_times_until_no_step_is_small(recipients):
    tables = patients(9)
    tables["north"] += [
        row | {"days": 40, "event": 0} for row in tables["north"][:20]
    ]  # The last rows are one party's.
    found = played({"km": CURVES | {"every": 1}}, tables, recipients=recipients)["km"]
    assert "times are merged" in found.notes[-1]
    for arm, own in pooled(tables).groupby("arm"):
        ends = np.array([time for group, time, _ in found.at_risk.rows if group == arm])
        assert 3 < len(ends) < own.days.nunique()
        check_curve(frame(found).query(f"arm == '{arm}'"), own, times := ends[np.searchsorted(ends, own.days)])
        for viewer in recipients:
            others = own.party != viewer
            assert min(Counter(zip(times[others], own.event[others], strict=True)).values()) >= 3


def test_a_curve_with_two_events_is_withheld_and_the_other_is_shown():
    events = itertools.count()
    tables = changed(patients(9), event=lambda row: row["event"] if row["arm"] == "drug" else int(next(events) < 2))
    found = played({"km": CURVES}, tables)["km"]
    assert {row[0] for row in (*found.answer.rows, *found.at_risk.rows)} == {"drug"}
