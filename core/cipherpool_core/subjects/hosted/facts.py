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
    """Times 10^places, every value is smaller in size than 2 to this."""


class TableFacts(Record):
    """What a host tells its clients of a table."""

    name: WireName
    version: Version
    """Random, so that it says nothing of the values."""

    rows: RowCount
    columns: dict[str, ColumnFacts]
    id_column: str = ""


class Allowance(Record):
    queries: Count
    """How many are left."""

    bfv: bool


class TableReader(Protocol):
    @property
    def allowance(self) -> Allowance:
        """That of the scope's proposer."""

    def tables(self) -> Sequence[TableFacts]: ...

    def ids(self, table: TableFacts) -> list[str]: ...

    def values(self, table: str, version: str, column: str, rows: range) -> NDArray[np.int64]:
        """Times 10^places, or `NULL`."""
