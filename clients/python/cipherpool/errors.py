"""All that the SDK raises on purpose. Catch `CipherpoolError` for any of them."""

from cipherpool_core.errors import (
    AnalysisError,
    CipherpoolError,
    DataError,
    ForbiddenError,
    InputError,
    LimitError,
    LoginError,
    NotFoundError,
    ParkedError,
    RateError,
    StateError,
    StudyError,
    StudyFailedError,
    TrustError,
    UnavailableError,
    VerificationError,
)

__all__ = [
    "AnalysisError",
    "CipherpoolError",
    "DataError",
    "ForbiddenError",
    "InputError",
    "LimitError",
    "LoginError",
    "NotFoundError",
    "ParkedError",
    "RateError",
    "StateError",
    "StudyError",
    "StudyFailedError",
    "TrustError",
    "UnavailableError",
    "VerificationError",
]
