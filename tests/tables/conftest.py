from pathlib import Path

import pytest

from cipherpool._internal.readers import ReadSettings, check_table, read_table
from cipherpool_core.errors import DataError
from cipherpool_core.study import Table, document


class Reader:
    """Reads a file's content, or a data frame, under columns and a mapping written in YAML."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.alone = True

    def arguments(self, data, columns, mapping="", max_rows=1_000_000):
        if isinstance(data, str | bytes):
            self.path.write_bytes(data.encode() if isinstance(data, str) else data)
            data = self.path
        declared, _ = document.parse(columns, "columns")
        table = Table.model_validate({"columns": declared, "max_rows": max_rows})
        return data, table, ReadSettings.parse(mapping)

    def rows(self, *arguments):
        data, table, settings = self.arguments(*arguments)
        keys = [name for name, column in table.columns.items() if not column.has_code]
        batches = read_table(data, table, settings, keys=keys, alone=self.alone)
        return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]

    def report(self, *arguments):
        return check_table(*self.arguments(*arguments), alone=self.alone)

    def error(self, *arguments):
        with pytest.raises(DataError) as raised:
            self.rows(*arguments)
        return str(raised.value).replace(str(self.path), "FILE")

    def cells(self, cells, column, mapping="", delimiter=";"):
        """The arguments for a file whose one declared column, x, holds these cells."""
        rows = "".join(f'r{delimiter}"{cell}"\n' for cell in cells)
        return f"id{delimiter}x\n{rows}", f"x: {{{column}}}", mapping

    def codes(self, *arguments):
        return [code for (code,) in self.rows(*self.cells(*arguments))]

    def refusal(self, *arguments):
        return self.error(*self.cells(*arguments))


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path / "data.csv")
