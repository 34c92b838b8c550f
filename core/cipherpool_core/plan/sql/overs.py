"""Reads a call of a window function, with its OVER clause."""

from collections.abc import Callable

from sqlglot import exp

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.windows import MAX_OFFSET, RANKINGS, Frame, Ordering, Window
from cipherpool_core.plan.sql.calls import read_call
from cipherpool_core.plan.sql.names import folded
from cipherpool_core.plan.sql.syntax import only, unsupported

_AGGREGATES = ("sum", "count", "avg", "min", "max")
_PARTS = ("partition_by", "order", "spec")
Bind = Callable[[exp.Expr], Expr]


def read_window(node: exp.Window, bind: Bind) -> Expr:
    if any(inner is not node for inner in node.find_all(exp.Window)):
        raise Refusal("a window function is not allowed in another")
    if not isinstance(node.this, exp.Anonymous):
        raise unsupported("FILTER or WITHIN GROUP before OVER", hint="Put a CASE inside the window function.")
    call, parts = read_call(node.this), _parts(node)
    function, order = call.name.lower(), parts["order"].expressions if "order" in parts else []
    for item in order:
        only(item, ("this", "desc", "nulls_first"))
    window = Window(
        tuple(map(bind, parts.get("partition_by", ()))),
        tuple(Ordering(bind(x.this), bool(x.args.get("desc")), bool(x.args.get("nulls_first"))) for x in order),
    )
    if function in RANKINGS:
        if call.args:
            raise Refusal(f"{call.name} takes no argument")
        return window.ranking(function)
    if function in ("lag", "lead"):
        call.expect_arguments(1, 3)
        value, *rest = map(bind, call.args)
        offset = ops.whole_constant(rest[0], f"the offset of {call.name}", 0, MAX_OFFSET) if rest else 1
        found = window.shifted(function, value, offset)
        if not rest[1:]:
            return found
        return ops.case([(ops.null_test(window.shifted(function, ops.boolean(True), offset)), rest[1])], found)
    if function not in _AGGREGATES or call.distinct:
        hint = "Use SUM, COUNT, AVG, MIN, MAX, RANK, DENSE_RANK, ROW_NUMBER, LAG or LEAD."
        raise unsupported(f"{call.name}{' DISTINCT' * call.distinct} as a window function", hint=hint)
    call.expect_arguments(1, 1)
    value = ops.boolean(True) if function == "count" and isinstance(call.args[0], exp.Star) else bind(call.args[0])
    return window.aggregate(function, value, _frame(parts.get("spec"), bind))


def _parts(node: exp.Window) -> dict[str, exp.Expr]:
    """Returns the window's own parts, and those of the window that it names."""
    only(node, ("this", "over", "alias", *_PARTS))
    found = {part: node.args[part] for part in _PARTS if node.args.get(part)}
    if not node.alias:
        return found
    select = node.find_ancestor(exp.Select)
    for named in (select and select.args.get("windows")) or ():
        if folded(named.name) == folded(node.alias):
            only(named, ("this", *_PARTS))
            inherited = {part: named.args[part] for part in _PARTS if named.args.get(part)}
            if "partition_by" in found or inherited.keys() & found.keys():
                raise Refusal(f"a window cannot replace a part of the window {named.name}")
            return inherited | found
    raise Refusal(f"there is no window {node.alias}")


def _frame(spec: exp.Expr | None, bind: Bind) -> Frame | int:
    if spec is None:
        return "peers"
    only(spec, ("kind", "start", "start_side", "end", "end_side"))
    kind, start, end = (spec.text("kind").upper(), spec.args.get("start"), spec.args.get("end") or "CURRENT ROW")
    backwards, forwards = (spec.text(part).upper() for part in ("start_side", "end_side"))
    if kind in ("ROWS", "RANGE") and backwards == "PRECEDING":
        if start == "UNBOUNDED" and (end, forwards) == ("UNBOUNDED", "FOLLOWING"):
            return "partition"
        if start == "UNBOUNDED" and end == "CURRENT ROW":
            return "row" if kind == "ROWS" else "peers"
        if kind == "ROWS" and isinstance(start, exp.Expr) and end == "CURRENT ROW":
            return ops.whole_constant(bind(start), "the rows of a frame", 0, MAX_OFFSET)
    hint = "Write ROWS BETWEEN 6 PRECEDING AND CURRENT ROW, or start with UNBOUNDED PRECEDING."
    raise unsupported("this frame", hint=hint)
