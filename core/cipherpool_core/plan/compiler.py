"""Compiles a study's query to its plan."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from sqlglot import exp

from cipherpool_core.plan.encode.batch_sql import Statement
from cipherpool_core.plan.encode.scalar_sql import Translator
from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import ARGUED, BINNED, Expr, Refusal, walk
from cipherpool_core.plan.expr.texts import check_characters
from cipherpool_core.plan.expr.windows import Ordering, windows_in
from cipherpool_core.plan.lower.joining import join_program
from cipherpool_core.plan.lower.pooling import pooled_program
from cipherpool_core.plan.lower.wires import TableFlag
from cipherpool_core.plan.lower.withholding import policy_of
from cipherpool_core.plan.model.budget import split
from cipherpool_core.plan.model.circuit import Circuit
from cipherpool_core.plan.model.extrema import Extremum
from cipherpool_core.plan.model.groups import MAX_SLOTS, count_groups, enumerate_keys
from cipherpool_core.plan.model.layout import Setting, lay_out
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import LEAST_SAFE
from cipherpool_core.plan.sql.binder import Binder
from cipherpool_core.plan.sql.calls import has_aggregate
from cipherpool_core.plan.sql.meeting import check_parties, count_people, labels_of
from cipherpool_core.plan.sql.minimum import check_powers, check_protected, check_views
from cipherpool_core.plan.sql.outputs import (
    Outputs,
    check_grouped,
    clause_items,
    headers_of,
    read_groups,
    read_outputs,
    referenced,
)
from cipherpool_core.plan.sql.protectable import check_bounded, check_protectable
from cipherpool_core.plan.sql.sides import Rows, all_of
from cipherpool_core.plan.sql.sources import Reader
from cipherpool_core.plan.sql.syntax import only, parse, unsupported
from cipherpool_core.study import Study
from cipherpool_core.study.document import Path
from cipherpool_core.text import printable

MAX_DECODING = 30_000_000
"""The limit on the number of possible groups times the size of the formulas that are evaluated for each."""

_CLAUSES = ("expressions", "with_", "from_", "joins", "where", "group", "having", "windows", "order", "limit", "offset")


@contextmanager
def about_the_query(study: Study, path: Path = ("query",)) -> Iterator[None]:
    """Turns a refusal into an error that points into the study file."""
    try:
        yield
    except Refusal as refusal:
        hint = refusal.hint and printable(refusal.hint)
        raise study.error(path, printable(refusal.message), hint, line=refusal.line) from None


def compile_plan(study: Study, own_rows: bool = False, per_slot: bool = False, garbles: bool = False) -> Plan:
    """Returns the study's plan. With `own_rows`, only the table's owner reads the answer, and so may ask for rows.

    With `per_slot`, a join's program describes one slot, and does not grow with the number of keys. With `garbles`,
    the protocol has a release step.
    """
    with about_the_query(study):
        plan = _compile(study, parse(study.query), own_rows, garbles)
        return plan if own_rows else _with_program(plan, study, per_slot)


def compile_table(study: Study, select: exp.Select) -> Plan:
    """Returns the plan of a query within an analysis. The release step always works out its answer."""
    plan = _compile(study, select, False, True)
    if plan.join or plan.view:
        what = "a join, a subquery, a count of distinct keys or GROUP BY free text"
        raise Refusal(f"an analysis cannot have {what}", "Ask it in a study of its own, as that study's query.")
    return _with_program(plan, study, True)


class _Question(NamedTuple):
    """The clauses of the outermost SELECT, bound."""

    outputs: Outputs
    keys: list[Expr]
    sets: list[tuple[int, ...]]
    order: tuple[Ordering, ...]
    having: Expr | None
    formulas: list[Expr]


def _question(select: exp.Select, binder: Binder, asks_for_rows: bool) -> _Question:
    outputs = read_outputs(select, binder)
    keys, sets = read_groups(select, binder, outputs)
    formulas = [(output.expression, output.source) for output in outputs]
    order: dict[Expr, Ordering] = {}
    for item in clause_items(select, "order"):
        only(item, ("this", "desc", "nulls_first"))
        key = referenced(item.this, "ORDER BY", binder, outputs)
        if key not in order:
            formulas.append((key, item))
            order[key] = Ordering(key, bool(item.args.get("desc")), bool(item.args.get("nulls_first")))
    having = None
    if clause := select.args.get("having"):
        having = binder.bind(clause.this)
        ops.expect(("boolean",), "HAVING", having)
        if windows_in([having]):
            raise Refusal("a window function is not allowed in HAVING", "Use ORDER BY and LIMIT.")
        formulas.append((having, clause))
    for formula, source in formulas:
        if not asks_for_rows:
            check_grouped(formula, keys, source)
        elif formula.opaque and (formula.nullable or formula.op != "column"):  # Only a matched key is read as bytes.
            ops.computable(formula)
            raise unsupported("a list of rows with free text", hint="Group by the text, and count the rows.")
    needed = [formula for formula, _ in formulas]
    if sets == [tuple(range(len(keys)))] and not any(node.op == "grouping" for node in walk(needed)):
        sets = []
    return _Question(outputs, keys, sets, tuple(order.values()), having, needed)


def _check_privacy(study: Study, select: exp.Select, rows: Rows, formulas: Sequence[Expr]) -> None:
    sources = list(map(rows.source, rows.sides))
    if minimum := study.privacy.get("min_group"):
        check_protected(select, formulas)
        check_views(sources)
        if not study.has_first_minimum:
            check_powers(formulas, max(minimum, LEAST_SAFE * (study.reveal == "safe" and not study.has_single_rows)))
    if "epsilon" in study.privacy:
        if sources[1:] and not rows.sides[0].key:
            raise Refusal("a join without a key has no person for noise to hide, so epsilon does not allow it")
        check_protectable(select, formulas)
        for side in rows.sides:
            check_bounded(rows, side)


def _compile(study: Study, select: exp.Select, own_rows: bool, has_release_step: bool) -> Plan:
    only(select, _CLAUSES)
    rows, binder = Reader(study, select, has_release_step).read(select)
    minimum, epsilon = study.privacy.get("min_group", 0), None if own_rows else study.privacy.get("epsilon")
    if asks_for_rows := not has_aggregate(select):
        if not (rows.sides[1:] or own_rows) or select.args.get("group") or select.args.get("having"):
            hint = (
                "Ask for totals with an aggregate such as COUNT, SUM or AVG. Only a join or a stored table gives rows."
            )
            raise unsupported("a SELECT with no aggregate", hint=hint)
        if minimum or epsilon:
            rule = "min_group" if minimum else "epsilon"
            raise Refusal(f"a SELECT with no aggregate shows single rows, so {rule} does not allow it")
    asked = _question(select, binder, asks_for_rows)
    if asks_for_rows and windows_in(asked.formulas):
        raise unsupported("a window function over single rows", hint="Use it over the aggregates of groups.")
    check_parties(rows, study)
    tests = [*(x for side in rows.sides if side.role == "kept" for x in side.unfiltered()), *rows.conditions]
    labels = labels_of(rows, asked.keys, bool(asked.sets), bool(epsilon))
    count_people(rows, study, labels)
    _check_privacy(study, select, rows, asked.formulas)

    join, source = rows.join(), rows.source(rows.sides[0])
    _check_totals(asked.formulas, bool(join), own_rows)
    grouped = [labels.key.expression, *(x for x in asked.keys if not x.opaque)] if labels else asked.keys
    finest = tuple(range(len(grouped)))
    hides_finest = bool(asked.sets) and (finest not in asked.sets or not asked.sets[1:])
    if asked.sets and not hides_finest:
        asked.sets.remove(finest)
    groups, gated = count_groups(enumerate_keys(grouped, 1), asked.sets), bool(minimum or epsilon)
    garbles = has_release_step and (study.reveal != "totals" or bool(study.analyses)) and not epsilon
    setting = Setting(groups, len(study.parties), gated, bool(epsilon), bool(join), garbles)
    layouts = lay_out(asked.formulas, setting, sparing=bool(join) and not (grouped or asked.sets or gated))
    circuit = Circuit(groups, tuple(x.block for x in layouts), join.most_rows() if join else source.max_rows)
    keys = enumerate_keys(grouped, len(circuit.group_slots))
    if groups * sum(x.size for x in asked.formulas) > MAX_DECODING or len(circuit) > MAX_SLOTS:
        raise Refusal(f"the query computes too much for each of its {groups:,} possible groups", "Use fewer groups.")
    plan = Plan(
        table=source.table,
        parties=study.parties,
        circuit=circuit,
        filter=all_of(tests) if tests else None,
        keys=keys,
        layouts=layouts,
        columns=headers_of(asked.outputs),
        outputs=tuple(output.expression for output in asked.outputs),
        order=asked.order,
        having=asked.having,
        offset=_row_count(select.args.get("offset"), binder) or 0,
        limit=_row_count(select.args.get("limit"), binder),
        join=join,
        listed=tuple(dict.fromkeys(x for x in asked.formulas if not x.constant)) if asks_for_rows else None,
        minimum=minimum,
        view=None if join else source.view,
        sets=tuple(asked.sets),
        hides_finest=hides_finest,
        labels=labels,
    )
    if epsilon:
        reach = (join.rows_per_key if join else 1, 1 + len(plan.sets))
        plan = replace(plan, budget=split(Fraction(epsilon), layouts, groups, bool(keys), bool(tests or join), *reach))
    return plan if own_rows else replace(plan, policy=policy_of(plan, study, list(binder.aggregates), garbles))


def _check_totals(formulas: Sequence[Expr], by_key: bool, own_rows: bool) -> None:
    found = {node.op for node in walk(formulas)}
    if own_rows and not found.isdisjoint((*BINNED, *ARGUED)):
        hint = "Use aggregates that are made of sums, such as COUNT, SUM, AVG, VARIANCE and CORR."
        raise unsupported("MIN, MAX, a quantile or a set over a stored table", hint=hint)
    if by_key and not found.isdisjoint((*ARGUED, "intersection")):
        hint = "Group by the value that you would show, and use ORDER BY MAX(x) DESC LIMIT 1."
        raise unsupported("ARG_MAX, ARG_MIN or SET_INTERSECTION where rows meet by key", hint=hint)


def _with_program(plan: Plan, study: Study, per_slot: bool) -> Plan:
    """Adds a program if the plan needs one. Refuses, before anyone signs, what a party could not compute exactly."""
    if plan.minimum and len(plan.parties) == 1 and study.insiders:
        raise Refusal(
            f"min_group does not count a recipient's own rows, and {plan.parties[0]} is the only party",
            "Name another organisation under recipients.",
        )
    views = [source.view for source in plan.join.sources] if plan.join else [plan.view]
    check_characters([*plan.row_expressions, *(x for view in views if view for x in view.expressions)])
    for party in plan.parties if plan.join else plan.parties[:1]:
        if view := plan.view_of(party):
            Translator.check(list(view.expressions), party, plan.ranks)
    if plan.join:
        return _with_join_program(plan, study, per_slot)
    if len(plan.counting.circuit) > 2 * MAX_SLOTS:
        raise Refusal(f"the query and its thresholds need more than {2 * MAX_SLOTS:,} totals", "Use fewer groups.")
    Statement(plan.counting, study.parties[0])
    if plan.garbled:
        return plan
    has_extrema = any(isinstance(layout, Extremum) for layout in plan.layouts)
    return replace(plan, program=pooled_program(plan, study.recipients)) if plan.minimum or has_extrema else plan


def _with_join_program(plan: Plan, study: Study, per_slot: bool) -> Plan:
    assert plan.join is not None
    if study.quorum < len(study.parties):
        what = "a join" if plan.join.sources[1:] else "a query that matches the parties' keys or labels"
        raise study.error(("min_parties",), f"{what} needs every party")
    program = join_program(plan, per_slot, bool(study.insiders))
    for party in plan.parties:
        wires = (node.wire for node in program.nodes if node.party == party)
        atoms = dict.fromkeys(atom.expression for wire in wires for atom in wire.polynomial.atoms)
        Translator.check([x for x in atoms if x and x.op not in ("piece", "label")], party, plan.ranks)
    if not any(isinstance(node.wire, TableFlag) for node in program.nodes):
        return replace(plan, program=program)
    if plan.budget:
        raise Refusal("one NULL can decide NOT IN for every row, so epsilon does not allow it", "Write NOT EXISTS.")
    return replace(plan, program=program, join=replace(plan.join, everywhere=True))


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
    return ops.whole_constant(binder.bind(count), clause.key.upper(), 0, 2**63 - 1)
