"""A Parquet file, or a folder of them, as a source. Only the declared columns and the first column are decoded."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet
from pyarrow.fs import FileSelector, LocalFileSystem

from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.findings import Findings
from cipherpool._internal.readers.formats.frames import last_row
from cipherpool._internal.readers.formats.typed import from_arrow, from_python
from cipherpool._internal.readers.source import BATCH_ROWS, Batch, File, Part, Source, locate, numbered
from cipherpool_core.errors import DataError
from cipherpool_core.text import counted

_MANAGED = {"_delta_log": "a Delta table", ".hoodie": "a Hudi table", "_temporary": "an unfinished export"}


class Parquet(Source):
    def __init__(self, file: File) -> None:
        self.name = file.name
        self._files: dict[File, dict[str, object]] = self._listed(file) if os.path.isdir(file.path) else {file: {}}
        """Each file, with the columns that the names of its folders give, as in year=2026."""

    def _listed(self, folder: File) -> dict[File, dict[str, object]]:
        try:
            entries = LocalFileSystem().get_file_info(FileSelector(os.path.abspath(folder.path), recursive=True))
        except OSError:
            raise DataError(f"Cannot list the folder {self.name}.") from None
        files = {}
        for entry in sorted(entries, key=lambda entry: entry.path):
            steps = Path(os.path.relpath(entry.path, folder.path)).parts
            if kind := _MANAGED.get(steps[-1]):
                raise DataError(f"{self.name} is {kind}, so its files are not its rows.", "Export it as plain Parquet.")
            if entry.type != pa.fs.FileType.Directory and not any(x[0] in "._" and "=" not in x for x in steps):
                pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
                given: dict[str, object] = {key: None if x == "__HIVE_DEFAULT_PARTITION__" else x for key, x in pairs}
                files[File(Path(folder.path, *steps))] = given
        if not files:
            raise DataError(f"{self.name} is a folder with no Parquet file in it.")
        return files

    def headers(self) -> list[str]:
        file, given = next(iter(self._files.items()))
        with _reader(file) as reader:
            return [*(names := reader.schema_arrow.names), *(key for key in given if key not in names)]

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        rows = 0
        for file in self._files:
            findings.parts.append((rows, file.name))
            with _reader(file) as reader:
                rows += reader.metadata.num_rows
        if len(self._files) > 1:
            findings.note(f"Read {counted(len(self._files), 'Parquet file')}.")
        return numbered((part for file in self._files for part in self._parts(file, fields, findings)), rows)

    def _parts(self, file: File, fields: Mapping[str, Field], findings: Findings) -> Iterator[Part]:
        with _reader(file) as reader:
            stored, given, rows = reader.schema_arrow.names, self._files[file], 0
            headers = [*stored, *(key for key in given if key not in stored)]
            wanted = {name: headers[at] for name, at in locate(headers, fields, file.name, findings).items()}
            read = [header for at, header in enumerate(stored) if not at or header in wanted.values()]
            for part in filter(len, reader.iter_batches(BATCH_ROWS, columns=read, use_threads=False)):
                rows += len(part)
                columns = {
                    name: from_arrow(part[header]) if header in stored else from_python([given[header]] * len(part))
                    for name, header in wanted.items()
                }
                yield columns, last_row(part)
            if rows != reader.metadata.num_rows:
                raise pa.ArrowInvalid


@contextmanager
def _reader(file: File) -> Iterator[pyarrow.parquet.ParquetFile]:
    with file.open() as stream:
        try:
            # In nanoseconds, Spark's timestamps wrap around outside the years 1677 to 2262.
            options = {"page_checksum_verification": True, "coerce_int96_timestamp_unit": "ms"}
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, **options)
        except (pa.ArrowException, OSError, UnicodeError, KeyError):
            problem = f"{file.name} is a damaged, incomplete or encrypted Parquet file, or another kind of file."
            raise DataError(problem, "Export it again.") from None
