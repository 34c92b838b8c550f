"""Deleting a recipient's copy of a result, at the gateway and on this machine."""

from contextlib import suppress

from cipherpool._internal.connection.attesting import PINNED
from cipherpool._internal.connection.step_runner import StepRunner
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.folder import Home
from cipherpool_core.errors import InputError, NotFoundError, StateError


def delete(log: StudyLog, runner: StepRunner, home: Home, everywhere: bool) -> None:
    """Deletes the gateway's copy. Unless this machine's is to go too, it first makes sure that there is one."""
    if not (rounds := log.released_rounds()):
        raise StateError("The study has released nothing to you.", f"{log.summary()}.")
    copies = [message for round in rounds for message in runner.copies(round)]
    if not (copies or (everywhere and log.progress.status.ended)):
        raise StateError(
            "This result is part of the study's public transcript, under a key that only your folder holds.",
            "To destroy that key once the study has ended, add --everywhere.",
        )
    if not everywhere:
        for round in rounds:
            with suppress(NotFoundError):  # That copy is gone already.
                runner.release(round)
                if runner.copies(round)[-1] not in runner.secured[-1:]:
                    raise InputError(f"Nothing was deleted, since {home.path} cannot keep the result.")
    log.expire(copies, 0)
    for round in rounds if everywhere else ():
        home.drop(log.scope.id, runner.totals_name(round))
    if everywhere and log.progress.status.ended:
        home.forget(log.scope.id, PINNED)
