"""The recipes of docs/architecture.md, followed as they are written."""

import re
import textwrap
from dataclasses import dataclass, fields, replace
from pathlib import Path

import pytest

from cipherpool_core.errors import StudyError
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.expr import aggregates
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.sql import syntax
from cipherpool_core.protocols import QUERY_PROTOCOLS
from cipherpool_core.registry import PROTOCOLS, admit
from cipherpool_core.study import Study
from plan.pooling import totals
from support import ROWS, study
from support.broker import BROKER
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
    monkeypatch.setitem(PROTOCOLS, "broker", BROKER)
    play = Play(study(protocol="broker", query="SELECT COUNT(*) AS n, AVG(x) AS mean FROM t"))
    assert "each party's totals" in str(explain(play.scope))
    assert list(play.answer(TABLES).rows) == [(6, pytest.approx(563_429 / 5))]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"query": "SELECT BOOL_OR(x > 0) FROM t"}, "broker cannot answer a query whose plan has: zero_test"),
        ({"query": "SELECT ARG_MAX(party, x) FROM t"}, "broker only adds, and so cannot answer ARG_MAX"),
        ({"privacy": {"epsilon": 1}}, "privacy.epsilon: broker cannot enforce this"),
        ({"privacy": {"min_group": 2}}, "privacy.min_group: broker cannot enforce this"),
    ],
)
def test_a_protocol_takes_only_the_features_that_it_lists(monkeypatch, changes, words):
    monkeypatch.setitem(PROTOCOLS, "broker", BROKER)
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(study(protocol="broker", **changes)))


@pytest.mark.parametrize("protocol", QUERY_PROTOCOLS, ids=lambda protocol: protocol.name)
def test_a_field_that_plans_gain_is_refused_until_a_protocol_lists_it(monkeypatch, protocol):
    @dataclass(frozen=True)
    class Later(Plan):
        rollup: bool = False

    def planner(asked):
        plan = compile_plan(asked)
        return Later(**{field.name: getattr(plan, field.name) for field in fields(plan)}, rollup=True)

    monkeypatch.setitem(PROTOCOLS, protocol.name, replace(protocol, subject=replace(protocol.subject, planner=planner)))
    with pytest.raises(StudyError, match="whose plan has: rollup"):
        admit(Study.from_data(study(protocol=protocol.name)))
