"""Questions to a study's records: asking one, and approving one."""

from cipherpool._internal.state import StudyLog
from cipherpool_core.errors import ForbiddenError, InputError, VerificationError
from cipherpool_core.runtime.lifecycle import CONSENT, QUESTION, Question
from cipherpool_core.runtime.protocol import RECIPIENT
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms


def check_taken(scope: Scope) -> None:
    if not scope.takes_questions:
        raise InputError(
            "This study has one query, and takes no questions.", "Those need protocol: unlynx with records: true."
        )


def terms_of(scope: Scope, number: int, sql: str) -> Terms:
    check_taken(scope)
    return scope.asking(sql, f"question {number}")


def ask(log: StudyLog, name: str, sql: str | None) -> int:
    check_taken(log.scope)
    if not log.scope.holds(name, RECIPIENT):
        raise ForbiddenError(f"{name} is not a recipient of this study.")
    text, round = (log.scope.study.query if sql is None else sql).strip(), log.progress.asked
    log.scope.asking(text)
    log.say(QUESTION(Question(sql=text)), round=round)
    log.refresh()
    if name in log.progress.counted:
        consent(log, name, round + 1, text)
    return round + 1


def consent(log: StudyLog, name: str, number: int, sql: str) -> None:
    """To the text that the member has seen, whatever the log says now. A query that cannot be run gets none."""
    terms, progress = terms_of(log.scope, number, sql), log.progress
    if log.question(number - 1).sql != sql:
        raise VerificationError(f"The gateway now has another text for question {number}.", "Nothing was signed.")
    if number - 1 not in progress.granted and not (number == progress.asked and name in progress.consents):
        log.say(CONSENT(Question(sql=terms.study.query)), round=number - 1)
        log.refresh()
