"""The typing rules: each function checks its arguments, and derives the kind and bounds of its result.

The same rules serve expressions of a row and expressions of aggregates.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from fractions import Fraction
from typing import Any

from cipherpool_core.plan.expr.evaluate import ROOT_SCALE, evaluate, rounded
from cipherpool_core.plan.expr.expression import NUMBERS, Expr, Kind, Number, Refusal
from cipherpool_core.plan.expr.wording import describe, quoted
from cipherpool_core.study import clock
from cipherpool_core.study.columns import EPOCH, MAX_CODE, MAX_TEXT, Column
from cipherpool_core.text import suggestion

MAX_DEPTH = 100
MAX_SIZE = 100_000
MAX_BITS = 4096
MAX_DIGITS = 40

NULL = Expr("literal", "null", nullable=True)
TOO_DEEP = f"an expression is more than {MAX_DEPTH} operators deep"

_NUMERAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,9})?")
_NOUNS = {"text": "text", "boolean": "true or false", "date": "a date", "timestamp": "a timestamp", "set": "a set"}
_NOUNS |= dict.fromkeys(NUMBERS, "a number")


def computable(*args: Expr) -> None:
    for arg in args:
        if arg.is_text_key:
            hint = (
                "A key can be joined on, counted and tested for NULL. To compute with it, declare it with type: text."
            )
            raise Refusal(f"{describe(arg)} is a text key, which a query cannot compute with", hint)


def most_characters(text: Expr) -> int:
    return int(text.high) if text.opaque else max((len(str(label)) for label in text.labels), default=0)


def build(op: str, kind: Kind, args: Sequence[Expr], **facts: Any) -> Expr:
    computable(*args)
    facts.setdefault("nullable", any(arg.nullable for arg in args))
    if kind == "timestamp":
        facts.setdefault("zones", tuple(sorted({zone for arg in args for zone in arg.zones})))
    node = Expr(op, kind, tuple(args), **facts)
    if node.depth > MAX_DEPTH:
        raise Refusal(TOO_DEEP)
    if node.size > MAX_SIZE:
        raise Refusal(f"an expression has more than {MAX_SIZE:,} parts when written out")
    if max(node.magnitude, 1) * node.denominator > 2**MAX_BITS:
        raise Refusal(f"a value could need more than {MAX_BITS:,} bits")
    if node.constant and isinstance(value := evaluate(node, {}), int | Fraction):
        return replace(node, low=value, high=value, nullable=False)
    return node


def _is_null(node: Expr) -> bool:
    return node.constant and evaluate(node, {}) is None


def expect(kinds: Sequence[str], user: str, *args: Expr) -> None:
    for arg in args:
        if arg.kind not in (*kinds, "null"):
            hint = "Write (...)::int to count true as 1." if arg.kind == "boolean" else None
            raise Refusal(f"{user} needs {_NOUNS[kinds[0]]}, but {describe(arg)} is {_NOUNS[arg.kind]}", hint)


def whole_constant(node: Expr, what: str, low: int, high: int) -> int:
    if not (node.constant and node.kind in NUMBERS and not node.nullable and node.low % 1 == 0):
        raise Refusal(f"{what} must be a constant whole number")
    if not low <= node.low <= high:
        raise Refusal(f"{what} must be from {low:,} to {high:,}")
    return int(node.low)


def column(name: str, declared: Column) -> Expr:
    if not declared.has_code:
        return Expr("column", "text", (), name, high=MAX_TEXT * (declared.type == "text"), nullable=True)
    if declared.type == "category":
        return replace(category(name, declared.categories), nullable=True)
    kind: Kind = "integer" if declared.type == "key" else declared.type
    low, high = (Fraction(code, declared.scale) for code in (declared.low, declared.high))
    zones = (declared.zone,) if kind == "timestamp" else ()
    return Expr("column", kind, (), name, low, high, declared.scale, nullable=True, zones=zones)


def category(name: str, labels: tuple[int, ...] | tuple[str, ...]) -> Expr:
    numbers = [label for label in labels if isinstance(label, int)]
    if not numbers:
        return Expr("column", "text", (), name, labels=labels)
    low, high = min(numbers), max(numbers)
    if max(-low, high) > MAX_CODE:
        raise Refusal(f"a value of {name} does not fit 64 bits", "Put the values in quotes to make them text.")
    return Expr("column", "integer", (), name, low, high, labels=labels, nonzero=0 not in numbers)


def number(numeral: str) -> Expr:
    if not _NUMERAL.fullmatch(numeral):
        raise Refusal(f"{quoted(numeral[:50])} is not a number")
    exact = Decimal(numeral)
    places = max(0, -int(exact.as_tuple().exponent))
    if max(places, exact.adjusted() + 1) > MAX_DIGITS:
        raise Refusal(f"a number has more than {MAX_DIGITS} digits on one side of its point")
    value = Fraction(exact) if places else int(exact)
    kind: Kind = "integer" if numeral.lstrip("+-").isdigit() else "decimal"
    return Expr("literal", kind, (), value, value, value, 10**places)


def text(value: str) -> Expr:
    return Expr("literal", "text", (), value, labels=(value,))


def boolean(value: bool) -> Expr:
    return Expr("literal", "boolean", (), int(value), int(value), int(value))


def day(written: str) -> Expr:
    try:
        # Newer versions of Python read more spellings, and every party must agree on what is valid.
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", written):
            days = (date.fromisoformat(written) - EPOCH).days
            return Expr("literal", "date", (), days, days, days)
    except ValueError:
        pass
    raise Refusal(f"{quoted(written[:50])} is not a date like '2026-01-31'")


def zone_of(zones: Iterable[str], what: Expr) -> str:
    first, *others = sorted(set(zones)) or [clock.UTC]
    if others:
        hint = "Declare the columns with the same timezone."
        raise Refusal(f"{describe(what)} could be in the time zone {first} or {others[0]}", hint)
    return first


def written(form: str, computed: Expr, subject: Expr, kind: Kind, **facts: Any) -> Expr:
    """Returns a node that has the value of `computed`, and is shown as `form` with `subject` in its braces."""
    return build("written", kind, (computed, subject), value=form, **_span((computed.low, computed.high)) | facts)


def zone_shift(node: Expr, zone: str, kind: Kind) -> Expr:
    """Converts the seconds on a zone's clocks to a timestamp or, if `kind` is integer, the other way.

    The changes of offset are written into the plan, so every party uses the same ones. A time that the clocks
    repeat is the later one, as in PostgreSQL.
    """
    low, high = int(node.low) - clock.DAY, int(node.high) + clock.DAY
    if low < clock.FIRST - clock.DAY or high > clock.LAST + clock.DAY:
        raise Refusal("a timestamp could fall outside the years 1 to 9999")
    if zone != clock.UTC and high - low > 2 * clock.MAX_SPAN:
        raise Refusal(f"a timestamp in {zone} could range over too many years", "Narrow the declared bounds.")
    changes, amounts = clock.offsets(low, high, zone)
    if kind == "timestamp":
        changes, amounts = tuple(map(sum, zip(changes, amounts[1:], strict=True))), tuple(-by for by in amounts)
    span = _span((node.low + min(amounts), node.high + max(amounts)))
    return build("shift", kind, (node,), value=(changes, amounts), **span)


def midnight(days: Expr, zone: str) -> Expr:
    seconds = build(
        "*", "integer", (days, number(str(clock.DAY))), low=days.low * clock.DAY, high=days.high * clock.DAY
    )
    return zone_shift(seconds, zone, "timestamp")


def as_timestamp(node: Expr, zones: Iterable[str]) -> Expr:
    """Converts a quoted literal or a date to a timestamp, in the zone of the timestamps that it is used with."""
    if node.kind == "date":
        zone = zone_of(zones, node)
        return written("{}::timestamp", midnight(node, zone), node, "timestamp", zones=(zone,))
    if node.op != "literal" or not isinstance(node.value, str):
        return node
    zone = zone_of(zones, node)
    try:
        seconds = clock.parse(node.value, zone)
    except ValueError as error:
        raise Refusal(str(error)) from None
    return Expr("literal", "timestamp", (), seconds, seconds, seconds, zones=(zone,))


def read_as(kind: Kind, node: Expr) -> Expr:
    """Reads a quoted literal as `kind`. As in PostgreSQL, it takes the type of the value that it is used with."""
    if node.op != "literal" or not isinstance(node.value, str):
        return node
    if kind in NUMBERS:
        read = number(node.value)
        if kind == "integer" and read.kind != "integer":
            raise Refusal(f"{quoted(node.value)} is not a whole number")
        return read
    return day(node.value) if kind == "date" else node


def _widest(args: Sequence[Expr]) -> Kind:
    kinds = {arg.kind for arg in args}
    return "ratio" if "ratio" in kinds else "decimal" if "decimal" in kinds else "integer"


def unified(user: str, args: Sequence[Expr]) -> tuple[Kind, list[Expr]]:
    """Returns the one kind that all the arguments fit, and the arguments read as that kind."""
    typed = [arg for arg in args if arg.kind != "null"]
    if any(arg.kind == "set" for arg in typed):
        raise Refusal(f"{user} cannot take a set", "A set can only be a column of the answer.")
    if not typed:
        return "null", list(args)
    if any(arg.kind == "timestamp" for arg in typed):
        args = [as_timestamp(arg, (zone for other in typed for zone in other.zones)) for arg in args]
        typed = [arg for arg in args if arg.kind != "null"]
    model = next((arg for arg in typed if (arg.op, arg.kind) != ("literal", "text")), typed[0])
    kind = _widest(typed) if model.kind in NUMBERS else model.kind
    read = [read_as(kind, arg) for arg in args]
    for arg in read:
        if arg.kind != "null" and _NOUNS[arg.kind] != _NOUNS[kind]:
            raise Refusal(
                f"{user} mixes {describe(model)}, which is {_NOUNS[kind]}, "
                f"with {describe(arg)}, which is {_NOUNS[arg.kind]}",
                "Put text in single quotes." if kind == "text" and arg.op == "literal" else None,
            )
    return kind, read


def _common_denominator(a: Expr, b: Expr) -> int:
    if "ratio" in (a.kind, b.kind):
        return a.denominator * b.denominator
    return math.lcm(a.denominator, b.denominator)


def _span(values: Sequence[Number]) -> dict[str, Any]:
    return {"low": min(values), "high": max(values)}


def add(a: Expr, b: Expr, op: str = "+") -> Expr:
    expect(NUMBERS, op, a, b)
    ends = (a.low + b.low, a.high + b.high) if op == "+" else (a.low - b.high, a.high - b.low)
    return build(op, _widest((a, b)), (a, b), denominator=_common_denominator(a, b), **_span(ends))


def subtract(a: Expr, b: Expr) -> Expr:
    return add(a, b, "-")


def multiply(a: Expr, b: Expr) -> Expr:
    expect(NUMBERS, "*", a, b)
    span = _span([x * y for x in (a.low, a.high) for y in (b.low, b.high)])
    if a == b:
        span["low"] = max(span["low"], 0)
    nonzero = not (a.may_be_zero or b.may_be_zero)
    denominator = a.denominator * b.denominator
    return build("*", _widest((a, b)), (a, b), denominator=denominator, nonzero=nonzero, **span)


def _check_divisor(op: str, a: Expr, b: Expr) -> bool:
    """Returns whether the result may be NULL. Only a division that involves an aggregate may be by zero."""
    expect(NUMBERS, op, a, b)
    if b.may_be_zero and not (a.pooled or b.pooled or _is_null(b)):
        if b.constant:
            raise Refusal(f"{describe(a)} is divided by zero")
        hint = f"Write NULLIF({describe(b)}, 0), which gives NULL there."
        raise Refusal(f"the divisor {describe(b)} could be zero", hint)
    return a.nullable or b.nullable or b.may_be_zero


def divide(a: Expr, b: Expr) -> Expr:
    nullable = _check_divisor("/", a, b)
    if b.low <= 0 <= b.high:
        ends: list[Number] = [sign * a.magnitude * b.denominator for sign in (-1, 1)]
    else:
        ends = [Fraction(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    pooled = a.pooled or b.pooled
    if _widest((a, b)) == "integer" and not pooled:
        return build("quotient", "integer", (a, b), nullable=nullable, **_span([int(end) for end in ends]))
    if b.constant and not pooled and a.kind != "ratio":
        if _is_null(b):
            return replace(NULL, kind="decimal")
        denominator = Fraction(1, a.denominator * b.low).denominator
        return build("/", "decimal", (a, b), denominator=denominator, **_span(ends))
    denominator = a.denominator * max(1, math.ceil(b.magnitude * b.denominator))
    return build("/", "ratio", (a, b), denominator=denominator, nullable=nullable, **_span(ends))


def remainder(a: Expr, b: Expr) -> Expr:
    nullable = _check_divisor("%", a, b)
    denominator = _common_denominator(a, b)
    most = b.magnitude - Fraction(1, denominator) if b.magnitude else 0
    ends = (max(min(a.low, 0), -most), min(max(a.high, 0), most))
    return build("%", _widest((a, b)), (a, b), denominator=denominator, nullable=nullable, **_span(ends))


def _unary(op: str, kind: Kind, a: Expr, *ends: Number) -> Expr:
    return build(op, kind, (a,), denominator=a.denominator, nonzero=not a.may_be_zero, **_span(ends))


def negate(a: Expr) -> Expr:
    expect(NUMBERS, "-", a)
    return _unary("negate", _widest((a,)), a, -a.low, -a.high)


def absolute(a: Expr) -> Expr:
    expect(NUMBERS, "ABS", a)
    return _unary("abs", _widest((a,)), a, max(a.low, -a.high, 0), a.magnitude)


def root(a: Expr) -> Expr:
    high = math.isqrt(math.ceil(a.magnitude)) + 1
    return build("sqrt", "ratio", (a,), high=high, denominator=a.denominator * ROOT_SCALE)


def rounding(op: str, a: Expr, places: Expr | None = None, kind: Kind = "decimal") -> Expr:
    """The result is a decimal even with no places, so that dividing it does not truncate."""
    expect(NUMBERS, op.upper(), a)
    if places and (not places.constant or places.kind != "integer" or places.nullable):
        raise Refusal(f"the places of {op.upper()} must be a constant whole number")
    digits = int(places.low) if places else 0
    if abs(digits) > MAX_DIGITS:
        raise Refusal(f"{op.upper()} takes at most {MAX_DIGITS} places")
    ends = [rounded(op, end, digits) for end in (a.low, a.high)]
    return build(op, kind, (a,), value=digits, denominator=10 ** max(digits, 0), **_span(ends))


def cast(a: Expr, kind: Kind) -> Expr:
    a = read_as(kind, a)
    if a.kind == kind or (a.kind, kind) == ("ratio", "decimal"):
        return a
    if a.kind == "null":
        return replace(NULL, kind=kind)
    if (a.kind, kind) in (("integer", "decimal"), ("boolean", "integer")):
        return _unary("cast", kind, a, a.low, a.high)
    if a.kind in NUMBERS and kind == "integer":
        return rounding("round", a, kind="integer")
    raise Refusal(f"a cast of {describe(a)}, which is {_NOUNS[a.kind]}, to {kind} is not supported")


def _check_declared(op: str, subject: Expr, other: Expr) -> None:
    """Refuses an undeclared category: a misspelt one would match no row, and give a wrong answer that looks right."""
    if subject.constant or not subject.labels or not other.constant:
        return
    if subject.kind != "text" and op not in ("=", "<>", "in"):
        return
    value = evaluate(other, {})
    if value is not None and value not in subject.label_set:
        choices = [quoted(label) if isinstance(label, str) else str(label) for label in subject.labels]
        shown = describe(other)
        same = [choice for choice in choices if choice.casefold() == shown.casefold()]
        hint = f"Did you mean {same[0]}?" if same else suggestion(shown, choices)
        raise Refusal(f"{shown} is not a value of {describe(subject)}", hint)


def compare(op: str, *args: Expr) -> Expr:
    """Compares the first argument with the second or, for IN, with all the others."""
    _, (first, *others) = unified(op.upper(), args)
    for other in others:
        _check_declared(op, first, other)
        _check_declared(op, other, first)
    return build(op, "boolean", (first, *others), high=1)


def logic(op: str, *args: Expr) -> Expr:
    expect(("boolean",), op.upper(), *args)
    return build(op, "boolean", args, high=1)


def null_test(a: Expr, negated: bool = False) -> Expr:
    op = "is not null" if negated else "is null"
    if a.op == "member":  # A member of a set of keys is known only by whether it has a value.
        return a.args[0] if negated else logic("not", a.args[0])
    return Expr(op, "boolean", (a,), high=1) if a.is_text_key else build(op, "boolean", (a,), high=1, nullable=False)


def choice(op: str, kind: Kind, args: Sequence[Expr], outcomes: Sequence[Expr], nullable: bool) -> Expr:
    possible = [outcome for outcome in outcomes if not _is_null(outcome)]
    if any(outcome.opaque for outcome in possible):
        return build(op, kind, args, high=max(map(most_characters, possible)), nullable=nullable)
    labels = {label for outcome in set(possible) for label in outcome.labels if kind == "text"}
    return build(
        op,
        kind,
        args,
        denominator=math.lcm(*(outcome.denominator for outcome in outcomes)),
        labels=tuple(sorted(labels)),
        nullable=nullable,
        nonzero=not any(outcome.may_be_zero for outcome in possible),
        **_span([end for outcome in possible for end in (outcome.low, outcome.high)] or [0]),
    )


def case(branches: Sequence[tuple[Expr, Expr]], otherwise: Expr = NULL) -> Expr:
    whens = [when for when, _ in branches]
    expect(("boolean",), "WHEN", *whens)
    kind, outcomes = unified("CASE", [*(then for _, then in branches), otherwise])
    args = [*(arg for pair in zip(whens, outcomes, strict=False) for arg in pair), outcomes[-1]]
    return choice("case", kind, args, outcomes, any(outcome.nullable for outcome in outcomes))


def coalesce(*args: Expr) -> Expr:
    kind, outcomes = unified("COALESCE", args)
    return choice("coalesce", kind, outcomes, outcomes, all(outcome.nullable for outcome in outcomes))


def nullif(a: Expr, b: Expr) -> Expr:
    kind, (a, b) = unified("NULLIF", (a, b))
    nonzero = not a.may_be_zero or (b.constant and evaluate(b, {}) == 0)
    # NULLIF(x, 0) is how a divisor is written, so it must pass even where 0 is no category of x.
    if kind == "text":
        _check_declared("nullif", a, b)
    step = Fraction(1, a.denominator) if nonzero and a.low < a.high else 0
    return build(
        "nullif",
        kind,
        (a, b),
        low=a.low or min(step, a.high),
        high=a.high or max(-step, a.low),
        denominator=a.denominator,
        labels=a.labels if kind == "text" else (),
        nullable=True,
        nonzero=nonzero,
    )
