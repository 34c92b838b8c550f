"""A party's stay for the rounds of a study's models. All that it needs to resume is in the log and in its table."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from cipherpool._internal.connection.step_runner import StepRunner
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.offline import OnProgress
from cipherpool_core.errors import CipherpoolError, StateError, StudyFailedError, VerificationError
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.runtime.lifecycles.iterated import Iterated
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.protocol import having, steps_of
from cipherpool_core.runtime.roles import Status

WAITING = "Waiting for the other parties"


def resumes(log: StudyLog) -> bool:
    """Returns whether the study has closed with this party's contribution, and its rounds are not over."""
    in_rounds = having(log.scope, Iterated) and log.progress.status is Status.EVALUATING
    return bool(in_rounds and log.me in log.progress.counted)


def is_unfinished(log: StudyLog) -> bool:
    """Returns whether the study's rounds still need this party."""
    lifecycle = having(log.scope, Iterated)
    return bool(lifecycle and resumes(log) and lifecycle.rounds_sent(log.me, log.messages) is not None)


def stay(log: StudyLog, runner: StepRunner, rows: Rows, progress: OnProgress | None) -> None:
    """Takes part in every round that is still to come, however long the others take."""
    if not (lifecycle := having(log.scope, Iterated)):
        return
    (step,), download = steps_of(log.scope, log.me, Status.EVALUATING), cache(log.download)

    def wait_while(condition: Callable[[], bool], stage: str, round: int = 0) -> None:
        def told() -> bool:
            if progress:
                progress(stage, round / (lifecycle.most_rounds + 1))
            return condition()

        log.wait_while(told, math.inf)
        if log.ended_early:
            raise StudyFailedError(log.summary())

    def lacks_inbox(unit: Unit) -> bool:
        return log.inbox(step, unit) is None

    log.refresh()
    wait_while(lambda: log.progress.status is Status.COLLECTING, WAITING)
    if log.me not in log.progress.counted:
        raise StateError("The study has closed without your contribution.")
    while (sent := lifecycle.rounds_sent(log.me, log.messages)) is not None:
        unit = Unit(part=sent + 1)
        wait_while(partial(lacks_inbox, unit), f"Round {max(sent, 1)} of at most {lifecycle.most_rounds}", sent)
        try:
            runner.take_turn(step, unit, rows, download)
        except VerificationError as error:
            with suppress(CipherpoolError):  # The others would otherwise go on waiting for this party.
                log.cancel(error.message)
            raise
        log.refresh()
