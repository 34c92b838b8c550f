"""Which queries `privacy: {epsilon: e}` can protect."""

from collections.abc import Iterable

from sqlglot import exp

from cipherpool_core.plan.expr.aggregates import LEAST_SQUARES
from cipherpool_core.plan.expr.expression import ARGUED, BINNED, Expr, Refusal, walk
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.views import Filtered, Grouped, Paired, Scan
from cipherpool_core.plan.sql.calls import called
from cipherpool_core.plan.sql.sides import Rows, Side
from cipherpool_core.plan.sql.syntax import line_of, own_nodes


def check_protectable(select: exp.Select, formulas: Iterable[Expr]) -> None:
    def decided(what: str, line: int | None = None) -> Refusal:
        hint = "Use counts, sums, means, variances and quantiles."
        return Refusal(
            f"one row can decide {what}, so no useful noise hides it and epsilon does not allow it", hint, line
        )

    for node in own_nodes(select):
        if called(node) in ("BOOL_AND", "BOOL_OR", "EVERY"):
            raise decided(str(called(node)), line_of(node))
        if called(node) == LEAST_SQUARES:
            problem = f"noisy totals give {LEAST_SQUARES} no true standard errors, so epsilon does not allow it"
            raise Refusal(problem, "Use REGR_SLOPE and REGR_INTERCEPT.", line_of(node))
    if any(node.op in ARGUED or BINNED.get(node.op, "counts") != "counts" for node in walk(formulas)):
        raise decided("MIN, MAX, a set or a count of distinct values")


def check_bounded(rows: Rows, side: Side) -> None:
    """Noise hides a person only if its rows change no other person's. A table without a person's key is a lookup."""
    view, key = side.view, side.key
    if not rows.sides[1:] and key and not rows.is_key(key[0]):
        problem = f"{describe(key[0])} is not a key, so one row can decide its count and epsilon does not allow it"
        raise Refusal(problem, "If each of its values is a person, declare it with type: key.")
    if all(isinstance(step, Scan | Filtered) for step in view.steps):
        return
    groups = [step for step in view.steps if isinstance(step, Grouped)]
    if not (key and all(set(key) <= {x.column for x in step.keys} for step in groups) and _stays_apart(rows, side)):
        raise Refusal(
            f"one person could change many rows of {view.label}, so epsilon does not allow this subquery or join",
            "Group only by the key, read its table once and first, and join other tables of people on that key. Or "
            "prepare the table before contributing it.",
        )


def _stays_apart(rows: Rows, side: Side) -> bool:
    """Returns whether each table of people is joined on the key, and no outer join can make that key NULL."""
    values = {x.column: x.value for step in side.view.steps if isinstance(step, Grouped) for x in step.keys}
    key = [values.get(column, column) for column in side.key]
    pairs = [step for step in side.view.steps if isinstance(step, Paired)]
    for step in pairs:
        optional = {"INNER": (), "LEFT": [step.right], "RIGHT": [step.left], "FULL": step.inputs}[step.kind]
        if any(column.table in view.names for view in optional for column in key):
            return False
    equal = {frozenset(test.args) for step in pairs for test in step.equalities}
    own, names = {column.table for column in key}, {column.value for column in key}
    for scan in (scan for scan in side.view.scans if scan.name not in own):
        declared = rows.catalogue.study.tables[scan.table].columns
        if any(name in names or (x.type == "key" and not x.has_code) for name, x in declared.items()) and not all(
            any(column in pair and any(x.op == "column" and x.table == scan.name for x in pair) for pair in equal)
            for column in key
        ):
            return False
    return len(own) == 1 and all(column in rows.catalogue.origins for column in key)
