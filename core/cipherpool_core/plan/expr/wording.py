"""Writes an expression as SQL for people. The text comes from the tree, so it shows what is really computed."""

import re
from collections.abc import Sequence

from cipherpool_core.plan.expr.answer import cell
from cipherpool_core.plan.expr.expression import COMPARISONS, ROUNDINGS, TESTS, Expr
from cipherpool_core.text import listing, printable

_BINDING = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "quotient": 6, "%": 6, "negate": 7}
_BINDING |= dict.fromkeys((*COMPARISONS, "in", "is null", "is not null", "like", "ilike"), 4) | {"||": 5}
_TIGHTEST = 8


def quoted(text: str, mark: str = "'") -> str:
    return mark + printable(text).replace("\n", "\\n").replace(mark, 2 * mark) + mark


def _literal(node: Expr) -> str:
    value = cell(node, node.value)
    if value is None or node.kind == "boolean":
        return "NULL" if value is None else str(value).upper()
    if node.kind in ("text", "date", "timestamp"):
        return ("" if node.kind == "text" else f"{node.kind.upper()} ") + quoted(str(value))
    return f"{value:f}" if node.denominator > 1 else str(value)


def describe(node: Expr, context: int = 0) -> str:
    """Returns the node as SQL. `context` is how tightly the surrounding operator binds."""
    op, args = node.op, node.args
    if node.pooled:
        return "an aggregate"
    if op == "literal":
        return _literal(node)
    if op == "column":
        names = filter(None, [node.table, str(node.value)])
        return ".".join(name if re.fullmatch(r"[^\W\d]\w*", name) else quoted(name, '"') for name in names)
    if op == "written":
        return str(node.value).format(describe(args[1], _TIGHTEST if str(node.value).startswith("{") else 0))
    if op in TESTS:
        row = f"a row with the same {describe(args[1])}" if op == "exists" else f"any row of {args[1].table}"
        return f"EXISTS ({row}{f' where {describe(args[0])}' if args[0].value != 1 else ''})"
    if op == "member":
        return str(node.value)
    if op == "label":
        return listing(map(describe, args))
    if op == "cast":
        return f"{describe(args[0], _TIGHTEST)}::{'int' if node.kind == 'integer' else 'numeric'}"
    if op == "case":
        parts = [describe(arg) for arg in args]
        branches = [f"WHEN {when} THEN {then}" for when, then in zip(parts[::2], parts[1::2], strict=False)]
        return f"CASE {' '.join(branches)}{'' if parts[-1] == 'NULL' else ' ELSE ' + parts[-1]} END"
    if op in ("date_trunc", "date_part"):
        return f"{op.upper()}('{node.value}', {describe(args[0])})"
    if op not in _BINDING:
        places = f", {node.value}" if op in ROUNDINGS and node.value else ""
        call = f"{op.upper()}({', '.join(map(describe, args))}{places})"
        return f"{call}::int" if op in ROUNDINGS and node.kind == "integer" else call
    return f"({_operation(node)})" if _BINDING[op] < context else _operation(node)


def rows_that(conditions: Sequence[Expr], plural: bool = True) -> str:
    """Returns the conditions as a phrase to follow "the rows that" or, in the singular, "any row"."""
    valued = sorted(describe(test.args[0]) for test in conditions if test.op == "is not null")
    others = sorted(describe(test) for test in conditions if test.op != "is not null")
    have, meet = ("have", "meet") if plural else ("has", "meets")
    clauses = [f"{have} a value of {listing(valued)}"] if valued else []
    return " and ".join(clauses + [f"{meet} the condition ({other})" for other in others])


def _operation(node: Expr) -> str:
    op, binding = node.op, _BINDING[node.op]
    if op in ("not", "negate"):
        return ("NOT " if op == "not" else "-") + describe(node.args[0], _TIGHTEST)
    first = describe(node.args[0], binding + (binding == _BINDING["="]))
    rest = [describe(arg, binding + 1) for arg in node.args[1:]]
    if op == "in":
        return f"{first} IN ({', '.join(rest)})"
    symbol = "/" if op == "quotient" else op.upper()
    return f" {symbol} ".join([first, *rest]) if rest else f"{first} {symbol}"
