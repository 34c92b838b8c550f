"""A dataset's columns and rules. This is the part of an owner's policy that may be published."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from cipherpool_core.plan.uses import Use
from cipherpool_core.registry import PROTOCOLS
from cipherpool_core.runtime.subject import Query
from cipherpool_core.study import Column, Section, Table
from cipherpool_core.study.analyses import Analysis
from cipherpool_core.study.document import Misplaced
from cipherpool_core.study.fields import MAX_QUERY, Flag, Name
from cipherpool_core.study.model import MAX_COLUMNS, MAX_MEMBERS
from cipherpool_core.study.privacy import EPSILONS, MAX_MIN_GROUP, Reveal, within
from cipherpool_core.text import suggestion

MAX_LISTED = 200
REVEALS: tuple[Reveal, ...] = ("safe", "answer", "totals")
"""From the least that is revealed to the most."""

_AS_LIST = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Names = Annotated[tuple[Name, ...], Field(max_length=MAX_MEMBERS), _AS_LIST]
Sql = Annotated[str, Field(min_length=1, max_length=MAX_QUERY)]


class OfferedColumn(Column):
    use: Annotated[tuple[Use, ...], Field(min_length=1), _AS_LIST]

    @property
    def declared(self) -> Column:
        """The column as a study declares it. Its header and its codes for NULL concern only its owner."""
        return Column.model_validate(self.model_dump(exclude_unset=True, exclude={"use", "source", "missing"}))


class Rules(Section):
    columns: dict[str, OfferedColumn] = Field(min_length=1, max_length=MAX_COLUMNS)
    max_rows: int = Field(1_000_000, ge=1, le=10**12)
    max_per_key: int | None = Field(None, ge=1, le=10**12)
    proposers: Names
    recipients: Names
    parties: Names = ()
    servers: Names
    protocols: Names = ("shares",)
    min_parties: int = Field(1, ge=1)
    by_party: Flag = False
    reveal: Reveal = "safe"
    min_group: int = Field(0, ge=0, le=MAX_MIN_GROUP)
    trust: Names = ()
    epsilon_budget: Annotated[Decimal, BeforeValidator(lambda x: within(x, "0", "1000000"))] | None = None
    epsilon_per_study: Annotated[Decimal, BeforeValidator(lambda x: within(x, *EPSILONS))] = Decimal(1)
    exact: Literal["listed", "any"] = "listed"
    queries: Annotated[tuple[Sql, ...], Field(max_length=MAX_LISTED), _AS_LIST] = ()
    analyses: Annotated[tuple[Analysis, ...], Field(max_length=MAX_LISTED)] = ()
    studies_per_day: int = Field(10, ge=0)

    @property
    def table(self) -> Table:
        columns = {name: column.declared for name, column in self.columns.items()}
        return Table(max_rows=self.max_rows, max_per_key=self.max_per_key, columns=columns)

    @field_validator("protocols")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        known = [name for name, protocol in PROTOCOLS.items() if isinstance(protocol.subject, Query)]
        for name in (name for name in names if name not in known):
            raise ValueError(f"{name} is unknown. {suggestion(name, known)}")
        return names

    @model_validator(mode="after")
    def _is_a_table(self) -> "Rules":
        Table.check_names(self.columns)
        if "epsilon_per_study" in self.model_fields_set and self.epsilon_budget is None:
            raise Misplaced(("epsilon_per_study",), "applies only with epsilon_budget")
        return self
