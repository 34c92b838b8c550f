"""A member's connection to its gateway, shared by the clients of studies, secrets, and stored and hosted tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from cipherpool._internal.connection import receipts, roster
from cipherpool._internal.connection.step_runner import StepRunner
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.folder import Home
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.pccs import Verifier
from cipherpool_core.api.session import Session
from cipherpool_core.crypto.identity import MEMBER, Card, fingerprint_bytes
from cipherpool_core.errors import (
    CipherpoolError,
    InputError,
    NotFoundError,
    ParkedError,
    TrustError,
    VerificationError,
)
from cipherpool_core.explain.changes import changes
from cipherpool_core.explain.operators import Operators, endorsement_of
from cipherpool_core.explain.study import Explanation, explain
from cipherpool_core.registry import admit, open_scope, protocol_of, sign_study, subject_of
from cipherpool_core.runtime.extensions.enclave import Enclave
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.lifecycles.base import APPROVAL, Approval
from cipherpool_core.runtime.protocol import having, lifecycle_of, steps_of
from cipherpool_core.runtime.roles import GATEWAY, OPEN, Status
from cipherpool_core.runtime.scope import Scope, SignedStudy, server_refs
from cipherpool_core.runtime.subject import Subject
from cipherpool_core.study import Study
from cipherpool_core.text import listing

_RECENT_LOGS = 128


class Connection:
    def __init__(self, session: Session, home: Home, verifier: Verifier) -> None:
        self.session, self.home, self.verifier, self.me = session, home, verifier, session.card.name
        self._recent: dict[str, StudyLog] = {}
        self.finished: set[str] = set()
        """The studies that have ended, and are known to hold nothing more for this member."""

        session.keep_receipt = partial(receipts.keep, home)

    def identities(self) -> list[Card]:
        return self.session.call(op.LIST_IDENTITIES, m.Empty()).cards

    def confirmed(self) -> dict[str, str]:
        """Returns the confirmed fingerprints by name, with the member's own and the one that the invite pinned."""
        return self.home.trusted() | {self.me.lower(): self.session.card.fingerprint, GATEWAY: self.session.gateway}

    def preview(self, study: Study) -> Explanation:
        servers = roster.server_cards(study, protocol_of(study), self.identities())
        return explain(admit(study, server_refs(servers)), self.operators(servers))

    def operators(self, servers: Iterable[Card]) -> Operators:
        return roster.operators(servers, self.session.call(op.LIST_IDENTITIES, m.Empty()), self.confirmed())

    def changes(self, scope: Scope) -> list[str]:
        """Returns what a study changes from the one that its proposer says it repeats."""
        try:
            return changes(self.scope(scope.repeats), scope) if scope.repeats else []
        except (NotFoundError, ParkedError, VerificationError):
            return [f"You cannot open the study {scope.repeats[:12]} with this key, so read all of this one."]

    def endorse(self, server: str, fingerprint: str) -> None:
        card = next((card for card in self.identities() if card.name == server and card.role != MEMBER), None)
        if card is None:
            raise NotFoundError(f"This gateway has no server called {server}.", "See: cipherpool identity list")
        if fingerprint_bytes(fingerprint) != fingerprint_bytes(card.fingerprint):
            raise TrustError(f"The gateway's {server} has another fingerprint, so it is not your server.")
        signature = self.session.identity.sign(*endorsement_of(card))
        self.session.call(op.ENDORSE, m.EndorseRequest(server=server, signature=signature))

    def sign(self, study: Study, repeats: str = "") -> SignedStudy:
        cards = roster.all_cards(study, protocol_of(study), self.identities())
        return sign_study(study, cards, self.me, self.session.identity, repeats)

    def propose(self, signed: SignedStudy) -> str:
        self.session.call(op.PROPOSE, signed)
        return signed.id

    def begin(self, study: Study, confirming: bool = False) -> StudyLog:
        """Proposes a study and returns its log. With `confirming`, all its keys must be confirmed first."""
        signed = self.sign(study)
        if confirming:
            self.confirm(open_scope(signed, signed.id))
        return self.log(self.propose(signed))

    def confirm(self, scope: Scope, names: Iterable[str] | None = None) -> None:
        """Raises `TrustError` unless the member has confirmed the keys of `names`, or else of `roster.to_confirm`."""
        known = (self.session.card.fingerprint, self.session.gateway)  # The invite vouched for the gateway.
        cards = (scope.cards[name] for name in (roster.to_confirm(scope) if names is None else names))
        roster.check_confirmed((card for card in cards if card.fingerprint not in known), self.home.trusted())

    def approve(self, log: StudyLog, *drafts: Draft, confirming: Iterable[str] | None = None) -> None:
        """Checks and signs a log's terms, unless this member has done so. `drafts` are sent in the same request."""
        if self.me in log.progress.approved:
            return
        log.expect("approve", *OPEN)
        lifecycle_of(log.scope).admit(log.scope)
        if (enclave := having(log.scope, Enclave)) and enclave.policy.simulated and not self.verifier.simulate:
            raise TrustError(str(self.verifier.obstacle(enclave.policy)))
        self.confirm(log.scope, confirming)
        for step in steps_of(log.scope, self.me, Status.PROPOSED):
            self.runner(log).run(step)
        log.send(*sorted([APPROVAL(Approval()), *drafts], key=lambda draft: not draft.kind.with_approval))

    def runner(self, log: StudyLog) -> StepRunner:
        return StepRunner(self.session, self.home, log, self.verifier)

    def summaries(self, prefix: str = "") -> list[m.StudySummary]:
        found: list[m.StudySummary] = []
        while True:
            page = self.session.call(op.LIST_STUDIES, m.ListRequest(prefix=prefix, offset=len(found)))
            found += map(self._with_subject, page.studies)
            if not (page.more and page.studies):
                return found

    def scope(self, reference: str) -> Scope:
        """Returns the signed study alone, which spares reading and verifying its log."""
        return self._checked(self.session.scope(self._id_of(reference)), reference)

    def log(self, reference: str) -> StudyLog:
        """Returns the current log. If it was read recently, only its new messages are fetched and verified."""
        earlier = self._recent.get(scope_id := self._id_of(reference))
        scope = self._checked(earlier.scope if earlier else self.session.scope(scope_id), reference)
        log = StudyLog(self.session, scope, earlier)
        if not lifecycle_of(scope).discards():  # A fresh reading of such a log leaves out what is over.
            self._recent = dict([*self._recent.items(), (scope_id, log)][-_RECENT_LOGS:])
        return log

    def open_logs(self, subject: Subject, wanted: Callable[[str, str], bool]) -> Iterator[StudyLog]:
        """Yields the open logs of a subject, newest first. `wanted` is given the name and the owner of each."""
        for summary in self.summaries():
            named = wanted(summary.name.removeprefix(subject.label), summary.proposer)
            if summary.subject == subject.name and named and Status(summary.status) in OPEN:
                scope = (log := self.log(summary.id)).scope
                named = wanted(scope.study.name.removeprefix(subject.label), scope.proposer)
                if scope.protocol.subject is subject and named and log.progress.status in OPEN:
                    yield log

    def _with_subject(self, summary: m.StudySummary) -> m.StudySummary:
        subject = summary.subject or subject_of(self.session.call(op.GET_STUDY, m.StudyRequest(scope=summary.id)))
        return summary.model_copy(update={"subject": subject})

    def _id_of(self, reference: str) -> str:
        if re.fullmatch("[0-9a-f]{64}", reference):
            return reference
        found = self.summaries(reference) if re.fullmatch("[0-9a-f]{6,63}", reference) else []
        found = found or [summary for summary in self.summaries() if summary.name == reference]
        if not found:
            raise NotFoundError(f"You are in no study called {reference}.", "See: cipherpool study list")
        if len(found) > 1:
            ids = listing((summary.id[:12] for summary in found), "or", most=5)
            raise InputError(f"{len(found)} studies go by {reference}.", f"Name one by its id: {ids}.")
        return found[0].id

    def _checked(self, scope: Scope, reference: str) -> Scope:
        scope.check_names(self.session.card, self.session.identity)
        if not scope.id.startswith(reference) and scope.study.name != reference:
            raise NotFoundError(f"The gateway offered another study than {reference}.")
        return scope


@contextmanager
def undoing(undo: Callable[[], object], *unless: type[BaseException]) -> Iterator[None]:
    """Calls `undo` to end a log if the work on it fails or is interrupted, so that nobody goes on waiting for it."""
    try:
        yield
    except unless:
        raise
    except BaseException:
        with suppress(CipherpoolError):
            undo()
        raise
