"""A recipient's part of the release step: it puts the two servers' bits together, and reads them as the answer."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from cipherpool_core.crypto.garbling import Bits
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.plan.expr.evaluate import evaluate, square_root
from cipherpool_core.plan.expr.expression import Datum, Expr
from cipherpool_core.plan.expr.windows import Ordering, in_order
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import Field
from cipherpool_core.plan.model.tally import Tally
from cipherpool_core.protocols.shares.messages import Format, Shown
from cipherpool_core.protocols.shares.release.circuit import ranks

MALFORMED = "The servers' shares of the result do not fit together."


def joined(first: bytes, second: bytes, count: int, problem: str = MALFORMED) -> Bits:
    """Returns the bits of which each server has sent a packed share."""
    if not len(first) == len(second) == -(-count // 8):
        raise VerificationError(problem)
    return np.unpackbits(np.frombuffer(first, np.uint8) ^ np.frombuffer(second, np.uint8), count=count)


def rows_of(plan: Plan, first: Shown, second: Shown) -> Bits:
    """Returns every bit that a recipient can open, as a matrix with a row for each place in the answer."""
    assert plan.policy is not None
    fields, groups = plan.policy.fields, plan.circuit.groups
    count = groups if plan.labels else len(range(groups)[plan.offset :][: plan.limit])
    width = 1 + sum(field.nullable for field in fields) + sum(x.bits for x in first.formats)
    if first.formats != second.formats or len(first.formats) != len(fields):
        raise VerificationError(MALFORMED)
    return joined(first.bits, second.bits, count * width).reshape(count, width)


def answer_of(plan: Plan, first: Shown, second: Shown) -> Answer:
    plan, texts = _with_labels(plan, first, second)
    assert plan.policy is not None
    policy, rows, labels = plan.policy, rows_of(plan, first, second), list(ranks(plan))
    found = []
    for place in np.flatnonzero(rows[:, 0]).tolist():
        known = {} if policy.sorts else plan.keys_of(place)
        known |= plan.labels.read(texts[place].tobytes()) if plan.labels else {}
        values = dict(zip(policy.fields, _read(plan, rows[place, 1:], first.formats, labels), strict=True))
        behind: dict[object, dict[Expr, Datum]] = {}  # The columns of one fit share their totals, and its solution.
        for node in policy.opened:
            fields = policy.fields_of(node)
            own = behind.setdefault(tuple(fields), {field.node: values[field] for field in fields})
            known[node] = evaluate(node, own)
        found.append(known)
    if policy.sorts or not plan.keys:
        return plan.tabulate(found)
    ties = [Ordering(text, False, False) for text in (plan.labels.texts if plan.labels else ())]
    return plan.tabulate(in_order(found, [*plan.order, *ties]))


def _with_labels(plan: Plan, first: Shown, second: Shown) -> tuple[Plan, Bits]:
    """Returns the plan for as many labels as the servers had, and each row's label, or noise if it is not shown."""
    if not plan.labels:
        return plan, np.zeros(0, np.uint8)
    count, rest = divmod(len(first.labels), plan.labels.width * plan.circuit.groups // plan.labels.count)
    if rest or not count or len(second.labels) != len(first.labels):
        raise VerificationError(MALFORMED)
    texts = np.frombuffer(first.labels, np.uint8) ^ np.frombuffer(second.labels, np.uint8)
    return plan.with_labels(count), texts.reshape(-1, plan.labels.width)


def _read(plan: Plan, bits: Bits, formats: Sequence[Format], labels: Sequence[int | str]) -> Iterator[Datum]:
    assert plan.policy is not None
    for field, format in zip(plan.policy.fields, formats, strict=True):
        valid, own, bits = np.split(bits, [field.nullable, field.nullable + format.bits])
        try:
            yield _datum(plan, field, format, own, labels) if valid.all() else None
        except (IndexError, ZeroDivisionError):
            raise VerificationError(MALFORMED) from None


def _datum(plan: Plan, field: Field, format: Format, bits: Bits, labels: Sequence[int | str]) -> Datum:
    node = field.node
    if node.kind == "set":
        key = next(x.key for x in plan.layouts if isinstance(x, Tally) and node in x.totals)
        return tuple(map(key.value, np.flatnonzero(bits).tolist()))
    top = int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
    if format.signed and bits[-1]:
        top -= 1 << len(bits)
    if node.kind == "text":
        return labels[top]
    value = Fraction(top, int(format.bottom, 16))
    if most := int(format.most, 16):
        value = value.limit_denominator(most)
    if format.rooted:
        value = square_root(abs(value)) * (-1 if top < 0 else 1)
    return int(value) if value.denominator == 1 else value
