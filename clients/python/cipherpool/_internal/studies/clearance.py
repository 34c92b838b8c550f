"""A custodian's decision on the release of a study."""

from collections.abc import Callable, Collection

from cipherpool._internal.connection.study_log import StudyLog
from cipherpool_core.errors import ForbiddenError, StateError
from cipherpool_core.runtime.extensions.custody import CLEARANCE, VETO, inputs_of
from cipherpool_core.runtime.roles import CUSTODIAN, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.text import listing


def approve(log: StudyLog, contributors: Collection[str] | None, check_trust: Callable[[Scope], None]) -> None:
    _check_custodian(log)
    if contributors is not None and set(contributors) != log.progress.counted.keys():
        raise StateError(f"The study's contributors are {listing(log.progress.counted)}.")
    if log.me not in log.sent(CLEARANCE):
        log.expect("release", Status.EVALUATING)
        check_trust(log.scope)
        log.send(CLEARANCE(inputs_of(log.progress)))


def deny(log: StudyLog, reason: str) -> None:
    _check_custodian(log)
    log.tell(VETO, reason)


def _check_custodian(log: StudyLog) -> None:
    if not log.scope.holds(log.me, CUSTODIAN):
        raise ForbiddenError(f"{log.me} is not a custodian of this study.")
