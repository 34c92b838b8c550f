"""A policy over the columns of a small hospital table, and the studies that are put to it."""

import csv
from random import Random

OWNERS = ("north", "south", "west")
COLUMNS = {
    "age": {"type": "integer", "min": 0, "max": 120},
    "arm": {"type": "category", "values": ["placebo", "drug"]},
    "cost": {"type": "integer", "min": 0, "max": 1000},
    "salary": {"type": "integer", "min": 0, "max": 500},
    "email": {"type": "key"},
}
USES = {"age": ["filter", "aggregate"], "arm": ["group"], "cost": ["aggregate"], "email": ["join"]}
"""The policy does not offer salary at all."""

LISTED = "SELECT arm, COUNT(*), SUM(cost) FROM patients GROUP BY arm"
MODEL = {"type": "glm", "family": "gaussian", "outcome": "cost", "predictors": ["arm", "age"]}


def dataset(data="patients.csv", uses=USES, **rules):
    columns = {name: COLUMNS[name] | {"use": own} for name, own in uses.items()}
    people = {"proposers": ["analyst"], "recipients": ["analyst"], "parties": list(OWNERS)}
    return {
        "data": str(data),
        "max_rows": 100,
        "columns": columns,
        "servers": ["keyserver", "evaluator"],
        **people,
        **rules,
    }


def policy(data="patients.csv", uses=USES, **rules):
    return {"datasets": {"patients": dataset(data, uses, **rules)}}


def asking(query=None, columns=USES, **changes):
    declared = {name: COLUMNS.get(name) for name in columns} | changes.pop("declared", {})
    tables = {"patients": {"max_rows": 100, "columns": declared, **changes.pop("table", {})}}
    study = {"name": "question", "parties": list(OWNERS), "recipients": ["analyst"], "tables": tables}
    return study | ({"query": query} if query else {}) | changes


def patients(owner, count=40):
    draw = Random(owner)
    return [
        {
            "age": draw.randrange(20, 90),
            "arm": draw.choice(["placebo", "drug"]),
            "cost": draw.randrange(1000),
            "salary": draw.randrange(500),
            "email": f"{owner}{at}@example.org",
        }
        for at in range(count)
    ]


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def listed_answer(tables):
    rows = [row for own in tables for row in own]
    groups = {arm: [row["cost"] for row in rows if row["arm"] == arm] for arm in ("drug", "placebo")}
    return [(arm, len(costs), sum(costs)) for arm, costs in groups.items()]
