"""The `custody` section: who holds the shares, and how many must agree."""

from typing import Annotated

from pydantic import Field, model_validator

from cipherpool_core.study.document import Misplaced
from cipherpool_core.study.fields import Name, Section, distinct

MAX_HOLDERS = 100


class Custody(Section):
    holders: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_HOLDERS)]
    threshold: int = Field(ge=1)

    def index(self, holder: str) -> int:
        """Returns the index of this holder's share, counted from 1."""
        return self.holders.index(holder) + 1

    @model_validator(mode="after")
    def _can_be_met(self) -> "Custody":
        distinct(self.holders, ("holders",))
        if self.threshold > len(self.holders):
            raise Misplaced(("threshold",), f"is more than the number of holders, {len(self.holders)}")
        return self
