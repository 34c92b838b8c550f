"""The noise that a host adds to one total of one table."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from cipherpool_core._native import laplace
from cipherpool_core.plan.decode.intervals import laplace_width
from cipherpool_core.plan.model.budget import TAIL

_FINE_BITS = 40


@dataclass(frozen=True)
class Laplace:
    """Discrete Laplace noise. A very wide one is drawn in steps, and is uniform within a step.

    One row moves the total by a bounded number of whole steps, so the guarantee is still exactly `epsilon`.
    """

    sensitivity: int
    epsilon: Fraction

    @property
    def step(self) -> int:
        return 1 << max(0, self.sensitivity.bit_length() - _FINE_BITS)

    @property
    def scale(self) -> Fraction:
        """The scale, counted in steps."""
        return max(1, -(-self.sensitivity // self.step)) / self.epsilon

    @property
    def reach(self) -> int:
        return (math.ceil(TAIL * self.scale) + 1) * self.step

    def draw(self) -> int:
        ((steps,),) = laplace(secrets.token_bytes(32), [self.scale.as_integer_ratio()], 1)
        return steps * self.step + secrets.randbelow(self.step)


def half_width(noises: Sequence[Laplace], risk: float) -> int:
    """Returns a width that the sum of the noises exceeds, either way, with a chance of `risk` at most."""
    widest = max(float(noise.scale * noise.step) for noise in noises)
    return laplace_width(widest, len(noises), risk) + sum(2 * (noise.step - 1) for noise in noises)
