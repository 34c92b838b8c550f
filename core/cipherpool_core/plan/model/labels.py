"""GROUP BY free text. A group's label travels as shares of its bytes, and is opened only with the group's row."""

from collections.abc import Sequence
from dataclasses import dataclass

from cipherpool_core.errors import DataError, VerificationError
from cipherpool_core.plan.expr.expression import Datum, Expr
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.groups import Key

TEXT_BYTES = 100
"""The most bytes of UTF-8 in one text of a label."""

DEFAULT_VALUES = 100


@dataclass(frozen=True)
class Labels:
    texts: tuple[Expr, ...]
    holder: str = ""
    """In a join, the party that has the texts, and gives each label one of `count` numbers. In a pooled study it is
    empty: there the labels are the key by which the parties' rows are matched, and each slot is one."""

    count: int = 1

    @property
    def key(self) -> Key:
        """The plan's first key, which is the label's number."""
        return Key(Expr("label", "integer", self.texts, high=self.count - 1), tuple(range(self.count)))

    @property
    def width(self) -> int:
        return len(self.texts) * (1 + TEXT_BYTES)

    def span(self, text: Expr) -> slice:
        """Returns where a text lies in a label. It has a byte that is 0 for NULL, so its bytes sort as it does."""
        start = self.texts.index(text) * (1 + TEXT_BYTES)
        return slice(start, start + 1 + TEXT_BYTES)

    def packed(self, values: Sequence[bytes | None]) -> bytes:
        for text, value in zip(self.texts, values, strict=True):
            if value and len(value) > TEXT_BYTES:
                raise DataError(
                    f"A value of {describe(text)} has {len(value):,} bytes, and a label has at most {TEXT_BYTES}.",
                    f"Group by SUBSTRING({describe(text)}, 1, {TEXT_BYTES // 4}), or by another short part of it.",
                )
        return b"".join((b"" if x is None else b"\1" + x).ljust(1 + TEXT_BYTES, b"\0") for x in values)

    def read(self, label: bytes) -> dict[Expr, Datum]:
        try:
            parts = {text: label[self.span(text)].rstrip(b"\0") for text in self.texts}
            return {text: part[1:].decode() if part else None for text, part in parts.items()}
        except UnicodeDecodeError:
            raise VerificationError("A row of the result has a label that is not text.") from None
