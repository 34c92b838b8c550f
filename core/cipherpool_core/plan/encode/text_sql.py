"""The functions of free text as DuckDB SQL. A query's own text is written as hexadecimal digits, so it is never SQL."""

from collections.abc import Callable

from cipherpool_core.plan.expr import strings
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.expr.texts import MAX_COMPUTED

_FUNCTIONS = {x: x for x in ("lower", "ltrim", "rtrim", "length", "coalesce", "greatest", "least", "nullif")}
_FUNCTIONS["btrim"] = "trim"
_BYTE = "\\x{:02X}"


def literal(text: str | None) -> str:
    return "NULL::VARCHAR" if text is None else f"decode('{''.join(map(_BYTE.format, text.encode()))}'::BLOB)"


def call(node: Expr, text: Callable[[Expr], str]) -> str:
    """Returns a function's call, given what translates its arguments that are text."""
    op, (first, *rest) = node.op, node.args
    if op in ("like", "ilike"):
        # DuckDB's LIKE backtracks, and its regular expressions take time in proportion to the text.
        written, subject = evaluate(rest[0], {}), text(first)
        if op == "ilike":
            written, subject = strings.lower(written), f"lower({subject})"
        pattern = strings.translated(written, ".*", ".", lambda character: f"\\x{{{ord(character):X}}}")
        return f"regexp_full_match({subject}, {literal('(?s)' + pattern)})"
    if op == "substring":  # DuckDB counts a negative start from the end, and PostgreSQL does not.
        start, *count = (int(arg.low) for arg in rest)
        length = max(count[0] + min(start - 1, 0), 0) if count else MAX_COMPUTED
        return f"substring({text(first)}, {max(start, 1)}, {length})"
    if op == "upper":  # PostgreSQL leaves the sharp s as it is.
        return f"replace(upper({text(first)}), {literal('ẞ')}, {literal('ß')})"
    if op == "||":
        return f"({text(first)} || {text(rest[0])})"
    return f"{_FUNCTIONS[op]}({', '.join(map(text, node.args))})"
