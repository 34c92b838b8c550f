"""Which queries `privacy: {min_group: k}` can protect. `lower/withholding.py` finds the subsets to count."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sqlglot import exp

from cipherpool_core.plan.expr.expression import ONE_PER_KEY, PARTY, TOTALS, Expr, Refusal, walk
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.join import Source
from cipherpool_core.plan.model.views import Filtered, Scan
from cipherpool_core.plan.sql.calls import called, is_aggregate
from cipherpool_core.plan.sql.syntax import line_of

_ARITHMETIC = ("column", "+", "-", "*", "/", "negate", "cast")


def _singles_out(what: str, hint: str, line: int | None = None) -> Refusal:
    return Refusal(f"{what} could single out a row, so min_group does not allow it", hint, line)


def check_protected(select: exp.Select, formulas: Iterable[Expr]) -> None:
    """Every total must be a sum of plain arithmetic, over all the rows of its group that have a value."""
    hint = "Put the condition in WHERE or GROUP BY."
    if clause := select.find(exp.Filter):
        raise _singles_out("FILTER", hint, line_of(clause))
    for node in select.find_all(exp.Anonymous):
        if called(node) in ("BOOL_AND", "BOOL_OR", "EVERY"):
            raise _singles_out(str(called(node)), hint, line_of(node))
        if is_aggregate(node) and node.find(exp.Case):
            raise _singles_out("CASE inside an aggregate", hint, line_of(node))
    for total in (node for node in walk(formulas) if node.op in TOTALS):
        if total.op not in ("count", "any", "sum"):
            raise _singles_out("MIN, MAX, a quantile or a set", "Use counts, sums, means and variances.")
        tests = (test.args[0] if test.op in ("is not null", ONE_PER_KEY) else test for test in total.args[1:])
        values = [total.args[0], *tests]
        for part in walk(values):
            filters = part.op == "cast" and part.args[0].kind == "boolean"
            if not part.constant and (
                filters or part.op not in _ARITHMETIC or (part.op, part.value) == ("column", PARTY)
            ):
                raise _singles_out(
                    f"{describe(part)} inside an aggregate",
                    f"Only +, -, *, exact division and casts may stand there. {hint}",
                )


def check_views(sources: Sequence[Source]) -> None:
    """A join could repeat one row until it passes for a group, and a column could hide what an aggregate may not."""
    for view in (source.view for source in sources if source.view):
        if not all(isinstance(step, Scan | Filtered) for step in view.steps):
            hint = "Prepare the table before contributing it, or leave out min_group."
            raise _singles_out(f"what a party works out from {view.label} in a subquery or a join", hint)


def _powers(x: Expr) -> Counter[Expr]:
    """Returns the highest power of each column in a polynomial."""
    found = Counter([x] * (x.op == "column"))
    for own in map(_powers, x.args):
        found = found + own if x.op == "*" else found | own
    return found


def check_powers(formulas: Iterable[Expr], least: int) -> None:
    """The sums of the first n powers of a column solve for every value of a group of n rows."""
    most = 1 if least == 2 else 2
    for total in (node for node in walk(formulas) if node.op == "sum"):
        for column, power in _powers(total.args[0]).items():
            if power > most and least > 1:
                raise Refusal(
                    f"sums of powers of {describe(column)} could solve for its values, so min_group does not allow "
                    f"a power above {most}",
                    "Use sums, means and variances of plain columns." if most == 2 else "Raise min_group to 3 or more.",
                )
