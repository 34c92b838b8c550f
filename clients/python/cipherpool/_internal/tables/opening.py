"""Picks the source for whatever a party gives as its data."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from cipherpool._internal.tables.delimited import DelimitedFile
from cipherpool._internal.tables.frames import PandasFrame
from cipherpool._internal.tables.settings import ReadSettings
from cipherpool._internal.tables.source import Source
from cipherpool_core.errors import DataError


class DataFrame(Protocol):
    @property
    def columns(self) -> Any: ...


Data = str | os.PathLike[str] | DataFrame


@contextmanager
def open_source(data: Data, settings: ReadSettings) -> Iterator[Source]:
    pandas = sys.modules.get("pandas")
    if isinstance(data, str | os.PathLike):
        yield DelimitedFile(data, settings)
    elif pandas and isinstance(data, pandas.DataFrame):
        yield PandasFrame(data)
    else:
        raise DataError(f"Cannot read a table from a {type(data).__name__}.", "Give a path or a pandas data frame.")
