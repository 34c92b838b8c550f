"""The SDK's `Client`, through which a member takes part in studies."""

import os
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cipherpool._internal.connection import receipts
from cipherpool._internal.connection.step_runner import SERVER_WAIT
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.budgets import Budgets
from cipherpool._internal.membership import Membership
from cipherpool._internal.offline import (
    MappingLike,
    OnProgress,
    OwnTables,
    ReadTable,
    StudyLike,
    check_rows,
    load_study,
    read_rows,
    tables_of,
)
from cipherpool._internal.results.analyses import Results
from cipherpool._internal.results.result import Result
from cipherpool._internal.studies import (
    auditing,
    clearance,
    copies,
    fitting,
    polling,
    questions,
    restoring,
    transcripts,
)
from cipherpool._internal.studies.state import Asked, Event, StudyState, events_of, state_of
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.audit.audit_log import Audit
from cipherpool_core.audit.transcript import Verification
from cipherpool_core.errors import ForbiddenError, InputError, StateError, UnavailableError, VerificationError
from cipherpool_core.explain.study import Explanation, explain
from cipherpool_core.registry import protocol_of
from cipherpool_core.runtime.extensions.enclave import Enclave
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.base import CANCEL
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.lifecycles.single import CLOSE, WITHDRAWAL
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.protocol import having, lifecycle_of, steps_of
from cipherpool_core.runtime.reports import SubmissionToken
from cipherpool_core.runtime.roles import HOST, OPEN, PARTY, RECIPIENT, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.subject import Query

if TYPE_CHECKING:
    from cipherpool._internal.datasets.collection import Datasets
    from cipherpool._internal.hosted.collection import HostedTables
    from cipherpool._internal.notices.awaiting import Notice
    from cipherpool._internal.readers import Report
    from cipherpool._internal.secrets.collection import Secrets
    from cipherpool._internal.stored.collection import Tables


