"""One source of rows for each kind of file, database and data frame."""
