"""A Parquet file as a source. Only the declared columns are decoded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet

from cipherpool._internal.tables.cells import Field
from cipherpool._internal.tables.findings import Findings
from cipherpool._internal.tables.frames import arrow_part
from cipherpool._internal.tables.source import BATCH_ROWS, Batch, File, locate, numbered
from cipherpool_core.errors import DataError


class ParquetFile:
    unit = "row"
    favours_point = True

    def __init__(self, file: File) -> None:
        self.name = file.name
        self._file = file

    def headers(self) -> list[str]:
        with self._reader() as reader:
            return list(reader.schema_arrow.names)

    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        with self._reader() as reader:
            headers = reader.schema_arrow.names
            wanted = {name: headers[at] for name, at in locate(headers, fields, self.name).items()}
            parts = (
                arrow_part(part, {name: part.schema.names.index(header) for name, header in wanted.items()})
                for part in reader.iter_batches(BATCH_ROWS, columns=sorted(set(wanted.values())), use_threads=False)
                if len(part)
            )
            rows = 0
            for batch in numbered(parts, reader.metadata.num_rows):
                rows += len(batch.positions)
                yield batch
            if rows != reader.metadata.num_rows:
                raise self._damaged()

    @contextmanager
    def _reader(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self._file.open() as stream:
            try:
                yield pyarrow.parquet.ParquetFile(
                    stream,
                    buffer_size=1 << 20,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    # In nanoseconds, Spark's timestamps wrap around outside the years 1677 to 2262.
                    coerce_int96_timestamp_unit="ms",
                )
            except (pa.ArrowException, OSError, UnicodeError):
                raise self._damaged() from None

    def _damaged(self) -> DataError:
        return DataError(f"{self.name} is a damaged, incomplete or encrypted Parquet file.", "Export it again.")
