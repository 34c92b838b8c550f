"""The answers of a study whose parties contribute round after round, and whose servers take minutes over each."""

import time
from dataclasses import replace

from cipherpool._internal import answers
from cipherpool._internal.offline import OnProgress
from cipherpool._internal.player import SERVER_WAIT, Player
from cipherpool._internal.result import Result
from cipherpool._internal.state import StudyLog
from cipherpool_core.errors import InputError, StateError, StudyFailedError
from cipherpool_core.runtime.protocol import Status


def check_round(log: StudyLog, round: int | None) -> None:
    """A late table, or one that is sent again after a lost reply, must not slip into another round."""
    now = log.progress.round + 1
    if not log.scope.rounds and round is not None:
        raise InputError("This study has no rounds.")
    if log.scope.rounds > 1 and round is None:
        raise InputError(
            "Say which round this table is for.", f"Round {now} is open: add --round {now}, if it is that."
        )
    if round is not None and round != now:
        state = "has closed, with your last contribution to it" if 1 <= round < now else "is not open"
        raise StateError(f"Round {round} {state}. The study is at round {now}.")


def result(log: StudyLog, player: Player, wait: float, progress: OnProgress | None) -> Result:
    """It waits for the servers to finish every round that has closed, for as long as they make progress."""
    scope = log.scope
    log.wait_while(lambda: not log.progress.granted, wait)
    closed, heard, since = len(log.progress.granted), 0, time.monotonic()

    def at_work() -> bool:
        nonlocal heard, since
        if len(log.messages) > heard:
            heard, since = len(log.messages), time.monotonic()
            if progress:
                progress("Evaluating", log.stages_done() / (scope.protocol.stages * max(1, closed)))
        unfinished = len(log.released_rounds()) < closed or log.progress.status is Status.EVALUATING
        return unfinished and time.monotonic() - since < max(wait, 2 * SERVER_WAIT)

    log.wait_while(at_work, float("inf"))
    status, rounds = log.progress.status, log.released_rounds()
    state = f"The study is {status}: {log.detail()}"
    if not rounds:
        raise (StudyFailedError if status.ended else StateError)(state)
    releases = {round: replace(player.release(round), parties=scope.study.parties) for round in rounds}
    results = {round: answers.of_parties(scope, log.progress, release) for round, release in releases.items()}
    if scope.rounds == 1:
        return results[0]
    first, rows = results[rounds[0]], tuple((at + 1, *row) for at, each in results.items() for row in each.rows)
    notes = (*first.notes, *[state] * (status is not Status.RELEASED))
    return Result(("round", *first.columns), ("integer", *first.kinds), rows, first.contributors, notes)
