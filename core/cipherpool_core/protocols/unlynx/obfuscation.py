"""Distributed results obfuscation (section 4.3): noise that no aggregator knows, and that anyone can verify.

Public lists of values are encrypted, and shuffled by every aggregator in turn. The first of each is then added to a
total. One list for a whole distribution would need 1/δ values for each unit of sensitivity. So there is a short list
for each binary digit: a discrete Laplace variable is the difference of two geometric ones, and the digits of a
geometric variable are independent coins.

The lists only approximate those coins, which takes a fifth of ε, and they stop at some digit, which is δ.
"""

import math
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from cipherpool_core.plan.model.budget import Budget, Noise

_MOST_EPSILON = Fraction(2)
"""The largest ε for one total. With more, the last digit would be so rare that its list grew long."""

_LEAST_SPAN = Fraction(6)
"""The least span of the noise, in scales. With less, it would stray from the distribution behind its stated error."""

_NOMINAL = Fraction(4, 5)
_ERROR = Fraction(1, 20)
"""The fraction of a total's ε that is spent once on making the low digits fair coins, and once on rounding the rest. A
replaced row moves a total in two groups, so the two together take the fifth that is left.
"""


class Coin(NamedTuple):
    """A list of `ones` copies of `value`, and `zeros` zeros."""

    value: int
    ones: int
    zeros: int

    @property
    def values(self) -> list[int]:
        return [self.value] * self.ones + [0] * self.zeros


def _exp(power: Fraction) -> Fraction:
    """Returns e to this power, in decimal arithmetic so that every machine gets the same lists."""
    with localcontext(Context(prec=40)):
        return Fraction((Decimal(power.numerator) / power.denominator).exp())


def _simplest(low: Fraction, high: Fraction) -> Fraction:
    """Returns the fraction between `low` and `high` that has the smallest terms."""
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    return int(low) + 1 / _simplest(1 / (high % 1), 1 / (low % 1))


@dataclass(frozen=True)
class Digits:
    scale: Fraction
    coins: tuple[Coin, ...]
    delta: float


@cache
def digits(sensitivity: int, epsilon: Fraction, delta: Fraction) -> Digits:
    """Returns the coins of one total, for its share of ε and δ."""
    scale, span = sensitivity / (_NOMINAL * epsilon), _LEAST_SPAN

    def cut_off(span: Fraction) -> Fraction:
        """Bounds the chance that a geometric variable of `span` scales lies within `sensitivity` of its end."""
        return 2 * _exp(_ERROR * epsilon * 4) * (_exp(_NOMINAL * epsilon) - 1) / (_exp(span) - 1)

    while cut_off(span) > delta:
        span += Fraction(1, 8)
    count = (math.ceil(span * scale) - 1).bit_length()
    # The last list has about e^(2^count / scale / 2) values. A little more noise keeps it short.
    scale = max(scale, 2**count / (span * Fraction(6, 5)))
    fair = sum((2 ** (digit + 1) - 1) / scale <= _ERROR * epsilon for digit in range(count))
    coins, error = [], _ERROR * epsilon / (count - fair)
    for digit in range(count):
        odds = Fraction(1) if digit < fair else _simplest(*(_exp(2**digit / scale + x) for x in (-error, error)))
        coins += [Coin(sign * 2**digit, odds.denominator, odds.numerator) for sign in (1, -1)]
    return Digits(scale, tuple(coins), float(cut_off(2**count / scale)))


def lists_for(budget: Budget, delta: Fraction) -> tuple[Noise, tuple[tuple[Coin, ...], ...]]:
    """Returns the description of the noise, and the coins for each slot of a group."""
    epsilon, each = min(budget.each, _MOST_EPSILON), delta / max(budget.shares, 1)
    found = [digits(moves, epsilon, each) if moves else Digits(Fraction(0), (), 0) for moves in budget.sensitivities]
    slack, worst = math.exp(4 * _ERROR * epsilon), max(own.delta for own in found)
    noise = Noise(budget, tuple(own.scale for own in found), 1, slack, worst * budget.shares)
    return noise, tuple(own.coins for own in found)
