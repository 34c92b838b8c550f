"""A party of a study that takes contributions round after round, under a key that it enrols once."""

from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.folder import Home
from cipherpool_core.errors import InputError, StateError
from cipherpool_core.runtime.protocol import OPEN, Status
from cipherpool_core.runtime.steps import steps_of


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


def drop_spent_key(home: Home, log: StudyLog) -> None:
    """The key that a party enrolled has served once the study takes no more contributions."""
    if log.scope.rounds and log.progress.status not in OPEN:
        for step in steps_of(log.scope, log.me, Status.COLLECTING):
            home.drop(log.scope.id, step.name)
