"""A text file as UTF-8 with one line ending, to be taken by the line or by the block."""

import codecs
import io
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from cipherpool._internal.tables.findings import Findings
from cipherpool._internal.tables.settings import ReadSettings, setting
from cipherpool_core.errors import DataError
from cipherpool_core.text import size

BLOCK_BYTES = 1 << 21
MAX_LINE_BYTES = 16_000_000

_BOMS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_FORMATS = {
    b"PK\3\4": "a compressed workbook or zip archive",
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one locked with a password",
    b"\x1f\x8b": "compressed twice",
    b"PAR1\x15": "a compressed Parquet file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"%PDF-": "a PDF document",
}
_SAVE_AS_CSV = "Save the table as CSV."


def _sniff(start: bytes, name: str) -> str | None:
    """The encoding, if it is one in which ASCII does not stand for itself."""
    for magic, kind in _FORMATS.items():
        if start.startswith(magic):
            raise DataError(f"{name} is {kind}.", "Save the table as CSV, xlsx or Parquet.")
    for bom, encoding in _BOMS.items():
        if start.startswith(bom):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 16, 8 * min(even, odd)):
        return "UTF-16-BE" if even > odd else "UTF-16-LE"
    return None


class Lines:
    def __init__(
        self, file: BinaryIO | io.BufferedIOBase, name: str, settings: ReadSettings, findings: Findings
    ) -> None:
        self.number = 0
        """How many lines have been taken."""
        self.latest = ""
        self._file = file
        self._name = name
        self._findings = findings
        self._last = settings.last_line
        sniffed = _sniff(file.read(4096), name)
        file.seek(0)
        self._encoding = settings.encoding or sniffed
        self._blocks = self._cut()
        self._buffer = io.BytesIO()

    def __iter__(self) -> Iterator[str]:
        while line := self._buffer.readline() or (self.peek() and self._buffer.readline()):
            self.number += 1
            self.latest = line.decode()
            yield self.latest

    def peek(self, lines: int = 1) -> bytes:
        """The rest of the current block, extended to hold that many lines. It is empty at the end."""
        block = self._buffer.getvalue()[self._buffer.tell() :]
        while (not block or (lines > 1 and block.count(b"\n") < lines)) and (more := next(self._blocks, b"")):
            block += more
            if b"\0" in more:
                line = self.number + block.count(b"\n", 0, block.index(0)) + 1
                hint = f"{_SAVE_AS_CSV} If it is UTF-16 text, set {setting('encoding: utf-16-le')}"
                raise DataError(f"{self._name}, line {line}: this is not text, as it holds a NUL byte.", hint)
        self._buffer = io.BytesIO(block)
        return block

    def skip_block(self, lines: int) -> None:
        self.number += lines
        self._buffer = io.BytesIO()

    def _cut(self) -> Iterator[bytes]:
        """Blocks of whole lines."""
        rest, count = b"", 0
        for chunk in self._chunks():
            text = rest + chunk if chunk else rest.rstrip(b"\x1a")
            # A CR at the end may be half of a CRLF.
            end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1 if chunk else len(text)
            block, rest = text[:end], text[end:]
            if len(rest) > MAX_LINE_BYTES:
                raise DataError(f"{self._name} has a line longer than {size(MAX_LINE_BYTES)}.", _SAVE_AS_CSV)
            if not block:
                continue
            block = self._as_utf8(_with_line_feeds(block))
            if self._last:
                wanted, count = self._last - count, count + block.count(b"\n")
                if count >= self._last:
                    self._findings.note(f"Read no further than line {self._last}.")
                    yield b"\n".join(block.split(b"\n")[:wanted]) + b"\n"
                    return
            yield block

    def _chunks(self) -> Iterator[bytes]:
        """The file's bytes, in UTF-8 if their encoding is known. Only the last chunk is empty."""
        decoder = codecs.getincrementaldecoder(self._encoding)("replace") if self._encoding else None
        while True:
            chunk = raw = self._file.read(BLOCK_BYTES)
            if decoder:
                try:
                    chunk = decoder.decode(raw, final=not raw).encode()
                except UnicodeError:
                    hint = "Save it as UTF-8, or set " + setting("encoding: NAME")
                    raise DataError(f"{self._name} is not valid {self._encoding} text.", hint) from None
            if chunk or not raw:
                yield chunk
            if not raw:
                return

    def _as_utf8(self, block: bytes) -> bytes:
        """Reads each line as UTF-8 if it can, so a file that was appended to by two programs works too."""
        if self._encoding:
            self._findings.note(f"Read as {self._encoding}.")
        if block.isascii():
            return block
        # Files that were joined end to end have a byte order mark at each seam.
        block = block.replace(codecs.BOM_UTF8, b"")
        if self._encoding or _is_utf8(block):
            self._findings.note(f"Read as {self._encoding or 'UTF-8'}.")
            return block
        self._findings.note("Read as Windows-1252 where it is not UTF-8.")
        parts = [block] if block.decode(errors="ignore").isascii() else block.split(b"\n")
        return b"\n".join(part if _is_utf8(part) else part.decode("cp1252", "replace").encode() for part in parts)


def _with_line_feeds(block: bytes) -> bytes:
    if b"\r" in block:
        # Replacing one byte is several times faster than replacing two.
        data = np.frombuffer(block, np.uint8)
        paired = (data.take(np.flatnonzero(data == ord("\r")) + 1, mode="clip") == ord("\n")).all()
        block = block.replace(b"\r", b"") if paired else block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return block if block.endswith(b"\n") else block + b"\n"


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True
