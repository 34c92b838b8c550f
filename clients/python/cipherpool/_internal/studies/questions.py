"""Questions to a study's records: asking one, and approving one."""

from cipherpool._internal.connection.holdups import releases_text
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.studies.state import question_of
from cipherpool_core.errors import ForbiddenError, InputError, LimitError, VerificationError
from cipherpool_core.registry import admit
from cipherpool_core.release import FIRST_RELEASE
from cipherpool_core.runtime.lifecycles.questions import CONSENT, QUESTION, Question, Questions, QuestionsState
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import RECIPIENT
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms

_FIRST_MAX_QUERY = 20_000


def check_taken(scope: Scope) -> None:
    if not having(scope, Questions):
        raise InputError(
            "This study has one query, and takes no questions.", "Those need protocol: unlynx with records: true."
        )


def terms_of(scope: Scope, number: int, sql: str) -> Terms:
    check_taken(scope)
    return _admitted(scope.asking(sql, f"question {number}"))


def _admitted(terms: Terms) -> Terms:
    return admit(terms.study, terms.servers)


def _check_length(log: StudyLog, sql: str) -> None:
    """Refuses a question that is too long for a participant's release. Such a server would abandon the whole study."""
    if len(sql) > _FIRST_MAX_QUERY and FIRST_RELEASE in (releases := log.standing()[1]).values():
        problem = f"Release {FIRST_RELEASE} takes questions of at most {_FIRST_MAX_QUERY:,} characters"
        raise LimitError(f"{problem}: {releases_text(releases)}.", "Shorten it, or have them upgrade.")


def ask(log: StudyLog, sql: str | None) -> int:
    check_taken(log.scope)
    if not log.scope.holds(log.me, RECIPIENT):
        raise ForbiddenError(f"{log.me} is not a recipient of this study.")
    text, round = (log.scope.study.query if sql is None else sql).strip(), QuestionsState.of(log.progress).asked
    _admitted(log.scope.asking(text))
    _check_length(log, text)
    log.send(QUESTION(Question(sql=text)), round=round)
    if log.me in log.progress.counted:
        consent(log, round + 1, text)
    return round + 1


def consent(log: StudyLog, number: int, sql: str) -> None:
    """Approves `sql`, the text that the member has seen. Raises if the log has another, or if it cannot be run."""
    terms, own = terms_of(log.scope, number, sql), QuestionsState.of(log.progress)
    if question_of(log, number - 1).sql != sql:
        raise VerificationError(f"The gateway now has another text for question {number}.", "Nothing was signed.")
    if number - 1 not in log.progress.granted and not (number == own.asked and log.me in own.consents):
        log.send(CONSENT(Question(sql=terms.study.query)), round=number - 1)
