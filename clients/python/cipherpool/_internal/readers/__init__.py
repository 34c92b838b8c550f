"""Reads a party's own table into the study's codes, or says all that is wrong with it.

A source (`delimited`, `sheets`, `parquet`, `statistical`, `postgres`, `frames`) yields the declared columns' raw cells.
The rest is shared: `convert` turns a column into codes, through `plain` where it can and otherwise `cells`.
"""

from cipherpool._internal.readers.opening import Data, PostgresQuery
from cipherpool._internal.readers.reader import Report, check_table, read_table
from cipherpool._internal.readers.sample import Sample, read_sample
from cipherpool._internal.readers.settings import ReadSettings

__all__ = ["Data", "PostgresQuery", "ReadSettings", "Report", "Sample", "check_table", "read_sample", "read_table"]
