"""Questions to a study's records: asking one, approving one, and reading its answer."""

from cipherpool._internal import answers
from cipherpool._internal.player import SERVER_WAIT, Player
from cipherpool._internal.result import Result
from cipherpool._internal.state import StudyLog
from cipherpool_core.errors import ForbiddenError, InputError, StateError, StudyFailedError, VerificationError
from cipherpool_core.runtime.lifecycle import CONSENT, QUESTION, Question
from cipherpool_core.runtime.protocol import RECIPIENT
from cipherpool_core.runtime.terms import Terms


def _check_takes_questions(log: StudyLog) -> None:
    if not log.scope.takes_questions:
        raise InputError(
            "This study has one query, and takes no questions.", "Those need protocol: unlynx with records: true."
        )


def terms_of(log: StudyLog, number: int, sql: str) -> Terms:
    _check_takes_questions(log)
    return log.scope.asking(sql, f"question {number}")


def ask(log: StudyLog, name: str, sql: str | None) -> int:
    _check_takes_questions(log)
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
    terms, progress = terms_of(log, number, sql), log.progress
    if log.question(number - 1).sql != sql:
        raise VerificationError(f"The gateway now has another text for question {number}.", "Nothing was signed.")
    if number - 1 not in progress.granted and not (number == progress.asked and name in progress.consents):
        log.say(CONSENT(Question(sql=terms.study.query)), round=number - 1)
        log.refresh()


def result(log: StudyLog, player: Player, number: int | None, wait: float) -> Result:
    _check_takes_questions(log)
    if number is None and not log.progress.asked:
        raise StateError("No question has been asked yet.", f"Run: cipherpool study ask {log.scope.id[:12]}")
    round = (log.progress.asked if number is None else number) - 1
    log.question(round)
    log.wait_while(lambda: round == log.progress.asked - 1 and round not in log.progress.granted, wait)
    if round in log.progress.granted:
        log.wait_while(lambda: not log.is_answered(round), max(wait, SERVER_WAIT))
    if log.is_answered(round) and round in log.progress.granted:
        return answers.of_parties(log.scope, log.progress, player.release(round))
    if round in log.progress.granted and log.progress.status.ended:
        raise StudyFailedError(f"The study is {log.progress.status}: {log.detail()}")
    status = log.question(round).status
    raise StateError(
        f"Question {round + 1} is {status}, and has no answer.", f"The study is {log.progress.status}: {log.detail()}."
    )
