"""Reads a text file as UTF-8 with uniform line endings, a line or a block at a time."""

import codecs
import io
from collections.abc import Iterator
from typing import IO

from cipherpool._internal.readers.findings import Findings
from cipherpool._internal.readers.settings import ReadSettings, setting
from cipherpool_core.errors import DataError
from cipherpool_core.text import size

BLOCK_BYTES = 1 << 21
MAX_LINE_BYTES = 16_000_000

_BOMS = {
    "UTF-8": (codecs.BOM_UTF8,),
    "UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


class Lines:
    def __init__(self, file: IO[bytes], name: str, settings: ReadSettings, findings: Findings) -> None:
        self.number = 0
        """The number of lines consumed so far."""
        self.latest = ""
        self._name, self._findings = name, findings
        start = file.read(4)
        file.seek(0)
        encoding = next((name for name, bom in _BOMS.items() if start.startswith(bom)), settings.encoding or "UTF-8")
        if encoding != "UTF-8":
            findings.note(f"Read as {encoding}.")
        # Bytes that do not fit become U+FFFD, which is refused wherever it falls in a declared column.
        self._text = io.TextIOWrapper(file, encoding, "replace")
        self._blocks = self._cut(settings.last_line)
        self._buffer = io.BytesIO()

    def __iter__(self) -> Iterator[str]:
        while line := self._buffer.readline() or (self.peek() and self._buffer.readline()):
            self.number += 1
            self.latest = line.decode()
            yield self.latest

    def peek(self, lines: int = 1) -> bytes:
        """Returns the rest of the current block, extended to hold `lines` lines. It is empty at the end of the file."""
        block = self._buffer.getvalue()[self._buffer.tell() :]
        while (not block or (lines > 1 and block.count(b"\n") < lines)) and (more := next(self._blocks, b"")):
            block += more
            if b"\0" in more:
                line = self.number + block.count(b"\n", 0, block.index(0)) + 1
                hint = f"Save the table as CSV. If it is UTF-16 text, set {setting('encoding: utf-16-le')}"
                raise DataError(f"{self._name}, line {line}: this is not text, as it holds a NUL byte.", hint)
        self._buffer = io.BytesIO(block)
        return block

    def skip_block(self, lines: int) -> None:
        self.number += lines
        self._buffer = io.BytesIO()

    def _cut(self, last: int | None) -> Iterator[bytes]:
        """Yields blocks of whole lines, up to line `last` if that is given."""
        count = 0
        while start := self._text.read(BLOCK_BYTES):
            if len(rest := self._text.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
                raise DataError(f"{self._name} has a line longer than {size(MAX_LINE_BYTES)}.")
            # Files that were joined end to end have a byte order mark at each seam, and DOS ends a file with 0x1A.
            if block := (start + rest).replace("\ufeff", "").rstrip("\x1a").encode(errors="replace"):
                block += b"" if block.endswith(b"\n") else b"\n"
                if last and (count := count + block.count(b"\n")) >= last:
                    self._findings.note(f"Read no further than line {last}.")
                    yield block.rsplit(b"\n", count - last + 1)[0] + b"\n"
                    return
                yield block
