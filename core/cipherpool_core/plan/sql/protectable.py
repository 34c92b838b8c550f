"""Which queries `privacy: {epsilon: e}` can protect."""

from collections.abc import Iterable

from sqlglot import exp

from cipherpool_core.plan.expr.aggregates import LEAST_SQUARES
from cipherpool_core.plan.expr.expression import ARGUED, BINNED, Expr, Refusal, walk
from cipherpool_core.plan.sql.calls import called
from cipherpool_core.plan.sql.syntax import line_of


def check_protectable(select: exp.Select, formulas: Iterable[Expr]) -> None:
    def decided(what: str, line: int | None = None) -> Refusal:
        hint = "Use counts, sums, means, variances and quantiles."
        return Refusal(
            f"one row can decide {what}, so no useful noise hides it and epsilon does not allow it", hint, line
        )

    for node in select.find_all(exp.Anonymous):
        if called(node) in ("BOOL_AND", "BOOL_OR", "EVERY"):
            raise decided(str(called(node)), line_of(node))
        if called(node) == LEAST_SQUARES:
            problem = f"noisy totals give {LEAST_SQUARES} no true standard errors, so epsilon does not allow it"
            raise Refusal(problem, "Use REGR_SLOPE and REGR_INTERCEPT.", line_of(node))
    if any(node.op in ARGUED or BINNED.get(node.op, "counts") != "counts" for node in walk(formulas)):
        raise decided("MIN, MAX, a set or a count of distinct values")
