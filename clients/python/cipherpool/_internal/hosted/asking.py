"""A client's steps in a proposed selected-sum query: waiting, uploading its selection and collecting the answer."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from cipherpool._internal.connection.step_runner import SERVER_WAIT
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool_core.errors import InputError, StateError, StudyFailedError, UnavailableError
from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.runtime.kind import Body, Draft, Kind
from cipherpool_core.runtime.roles import Status
from cipherpool_core.subjects.hosted import client
from cipherpool_core.subjects.hosted.answer import answer
from cipherpool_core.subjects.hosted.messages import (
    CORRECTIONS,
    KEY,
    OFFERS,
    PARTIAL,
    PLEDGE,
    REPLY,
    Key,
    Residues,
    work_of,
)
from cipherpool_core.subjects.hosted.oblivious_client import Chooser
from cipherpool_core.text import listing


def await_status(log: StudyLog, status: Status, seconds: float) -> None:
    log.wait_while(lambda: not log.progress.status.has_reached(status), seconds)
    if log.ended_early:
        raise StudyFailedError(f"There is no answer. {log.detail()}")
    if not log.progress.status.has_reached(status):
        error = UnavailableError if log.progress.status is Status.EVALUATING else StateError
        raise error(f"The query took too long: {log.detail()}.", "See: cipherpool status")


def ahead(drafts: Iterator[Draft]) -> Iterator[Draft]:
    """Yields each chunk while the next is encrypted and the host works on the last (Subramaniam et al., 3.2)."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, drafts, None)
        while draft := coming.result():
            coming = pool.submit(next, drafts, None)
            yield draft


def send(log: StudyLog, drafts: Iterable[Draft], progress: Callable[[float], None] | None) -> None:
    count = len(work_of(log.scope).pieces[log.me])
    for done, draft in enumerate(drafts):
        try:
            log.say(draft)
        except StateError:  # A host may have refused meanwhile.
            log.refresh()
            await_status(log, Status.COLLECTING, 0)
            raise
        if progress:
            progress(done / max(1, count))


def check_pledges(log: StudyLog, selection: client.Selection) -> None:
    for other in log.scope.study.parties if PLEDGE.used(log.scope) else ():
        if other not in (sent := log.sent(PLEDGE)) or log.read(sent[other], PLEDGE) != selection.pledge:
            raise InputError(f"{other} has picked other rows or weights.", "All clients need the same selection.")


def choose(log: StudyLog, chooser: Chooser, wait: float, progress: Callable[[float], None] | None) -> None:
    """Runs the oblivious transfers. The corrections are read before the last message, after which they are deleted."""

    def heard(kind: Kind[Body], hosts: Sequence[str], part: int | None = None) -> dict[str, Body]:
        def silent() -> list[str]:
            return [host for host in hosts if host not in log.sent(kind, part)]

        log.wait_for(silent, wait, lambda why: StudyFailedError(f"There is no answer. {why}"))
        return {host: log.read(log.sent(kind, part)[host], kind) for host in hosts}

    send(log, ahead(chooser.chunks(heard(OFFERS, work_of(log.scope).hosts))), progress)
    for part, (host, _, _) in list(chooser.awaited.items()):
        chooser.take(part, heard(CORRECTIONS, [host], part)[host])
    send(log, [KEY(Key(key=[]))], None)


def collect(log: StudyLog, keys: client.Keys | Chooser, selection: client.Selection, wait: float) -> Answer:
    work = work_of(log.scope)
    await_status(log, Status.RELEASED, max(wait, SERVER_WAIT))
    sent = log.sent(REPLY)
    if absent := [host for host in work.hosts if host not in sent]:
        raise StudyFailedError(f"There is no reply from {listing(absent)}.")
    replies = {host: log.read(sent[host], REPLY) for host in work.hosts}
    log.let_go(sent.values())
    own = keys.partial_sum() if isinstance(keys, Chooser) else client.partial_sum(work, keys, replies.values())
    partials = _exchange(log, own, wait) if PARTIAL.used(log.scope) else [own]
    totals = keys.totals(partials, replies) if isinstance(keys, Chooser) else client.blinded_totals(work, partials)
    return answer(work, totals, len(selection.rows))


def _exchange(log: StudyLog, own: Residues, wait: float) -> list[Residues]:
    log.say(PARTIAL(own))
    until = time.monotonic() + max(wait, 60)
    while absent := [name for name in log.scope.study.parties if name not in log.sent(PARTIAL)]:
        if (left := until - time.monotonic()) <= 0:
            raise UnavailableError(f"No partial sum has come from {listing(absent)}.")
        log.refresh(left)
    partials = [log.read(message, PARTIAL) for message in log.sent(PARTIAL).values()]
    log.let_go(log.sent(PARTIAL).values())
    return partials
