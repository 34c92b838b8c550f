"""From a study's query to its plan."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlglot import exp

from cipherpool_core.plan import operators as ops
from cipherpool_core.plan.aggregates import LEAST_SQUARES
from cipherpool_core.plan.batch_sql import Statement
from cipherpool_core.plan.binder import Binder, matching, of_a_row
from cipherpool_core.plan.calls import called, is_aggregate, read_call
from cipherpool_core.plan.circuit import Circuit
from cipherpool_core.plan.expression import Expr, Refusal
from cipherpool_core.plan.functions import whole_constant
from cipherpool_core.plan.groups import enumerate_keys
from cipherpool_core.plan.layout import lay_out
from cipherpool_core.plan.plan import Ordering, Plan
from cipherpool_core.plan.syntax import line_of, only, parse, unsupported
from cipherpool_core.plan.wording import describe
from cipherpool_core.study import Study
from cipherpool_core.text import listing, printable, suggestion

MAX_DECODING = 30_000_000
"""Possible groups times the parts of the formulas that are evaluated for each."""


@dataclass(frozen=True)
class _Output:
    source: exp.Expr
    expression: Expr
    name: str
    """What GROUP BY and ORDER BY may call it."""

    aliased: bool


def compile_plan(study: Study) -> Plan:
    try:
        return _compile(study)
    except Refusal as refusal:
        hint = refusal.hint and printable(refusal.hint)
        raise study.error(("query",), printable(refusal.message), hint, line=refusal.line) from None


def _compile(study: Study) -> Plan:
    select = parse(study.query)
    only(select, ("expressions", "from_", "where", "group", "having", "order", "limit", "offset"))
    table, alias = _table(select, study)
    binder = Binder(alias, study.tables[table].columns, study.parties)
    if not any(map(is_aggregate, select.find_all(exp.Anonymous))):
        hint = "Ask for totals with an aggregate such as COUNT, SUM or AVG: rows are never revealed."
        raise unsupported("a SELECT with no aggregate", hint=hint)
    outputs = [output for item in select.expressions for output in _outputs(item, binder)]

    condition = None
    if where := select.args.get("where"):
        condition = binder.bind_row(where.this, "WHERE")
        ops.expect(("boolean",), "WHERE", condition)

    grouped = dict.fromkeys(
        of_a_row(_referenced(item, "GROUP BY", binder, outputs), "GROUP BY", item) for item in _items(select, "group")
    )
    for output in outputs:
        _check_grouped(output.expression, grouped, output.source)
    having = None
    if clause := select.args.get("having"):
        having = binder.bind(clause.this)
        ops.expect(("boolean",), "HAVING", having)
        _check_grouped(having, grouped, clause)
    order: dict[Expr, Ordering] = {}
    for item in _items(select, "order"):
        only(item, ("this", "desc", "nulls_first"))
        key = _referenced(item.this, "ORDER BY", binder, outputs)
        if key not in order:
            _check_grouped(key, grouped, item)
            order[key] = Ordering(key, bool(item.args.get("desc")), bool(item.args.get("nulls_first")))

    formulas = [*(output.expression for output in outputs), *order, *filter(None, [having])]
    layouts = lay_out(formulas)
    blocks, max_rows = tuple(layout.block for layout in layouts), study.tables[table].max_rows
    keys = enumerate_keys(list(grouped), len(Circuit(1, blocks, max_rows)))
    groups = math.prod(len(key.codes) for key in keys)
    if groups * sum(formula.size for formula in formulas) > MAX_DECODING:
        raise Refusal(f"the query computes too much for each of its {groups:,} possible groups")
    plan = Plan(
        table=table,
        parties=study.parties,
        circuit=Circuit(groups, blocks, max_rows),
        filter=condition,
        keys=keys,
        layouts=layouts,
        columns=_headers(outputs),
        outputs=tuple(output.expression for output in outputs),
        order=tuple(order.values()),
        having=having,
        offset=_row_count(select.args.get("offset"), binder) or 0,
        limit=_row_count(select.args.get("limit"), binder),
    )
    # Whatever a party could not compute exactly is refused now, before anyone signs.
    Statement(plan, study.parties[0])
    return plan


def _table(select: exp.Select, study: Study) -> tuple[str, str]:
    """The table's declared name, and the name that the query gives it."""
    if not select.args.get("from_"):
        raise Refusal("the query needs FROM", suggestion("", study.tables))
    source = select.args["from_"].this
    if type(source) is not exp.Table or not isinstance(source.this, exp.Identifier):
        raise unsupported("FROM anything but a table's name", line_of(source))
    only(source, ("this", "alias"))
    if source.args.get("alias"):
        only(source.args["alias"], ("this",))
    for table in matching(source.name, study.tables):
        if idle := [party for party in study.parties if party not in study.owners(table)]:
            raise Refusal(
                f"every party must hold rows of {table}, but its from leaves out {listing(idle, most=5)}",
                "List those who only read the answer under recipients, not under parties.",
                line_of(source),
            )
        return table, source.alias or table
    hint = suggestion(source.name, study.tables)
    raise Refusal(f"the study declares no table {source.name}", hint, line_of(source))


def _items(select: exp.Select, clause: str) -> list[exp.Expr]:
    if not (node := select.args.get(clause)):
        return []
    only(node, ("expressions",))
    if not node.expressions:
        raise Refusal(f"not valid SQL: {clause.upper()} BY is empty")
    return list(node.expressions)


def _row_count(clause: exp.Expr | None, binder: Binder) -> int | None:
    """Of LIMIT, FETCH or OFFSET."""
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
    """PostgreSQL's name for an output."""
    while isinstance(item, exp.Paren | exp.Cast):
        item = item.this
    if isinstance(item, exp.Alias | exp.Column):
        return item.alias_or_name
    if name := called(item):
        return name.lower()
    return item.key if isinstance(item, exp.Func) and not isinstance(item, exp.Binary) else "value"


def _headers(outputs: Sequence[_Output]) -> tuple[str, ...]:
    """Distinct, so that no column is lost where an answer is keyed by name."""
    taken = set()
    for output in outputs:
        if output.aliased:
            if output.name in taken:
                raise Refusal(f"two columns are named {output.name}", line=line_of(output.source))
            taken.add(output.name)
    headers = []
    for output in outputs:
        header, source = output.name, output.source
        if not output.aliased:
            args = read_call(source).args if is_aggregate(source) else []
            header = "_".join([header, *(arg.name for arg in args if isinstance(arg, exp.Column))])
            stem, copy = header, 1
            while header in taken:
                copy += 1
                header = f"{stem}_{copy}"
            taken.add(header)
        headers.append(header)
    return tuple(headers)


def _referenced(item: exp.Expr, clause: str, binder: Binder, outputs: Sequence[_Output]) -> Expr:
    """A position, an output's name or an expression. As in PostgreSQL, a name that is both a column and
    an output means the column in GROUP BY, and the output in ORDER BY.
    """
    while isinstance(item, exp.Paren):
        item = item.this
    if isinstance(item, exp.Column) and not item.table and isinstance(item.this, exp.Identifier):
        names = [output.name for output in outputs]
        aliases, columns = matching(item.name, names), matching(item.name, binder.names)
        prefer_column = clause == "GROUP BY"
        if item.this.quoted and (item.name in aliases) != (item.name in columns):
            prefer_column = item.name in columns
        if aliases and not (columns and prefer_column):
            only(item, ("this",))
            meanings = {output.expression for output in outputs if output.name in aliases}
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
