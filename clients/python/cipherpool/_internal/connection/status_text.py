"""In words, what a study is waiting for, or why it ended."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from cipherpool._internal.connection.holdups import Holdup, releases_text
from cipherpool_core.runtime.lifecycle import CANCEL, FAILURE, VETO
from cipherpool_core.runtime.protocol import Status
from cipherpool_core.text import counted, duration, listing

if TYPE_CHECKING:
    from cipherpool._internal.connection.study_log import StudyLog

_MOST_NAMES = 10
_AT_WORK = "the servers are at work"


def describe(log: "StudyLog", holdups: Sequence[Holdup], releases: Mapping[str, str]) -> str:
    if log.progress.status is Status.FAILED and len(set(releases.values())) > 1:
        return f"{_ended(log).rstrip('.')}. Its participants' releases differ: {releases_text(releases)}"
    if log.progress.status.ended:
        return _ended(log)
    stage = _stage(log)
    return ". ".join(["it is held up" if holdups and stage == _AT_WORK else stage, *map(str, holdups)])


def _stage(log: "StudyLog") -> str:
    scope, progress = log.scope, log.progress
    if progress.status is Status.PROPOSED:
        needed = dict.fromkeys([*scope.study.parties, *scope.protocol.must_approve(scope)])
        return f"waiting for approval from {_absent(needed, progress.approved)}"
    if scope.rounds:
        return _in_rounds(log)
    return _collecting(log) if progress.status is Status.COLLECTING else _evaluating(log)


def _absent(needed: Iterable[str], present: Collection[str]) -> str:
    return listing((name for name in needed if name not in present), most=_MOST_NAMES)


def _in_rounds(log: "StudyLog") -> str:
    scope, progress = log.scope, log.progress
    facts = []
    if progress.status is Status.COLLECTING:
        which = f" to round {progress.round + 1}" if scope.rounds > 1 else ""
        facts.append(f"waiting for {_absent(scope.study.parties, progress.counted)} to contribute{which}")
    if (done := log.stages_done()) < (due := scope.protocol.stages * len(progress.granted)) or not facts:
        facts.append(f"the servers have done {done} of {due} stages")
    return ", and ".join(facts)


def _collecting(log: "StudyLog") -> str:
    scope, progress = log.scope, log.progress
    if scope.protocol.stores:
        return "it is stored, until its owner drops it"
    if scope.series:
        return f"it takes reports, and answers for each window of {duration(scope.series.window)}"
    if progress.asked > progress.round:
        return f"question {progress.asked} is waiting for approval from {_absent(progress.counted, progress.consents)}"
    if scope.takes_questions and len(progress.counted) >= scope.study.quorum:
        return f"it holds the records of {listing(progress.counted, most=_MOST_NAMES)}, and takes questions"
    return f"waiting for {_absent(scope.study.parties, progress.counted)} to contribute"


def _evaluating(log: "StudyLog") -> str:
    if awaited := log.awaited_custodians():
        assert log.scope.custody
        more = counted(log.scope.custody.threshold - len(log.progress.cleared), "more custodian")
        return f"its release needs the approval of {more}, among {listing(awaited, most=_MOST_NAMES)}"
    if undecided := log.undecided_custodians():
        others = listing(undecided, "or", most=_MOST_NAMES)
        return f"the servers are at work. If a holder is down or wrong, {others} can approve too"
    return _AT_WORK


def _ended(log: "StudyLog") -> str:
    scope, progress = log.scope, log.progress
    if progress.status is Status.EXPIRED:
        if scope.series:
            return "it was not approved by its deadline"
        return (
            f"it had {len(progress.counted)} of the {scope.study.quorum} contributions that it needed by its deadline"
        )
    last = log.messages[-1]
    if last.envelope.kind in (CANCEL.name, FAILURE.name, VETO.name):
        return f"{last.envelope.sender} says: {log.read(last, CANCEL).reason or 'no reason given'}"
    return "its recipients can read the result"
