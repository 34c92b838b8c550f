"""What a table host's steps may know of its tables and its clients."""

from collections.abc import Sequence
from typing import Annotated, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto.identity import WireName
from cipherpool_core.record import Count, Record
from cipherpool_core.study.privacy import EPSILONS, within

MAX_ROWS = 10**7
MAX_ID_BYTES = 200 * 10**6
NULL = -(2**63)

Version = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Places = Annotated[int, Field(ge=0, le=18)]
Magnitude = Annotated[int, Field(ge=1, le=63)]
RowCount = Annotated[int, Field(ge=1, le=MAX_ROWS)]
Epsilon = Annotated[str, BeforeValidator(lambda value: within(value, *EPSILONS))]

Right = Literal["exact", "paillier", "weights", "bfv"]
"""What a host can grant beyond noisy answers. Each right lets a client read more, and includes those before it."""


class ColumnFacts(Record):
    places: Places
    bits: Magnitude
    """The width of the values: the magnitude of each, times 10^places, is below 2^bits."""

    low: int | None = None
    high: int | None = None
    declared: bool = False
    """Whether the owner gave the bounds. If not, they follow from the values."""

    @property
    def bounds(self) -> Bounds:
        """The bounds of the values times 10^places, which set the noise. Release 0.1.0 stored only their width."""
        widest = 2**self.bits - 1
        return Bounds(-widest if self.low is None else self.low, widest if self.high is None else self.high)


class Rules(Record):
    """How a host protects a table from the clients that it has granted nothing more."""

    min_values: RowCount = 5
    """A selection opens only if it takes this many values, and leaves this many out."""

    epsilon: Epsilon = "1"
    budget: Annotated[str, BeforeValidator(lambda value: within(value, EPSILONS[0], "1000000"))] = "10"
    """The sum of epsilon over all of one client's queries to the table."""


class TableFacts(Record):
    """What a host tells its clients of a table."""

    name: WireName
    version: Version
    """The table's version, which is random so that it says nothing about the values."""

    rows: RowCount
    columns: dict[str, ColumnFacts]
    id_column: str = ""
    rules: Rules = Field(default_factory=Rules)


class Rights(Record):
    tables: list[str] | None = None
    """The names of the client's tables, in lower case. Release 0.1.0 named none, and granted them all."""

    exact: bool = False
    paillier: bool = False
    weights: bool = False
    bfv: bool = False

    def covers(self, table: str) -> bool:
        return self.tables is None or table.lower() in self.tables

    def allows(self, right: Right) -> bool:
        order = get_args(Right)
        return any(getattr(self, name) for name in order[order.index(right) :])

    @property
    def greatest(self) -> Right | None:
        return next((right for right in reversed(get_args(Right)) if getattr(self, right)), None)


class Allowance(Rights):
    queries: Count
    """The number of queries that the client has left."""

    epsilon_left: dict[str, str] = Field(default_factory=dict)
    """What is left of the client's budget for each table, by the table's name in lower case."""


class TableReader(Protocol):
    @property
    def allowance(self) -> Allowance:
        """Returns the allowance of the scope's proposer."""

    def tables(self) -> Sequence[TableFacts]: ...

    def ids(self, table: TableFacts) -> list[str]: ...

    def values(self, table: str, version: str, column: str, rows: range) -> NDArray[np.int64]:
        """Returns the column's values in these rows, each times 10^places, or `NULL` where there is none."""
