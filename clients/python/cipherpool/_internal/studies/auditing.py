"""Exports audit logs to files, and verifies such files."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cipherpool._internal.connection.receipts import read_receipt
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.session import Session
from cipherpool_core.audit import audit_log
from cipherpool_core.audit.audit_log import Audit
from cipherpool_core.errors import InputError, VerificationError
from cipherpool_core.runtime.scope import Scope

PathLike = str | os.PathLike[str]


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yields a temporary path, whose file replaces `path` if the block succeeds."""
    draft = path.parent / f".draft-{secrets.token_hex(8)}"
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def fetch_lines(session: Session, scope: Scope) -> Iterator[str]:
    checkpoint = session.call(op.GET_CHECKPOINT, m.StudyRequest(scope=scope.id))
    return audit_log.lines(scope.signed, checkpoint, session.fetch(scope.id, 0))


def export(session: Session, scope: Scope, path: Path) -> Audit:
    lines = fetch_lines(session, scope)
    with drafted(path) as draft:
        with draft.open("x", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        return verify_audit(draft, extends=_earlier_export(path, scope))


def _earlier_export(path: Path, scope: Scope) -> Path | None:
    """Returns `path` if it holds this study's earlier export. Any other file there may be evidence, so it raises."""
    if not path.exists():
        return None
    with suppress(InputError, VerificationError):
        if verify_audit(path).id == scope.id:
            return path
    raise InputError(f"{path} exists, and is not an earlier export of this study.", "Choose another name.")


def verify_audit(path: PathLike, *, extends: PathLike | None = None, receipts: Iterable[PathLike] = ()) -> Audit:
    """Checks an exported log, offline. It must continue the export `extends`, and hold the message of each receipt."""
    signed = [read_receipt(file) for file in receipts]
    earlier = None if extends is None else verify_audit(extends)
    try:
        with open(path, encoding="utf-8-sig") as file:
            return audit_log.verify_log(file, earlier, signed)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not an audit log: it is not UTF-8 text.") from None
