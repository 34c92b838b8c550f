"""A recipient's wait for a study's answer: one release, windows of time, a question, or rounds."""

import time
from dataclasses import replace
from datetime import datetime

from cipherpool._internal.connection.attesting import PINNED
from cipherpool._internal.connection.step_runner import SERVER_WAIT, StepRunner
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.folder import Home
from cipherpool._internal.offline import OnProgress
from cipherpool._internal.results.analyses import Results, chosen
from cipherpool._internal.results.result import Result
from cipherpool._internal.studies import answers, questions
from cipherpool._internal.studies.state import question_of
from cipherpool_core.errors import InputError, NotFoundError, StateError, StudyFailedError
from cipherpool_core.runtime.extensions.custody import COMPLAINT, Custodians
from cipherpool_core.runtime.fold import check_opens
from cipherpool_core.runtime.lifecycles.iterated import Iterated
from cipherpool_core.runtime.lifecycles.questions import Questions, QuestionsState
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.protocol import having, lifecycle_of
from cipherpool_core.runtime.roles import OPEN, Status
from cipherpool_core.runtime.step import Release
from cipherpool_core.text import listing, stamp

_ROUND_WAIT = 30.0
"""How many seconds a call waits by default for the next message of a fit's rounds."""


def result(
    log: StudyLog,
    runner: StepRunner,
    home: Home,
    wait: float,
    since: datetime | None,
    question: int | None,
    progress: OnProgress | None,
) -> Result:
    """Returns a study's answer. It waits `wait` seconds for other members, and always allows time for the servers."""
    scope = log.scope
    check_opens(scope, log.progress)
    lifecycle = lifecycle_of(scope)
    if since and not isinstance(lifecycle, Windowed):
        raise InputError("Only an open collection has windows to choose from.")
    if question is not None or isinstance(lifecycle, Questions):
        return _of_question(log, runner, question, wait)
    if isinstance(lifecycle, Rounds):
        found = _of_rounds(log, runner, lifecycle, wait, progress)
        if log.progress.status.ended:
            home.forget(scope.id, *map(runner.totals_name, range(lifecycle.count)))
        return found
    if isinstance(lifecycle, Windowed):
        return _of_windows(log, runner, home, lifecycle, since, wait)
    if scope.study.analyses:
        name = chosen(scope.study, None, "Read them with analyses(), in place of result().")
        return analyses(log, runner, home, wait)[name]
    release, complaints = _only_release(log, runner, home, wait)
    found = answers.of_parties(scope, log.progress, release)
    return replace(found, notes=(*found.notes, *complaints))


def analyses(log: StudyLog, runner: StepRunner, home: Home, wait: float) -> Results:
    if not log.scope.study.analyses:
        raise InputError("This study has a query, and no analyses.", "Read its answer with result().")
    check_opens(log.scope, log.progress)
    release, complaints = _only_release(log, runner, home, wait)
    return answers.of_analyses(log.scope, log.progress, release, complaints)


def _only_release(log: StudyLog, runner: StepRunner, home: Home, wait: float) -> tuple[Release, list[str]]:
    """Returns the release of a study that has one, and what its servers have said against any share holder."""
    log.wait_while(lambda: log.progress.status in OPEN, wait)
    _await_release(log, wait)
    _expect_release(log, home)
    return runner.release(), [log.read(message, COMPLAINT).reason for message in log.sent(COMPLAINT).values()]


def _await_release(log: StudyLog, wait: float) -> None:
    heard, since = 0, time.monotonic()

    def uncleared() -> bool:
        return bool((custodians := having(log.scope, Custodians)) and custodians.lacking(log.progress))

    def at_work() -> bool:
        """Whether the study is being evaluated, and is not waiting for a party that has left its rounds."""
        nonlocal heard, since
        if len(log.messages) > heard:
            heard, since = len(log.messages), time.monotonic()
        in_rounds = having(log.scope, Iterated) and len(log.progress.disclosed) > 1
        stalled = in_rounds and time.monotonic() - since > max(wait, _ROUND_WAIT)
        return log.progress.status is Status.EVALUATING and not stalled

    log.wait_while(uncleared, wait)
    if not uncleared():
        log.wait_while(at_work, max(wait, SERVER_WAIT))


