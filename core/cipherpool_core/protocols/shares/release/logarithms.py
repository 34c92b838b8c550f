"""LN, EXP and POWER inside the circuit, in fixed point, by the shifts and additions of Briggs's method.

A result is rounded to fewer bits than it is worked out to, so that one that is exact, as POWER(4, 0.5), comes out so.
"""

from decimal import Context
from fractions import Fraction
from functools import cache

from cipherpool_core.crypto.words import Word, choose
from cipherpool_core.plan.expr.evaluate import MAX_LOGARITHM
from cipherpool_core.protocols.shares.release.values import Value, select

_PLACES, _KEPT = 84, 64
_ONE = 1 << _PLACES
_BIAS = 160
"""A power of two that is more than any result, and whose inverse is less than any."""

_EXACT = Context(prec=60)


@cache
def _step(k: int) -> int:
    """Returns ln(1 + 2^-k) in fixed point."""
    return round(Fraction(_EXACT.ln(_EXACT.divide(2**k + 1, 2**k))) * _ONE)


def _of_integer(x: Word) -> Word:
    """Returns the logarithm of positive integers. It shifts them into [1, 2), and then multiplies them up to 2."""
    width = max(x.width, 1)
    x, shifts = x.within(0, 2**width - 1), x.like(0)
    for by in (2**power for power in reversed(range((width - 1).bit_length()))):
        empty = ~(x >> (width - by)).nonzero
        x, shifts = choose(empty, (x << by).within(0, 2**width - 1), x), shifts.above(empty, 1)
    x = ((x << _PLACES) >> (width - 1)).within(0, 2 * _ONE - 1)
    found = (x.like(width) - shifts) * _step(0)
    for k in range(1, _PLACES // 2 + 1):
        more = x + (x >> k)
        fits = more < 2 * _ONE
        x, found = choose(fits, more, x).within(0, 2 * _ONE - 1), found - (x.like(_step(k)) & fits)
    return found - ((x.like(2 * _ONE) - x) >> 1)


def _logarithm(x: Value) -> tuple[Word, Word]:
    """Returns the logarithm in fixed point, and whether there is one."""
    found = _of_integer(abs(x.top)) - _of_integer(x.bottom)
    return found >> x.rooted, x.valid & (x.top.like(0) < x.top)


def _exponential(x: Word, valid: Word) -> Value:
    limit = MAX_LOGARITHM * _ONE
    valid &= ~(x < -limit) & (x < limit + 1)
    rest, doublings, mantissa = (x + _BIAS * _step(0)).within(0, 2**9 * _step(0) - 1), list[Word](), x.like(_ONE)
    for power in reversed(range(9)):
        less = rest - (_step(0) << power)
        rest = choose(less.negative, rest, less).within(0, _step(0) << power)
        doublings.insert(0, ~less.negative)
    for k in range(1, _PLACES - 8):
        less = rest - _step(k)
        rest = choose(less.negative, rest, less).within(0, 2 * _step(k))
        mantissa = (mantissa + ((mantissa >> k) & ~less.negative)).within(0, 2 * _ONE + _ONE // 2)
    top = _nearest(mantissa)
    for power, doubles in enumerate(doublings):
        top = choose(doubles, top << 2**power, top)
        top = top.within(0, min(top.high, 2 ** (_KEPT + 2 * _BIAS)))
    return Value.of(top, valid, 2 ** (_KEPT + _BIAS))


def _nearest(x: Word) -> Word:
    return (x + (1 << (_PLACES - _KEPT - 1))) >> (_PLACES - _KEPT)


def ln(x: Value) -> Value:
    found, valid = _logarithm(x)
    return Value.of(_nearest(found), valid, 2**_KEPT)


def exp(x: Value) -> Value:
    return _exponential(x.plain().fixed_point(_PLACES), x.valid)


def power(base: Value, exponent: Value) -> Value:
    (logarithm, positive), exponent = _logarithm(base), exponent.plain()
    product = Value(logarithm * exponent.top, exponent.bottom, positive).fixed_point(0)
    both, is_zero = base.valid & exponent.valid, ~exponent.top.nonzero
    otherwise = Value.of(is_zero, both & (is_zero | (~base.top.nonzero & ~exponent.top.negative)))
    return select(positive, _exponential(product, both), otherwise)
