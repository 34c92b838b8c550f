"""Confidence intervals for a noisy total, and for a formula of several."""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from cipherpool_core.plan.expr.evaluate import MAX_LOGARITHM, evaluate
from cipherpool_core.plan.expr.expression import ROUNDINGS, Datum, Expr, walk
from cipherpool_core.plan.model.budget import Noise

RISK = 0.05
Interval = tuple[float, float]
WHOLE_LINE: Interval = (-math.inf, math.inf)
_FINEST = 500


@lru_cache(maxsize=256)
def laplace_width(scale: float, draws: int, risk: float) -> int:
    """Returns the half-width of a sum of draws, by convolution. A wide distribution is scaled from a narrower one."""
    if scale > _FINEST:
        return math.ceil((laplace_width(_FINEST, draws, risk) + 1) * scale / _FINEST)
    reach = math.ceil(scale * (50 + 4 * draws))
    single = np.exp(-np.abs(np.fft.fftfreq(2 * reach + 1, 1 / (2 * reach + 1))) / scale)
    chances = np.fft.irfft(np.fft.rfft(single / single.sum()) ** draws, len(single))[: reach + 1]
    return int(np.argmax(2 * np.cumsum(chances) - chances[0] >= 1 - risk))


def half_width(noise: Noise, slot: int, risk: float = RISK) -> int:
    """Returns the least h such that this slot's noise is beyond h either way with a chance of `risk` at most."""
    scale = noise.scales[slot]
    return laplace_width(float(scale), noise.draws, risk / noise.slack) if scale else 0


def deviation(noise: Noise, slot: int) -> float:
    scale = float(noise.scales[slot])
    return math.sqrt(2 * noise.draws * math.exp(-1 / scale)) / -math.expm1(-1 / scale) if scale else 0


def running_error(noise: Noise, slot: int, bins: int, risk: float) -> float:
    """Bounds the noise in all of a histogram's running totals at once, by a Chernoff bound with Doob's inequality."""
    draws, exponent = bins * noise.draws, math.log(2 / risk) + bins * math.log(noise.slack)
    return float(noise.scales[slot]) * math.sqrt(8 * exponent * max(draws, exponent))


def product(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def propagate(node: Expr, around: Mapping[Expr, Interval], known: dict[Expr, Datum]) -> Interval:
    """Bounds `node` by interval arithmetic, given that each noisy total is within its interval in `around`."""
    if node in around:
        return around[node]
    if not any(x in around or x.op == "window" for x in walk([node])):
        value = evaluate(node, known)
        return WHOLE_LINE if value is None or isinstance(value, str | tuple) else (float(value), float(value))
    if node.op == "window":  # It takes noise from other rows too.
        return WHOLE_LINE
    if node.op in ("case", "coalesce", "greatest", "least", "nullif"):
        outcomes = node.args[:1] if node.op == "nullif" else [x for x in node.outcomes if x.kind != "null"]
        lows, highs = zip(WHOLE_LINE[::-1], *(propagate(x, around, known) for x in outcomes), strict=True)
        return min(lows), max(highs)
    (low, high), *rest = (propagate(x, around, known) for x in node.args)
    if node.op in ("+", "-"):
        other = rest[0] if node.op == "+" else product(rest[0], (-1, -1))
        return low + other[0], high + other[1]
    if node.op == "*":
        return product((low, high), rest[0])
    if node.op == "/" and not rest[0][0] <= 0 <= rest[0][1]:
        return product((low, high), (1 / rest[0][1], 1 / rest[0][0]))
    if node.op in ROUNDINGS and isinstance(node.value, int):
        return low - 10.0**-node.value, high + 10.0**-node.value
    if node.op == "ln":
        return math.log(low) if low > 0 else -math.inf, math.log(high) if high > 0 else math.inf
    if node.op == "exp":
        return math.exp(min(low, MAX_LOGARITHM)), math.exp(high) if high <= MAX_LOGARITHM else math.inf
    single = {
        "cast": (low, high),
        "negate": (-high, -low),
        "abs": (max(low, -high, 0), max(-low, high)),
        "sqrt": (math.sqrt(max(low, 0)), math.sqrt(max(high, 0))),
    }
    return single.get(node.op, WHOLE_LINE)
