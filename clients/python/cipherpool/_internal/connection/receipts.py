"""The gateway's receipts, each a file in the member's folder."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.folder import Home
from cipherpool._internal.offline import read_document
from cipherpool_core.audit.receipt import Receipt, gets_receipt
from cipherpool_core.errors import InputError
from cipherpool_core.files import write_private
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.study.document import decode


def _file(home: Home, envelope: Envelope) -> Path:
    return home.path / "receipts" / f"{envelope.scope[:12]}-{envelope.kind}-{envelope.id.hex()[:12]}.json"


def keep(home: Home, receipt: Receipt) -> None:
    """Stores a receipt. The message has been sent, so a folder that cannot be written to is no error."""
    with suppress(OSError):
        write_private(_file(home, receipt.envelope), f"{receipt.model_dump_json()}\n".encode(), replace=False)


def latest(home: Home, log: StudyLog) -> Path | None:
    own = (x.envelope for x in reversed(log.messages) if x.envelope.sender == log.me)
    envelope = next((x for x in own if gets_receipt(log.scope, x)), None)
    return path if envelope and (path := _file(home, envelope)).exists() else None


def read_receipt(path: str | os.PathLike[str]) -> Receipt:
    try:
        return Receipt.model_validate_json(decode(read_document(Path(path)), str(path)))
    except ValidationError:
        raise InputError(f"{path} is not a receipt.") from None