class Client(Membership):
    """A client that acts as the identity in `home`, at the gateway that it last logged in to.

    A study is named by its id, the first six or more characters of its id, or its name if that is unique.
    """

    @property
    def tables(self) -> "Tables":
        """This identity's encrypted tables."""
        from cipherpool._internal.stored.collection import Tables

        return Tables(self._connection)

    @property
    def secrets(self) -> "Secrets":
        """The secrets that this identity owns, guards or may ask for."""
        from cipherpool._internal.secrets.collection import Secrets

        return Secrets(self._connection)

    @property
    def hosted(self) -> "HostedTables":
        """The tables at table hosts, over which this identity may ask for selected sums."""
        from cipherpool._internal.hosted.collection import HostedTables

        return HostedTables(self._connection)

    @property
    def datasets(self) -> "Datasets":
        """The datasets that owners have published, and questions to them."""
        from cipherpool._internal.datasets.collection import Datasets

        return Datasets(self._connection)

    def awaiting(self) -> "list[Notice]":
        """Returns all that awaits this member, and the results that it has not read."""
        from cipherpool._internal.notices.awaiting import awaiting

        return awaiting(self._connection)

    def watch(
        self,
        notify: Sequence[str] = (),
        *,
        told: "Callable[[Notice], None]" = lambda notice: None,
        stop: threading.Event | None = None,
    ) -> None:
        """Sends each new notice to these Apprise URLs, and passes it to `told`, until `stop` is set."""
        from cipherpool._internal.notices.watcher import Watcher

        Watcher(self._connection, [notify] if isinstance(notify, str) else notify, told).run(stop)

    # Studies

    def propose(self, study: StudyLike) -> str:
        """Signs a study together with everyone's keys, and returns its id. This is not yet an approval."""
        study = load_study(study)
        if not isinstance(subject := protocol_of(study).subject, Query):
            hint = f"See: cipherpool {subject.command} --help"
            raise study.error(
                ("protocol",), f"{study.protocol} is not for studies: a {subject.name} needs no proposal", hint
            )
        return self._connection.propose(self._connection.sign(study))

    def repeat(self, study_id: str, overrides: Mapping[str, object] | None = None) -> str:
        """Proposes a study afresh, with new keys. If it had a deadline, the new one allows as much time."""
        earlier = self._study(study_id).scope
        study = earlier.study
        if study.deadline:
            allowed = study.deadline.timestamp() - self.studies(earlier.id)[0].created
            study = study.changed({"deadline": datetime.fromtimestamp(int(time.time() + allowed), timezone.utc)})
        return self._connection.propose(self._connection.sign(load_study(study, overrides), repeats=earlier.id))

    def studies(self, prefix: str = "") -> list[m.StudySummary]:
        """Returns the studies that name this identity, newest first."""
        return self._connection.summaries(prefix)

    def show(self, study_id: str) -> StudyState:
        return state_of(self._open(study_id))

    def messages(self, study_id: str) -> tuple[Event, ...]:
        """Returns the study's whole log, including the messages that `show` leaves out."""
        return tuple(events_of(StudyLog(self._session, self._connection.scope(study_id), brief=False)))

    def explain(self, study_id: str, *, question: Asked | None = None) -> Explanation:
        """Explains who learns what in a proposed study, or one question to it, with its real servers and operators."""
        scope = self._connection.scope(study_id)
        terms = scope if question is None else questions.terms_of(scope, question.number, question.sql)
        changes = self._connection.changes(scope) if question is None else ()
        return explain(terms, self._connection.operators(scope.cards.values()), changes)

    def preview(self, study: StudyLike) -> Explanation:
        """Explains who would learn what in a study that has not been proposed, with the servers that it would get."""
        return self._connection.preview(load_study(study))

    def check_fingerprints(self, study_id: str) -> None:
        """Raises `TrustError` unless every key in the study is one that you have confirmed."""
        self._connection.confirm(self._connection.scope(study_id))

    def obstacle(self, study_id: str) -> str | None:
        """Returns why this machine will be unable to contribute or to verify the study's enclave, or else None."""
        scope = self._connection.scope(study_id)
        try:
            if scope.holds(self.name, PARTY):
                scope.protocol.check_party()
        except UnavailableError as error:
            return f"This machine will not be able to contribute. {error}"
        return self._connection.verifier.obstacle(enclave.policy) if (enclave := having(scope, Enclave)) else None

    def check(
        self, study_id: str, data: OwnTables, *, mapping: MappingLike | None = None, progress: OnProgress | None = None
    ) -> "Report":
        """Reads a table as `contribute` would, and sends nothing. Raises `DataError` if it does not fit."""
        if not (scope := self._study(study_id).scope).holds(self.name, PARTY):
            raise ForbiddenError(f"{self.name} is not a party of this study, and holds no data in it.")
        return check_rows(scope, self.name, data, mapping, progress)

    def approve(
        self,
        study_id: str,
        *,
        question: Asked | None = None,
        data: OwnTables | None = None,
        mapping: MappingLike | None = None,
    ) -> StudyState:
        """Signs the study, or one of its `questions`. It signs no study with an unconfirmed or changed fingerprint.

        Given your `data`, it signs only if those rows fit the study.
        """
        log = self._open(study_id)
        if data is not None:
            self.check(log.scope.id, data, mapping=mapping)
        if log.scope.names(HOST):
            raise InputError("A query to a table host is joined, not approved.", "Run: cipherpool select --join ID")
        if question is not None:
            questions.consent(log, question.number, question.sql)
        elif not log.scope.holds(self.name, PARTY, RECIPIENT):
            raise ForbiddenError(
                f"{self.name} is a custodian of this study, and approves only its release.",
                f"Once it has closed, run: cipherpool study release {log.scope.id[:12]}",
            )
        else:
            self._connection.approve(log)
        return state_of(log)

    def own_tables(self, study_id: str) -> list[str]:
        """Returns the names of the tables that this member must give to `contribute`."""
        scope = self._study(study_id).scope
        return tables_of(scope, self.name) if scope.holds(self.name, PARTY) else []

    def contribute(
        self,
        study_id: str,
        data: OwnTables | ReadTable,
        *,
        mapping: MappingLike | None = None,
        wait: float = 0,
        progress: OnProgress | None = None,
        dataset: str | Literal[False] | None = None,
        round: int | None = None,
    ) -> "Report":
        """Checks a file or data frame, encrypts it and sends it, in place of any earlier one.

        A party that holds several tables gives `data`, and any `mapping`, as a dict by table name.
        `wait` is how many seconds to wait for the others to approve. The report says how the table was read.
        If you have set `Budgets`, that of `dataset` is debited first: by default the table's name, or none if False.
        A study with several `rounds` needs the `round`, counted from 1.
        If the study fits a model, the call stays until the fit is done. After an interruption, the same call resumes.
        """
        log = self._study(study_id)
        scope = log.scope
        if having(scope, Windowed):
            raise StateError(
                "This study is an open collection, and takes reports by its submission token.",
                f"Run: cipherpool study token {scope.id[:12]}",
            )
        if not scope.holds(self.name, PARTY):
            raise ForbiddenError(f"{self.name} is not a party of this study, and holds no data in it.")
        if self.name not in log.progress.approved and log.progress.status in OPEN:
            raise StateError("You have not approved this study.", f"Run: cipherpool study approve {scope.id[:12]}")
        log.wait_while(lambda: log.progress.status is Status.PROPOSED, wait)
        log.await_servers(max(wait, SERVER_WAIT))
        if not fitting.resumes(log):
            log.expect("contribute to", Status.COLLECTING)
        lifecycle_of(scope).check_contribution(log.progress, round)
        if not having(scope, Rounds):  # A round needs less than its enrolment did.
            scope.protocol.check_party()
        rows, report = read_rows(scope, self.name, data, mapping, progress)
        self._debit(scope, dataset)
        runner = self._connection.runner(log)
        try:
            for step in () if fitting.resumes(log) else steps_of(scope, self.name, Status.COLLECTING):
                runner.run(step, rows, progress)
        except StateError:  # The study may have closed meanwhile, with this party's earlier contribution.
            log.refresh()
            if not fitting.resumes(log):
                raise
        fitting.stay(log, runner, rows, progress)
        return report

    def enrol(self, study_id: str, *, wait: float = 0, progress: OnProgress | None = None) -> StudyState:
        """Sends this party's encrypted AES key under `prefhe-aes`, so that `contribute` needs little bandwidth."""
        log = self._study(study_id)
        if not (having(log.scope, Rounds) and log.scope.holds(self.name, PARTY) and self.name in log.progress.approved):
            raise StateError("Enrolment is for a party of a study under prefhe-aes, once it has approved.")
        log.wait_while(lambda: log.progress.status is Status.PROPOSED, wait)
        log.await_servers(max(wait, SERVER_WAIT))
        log.expect("enrol in", Status.COLLECTING)
        self._connection.runner(log).run(steps_of(log.scope, self.name, Status.COLLECTING)[0], progress=progress)
        return state_of(log)

    def ask(self, study_id: str, sql: str | None = None) -> int:
        """Puts a question to a study's records, by default its own query, and returns the question's number.

        A question that the study does not list needs every contributor's approval. It supersedes any that still waits.
        """
        return questions.ask(self._study(study_id), sql)

    def submission_token(
        self, study_id: str, *, dataset: str | Literal[False] | None = None, replace: bool = False
    ) -> str:
        """Returns an open collection's token to a party. Anyone who holds it can send reports, with `Device`.

        It debits a budget as `contribute` does, on the assumption that each row is sent once. With `replace`, the
        gateway stops taking the present token and makes a new one. The reports that it has taken stay.
        """
        scope = (log := self._open(study_id)).scope
        if self.name not in log.progress.approved:
            scope.admit()
        if not replace:
            log.await_servers(SERVER_WAIT)
        code = self._session.call(op.REPLACE_TOKEN if replace else op.GET_TOKEN, m.StudyRequest(scope=scope.id)).code
        if SubmissionToken.parse(code).scope != scope.id:
            raise VerificationError("The gateway gave the token of another study.")
        self._debit(scope, dataset)
        return code

    def withdraw(self, study_id: str) -> StudyState:
        """Takes this party's contribution back, which is possible until the study closes."""
        return self._tell(self._study(study_id), WITHDRAWAL)

    def close(self, study_id: str) -> StudyState:
        """Ends collection now, if `min_parties` have contributed. Only the proposer may do so."""
        log = self._study(study_id)
        closed = log.progress.status in (Status.EVALUATING, Status.RELEASED)
        return state_of(log) if closed else self._tell(log, CLOSE)

    def cancel(self, study_id: str, reason: str = "") -> StudyState:
        """Ends a study that has not closed, or is in its rounds. The servers delete its keys and ciphertexts."""
        return self._tell(self._study(study_id, cancelling=True), CANCEL, reason)

    def approve_release(self, study_id: str, *, contributors: Collection[str] | None = None) -> StudyState:
        """Signs a closed study's set of contributions as its custodian. This cannot be undone.

        Give the `contributors` that you were shown, and it signs no other set.
        """
        log = self._study(study_id)
        clearance.approve(log, contributors, self._connection.confirm)
        return state_of(log)

    def deny_release(self, study_id: str, reason: str = "") -> StudyState:
        """Refuses the release as a custodian. The study fails once too few custodians are left to approve it."""
        log = self._study(study_id)
        clearance.deny(log, reason)
        return state_of(log)

    def result(
        self,
        study_id: str,
        *,
        wait: float = 0,
        since: datetime | None = None,
        question: int | None = None,
        progress: OnProgress | None = None,
    ) -> Result:
        """Returns the study's answer. `wait` is how many seconds to wait for the study to close.

        An open collection gives its released windows that start at `since` or later, and waits for the first.
        A study of records gives the answer to that `question`, or to the last one. A study with several `rounds`
        gives the rounds that have closed.
        """
        log = self._received(study_id)
        if since and since.tzinfo is None:
            raise InputError("The time to start from needs its zone.", "Write it like 2026-01-31T17:00Z.")
        found = polling.result(log, runner := self._connection.runner(log), self.home, wait, since, question, progress)
        runner.note_read()
        return found

    def analyses(self, study_id: str, *, wait: float = 0) -> Results:
        """Returns the results of a study's analyses, by name. `wait` is as for `result`."""
        log = self._received(study_id)
        found = polling.analyses(log, runner := self._connection.runner(log), self.home, wait)
        runner.note_read()
        return found

    def delete_result(self, study_id: str, *, everywhere: bool = False) -> None:
        """Deletes the gateway's copy of your result, once this machine has kept it. `everywhere` deletes both."""
        log = self._received(study_id)
        copies.delete(log, self._connection.runner(log), self.home, everywhere)

    def receipt(self, study_id: str) -> Path | None:
        """Returns the gateway's receipt, as a file, for your latest contribution, withdrawal or cancellation."""
        return receipts.latest(self.home, self._connection.log(study_id))

    def export_audit(self, study_id: str, path: str | os.PathLike[str]) -> Audit:
        """Writes the study's whole log as it stands, for `verify_audit`. A log that fails that check is not kept."""
        return auditing.export(self._session, self._connection.scope(study_id), Path(path))

    def verify(self, study_id: str, path: str | os.PathLike[str] | None = None) -> Verification:
        """Checks every proof of a study under `unlynx`. It saves the transcript at `path`, for `verify_transcript`."""
        return transcripts.fetch_and_verify(
            self._session, self._connection.scope(study_id), None if path is None else Path(path)
        )

    def _open(self, reference: str) -> StudyLog:
        """Returns a study's log. If the study has closed, it deletes the enrolled key, which must not outlive it."""
        log = self._connection.log(reference)
        if having(log.scope, Rounds) and log.progress.status not in OPEN:
            for step in steps_of(log.scope, log.me, Status.COLLECTING):
                self.home.drop(log.scope.id, step.name)
        return log

    def _study(self, reference: str, cancelling: bool = False) -> StudyLog:
        subject = (log := self._open(reference)).scope.protocol.subject
        if not log.scope.is_query and (subject.has_owner or not cancelling):
            hint = f"See: cipherpool {subject.command} --help"
            raise InputError(f"{reference} is a {subject.name}, and not a study.", hint)
        return log

    def _received(self, reference: str) -> StudyLog:
        log = self._study(reference)
        if not log.scope.holds(self.name, RECIPIENT):
            raise ForbiddenError(f"{self.name} is not a recipient of this study.")
        if self.name not in log.progress.approved:
            self._connection.confirm(log.scope)
        return log

    def _debit(self, scope: Scope, dataset: str | Literal[False] | None) -> None:
        if scope.noise and dataset is not False:
            restoring.catch_up(self._connection)
        Budgets(self.home).debit(scope, self.name, dataset)

    def _tell(self, log: StudyLog, kind: Kind[Note], reason: str = "") -> StudyState:
        log.tell(kind, reason)
        return state_of(log)
