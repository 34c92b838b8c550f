"""What a table host's steps may know of its tables and its clients."""

from collections.abc import Sequence
from typing import Annotated, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cipherpool_core.crypto.identity import WireName
from cipherpool_core.record import Count, Record

MAX_ROWS = 10**7
MAX_ID_BYTES = 200 * 10**6
NULL = -(2**63)

Version = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Places = Annotated[int, Field(ge=0, le=18)]
Magnitude = Annotated[int, Field(ge=1, le=63)]
RowCount = Annotated[int, Field(ge=1, le=MAX_ROWS)]


class ColumnFacts(Record):
    places: Places
    bits: Magnitude
    """The width of the values: the magnitude of each, times 10^places, is below 2^bits."""


class TableFacts(Record):
    """What a host tells its clients of a table."""

    name: WireName
    version: Version
    """The table's version, which is random so that it says nothing about the values."""

    rows: RowCount
    columns: dict[str, ColumnFacts]
    id_column: str = ""


class Allowance(Record):
    queries: Count
    """The number of queries that the client has left."""

    bfv: bool


class TableReader(Protocol):
    @property
    def allowance(self) -> Allowance:
        """Returns the allowance of the scope's proposer."""

    def tables(self) -> Sequence[TableFacts]: ...

    def ids(self, table: TableFacts) -> list[str]: ...

    def values(self, table: str, version: str, column: str, rows: range) -> NDArray[np.int64]:
        """Returns the column's values in these rows, each times 10^places, or `NULL` where there is none."""
