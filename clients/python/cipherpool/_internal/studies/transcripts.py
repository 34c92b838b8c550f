"""Transcripts as files: a ZIP archive of the audit log, and the body of each message under its number."""

import tempfile
import zipfile
import zlib
from pathlib import Path

from cipherpool._internal.studies.auditing import PathLike, drafted, fetch_lines
from cipherpool_core.api.session import Session
from cipherpool_core.audit import audit_log, transcript
from cipherpool_core.audit.transcript import Verification
from cipherpool_core.errors import InputError, NotFoundError
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.scope import Scope

_LOG = "log.jsonl"
_LONGEST_LINE = 8 << 20


def _save(session: Session, scope: Scope, path: Path) -> None:
    lines = list(fetch_lines(session, scope))
    log = audit_log.read_log(lines)
    with zipfile.ZipFile(path, "x") as archive:
        archive.writestr(_LOG, "".join(f"{line}\n" for line in lines))
        for message in transcript.evidence(scope, log.progress, log.messages):
            try:
                archive.writestr(f"bodies/{message.sequence}", session.download(message))
            except NotFoundError:
                raise NotFoundError(
                    "The gateway no longer has this study's transcript.",
                    "It keeps one for 90 days after a release or a failure, and none of a study that is cancelled.",
                ) from None


def fetch_and_verify(session: Session, scope: Scope, path: Path | None) -> Verification:
    if path is None:
        with tempfile.TemporaryDirectory(prefix="cipherpool-") as folder:
            return fetch_and_verify(session, scope, Path(folder) / "transcript.zip")
    if path.exists():
        raise InputError(f"{path} exists, and may be evidence.", "Choose another name.")
    with drafted(path) as draft:
        _save(session, scope, draft)
    return verify_transcript(path)


def verify_transcript(path: PathLike) -> Verification:
    """Checks a saved transcript offline, with no secret: every signature of the log, and then every proof."""
    try:
        with zipfile.ZipFile(path) as archive:

            def body_of(message: Message) -> bytes:
                with archive.open(f"bodies/{message.sequence}") as body:
                    return body.read(message.envelope.size + 1)

            with archive.open(_LOG) as file:
                log = audit_log.read_log(iter(lambda: file.readline(_LONGEST_LINE), b""))
            return transcript.verify(log, body_of)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError):
        raise InputError(
            f"{path} is not a whole transcript.", "Save one with: cipherpool study verify ID --save FILE"
        ) from None
