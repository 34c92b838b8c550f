"""ElGamal decrypts to a point, whose logarithm must be searched for. So a wide value is sent as several small ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from cipherpool_core.bounds import Bounds

Range = tuple[int, int]
_WIDTHS = (32, 16, 8, 4, 2, 1)


@dataclass(frozen=True)
class Limbs:
    """A value is `offset`, plus each limb times its weight. Limbs within their ranges give exactly its bounds."""

    offset: int
    weights: tuple[int, ...]
    ranges: tuple[Range, ...]

    @classmethod
    def within(cls, bounds: Bounds, addends: int, most_bits: int) -> "Limbs":
        """Returns limbs whose totals over `addends` values have at most `most_bits` bits. `bounds` must include 0."""
        span = bounds.high - bounds.low
        if (span * addends).bit_length() <= most_bits:
            return cls(0, (1,), ((bounds.low, bounds.high),))
        radix = 2 ** next(bits for bits in _WIDTHS if bits + addends.bit_length() <= most_bits)
        highs, weight = {}, 1
        while span >= weight * radix - 1:
            highs[weight], weight = radix - 1, weight * radix
        top, rest = divmod(span - weight + 1, weight)
        limbs = [*highs.items(), *[(weight, top)] * bool(top), *[(rest, 1)] * bool(rest)]
        return cls(bounds.low, tuple(weight for weight, _ in limbs), tuple((0, high) for _, high in limbs))

    def of(self, value: int) -> list[int]:
        """Splits a value into limbs. Each takes only what the limbs before it cannot make up."""
        if len(self.weights) == 1:
            return [value - self.offset]
        value -= self.offset
        room, limbs = sum(weight * high for weight, (_, high) in zip(self.weights, self.ranges, strict=True)), []
        for weight, (_, high) in zip(self.weights[::-1], self.ranges[::-1], strict=True):
            room -= weight * high
            limbs.append(max(0, -((room - value) // weight)))
            value -= weight * limbs[-1]
        return limbs[::-1]

    def total(self, limbs: Sequence[int], addends: int) -> int:
        return self.offset * addends + sum(weight * limb for weight, limb in zip(self.weights, limbs, strict=True))
