"""Compiles a study's query to its plan."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from sqlglot import exp

from cipherpool_core.plan.encode.batch_sql import Statement
from cipherpool_core.plan.encode.scalar_sql import Translator, within_limit
from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.aggregates import LEAST_SQUARES
from cipherpool_core.plan.expr.expression import ARGUED, BINNED, Expr, Refusal, walk
from cipherpool_core.plan.expr.functions import whole_constant
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.lower.joining import join_program
from cipherpool_core.plan.lower.pooling import pooled_program
from cipherpool_core.plan.lower.withholding import policy_of
from cipherpool_core.plan.model.budget import split
from cipherpool_core.plan.model.circuit import Circuit
from cipherpool_core.plan.model.extrema import Extremum
from cipherpool_core.plan.model.groups import MAX_SLOTS, enumerate_keys
from cipherpool_core.plan.model.layout import lay_out
from cipherpool_core.plan.model.plan import Ordering, Plan
from cipherpool_core.plan.model.policy import LEAST_SAFE
from cipherpool_core.plan.sql.binder import Binder, folded, matching, of_a_row
from cipherpool_core.plan.sql.calls import called, is_aggregate, read_call
from cipherpool_core.plan.sql.minimum import check_powers, check_protected
from cipherpool_core.plan.sql.protectable import check_protectable
from cipherpool_core.plan.sql.sources import read_join, read_sources
from cipherpool_core.plan.sql.syntax import line_of, only, parse, unsupported
from cipherpool_core.study import Study
from cipherpool_core.text import printable

MAX_DECODING = 30_000_000
"""The limit on the number of possible groups times the size of the formulas that are evaluated for each."""


@dataclass(frozen=True)
class _Output:
    source: exp.Expr
    expression: Expr
    name: str
    """The name by which GROUP BY and ORDER BY may refer to the output."""

    aliased: bool


class _Outputs(tuple[_Output, ...]):
    def alike(self, name: str) -> dict[str, set[Expr]]:
        """Maps each output name that differs from `name` in case at most to the expressions that have that name."""
        return self._by_name.get(folded(name), {})

    @cached_property
    def _by_name(self) -> dict[str, dict[str, set[Expr]]]:
        found: dict[str, dict[str, set[Expr]]] = {}
        for output in self:
            found.setdefault(folded(output.name), {}).setdefault(output.name, set()).add(output.expression)
        return found


@contextmanager
def about_the_query(study: Study) -> Iterator[None]:
    """Turns a refusal into an error that points into the study file."""
    try:
        yield
    except Refusal as refusal:
        hint = refusal.hint and printable(refusal.hint)
        raise study.error(("query",), printable(refusal.message), hint, line=refusal.line) from None


def compile_plan(study: Study, own_rows: bool = False, per_slot: bool = False, garbles: bool = False) -> Plan:
    """Returns the study's plan. With `own_rows`, only the table's owner reads the answer, and so may ask for rows.

    With `per_slot`, a join's program describes one slot, and does not grow with the number of keys. With `garbles`,
    the protocol has a release step.
    """
    with about_the_query(study):
        plan = _compile(study, own_rows, garbles and study.reveal != "totals" and "epsilon" not in study.privacy)
        return plan if own_rows else _with_program(plan, study, per_slot)


def _compile(study: Study, own_rows: bool, garbles: bool) -> Plan:
    select = parse(study.query)
    only(select, ("expressions", "from_", "joins", "where", "group", "having", "order", "limit", "offset"))
    sources = read_sources(select, study)
    binder, minimum = Binder(sources), study.privacy.get("min_group", 0)
    join, conditions = read_join(select, binder) if sources[1:] else (None, [x.this for x in _clause(select, "where")])
    asks_for_rows = not any(map(is_aggregate, select.find_all(exp.Anonymous)))
    if asks_for_rows and (not (join or own_rows) or _clause(select, "group") or _clause(select, "having")):
        hint = "Ask for totals with an aggregate such as COUNT, SUM or AVG. Only a join or a stored table gives rows."
        raise unsupported("a SELECT with no aggregate", hint=hint)
    if asks_for_rows and minimum:
        raise Refusal("a SELECT with no aggregate shows single rows, so min_group does not allow it")
    outputs = _Outputs(output for item in select.expressions for output in _outputs(item, binder))

    tests = [binder.bind_row(condition, "WHERE") for condition in conditions]
    ops.expect(("boolean",), "WHERE", *tests)
    grouped = dict.fromkeys(
        of_a_row(_referenced(item, "GROUP BY", binder, outputs), "GROUP BY", item) for item in _items(select, "group")
    )
    formulas = [(output.expression, output.source) for output in outputs]
    order: dict[Expr, Ordering] = {}
    for item in _items(select, "order"):
        only(item, ("this", "desc", "nulls_first"))
        key = _referenced(item.this, "ORDER BY", binder, outputs)
        if key not in order:
            formulas.append((key, item))
            order[key] = Ordering(key, bool(item.args.get("desc")), bool(item.args.get("nulls_first")))
    having = None
    for clause in _clause(select, "having"):
        having = binder.bind(clause.this)
        ops.expect(("boolean",), "HAVING", having)
        formulas.append((having, clause))
    for formula, source in formulas:
        if formula.opaque and formula.nullable:  # Only a key that is matched is read at all.
            ops.computable(formula)
        if not asks_for_rows:
            _check_grouped(formula, grouped, source)

    needed = [formula for formula, _ in formulas]
    if minimum:
        check_protected(select, needed)
        if not study.has_first_minimum:
            check_powers(needed, max(minimum, LEAST_SAFE * (study.reveal == "safe" and not study.has_single_rows)))
    if epsilon := None if own_rows else study.privacy.get("epsilon"):
        if join:
            raise Refusal("one row of a join can meet any number of others, so epsilon takes pooled studies only")
        check_protectable(select, needed)
    if (join or own_rows) and any(node.op in (*BINNED, *ARGUED) for node in walk(needed)):
        raise unsupported(
            f"MIN, MAX, a quantile or a set over a {'join' if join else 'stored table'}",
            hint="Use aggregates that are made of sums, such as COUNT, SUM, AVG, VARIANCE and CORR.",
        )
    groups = math.prod(len(key.codes) for key in enumerate_keys(list(grouped), 1))
    gated = bool(minimum or epsilon)
    layouts = lay_out(needed, groups, len(study.parties), gated, bool(join) and not (grouped or gated), garbles)
    blocks = tuple(layout.block for layout in layouts)
    circuit = Circuit(groups, blocks, join.most_rows() if join else sources[0].declared.max_rows)
    keys = enumerate_keys(list(grouped), len(circuit.group_slots))
    if groups * sum(formula.size for formula in needed) > MAX_DECODING:
        raise Refusal(f"the query computes too much for each of its {groups:,} possible groups")
    plan = Plan(
        table=sources[0].table,
        parties=study.parties,
        circuit=circuit,
        filter=ops.logic("and", *tests) if tests[1:] else next(iter(tests), None),
        keys=keys,
        layouts=layouts,
        columns=_headers(outputs),
        outputs=tuple(output.expression for output in outputs),
        order=tuple(order.values()),
        having=having,
        offset=_row_count(select.args.get("offset"), binder) or 0,
        limit=_row_count(select.args.get("limit"), binder),
        join=join,
        listed=tuple(dict.fromkeys(x for x in needed if not x.constant)) if asks_for_rows else None,
        minimum=minimum,
        budget=split(Fraction(epsilon), layouts, groups, bool(keys), bool(tests)) if epsilon else None,
    )
    return plan if own_rows else replace(plan, policy=policy_of(plan, study, list(binder.aggregates), garbles))


def _with_program(plan: Plan, study: Study, per_slot: bool) -> Plan:
    """Adds a program if the plan needs one. Refuses, before anyone signs, what a party could not compute exactly."""
    if plan.join:
        if study.quorum < len(study.parties):
            raise study.error(("min_parties",), "a join needs every party")
        program = join_program(plan, per_slot)
        for party in plan.parties:
            wires = (node.wire for node in program.nodes if node.party == party)
            atoms = dict.fromkeys(atom.expression for wire in wires for atom in wire.polynomial.atoms)
            own = [x for x in atoms if x and x.op != "piece"]
            within_limit("".join(x.sql for x in map(Translator(own, party, plan.ranks).number, own)))
        return replace(plan, program=program)
    if len(plan.counting.circuit) > 2 * MAX_SLOTS:
        raise Refusal(f"the query and its thresholds need more than {2 * MAX_SLOTS:,} totals", "Use fewer groups.")
    Statement(plan.counting, study.parties[0])
    if plan.minimum and len(plan.parties) == 1 and study.insiders:
        raise Refusal(
            f"min_group does not count a recipient's own rows, and {plan.parties[0]} is the only party",
            "Name another organisation under recipients.",
        )
    if plan.garbled:
        return plan
    has_extrema = any(isinstance(layout, Extremum) for layout in plan.layouts)
    return replace(plan, program=pooled_program(plan, study.recipients)) if plan.minimum or has_extrema else plan


def _clause(select: exp.Select, name: str) -> list[exp.Expr]:
    return list(filter(None, [select.args.get(name)]))


def _items(select: exp.Select, clause: str) -> list[exp.Expr]:
    if not (node := select.args.get(clause)):
        return []
    only(node, ("expressions",))
    if not node.expressions:
        raise Refusal(f"not valid SQL: {clause.upper()} BY is empty")
    return list(node.expressions)


def _row_count(clause: exp.Expr | None, binder: Binder) -> int | None:
    """Returns the row count of a LIMIT, FETCH or OFFSET clause, or None if it sets none."""
    if clause is None:
        return None
    only(clause, ("expression", "count", "direction", "limit_options"))
    if options := clause.args.get("limit_options"):
        only(options, ("rows",))
    count = clause.args.get("count") or clause.expression or exp.Literal.number(1)
    if isinstance(count, exp.Null) or (isinstance(count, exp.Var) and count.name.upper() == "ALL"):
        return None
    return whole_constant(binder.bind(count), clause.key.upper(), 0, 2**63 - 1)


def _outputs(item: exp.Expr, binder: Binder) -> list[_Output]:
    if called(item.unalias()) != LEAST_SQUARES:
        return [_Output(item, binder.bind(item.unalias()), _name(item), isinstance(item, exp.Alias))]
    columns = binder.bind_fit(item.unalias())
    return [_Output(item, x, f"{item.alias or 'fit'}_{ending}", True) for ending, x in columns.items()]


def _name(item: exp.Expr) -> str:
    """Returns the name that PostgreSQL would give an output."""
    while isinstance(item, exp.Paren | exp.Cast):
        item = item.this
    if isinstance(item, exp.Alias | exp.Column):
        return item.alias_or_name
    if name := called(item):
        return name.lower()
    return item.key if isinstance(item, exp.Func) and not isinstance(item, exp.Binary) else "value"


def _headers(outputs: Sequence[_Output]) -> tuple[str, ...]:
    """Returns distinct column headers, so that no column is lost where an answer is keyed by name."""
    taken = set()
    for output in outputs:
        if output.aliased:
            if output.name in taken:
                raise Refusal(f"two columns are named {output.name}", line=line_of(output.source))
            taken.add(output.name)
    headers, copies = [], Counter[str]()
    for output in outputs:
        header, source = output.name, output.source
        if not output.aliased:
            args = read_call(source).args if is_aggregate(source) else []
            header = "_".join([header, *(arg.name for arg in args if isinstance(arg, exp.Column))])
            stem = header
            while header in taken:
                copies[stem] += 1
                header = f"{stem}_{copies[stem] + 1}"
            taken.add(header)
        headers.append(header)
    return tuple(headers)


def _referenced(item: exp.Expr, clause: str, binder: Binder, outputs: _Outputs) -> Expr:
    """Resolves an item of GROUP BY or ORDER BY: a position, an output's name or an expression. As in PostgreSQL, a name
    that is both a column and an output means the column in GROUP BY, and the output in ORDER BY.
    """
    while isinstance(item, exp.Paren):
        item = item.this
    if isinstance(item, exp.Column) and not item.table and isinstance(item.this, exp.Identifier):
        alike = outputs.alike(item.name)
        aliases, columns = matching(item.name, alike), matching(item.name, binder.names)
        prefer_column = clause == "GROUP BY"
        if item.this.quoted and (item.name in aliases) != (item.name in columns):
            prefer_column = item.name in columns
        if aliases and not (columns and prefer_column):
            only(item, ("this",))
            meanings = {expression for alias in aliases for expression in alike[alias]}
            if len(meanings) > 1:
                raise Refusal(f"{clause} {item.name} is ambiguous", "Use distinct aliases.", line_of(item))
            return meanings.pop()
    bound = binder.bind(item)
    if not bound.constant:
        return bound
    if not (isinstance(item, exp.Literal) and bound.kind == "integer" and 1 <= bound.low <= len(outputs)):
        problem = f"{clause} {describe(bound)} is a constant, and not a position from 1 to {len(outputs)}"
        raise Refusal(problem, "A name takes double quotes, or none.", line_of(item))
    return outputs[int(bound.low) - 1].expression


def _check_grouped(node: Expr, keys: Collection[Expr], source: exp.Expr) -> None:
    if node in keys:
        return
    if node.op == "column":
        raise Refusal(f"{describe(node)} must be in GROUP BY or inside an aggregate", line=line_of(source))
    for operand in node.operands:
        _check_grouped(operand, keys, source)
