"""The agent's loop. What it must not do twice is in the study's log or in the owner's ledgers, and never in memory."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from cipherpool._internal.agent import verdicts
from cipherpool._internal.agent.ledger import Ledger, Outcome, note_policy
from cipherpool._internal.agent.monitor import Monitor
from cipherpool._internal.agent.policy import Policy
from cipherpool._internal.agent.verdicts import UNREADABLE, Verdict
from cipherpool._internal.client import Client
from cipherpool._internal.connection.connection import Connection
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.datasets.judging import Miss, may_propose
from cipherpool._internal.datasets.publishing import publish
from cipherpool._internal.home.budgets import Budgets, OverspentError
from cipherpool._internal.notices.awaiting import Notice
from cipherpool._internal.notices.watcher import Watcher
from cipherpool._internal.studies import fitting, restoring
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.errors import (
    CipherpoolError,
    DataError,
    ParkedError,
    StateError,
    StudyFailedError,
    TrustError,
    UnavailableError,
    VerificationError,
)
from cipherpool_core.runtime.roles import OPEN, PARTY, Status
from cipherpool_core.text import listing, printable

RETRY_SECONDS = 30.0
"""The pause before a study is tried again that waits for something outside the policy. It doubles, up to an hour."""

_MENDABLE = ("data", "fingerprints", "agent")
_APPROVALS_SECONDS = 10.0
"""How long rows that have been read are held for the other parties to approve. After that they are read again."""

_STUCK_SECONDS = 600
_FAILED = Miss("agent", "it could not take part, and its log says why")
_UNCONFIRMED = Miss("fingerprints", "the owner has not confirmed every key in the study")

logger = logging.getLogger("cipherpool.agent")


def judge(connection: Connection, policy: Policy, ledger: Ledger, log: StudyLog) -> Verdict:
    scope = log.scope
    verdict = verdicts.judge(policy, scope, log.me, scope.proposer, ledger, Budgets(connection.home))
    try:  # A name means nothing without its key, so a proposer whose key is not confirmed is told of no other rule.
        if may_propose(policy.datasets.values(), log.me, scope.proposer):
            connection.confirm(scope, None if verdict.approves else [scope.proposer])
    except TrustError:
        return replace(verdict, misses=(_UNCONFIRMED,))
    return verdict


def publish_policy(connection: Connection, policy: Policy) -> list[str]:
    publish(connection, shown := {name: dataset for name, dataset in policy.datasets.items() if dataset.publish})
    return list(shown)


class Attendant(Watcher):
    """Judges studies one after another, so that limits hold, and takes part in each on a thread of its own."""

    def __init__(self, client: Client, policy: Policy) -> None:
        urls = [url.get_secret_value() for url in policy.notify]
        super().__init__(client._connection, urls, lambda notice: logger.info("%s", notice.message.replace("\n", " ")))
        self._client, self._policy, self._digest = client, policy, policy.digest
        self._budgets = Budgets(client.home)
        self._busy: set[str] = set()
        self._reading = threading.Semaphore(2)
        self._retries: dict[str, tuple[float, float]] = {}
        """When each study is next tried, and the pause before that."""

        self._referred: dict[str, tuple[Miss, ...]] = {}
        self.monitor = Monitor(lambda: time.monotonic() - self.heartbeat < _STUCK_SECONDS, lambda: self.connected)
        self.monitor.referred.set_function(lambda: len(self._referred))
        self.monitor.unreadable.set_function(lambda: sum(UNREADABLE in x for x in list(self._referred.values())))
        self.monitor.spent.set_function(self._spent)

    def on_start(self) -> None:
        self._ledger = Ledger(self._client.home)
        note_policy(self._client.home, self._policy)
        totals = {budget.name.lower(): budget.total for budget in self._budgets.list()}
        for name, dataset in self._policy.datasets.items():
            if (total := dataset.epsilon_budget) is not None:
                if total > (before := totals.get(name.lower(), total)):
                    logger.warning("The policy raises the budget of %s from %s to %s.", name, before, total)
                self._budgets.set(name, total)

    def on_connect(self) -> None:
        with suppress(ParkedError, VerificationError):  # Each debit tries again, and is refused until that succeeds.
            restoring.catch_up(self._connection)
        shown = listing(publish_policy(self._connection, self._policy)) or "no dataset"
        logger.info("The agent of %s is connected, and publishes %s.", self._client.name, shown)

    def on_delivery(self, succeeded: bool) -> None:
        self.monitor.notices.labels("sent" if succeeded else "failed").inc()

    def notices(self, log: StudyLog) -> Iterator[Notice]:
        """Leaves out what the agent does by itself."""
        missed = self._referred.get(log.scope.id)
        for notice in super().notices(log):
            if notice.kind not in ("approve", "contribute", "round") or not log.scope.holds(log.me, PARTY):
                yield notice
            elif missed:
                rules = listing(dict.fromkeys(miss.rule for miss in missed))
                yield replace(notice, text=f"{notice.text} Your agent has left it to you, for: {rules}.", due=0)
            elif not self._is_wanted(log) and not self._ledger.has(log.scope.id, "allowed"):
                yield notice

    def attend(self, log: StudyLog) -> bool:
        study_id = log.scope.id
        if study_id in self._busy:
            return False
        last = self._ledger.last(study_id)
        if not self._is_wanted(log):
            self._referred.pop(study_id, None)
            self._retries.pop(study_id, None)
            if last and last.outcome == "allowed" and log.me in log.progress.counted:
                self._record(log, "contributed", Verdict((), last.datasets))
            return True
        if time.monotonic() < self._retries.get(study_id, (0, 0))[0]:
            return False
        if last and last.policy == self._digest and last.misses and last.misses[0].rule not in _MENDABLE:
            return self._refer(log, Verdict(last.misses, last.datasets))  # It waits for a person, not for tomorrow.
        if not (verdict := judge(self._connection, self._policy, self._ledger, log)).approves:
            return self._refer(log, verdict)
        if log.progress.status is Status.PROPOSED and log.me in log.progress.approved:
            return True
        if not self._ledger.has(study_id, "allowed"):
            self._record(log, "allowed", verdict)
        self._busy.add(study_id)
        threading.Thread(target=self._try, args=(study_id, verdict), daemon=True).start()
        return False

    def _is_wanted(self, log: StudyLog) -> bool:
        """Whether the study lacks anything of this party's. A contribution that a person withdrew stays withdrawn."""
        if not (log.scope.is_query and log.scope.holds(log.me, PARTY)):
            return False
        if log.progress.status in OPEN and log.me not in log.progress.revisions:
            return True
        return fitting.is_unfinished(log) and self._ledger.has(log.scope.id, "allowed")

    def _try(self, study_id: str, verdict: Verdict) -> None:
        """Runs on the study's own thread, with a log of its own."""
        log = None
        try:
            self._take_part(log := self._connection.log(study_id), verdict)
        except Exception as error:
            passing = (miss := _miss_of(error)) is None
            if self._retry_later(study_id, 1 if passing else RETRY_SECONDS) > RETRY_SECONDS:
                miss = miss or _FAILED
            quotable = isinstance(error, CipherpoolError) and not isinstance(
                error, DataError
            )  # Others may quote a row.
            cause = " ".join(str(error).split()) if quotable else type(error).__name__
            logger.warning("The study %s did not go on: %s", study_id[:12], printable(cause))
            if log and miss:
                with suppress(CipherpoolError):
                    self._refer(log, replace(verdict, misses=(miss,)))
                    self.announce(self.notices(log))
        finally:
            self._busy.discard(study_id)

    def _take_part(self, log: StudyLog, verdict: Verdict) -> None:
        with self._reading:
            table = verdicts.read(self._policy, log.scope, log.me)
        if self._ledger.has(log.scope.id, "referred"):
            self._connection.session.call(op.REFER, m.ReferRequest(scope=log.scope.id))
            self._referred.pop(log.scope.id, None)
            self._record(log, "allowed", verdict)
        self._connection.approve(log)
        log.wait_while(lambda: log.progress.status is Status.PROPOSED, _APPROVALS_SECONDS)
        if log.progress.status is not Status.PROPOSED and self._is_wanted(log):
            self._client.contribute(log.scope.id, table, dataset=verdict.budget or False)
            self._record(log, "contributed", verdict)

    def _refer(self, log: StudyLog, verdict: Verdict) -> bool:
        """Leaves the study to a person. Returns whether that is final, as it is unless the owner can mend the cause."""
        study_id = log.scope.id
        self._record(log, "referred", verdict)
        if self._referred.get(study_id) != verdict.misses:
            reason = "; ".join(map(str, verdict.misses))
            reason = reason if len(reason) <= m.MAX_DETAIL else f"{reason[: m.MAX_DETAIL - 1]}…"
            self._connection.session.call(op.REFER, m.ReferRequest(scope=study_id, reason=reason))
            self._referred[study_id] = verdict.misses
        return verdict.misses[0].rule not in _MENDABLE

    def _retry_later(self, study_id: str, least: float) -> float:
        pause = min(max(2 * self._retries.get(study_id, (0, 0))[1], least), 3600)
        self._retries[study_id] = (time.monotonic() + pause, pause)
        return pause

    def _record(self, log: StudyLog, outcome: Outcome, verdict: Verdict) -> None:
        if self._ledger.record(log.scope, outcome, self._digest, list(verdict.datasets), list(verdict.misses)):
            self.monitor.decisions.labels(outcome).inc()
            why = "".join(f" {miss}." for miss in verdict.misses).replace("\n", " ")
            logger.info("The study %s of %s: %s.%s", log.scope.id[:12], log.scope.proposer, outcome, why)

    def _spent(self) -> float:
        own = [x for x in self._budgets.list() if x.name in self._policy.datasets and x.total]
        return float(max((budget.spent / budget.total for budget in own), default=0))


def _miss_of(error: Exception) -> Miss | None:
    """Returns what the proposer is told of a failure, or None if it passes by itself, as an outage or a race does."""
    if isinstance(error, UnavailableError | StateError | StudyFailedError):
        return None
    if isinstance(error, DataError):
        return UNREADABLE
    if isinstance(error, OverspentError):
        return Miss("epsilon_budget", "other studies have spent it meanwhile")
    return _UNCONFIRMED if isinstance(error, TrustError) else _FAILED
