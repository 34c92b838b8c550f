"""Serialises a plan. A signed study stores these bytes, so that a later release can read the plan without a planner.

The stored format is a JSON list of parts, each after those that it refers to, and the last is the plan. A part is its
tag and its fields by name, less those that have their default. So a new field needs a default that means what plans
meant without it, and a tag or a field that has been stored keeps its name.
"""

import dataclasses
import itertools
import json
from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from typing import Any

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.expr.windows import Ordering
from cipherpool_core.plan.lower.polynomial import Atom, Polynomial
from cipherpool_core.plan.lower.pooling import Span
from cipherpool_core.plan.lower.wires import KeyFlag, KeyMax, TableFlag, Wire
from cipherpool_core.plan.model.analyses import Analyses, Census, Check, Clause, Curve, Item, Model, Side, Variable
from cipherpool_core.plan.model.budget import Budget
from cipherpool_core.plan.model.circuit import Bins, Circuit, Entry, Moments, Sample
from cipherpool_core.plan.model.extrema import Extremum
from cipherpool_core.plan.model.groups import Key
from cipherpool_core.plan.model.join import Join, Source
from cipherpool_core.plan.model.labels import Labels
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import Policy, Threshold
from cipherpool_core.plan.model.program import Node, Output, Overlap, Program
from cipherpool_core.plan.model.ranked import Ranked
from cipherpool_core.plan.model.tally import Tally
from cipherpool_core.plan.model.views import Defined, Extended, Filtered, Grouped, Paired, Scan
from cipherpool_core.study import Table

_PARTS: dict[str, type[Any]] = {
    "plan": Plan,
    "expression": Expr,
    "key": Key,
    "ordering": Ordering,
    "budget": Budget,
    "sums": Sums,
    "tally": Tally,
    "contest": Extremum,
    "join": Join,
    "source": Source,
    "circuit": Circuit,
    "moments": Moments,
    "bins": Bins,
    "entry": Entry,
    "bounds": Bounds,
    "program": Program,
    "node": Node,
    "output": Output,
    "overlap": Overlap,
    "span": Span,
    "wire": Wire,
    "polynomial": Polynomial,
    "atom": Atom,
    "flag": KeyFlag,
    "policy": Policy,
    "threshold": Threshold,
    "best": KeyMax,
    "witness": TableFlag,
    "ranked": Ranked,
    "sample": Sample,
    "labels": Labels,
    "scan": Scan,
    "filtered": Filtered,
    "extended": Extended,
    "grouped": Grouped,
    "paired": Paired,
    "defined": Defined,
    "analyses": Analyses,
    "item": Item,
    "model": Model,
    "curve": Curve,
    "variable": Variable,
    "check": Check,
    "clause": Clause,
    "census": Census,
    "side": Side,
}
_TAGS = {form: tag for tag, form in _PARTS.items()}
_MAX_SLOTS, _MAX_ENTRIES = 2_000_000, 1_000_000_000
_LONG_RUN = 16
"""A run of at least this many integers is stored as its differences, which compress far better."""


@cache
def _defaults(form: type[Any]) -> dict[str, object]:
    if dataclasses.is_dataclass(form):
        return {field.name: field.default for field in dataclasses.fields(form)}
    return {name: form._field_defaults.get(name, dataclasses.MISSING) for name in form._fields}


class _Writer:
    def __init__(self) -> None:
        self.parts: dict[str, int] = {}
        self._numbers: dict[int, int] = {}

    def value(self, value: object) -> object:
        if type(value) in _TAGS:
            return {"part": self._part(value)}
        if isinstance(value, tuple):
            run = list(itertools.takewhile(lambda item: type(item) is int, value))
            if len(run) < _LONG_RUN:
                return list(map(self.value, value))
            return {"run": [[b - a for a, b in itertools.pairwise([0, *run])], self.value(value[len(run) :])]}
        if isinstance(value, Fraction):
            return {"ratio": value.as_integer_ratio()}
        return {"map": value} if isinstance(value, dict) else value

    def _part(self, part: Any) -> int:
        """Equal parts get one number, so the text does not depend on which objects the planner happened to share."""
        if id(part) not in self._numbers:
            for node in part.nodes if isinstance(part, Program) else ():  # In order, or the recursion would be deep.
                self._part(node)
            given = (
                (name, getattr(part, name), default) for name, default in sorted(_defaults(part.__class__).items())
            )
            fields = {name: self.value(value) for name, value, default in given if value != default}
            if isinstance(part, Source):  # The study has the declaration, so the text only names it.
                fields["declared"] = {"table": part.table}
            text = json.dumps([_TAGS[type(part)], fields], separators=(",", ":"))
            self._numbers[id(part)] = self.parts.setdefault(text, len(self.parts))
        return self._numbers[id(part)]


def dump(plan: Plan | Analyses) -> bytes:
    writer = _Writer()
    writer.value(plan)
    return f"[{','.join(writer.parts)}]".encode()


def load(text: bytes, tables: Mapping[str, Table]) -> Plan | Analyses:
    """Reads a plan. Builds only the classes in `_PARTS`, and checks only sizes: admission checks the meaning."""
    parts: list[Any] = []

    def value(stored: Any) -> Any:
        match stored:
            case list():
                return tuple(map(value, stored))
            case {"part": number}:
                return parts[number]
            case {"run": [differences, rest]}:
                return (*itertools.accumulate(differences), *value(rest))
            case {"ratio": [numerator, denominator]}:
                return Fraction(numerator, denominator)
            case {"table": name}:
                return tables[name]
            case {"map": entries}:
                return entries
        return stored

    for tag, fields in json.loads(text):
        parts.append(_PARTS[tag](**{name: value(stored) for name, stored in fields.items()}))
    if not isinstance(last := parts[-1], Plan | Analyses):
        raise ValueError("the last part is not a plan")
    entries = sum(abs(part.size) for part in parts if isinstance(part, Node))
    for plan in last.plans if isinstance(last, Analyses) else [last]:
        circuit = plan.counting.circuit
        slots = circuit.groups * sum(block.size if isinstance(block, Bins) else 1 for block in circuit.blocks)
        if not (0 < slots <= _MAX_SLOTS and len(circuit) <= _MAX_SLOTS and entries <= _MAX_ENTRIES):
            raise ValueError("the plan is larger than any release makes one")
    return last
