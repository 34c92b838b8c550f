"""The sign of a sum whose terms different parties hold, as a circuit on their bits.

A number is a node with a row for each of its bits in two's complement, the lowest first.
"""

from collections.abc import Sequence
from dataclasses import replace

from cipherpool_core.plan.model.program import Builder, Node, Output


def _half_adder(build: Builder, a: Node, b: Node) -> tuple[Node, Node]:
    """Returns the XOR and the AND of two vectors of bits."""
    both = build.product([a, b])
    return build.sum([a, b, both], [1, 1, -2]), both


def _two_addends(build: Builder, addends: Sequence[Node], length: int) -> list[Node]:
    """Reduces the addends to two with carry-save adders, each of which turns three numbers into two of the same sum."""
    waiting = list(addends)
    while len(waiting) > 2:
        a, b, c, *waiting = waiting
        either, both = _half_adder(build, a, b)
        odd, third = _half_adder(build, either, c)
        carries = build.rows(build.sum([both, third]), length, range(a.size // length - 1))
        waiting += [odd, build.stack([build.constant(0, length), carries])]
    return waiting


def is_minus_one(build: Builder, addends: Sequence[Node], length: int) -> Node:
    """Returns whether the sum is -1. Two numbers add up to -1 exactly if they differ in every bit."""
    return build.product_of_rows(_half_adder(build, *_two_addends(build, addends, length))[0], length)


def is_negative(build: Builder, addends: Sequence[Node], length: int) -> Node:
    """Returns the top bit of the sum. The carry into it is found by a look-ahead tree."""
    differ, both = _half_adder(build, *_two_addends(build, addends, length))
    count = differ.size // length - 1
    top = build.rows(differ, length, [count])
    passes, makes = (build.rows(node, length, range(count)) for node in (differ, both))
    while count > 1:
        (low_passes, high_passes), (low_makes, high_makes) = (
            [build.rows(node, length, range(start, count - 1 + start, 2)) for start in (0, 1)]
            for node in (passes, makes)
        )
        pairs = (
            build.product([high_passes, low_passes]),
            build.sum([high_makes, build.product([high_passes, low_makes])]),
        )
        passes, makes = (
            build.stack([pair, build.rows(node, length, [count - 1])]) if count % 2 else pair
            for pair, node in zip(pairs, (passes, makes), strict=True)
        )
        count = (count + 1) // 2
    return _half_adder(build, top, makes)[0]


def guarded(build: Builder, outputs: Sequence[Output]) -> tuple[Output, ...]:
    """Makes every output uniform noise if a party's bit is not 0 or 1. A party that put 1/2 in each bit would otherwise
    make a carry equal to the other number itself.
    """
    if not build.claimed_bits:
        return tuple(outputs)
    flaws = (build.product([x, build.complement(x)]) for x in build.claimed_bits)
    flaw = build.sum([build.total(build.blind(x)) for x in flaws])
    return tuple(replace(x, node=build.sum([x.node, build.blind(build.spread(flaw, x.node))])) for x in outputs)
