"""Every error that Cipherpool raises on purpose.

A message names the cause and a hint says what to do next. Only `DataError`, which never leaves the
owner's machine, may quote a value from a table.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar


class CipherpoolError(Exception):
    code: ClassVar[str] = "error"
    """The name of the class on the wire, which lets a client raise what the server raised."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nHint: {self.hint}" if self.hint else self.message


class InputError(CipherpoolError):
    """A mistake in what the user gave."""

    code = "invalid"


class StudyError(InputError):
    """The study file is malformed, or asks for what cannot be answered exactly and safely."""


class DataError(InputError):
    """A party's table does not fit the study."""


class AnalysisError(InputError):
    """An analysis has no result: its fit is not sound, or it is withheld."""


class LimitError(InputError):
    """The input is past a stated limit."""

    code = "too-large"


class TrustError(InputError):
    """A fingerprint is unconfirmed, or differs from the one that was confirmed."""


class NotFoundError(InputError):
    code = "not-found"


class StateError(InputError):
    """The study is not at a point where this can be done."""

    code = "conflict"


class ReferredError(StateError):
    """An owner's agent has left the study to a person. The study is still open."""

    def __init__(self, message: str, hint: str | None = None, study_id: str = "") -> None:
        super().__init__(message, hint)
        self.study_id = study_id


class LoginError(InputError):
    code = "unauthenticated"


class ForbiddenError(InputError):
    code = "forbidden"


class VerificationError(CipherpoolError):
    """A signature, digest, seal or check value is wrong: something was altered or substituted."""

    code = "unverified"


class StudyFailedError(CipherpoolError):
    """The study ended without an answer."""


class UnavailableError(CipherpoolError):
    """A server cannot be reached, or this machine lacks a part. Trying again may help."""

    code = "unavailable"


class RateError(UnavailableError):
    """The caller is going too fast. Trying again in a second helps."""

    code = "too-many-requests"


class ParkedError(UnavailableError):
    """A role's release cannot open the study. Nothing of it is deleted, and it resumes under a release that can."""

    code = "parked"


@contextmanager
def blame(what: str) -> Iterator[None]:
    """Rewords a `VerificationError` from the block so that it names the message that failed the check."""
    try:
        yield
    except VerificationError as error:
        raise VerificationError(f"The {what} is unusable. {error.message}", error.hint) from None
