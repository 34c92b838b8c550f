"""Reads a party's own table into the study's codes, or reports everything that is wrong with it.

A code is the integer that stands for a cell's value. Each source in `formats` yields the declared columns' raw cells.
`columns.convert` turns them into codes, through `columns.plain` where it can and otherwise through `cells`.
"""

from cipherpool._internal.readers.opening import Data, PostgresQuery
from cipherpool._internal.readers.reader import Report, check_table, read_table
from cipherpool._internal.readers.sample import Sample, read_sample
from cipherpool._internal.readers.settings import ReadSettings

__all__ = ["Data", "PostgresQuery", "ReadSettings", "Report", "Sample", "check_table", "read_sample", "read_table"]
