"""A logistic fit over three parties' files on a running stack, beside pandas and statsmodels on the same files."""

import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import duckdb

from bench.measure import largest_server, medians
from bench.studies.pooled import PARTIES, contribute
from cipherpool._internal.local.stack import Stack, every_server
from harness.report import report, target, verdict

ROWS = 1_000_000
PREDICTORS = [f"x{at}" for at in range(10)]
MOST_MEGABYTES = 1000

STUDY = {
    "name": "bench",
    "parties": PARTIES,
    "tables": {
        "t": {
            "columns": {
                "y": {"type": "integer", "min": 0, "max": 1},
                **{name: {"type": "decimal", "places": 2, "min": 0, "max": 100} for name in PREDICTORS},
            }
        }
    },
    "analyses": {"fit": {"type": "glm", "family": "binomial", "outcome": "y", "predictors": PREDICTORS}},
}


def write_files(folder: Path) -> list[str]:
    paths = [str(folder / f"{party}.csv") for party in PARTIES]
    linear = " + ".join(f"({name} - 50) * {(at - 4.5) / 400}" for at, name in enumerate(PREDICTORS))
    duckdb.sql("SET enable_progress_bar = false")
    for seed, path in enumerate(paths):
        values = (f"(hash(concat(i, '{x}', {seed})) % 10000)::DECIMAL(12, 0) * 0.01 AS {x}" for x in PREDICTORS)
        chance = f"hash(concat(i, 'y', {seed})) % 1000000 / 1000000"
        outcome = f"({chance} < 1 / (1 + exp(1 - ({linear}))))::INTEGER AS y"
        duckdb.sql(f"SELECT {', '.join(values)}, {outcome} FROM range({ROWS}) AS t(i)").write_csv(path)
    return paths


def in_the_clear(paths: list[str], model: str) -> list[tuple[float, float]]:
    """Runs in a process of its own, and returns each estimate with its standard error."""
    import pandas
    import statsmodels.api as sm

    rows = pandas.concat(map(pandas.read_csv, paths), ignore_index=True)
    given = rows["y"], sm.add_constant(rows[PREDICTORS])
    fit = sm.Logit(*given).fit(disp=False) if model == "Logit" else sm.GLM(*given, sm.families.Binomial()).fit()
    return list(zip(fit.params, fit.bse, strict=True))


def main() -> None:
    found: dict[str, Any] = {}
    with (
        tempfile.TemporaryDirectory() as name,
        Stack(Path(name), every_server()) as stack,
        ProcessPoolExecutor(len(PARTIES), get_context("spawn")) as parties,
        ProcessPoolExecutor(1, get_context("spawn")) as peer,
    ):
        stack.connect()
        clients, paths = list(stack.enrol(PARTIES).values()), write_files(Path(name))

        def ours() -> None:
            study_id = clients[0].propose(STUDY)
            for client in clients:
                client.approve(study_id)
            homes = [client.home.path for client in clients]
            memory = max(parties.map(contribute, homes, [study_id] * len(homes), paths))
            found["ours"] = [row[1:3] for row in clients[0].result(study_id).rows], memory

        def theirs(model: str) -> None:
            found[model] = peer.submit(in_the_clear, paths, model).result()

        models = ("Logit", "GLM")
        seconds, *plain = medians(ours, *(partial(theirs, model) for model in models), rounds=3)
        largest = max(found["ours"][1], largest_server(stack))
    for got, wanted in zip(found["ours"][0], found["Logit"], strict=True):
        assert all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(got, wanted, strict=True))
    report(
        "models",
        ("Peer", "Cipherpool", "The peer", "Ratio", "Target", "Our largest process", "Target"),
        [
            (
                *(f"pandas and `{model}`", f"{seconds:.1f} s", f"{own:.1f} s", *verdict(seconds / own, 1)),
                *(f"{largest:.0f} MB", target(largest, MOST_MEGABYTES, unit="MB")),
            )
            for model, own in zip(models, plain, strict=True)
        ],
    )
