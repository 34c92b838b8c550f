"""Synthetic trials, and their analyses: played with real keys, or for a model also with no protocol at all."""

import math
from fractions import Fraction
from random import Random

import pandas as pd

from cipherpool_core.plan.analyses.items import compile_analyses
from cipherpool_core.plan.decode import models
from cipherpool_core.plan.decode.findings import Opened
from cipherpool_core.plan.fit import newton
from cipherpool_core.study import Study
from plan.pooling import prepared
from support.play import Play

PARTIES = ["north", "south", "west"]
COLUMNS = {
    "arm": {"type": "category", "values": ["placebo", "drug"]},
    "grade": {"type": "category", "values": ["low", "mid", "high"]},
    "age": {"type": "integer", "min": 0, "max": 120},
    "bmi": {"type": "decimal", "places": 1, "min": 10, "max": 60},
    "smoker": {"type": "boolean"},
    "visits": {"type": "integer", "min": 0, "max": 10**6},
    "days": {"type": "integer", "min": 0, "max": 40},
    "event": {"type": "integer", "min": 0, "max": 1},
}
ANSWER = {"reveal": "answer"}
LOGISTIC = {"type": "glm", "family": "binomial", "outcome": "event", "predictors": ["arm", "age"]}
SURVIVAL = {"time": "days", "event": "event"}


def trial(analyses, columns=None, **changes):
    tables = {"t": {"max_rows": 5000, "columns": COLUMNS | (columns or {})}}
    return {"name": "trial", "parties": PARTIES, "tables": tables, "analyses": analyses, **changes}


def patients(seed, sizes=(60, 45, 70), nulls=0.0):
    random = Random(seed)

    def patient():
        row = {"arm": random.choice(["placebo", "drug"]), "grade": random.choice(["low", "mid", "high"])}
        row |= {"age": random.randint(30, 85), "bmi": Fraction(random.randint(180, 400), 10)}
        risk = math.exp(0.03 * (row["age"] - 60) - 0.5 * (row["arm"] == "drug") + 0.4 * (row["grade"] == "high"))
        ends, leaves = random.expovariate(risk / 20), random.uniform(1, 40)
        row |= {"days": int(min(ends, leaves)), "event": int(ends < leaves), "smoker": random.random() < 0.4}
        row["visits"] = int(random.expovariate(1 / (4 * risk)))
        return {name: None if random.random() < nulls else value for name, value in row.items()}

    return {party: [patient() for _ in range(size)] for party, size in zip(PARTIES, sizes, strict=True)}


def changed(tables, **formulas):
    return {p: [row | {k: f(row) for k, f in formulas.items()} for row in rows] for p, rows in tables.items()}


def pooled(tables):
    frame = pd.DataFrame([row | {"party": party} for party, rows in tables.items() for row in rows])
    return frame.astype({name: float for name in frame if name not in ("arm", "grade", "party")})


def played(analyses, tables, columns=None, **changes):
    return Play(trial(analyses, columns, **changes)).analyse(tables)


def fitted(analysis, tables, columns=None, most_rounds=40):
    """The findings of one model, whose parties' sums are simply added up."""
    study = Study.from_data(trial({"fit": analysis}, columns))
    (item,) = (analyses := compile_analyses(study)).items
    own = [prepared(study, analyses, party, rows).analysed.likelihoods[0] for party, rows in tables.items()]
    state = None
    while not isinstance(state, newton.Fit):
        parts = [x.at(state) if state else x.moments() for x in own]
        sums = (
            [2**500] * newton.entries(item.work, state) if None in parts else list(map(sum, zip(*parts, strict=True)))
        )
        state = newton.after(item.work, state, sums, most_rounds)
    return models.findings_of(item.work, state, Opened(item, None, 0, state))


def frame(findings):
    assert findings.answer, findings.problem
    rows = [[float(x) if isinstance(x, Fraction) else x for x in row] for row in findings.answer.rows]
    return pd.DataFrame(rows, columns=findings.answer.columns)