def _expect_release(log: StudyLog, home: Home) -> None:
    if log.ended_early:
        reason = log.summary()
        home.forget(log.scope.id, PINNED, f"{log.opening_step.name}*")  # What has been released stays.
        raise StudyFailedError(reason)
    log.expect("read the result of", Status.RELEASED)


def _of_windows(
    log: StudyLog, runner: StepRunner, home: Home, windowed: Windowed, since: datetime | None, wait: float
) -> Result:
    def rounds() -> list[int]:
        return [round for round in log.released_rounds() if not since or windowed.start_of(round) >= since]

    log.wait_while(lambda: log.progress.status in OPEN and not rounds(), wait)
    _await_release(log, wait)
    if not rounds():
        if log.progress.status is Status.COLLECTING:
            raise StateError("No window has been released yet.", "One is, soon after it ends, if it has reports.")
        _expect_release(log, home)
    releases, deleted = {}, []
    for round in rounds():
        try:
            releases[round] = runner.release(round)
        except NotFoundError:
            if not releases and round == rounds()[-1]:
                raise
            deleted.append(stamp(windowed.start_of(round)))
    found = answers.of_windows(log.scope, windowed, releases)
    notes = [f"Your copies of these windows have been deleted: {listing(deleted, most=10)}."] * bool(deleted)
    return replace(found, notes=(*found.notes, *notes, *([log.summary()] if log.ended_early else [])))


def _of_question(log: StudyLog, runner: StepRunner, number: int | None, wait: float) -> Result:
    def asked() -> int:
        return QuestionsState.of(log.progress).asked

    questions.check_taken(log.scope)
    if number is None and not asked():
        raise StateError("No question has been asked yet.", f"Run: cipherpool study ask {log.scope.id[:12]}")
    round = (asked() if number is None else number) - 1
    question_of(log, round)
    log.wait_while(lambda: round == asked() - 1 and round not in log.progress.granted, wait)
    if round in log.progress.granted:
        log.wait_while(lambda: not log.is_answered(round), max(wait, SERVER_WAIT))
    if log.is_answered(round) and round in log.progress.granted:
        return answers.of_parties(log.scope, log.progress, runner.release(round))
    if round in log.progress.granted and log.progress.status.ended:
        raise StudyFailedError(log.summary())
    status = question_of(log, round).status
    raise StateError(f"Question {round + 1} is {status}, and has no answer.", f"{log.summary()}.")


def _of_rounds(
    log: StudyLog, runner: StepRunner, lifecycle: Rounds, wait: float, progress: OnProgress | None
) -> Result:
    """Returns the closed rounds' answers. It waits for the servers to finish them, as long as they make progress."""
    scope = log.scope
    log.wait_while(lambda: not log.progress.granted, wait)
    closed, heard, since = len(log.progress.granted), 0, time.monotonic()

    def at_work() -> bool:
        nonlocal heard, since
        if len(log.messages) > heard:
            heard, since = len(log.messages), time.monotonic()
            if progress:
                progress("Evaluating", lifecycle.stages_done(scope, log.messages) / (lifecycle.stages * max(1, closed)))
        unfinished = len(log.released_rounds()) < closed or log.progress.status is Status.EVALUATING
        return unfinished and time.monotonic() - since < max(wait, 2 * SERVER_WAIT)

    log.wait_while(at_work, float("inf"))
    status, rounds = log.progress.status, log.released_rounds()
    state = log.summary()
    if not rounds:
        raise (StudyFailedError if status.ended else StateError)(state)
    releases = {round: replace(runner.release(round), parties=scope.study.parties) for round in rounds}
    results = {round: answers.of_parties(scope, log.progress, release) for round, release in releases.items()}
    if lifecycle.count == 1:
        return results[0]
    first, rows = results[rounds[0]], tuple((at + 1, *row) for at, each in results.items() for row in each.rows)
    notes = (*first.notes, *[state] * (status is not Status.RELEASED))
    columns, keys = ("round", *first.columns), ("round", *first.keys)
    return Result(columns, ("integer", *first.kinds), rows, first.contributors, notes, keys=keys)
