"""The code in docs/architecture.md, run as it is written."""

import re
import textwrap
from pathlib import Path

import pytest

from cipherpool_core.errors import StudyError
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.expr import aggregates
from cipherpool_core.plan.sql import syntax
from cipherpool_core.protocols import PROTOCOLS
from cipherpool_core.study import Study
from plan.pooling import totals
from support import ROWS, study
from support.play import Play

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
TABLES = {party: [{"g": g, "x": x} for g, x in rows] for party, rows in ROWS.items()}


def run_recipe(heading, names):
    section = PAGE.read_text().partition(f"## {heading}\n")[2]
    exec(textwrap.dedent(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]), names)
    return names


def test_an_aggregate_is_one_formula(monkeypatch):
    names = run_recipe("Adding an aggregate", vars(aggregates) | {"AGGREGATES": {}})
    monkeypatch.setitem(aggregates.AGGREGATES, "RMS", names["AGGREGATES"]["RMS"])
    monkeypatch.setattr(syntax, "_FUNCTIONS", [*syntax._FUNCTIONS, "RMS"])  # It is made from that table, on import.
    asked = Study.from_data(study(query="SELECT RMS(x) AS rms FROM t WHERE g = 'a'"))
    plan = compile_plan(asked)
    ((rms,),) = plan.decode(totals(asked, plan, TABLES)).rows
    assert float(rms) == pytest.approx(((7001**2 + 900**2) / 2) ** 0.5)


def test_a_protocol_is_one_entry_in_the_registry(monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "broker", run_recipe("Adding a protocol", {"__name__": __name__})["BROKER"])
    play = Play(study(protocol="broker", query="SELECT COUNT(*) AS n, AVG(x) AS mean FROM t"))
    assert "each party's totals" in str(explain(play.scope))
    assert list(play.answer(TABLES).rows) == [(6, pytest.approx(563_429 / 5))]
    with pytest.raises(StudyError, match="only adds"):
        Play(study(protocol="broker", query="SELECT BOOL_OR(x > 0) AS some_x FROM t"))
