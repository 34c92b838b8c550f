"""The typing rules of the functions that are not aggregates, and of arithmetic on dates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from cipherpool_core.plan.expr import dates, texts, times
from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.evaluate import MAX_LOGARITHM, bucket
from cipherpool_core.plan.expr.expression import NUMBERS, Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.text import listing

MAX_EXPONENT = 8


def additive(op: str, a: Expr, b: Expr) -> Expr:
    """Builds an addition or a subtraction, of numbers or with a date."""
    if "timestamp" in (a.kind, b.kind):
        hint = "Write ts + INTERVAL '2 hours', or b - a < INTERVAL '1 day', or subtract their EXTRACT(epoch FROM ts)."
        raise Refusal(f"{op} takes a timestamp only with an INTERVAL", hint)
    if "date" not in (a.kind, b.kind):
        return ops.add(a, b, op)
    if op == "+" and b.kind == "date":
        a, b = b, a
    if op == "-" and b.kind not in NUMBERS:
        _, (a, b) = ops.unified(op, (a, b))
        return ops.build(op, "integer", (a, b), low=a.low - b.high, high=a.high - b.low)
    if b.kind not in ("integer", "decimal", "null") or b.denominator != 1:
        raise Refusal(f"a date moves by a whole number of days, which {describe(b)} is not")
    low, high = (a.low + b.low, a.high + b.high) if op == "+" else (a.low - b.high, a.high - b.low)
    if low < dates.FIRST_DAY or high > dates.LAST_DAY:
        raise Refusal(f"{describe(a)} {op} {describe(b)} could fall outside the years 1 to 9999")
    return ops.build(op, "date", (a, b), low=low, high=high)


def _of_a_date(user: str, word: Expr, choices: Sequence[str], finer: Sequence[str], day: Expr) -> tuple[str, Expr]:
    """Checks and returns a date function's unit and argument. `finer` lists the further choices for a timestamp."""
    choices = [*choices, *finer] if day.kind == "timestamp" else choices
    if word.op != "literal" or str(word.value).lower() not in choices:
        raise Refusal(f"{user} takes {listing(choices, 'or')}, not {describe(word)}")
    day = ops.read_as("date", day)
    ops.expect(("date", "timestamp"), user, day)
    return str(word.value).lower(), day


def _truncated(unit: str, day: Expr) -> Expr:
    if day.kind == "timestamp":
        return times.truncated(unit, day, _truncated)
    if unit == "day":
        return day
    low, high = (dates.truncated(unit, int(end)) for end in (day.low, day.high))
    return ops.build("date_trunc", "date", (day,), value=unit, low=low, high=high)


def _date_trunc(word: Expr, day: Expr) -> Expr:
    return _truncated(*_of_a_date("DATE_TRUNC", word, [*dates.UNITS], [*times.SECONDS], day))


def _part(field: str, day: Expr) -> Expr:
    if day.kind == "timestamp":
        return times.part(field, day, _part)
    low, high = dates.FIELDS[field][1] or (dates.extracted(field, int(end)) for end in (day.low, day.high))
    return ops.build("date_part", "decimal", (day,), value=field, low=low, high=high)


def extract(word: Expr, day: Expr) -> Expr:
    """Builds EXTRACT. The result is a decimal, as in PostgreSQL, so that dividing it does not truncate."""
    return _part(*_of_a_date("EXTRACT", word, [*dates.FIELDS], times.FIELDS, day))


def _extreme(op: str, *args: Expr) -> Expr:
    """NULLs are skipped, so only an argument that is never NULL narrows the bounds."""
    kind, outcomes = ops.unified(op.upper(), args)
    certain = [outcome for outcome in outcomes if not outcome.nullable]
    node = ops.choice(op, kind, outcomes, outcomes, not certain)
    if node.opaque:
        return node
    if op == "greatest":
        return replace(node, low=max(x.low for x in (node, *certain)))
    return replace(node, high=min(x.high for x in (node, *certain)))


