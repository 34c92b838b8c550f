"""The typing rules of the functions of text. A function of one category is a category, and any other is free text."""

from collections.abc import Callable, Iterable
from functools import cache, partial, reduce

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.strings import MEANINGS
from cipherpool_core.study.columns import MAX_TEXT

MAX_COMPUTED = 10 * MAX_TEXT
"""The most characters that a function may give."""

MAX_IN_A_ROW = 500 * MAX_TEXT
"""The most characters that all of a query's functions may give for one row."""


def check_characters(expressions: Iterable[Expr]) -> None:
    @cache
    def made(node: Expr) -> int:
        return int(node.high) * (node.opaque and node.op != "column") + sum(map(made, node.args))

    if sum(map(made, expressions)) > MAX_IN_A_ROW:
        hint = "Use fewer functions of free text. Each counts for as many characters as it could give."
        raise Refusal(f"the query could compute more than {MAX_IN_A_ROW:,} characters for each row", hint)


def labelled_argument(args: tuple[Expr, ...]) -> Expr | None:
    """Returns the argument whose labels decide a function's value: the only one that is not a constant."""
    first, *others = [arg for arg in args if not arg.constant] or args[:1]
    return None if others or first.opaque else first


def by_label(op: str, args: tuple[Expr, ...]) -> dict[int | str, str | int]:
    """Returns the function's value for each label of its `labelled_argument`, unless a constant is NULL."""
    subject = labelled_argument(args)
    assert subject is not None
    constants = {arg: evaluate(arg, {}) for arg in args if arg != subject}
    if None in constants.values():
        return {}
    return {label: MEANINGS[op](*(constants.get(arg, label) for arg in args)) for label in subject.labels}


def _text(op: str, most: int, *args: Expr) -> Expr:
    if most > MAX_COMPUTED:
        raise Refusal(f"a text could have more than {MAX_COMPUTED:,} characters", "Shorten its parts with SUBSTRING.")
    if labelled_argument(args) is None:
        return ops.build(op, "text", args, high=max(most, 1))
    return ops.build(op, "text", args, labels=tuple(sorted(set(map(str, by_label(op, args).values())))))


def _constant(node: Expr, what: str) -> Expr:
    if not (node.constant and node.kind == "text" and not node.nullable and ops.most_characters(node) <= MAX_TEXT):
        raise Refusal(f"{what} must be constant text of up to {MAX_TEXT:,} characters")
    return node


def _cased(op: str, text: Expr) -> Expr:
    ops.expect(("text",), op.upper(), text)
    return _text(op, ops.most_characters(text), text)


def trimmed(op: str, text: Expr, characters: Expr | None = None) -> Expr:
    ops.expect(("text",), "TRIM", text)
    return _text(op, ops.most_characters(text), text, _constant(characters or ops.text(" "), "what TRIM removes"))


def substring(text: Expr, start: Expr, count: Expr | None = None) -> Expr:
    ops.expect(("text",), "SUBSTRING", text)
    ops.whole_constant(start, "the start of SUBSTRING", -MAX_COMPUTED, MAX_COMPUTED)
    most = ops.whole_constant(count, "the length of SUBSTRING", 0, MAX_COMPUTED) if count else MAX_COMPUTED
    return _text("substring", min(most, ops.most_characters(text)), text, start, *filter(None, [count]))


def _length(text: Expr) -> Expr:
    ops.expect(("text",), "LENGTH", text)
    return ops.build("length", "integer", (text,), high=ops.most_characters(text))


def joined(left: Expr, right: Expr) -> Expr:
    ops.expect(("text",), "||", left, right)
    return _text("||", ops.most_characters(left) + ops.most_characters(right), left, right)


def _concat(*parts: Expr) -> Expr:
    """Unlike ||, CONCAT skips NULLs."""
    ops.expect(("text",), "CONCAT", *parts)
    return reduce(joined, (ops.coalesce(x, ops.text("")) if x.nullable else x for x in parts))


def like(op: str, text: Expr, pattern: Expr) -> Expr:
    ops.expect(("text",), op.upper(), text)
    written = evaluate(_constant(pattern, f"the pattern of {op.upper()}"), {})
    if (len(written) - len(written.rstrip("\\"))) % 2:
        raise Refusal(f"the pattern of {op.upper()} ends with a backslash, which escapes nothing", "Double it.")
    return ops.build(op, "boolean", (text, pattern), high=1)


FUNCTIONS: dict[str, tuple[Callable[..., Expr], int, int | None]] = {
    **{op.upper(): (partial(_cased, op), 1, 1) for op in ("lower", "upper")},
    **{op.upper(): (partial(trimmed, op), 1, 2) for op in ("btrim", "ltrim", "rtrim")},
    **dict.fromkeys(("LENGTH", "CHAR_LENGTH"), (_length, 1, 1)),
    "CONCAT": (_concat, 1, None),
    "SUBSTR": (substring, 2, 3),
}
