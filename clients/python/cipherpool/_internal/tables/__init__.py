"""Reads a party's own table into the study's codes, or says all that is wrong with it.

A source (`delimited`, `frames`) finds the declared columns and yields their raw cells. The rest is shared:
`convert` turns a column into codes, through `plain` where it can and `cells` where it cannot.
"""

from cipherpool._internal.tables.reader import Data, Report, check_table, read_table
from cipherpool._internal.tables.settings import ReadSettings

__all__ = ["Data", "ReadSettings", "Report", "check_table", "read_table"]