def _power(base: Expr, exponent: Expr) -> Expr:
    """Builds POWER. The result is never an integer, as in PostgreSQL, so that dividing it does not truncate."""
    ops.expect(NUMBERS, "POWER", base, exponent)
    is_whole = exponent.constant and not exponent.nullable and exponent.low % 1 == 0
    if (base.pooled or exponent.pooled) and not (is_whole and 1 <= exponent.low <= MAX_EXPONENT):
        if is_whole and -MAX_EXPONENT <= exponent.low < 0:
            return ops.divide(ops.number("1"), _power(base, ops.negate(exponent)))
        return _approximate("power", base, exponent)
    times = ops.whole_constant(exponent, "the exponent of POWER", 1, MAX_EXPONENT)
    half = [reduce(ops.multiply, [base] * (times // 2))] * 2 if times > 1 else []
    return ops.cast(reduce(ops.multiply, half + [base] * (times % 2)), "decimal")


def _approximate(op: str, *args: Expr) -> Expr:
    """Builds LN, EXP or POWER, which are NULL where they have no value, or one too far from 1 to be held."""
    ops.expect(NUMBERS, op.upper(), *args)
    if not (any(arg.pooled for arg in args) or all(arg.constant for arg in args)):
        raise Refusal(f"{op.upper()}({describe(args[0])}) has no exact value in a row", "Take it of an aggregate.")
    most = ops.MAX_BITS if op == "ln" else 3**MAX_LOGARITHM
    return ops.build(op, "ratio", args, low=-most, high=most, denominator=10**64, nullable=True)


def _square_root(a: Expr) -> Expr:
    ops.expect(NUMBERS, "SQRT", a)
    if not (a.pooled or a.constant):
        raise Refusal(f"SQRT({describe(a)}) has no exact value in a row", "Take the root of an aggregate.")
    return ops.root(ops.case([(ops.compare(">=", a, ops.number("0")), a)]) if a.low < 0 else a)


def _width_bucket(x: Expr, start: Expr, end: Expr, count: Expr) -> Expr:
    ops.expect(NUMBERS, "WIDTH_BUCKET", x, start, end)
    buckets = ops.whole_constant(count, "the count of WIDTH_BUCKET", 1, 2**31 - 1)
    if not all(edge.constant and not edge.nullable for edge in (start, end)) or start.low == end.low:
        raise Refusal("the bounds of WIDTH_BUCKET must be two different constants")
    low, high = sorted(bucket(value, start.low, end.low, buckets) for value in (x.low, x.high))
    return ops.build("width_bucket", "integer", (x, start, end, count), low=low, high=high)


def buckets_before(x: Expr, start: Expr, end: Expr, count: Expr) -> Expr:
    """Returns how many whole buckets lie between `start` and x, if the buckets went on in both directions."""
    distance = ops.cast(ops.multiply(ops.subtract(x, start), count), "decimal")
    return ops.rounding("floor", ops.divide(distance, ops.subtract(end, start)))


FUNCTIONS: dict[str, tuple[Callable[..., Expr], int, int | None]] = {
    "ABS": (ops.absolute, 1, 1),
    "CEILING": (partial(ops.rounding, "ceil"), 1, 1),
    "COALESCE": (ops.coalesce, 1, None),
    "DATE_TRUNC": (_date_trunc, 2, 2),
    "EXP": (partial(_approximate, "exp"), 1, 1),
    "GREATEST": (partial(_extreme, "greatest"), 1, None),
    "LEAST": (partial(_extreme, "least"), 1, None),
    "LN": (partial(_approximate, "ln"), 1, 1),
    "MOD": (ops.remainder, 2, 2),
    "NULLIF": (ops.nullif, 2, 2),
    "POW": (_power, 2, 2),
    "POWER": (_power, 2, 2),
    "ROUND": (partial(ops.rounding, "round"), 1, 2),
    "SQRT": (_square_root, 1, 1),
    "TRUNC": (partial(ops.rounding, "trunc"), 1, 2),
    "WIDTH_BUCKET": (_width_bucket, 4, 4),
    **texts.FUNCTIONS,
}
"""Each function's name, with its typing rule and the fewest and the most arguments that it takes."""
