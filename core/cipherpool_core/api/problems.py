"""Errors on the wire: one RFC 9457 document, with an HTTP and a gRPC status for each class."""

from pydantic import ValidationError

from cipherpool_core import errors
from cipherpool_core.api.tracing import REQUEST_ID
from cipherpool_core.record import Record

_STATUSES: dict[type[errors.CipherpoolError], tuple[int, str]] = {
    errors.InputError: (400, "INVALID_ARGUMENT"),
    errors.VerificationError: (400, "INVALID_ARGUMENT"),
    errors.LoginError: (401, "UNAUTHENTICATED"),
    errors.ForbiddenError: (403, "PERMISSION_DENIED"),
    errors.NotFoundError: (404, "NOT_FOUND"),
    errors.StateError: (409, "FAILED_PRECONDITION"),
    errors.LimitError: (413, "RESOURCE_EXHAUSTED"),
    errors.RateError: (429, "RESOURCE_EXHAUSTED"),
    errors.CipherpoolError: (500, "INTERNAL"),
    errors.UnavailableError: (503, "UNAVAILABLE"),
    errors.ParkedError: (503, "UNAVAILABLE"),  # A server of release 0.1.0 would give the study up at any other.
}
_CLASSES = {error.code: error for error in _STATUSES}
_PREFIX = "urn:cipherpool:"


class Problem(Record):
    type: str
    title: str
    status: int
    detail: str
    hint: str | None = None
    instance: str | None = None
    """Holds the request's id, by which the servers' logs can be searched."""

    @classmethod
    def of(cls, error: errors.CipherpoolError) -> "Problem":
        status, _ = _STATUSES[_CLASSES[error.code]]
        instance = f"{_PREFIX}request:{REQUEST_ID.get()}" if REQUEST_ID.get() else None
        said = {"detail": error.message, "hint": error.hint, "instance": instance}
        return cls.model_validate({"type": _PREFIX + error.code, "title": error.code, "status": status, **said})

    @property
    def grpc_status(self) -> str:
        return _STATUSES[_CLASSES[self.title]][1]

    def error(self) -> errors.CipherpoolError:
        """Returns the error for a client to raise. After a gateway's own failure, the request may be repeated."""
        if self.status >= 500 and self.title != errors.ParkedError.code:
            return errors.UnavailableError(self.detail, self.hint)
        return _CLASSES.get(self.type.removeprefix(_PREFIX), errors.InputError)(self.detail, self.hint)


def malformed(error: ValidationError) -> errors.InputError:
    """Returns an error that names the fields at fault, and never their values."""
    faults = (f"{'.'.join(map(str, item['loc'])) or 'body'}: {item['msg']}" for item in error.errors()[:5])
    return errors.InputError(f"The request is malformed. {'; '.join(faults)}")
