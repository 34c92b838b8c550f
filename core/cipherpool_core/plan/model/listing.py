"""A question that asks for rows: what each slot holds, and how it is read back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cipherpool_core.bounds import Bounds
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.expr.expression import Datum, Expr

KEY_BYTES = 63
"""The length in bytes of the longest text key that an answer can show."""

PIECE_BYTES = 3
PIECES = KEY_BYTES // PIECE_BYTES
FLAG = Bounds(0, 1)


@dataclass(frozen=True)
class Listing:
    """The layout of listed rows. A row is a flag that says that it exists, then its columns. All else is zeros.

    A column is its numerator or rank, after a flag if it may be NULL. A text key is its UTF-8, in pieces.
    """

    columns: tuple[Expr, ...]
    labels: tuple[int | str, ...]
    """The text labels, in the order of their ranks."""

    @property
    def bounds(self) -> list[Bounds]:
        found = [FLAG]
        for x in self.columns:
            own = (
                Bounds(0, len(self.labels)) if x.kind == "text" else Bounds(min(x.bounds.low, 0), max(x.bounds.high, 0))
            )
            found += [Bounds(0, 256**PIECE_BYTES)] * PIECES if x.opaque else [FLAG, own] if x.nullable else [own]
        return found

    def read(self, totals: Sequence[int]) -> Iterator[dict[Expr, Datum]]:
        width = len(self.bounds)
        for start in range(0, len(totals), width):
            if totals[start]:
                cells = iter(totals[start + 1 : start + width])
                yield {x: self._value(x, cells) for x in self.columns}

    def _value(self, x: Expr, cells: Iterator[int]) -> Datum:
        try:
            if x.opaque:
                return b"".join(next(cells).to_bytes(PIECE_BYTES, "big") for _ in range(PIECES)).rstrip(b"\0").decode()
            valid, code = next(cells) if x.nullable else 1, next(cells)
            return None if not valid else self.labels[code] if x.kind == "text" else x.over(code)
        except (IndexError, OverflowError, UnicodeDecodeError):
            raise VerificationError("A row of the result holds no value of its column.") from None
