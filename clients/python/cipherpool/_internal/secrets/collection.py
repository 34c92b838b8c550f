"""Secrets in the custody of share holders, by name."""

import builtins
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from cipherpool._internal.connection.connection import Connection, undoing
from cipherpool._internal.offline import read_document
from cipherpool._internal.secrets.sharing import SecretRequest, SharedSecret
from cipherpool_core.crypto import shamir
from cipherpool_core.crypto.identity import checked_name
from cipherpool_core.errors import ForbiddenError, InputError, LimitError, NotFoundError, StateError, VerificationError
from cipherpool_core.explain.study import Explanation, explain
from cipherpool_core.files import write_private, writing_in
from cipherpool_core.registry import open_scope
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import checked_reason
from cipherpool_core.runtime.roles import CUSTODIAN, HOLDER, OPEN, PARTY, RECIPIENT, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.study import Study, document
from cipherpool_core.study.model import Agreement
from cipherpool_core.subjects.secret import SECRET, owner
from cipherpool_core.subjects.secret.holder import successor_of
from cipherpool_core.subjects.secret.messages import CIPHERTEXT, DEALT, MAX_BYTES, SHARING, Ciphertext, Purpose, Request
from cipherpool_core.text import counted, listing, printable, size, stamp, suggestion

HOLDER_WAIT = 60.0
DAY = timedelta(days=1)
MAX_VALIDITY = timedelta(days=90)


@dataclass(frozen=True)
class Secret:
    name: str
    id: str
    """The id of this sharing, whose log can be shown and audited like a study's. A refresh changes it."""

    owner: str
    threshold: int
    custodians: dict[str, str]
    """The name of each holder's custodian, by the holder's name."""

    askers: tuple[str, ...]
    """The members who may ask for the secret, besides the owner and the custodians."""

    stored_bytes: int
    dealt: datetime
    recovery_file: Path | None = None
    """The owner's copy of the encrypted file, if this machine has one. With exported shares, it needs no server."""


@dataclass(frozen=True)
class Recovery:
    content: bytes = field(repr=False)
    holders: tuple[str, ...]
    wrong: tuple[str, ...]
    """The holders that returned a wrong share."""


@dataclass(frozen=True, repr=False)
class ExportedShare:
    text: str
    locked: bytes
    """The encrypted file with its commitments. It is no secret, and `combine_shares` needs it."""


def combine_shares(locked: bytes, shares: Sequence[str]) -> bytes:
    """Recovers a secret from exported shares, with no server."""
    try:
        return shamir.combine(shamir.Locked.unpack(locked), shares)
    except VerificationError:
        raise InputError(
            "The encrypted file is damaged, or is not a recovery file or one that secret export wrote."
        ) from None


def _agreement(name: str, me: str, holders: Sequence[str], threshold: int, askers: Sequence[str]) -> Study:
    data = {"name": SECRET.subject.label + checked_name(name), "protocol": SECRET.name, "parties": [me]}
    terms = {"recipients": [*dict.fromkeys([me, *askers])], "custody": {"holders": [*holders], "threshold": threshold}}
    return Agreement.from_data(data | terms, document.Source(f"the secret {name}"))


def _request(purpose: Purpose, reason: str, valid_for: timedelta, new: Scope | None = None) -> Request:
    if not timedelta(seconds=1) <= valid_for <= MAX_VALIDITY:
        raise InputError(f"A request must be valid for between a second and {MAX_VALIDITY.days} days.")
    if not reason.strip():
        raise InputError("A request needs a reason, which the custodians read.")
    until = int(time.time() + valid_for.total_seconds())
    return Request(purpose=purpose, reason=checked_reason(reason), until=until, successor=new.signed if new else None)


class Secrets:
    """The secrets of `Client.secrets`. Name another member's secret as OWNER/NAME if its name alone is ambiguous."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._me = connection, connection.me

    def split(
        self,
        name: str,
        content: bytes | str | os.PathLike[str],
        holders: Sequence[str],
        threshold: int,
        *,
        askers: Sequence[str] = (),
        wait: float = HOLDER_WAIT,
    ) -> Secret:
        """Encrypts bytes, or the file at a path, and splits the key. It returns once every holder has its share."""
        study = _agreement(name, self._me, holders, threshold, askers)
        content = content if isinstance(content, bytes) else read_document(Path(content), MAX_BYTES)
        if len(content) > MAX_BYTES:
            raise LimitError(f"A secret may have at most {size(MAX_BYTES)}.")
        earlier = builtins.list(self._open(name, self._me))
        if any(secret.whole for secret in earlier):
            raise StateError(f"You have a secret {name} already.", "Choose another name, or drop that one.")
        for unfinished in earlier:
            unfinished.log.cancel()  # Its recovery file stays, in case the gateway has hidden that it was finished.
        secret = SharedSecret(self._connection.begin(study))
        with undoing(lambda: self._end(secret)):
            self._connection.approve(secret.log, confirming=secret.scope.names(RECIPIENT, HOLDER))
            drafts, ciphertext = owner.split(content, secret.custody)
            secret.log.send(*drafts)
            self._keep_recovery(secret, ciphertext)
            secret.commit(ciphertext, wait)
        return self._summary(secret)

    def list(self) -> builtins.list[Secret]:
        return sorted(map(self._summary, self._current()), key=lambda secret: (secret.name, secret.owner))

    def explain(self, name: str) -> Explanation:
        return explain(self._find(name).scope)

    def request(self, name: str, reason: str, *, valid_for: timedelta = DAY) -> SecretRequest:
        """Asks the custodians to release the secret to this identity."""
        secret, request = self._find(name), _request("recover", reason, valid_for)
        self._confirm(secret.scope, PARTY)
        return secret.describe(self._ask(secret, request), request)

    def requests(self) -> builtins.list[SecretRequest]:
        """Returns the requests since each secret's last refresh, newest first for each secret."""
        return [secret.describe(*asked) for secret in self._current() for asked in secret.requests()]

    def review(self, request_id: str) -> tuple[SecretRequest, Explanation]:
        """Returns a request, and what approving it means. Raises `TrustError` at an unconfirmed fingerprint."""
        secret, message, request = self._find_request(request_id)
        asked, new = secret.describe(message, request), self._check(secret, message, request)
        lines = [
            f"{asked.asker} ({secret.scope.cards[asked.asker].fingerprint}) asks to {asked.purpose} {asked.owner}'s "
            f"secret {asked.secret}, until {stamp(asked.until)}.",
            f"The reason given: {' '.join(asked.reason.split())}",
            "Nobody learns the secret, and it then rests on the terms below."
            if new
            else f"With {counted(asked.threshold, 'approval')}, {asked.asker} has the secret for good.",
        ]
        return asked, Explanation({"The request": lines, **(explain(new).sections if new else {})}, 0)

    def approve(self, request_id: str) -> SecretRequest:
        """Signs exactly this request as a custodian, after which the custodian's holder releases its share."""
        return self._decide(request_id, True, "")

    def deny(self, request_id: str, reason: str = "") -> SecretRequest:
        return self._decide(request_id, False, checked_reason(reason))

    def recover(self, name: str, *, request_id: str = "", wait: float = 0) -> Recovery:
        """Recovers a secret under `request_id`, or else your latest request. It waits `wait` seconds for custodians."""
        secret = self._find(name)
        self._confirm(secret.scope, PARTY)
        for message, request in secret.requests(request_id, self._me):  # noqa: B007
            if request.purpose == "recover":
                break
        else:
            raise NotFoundError(
                f"You have made no such request for {name} since its last refresh.",
                f"Run: cipherpool secret request {name} --reason WHY",
            )
        if (asked := self._await(secret, message, request, wait)).status != "approved":
            raise StateError(asked.detail)
        found = secret.gather(message, secret.custody.threshold, max(wait, HOLDER_WAIT))
        shares = [answer.share for answer in found.sound.values() if answer.share]
        content = owner.lock(secret.sharing(), self._ciphertext(secret)).open(shares)
        return Recovery(content, tuple(found.sound), tuple(found.wrong))

    def refresh(
        self,
        name: str,
        *,
        holders: Sequence[str] | None = None,
        threshold: int | None = None,
        askers: Sequence[str] | None = None,
        without: Sequence[str] = (),
        reason: str = "a routine refresh",
        valid_for: timedelta = 7 * DAY,
        wait: float = 0,
    ) -> Secret | SecretRequest:
        """Renews the shares, with new terms if any are given. Nobody assembles the secret.

        It returns the request while custodians have yet to approve. To finish after that or after any interruption,
        call it again with the same terms or none. The old shares stay valid until every new holder has its own.
        `without` names old holders whose parts are not to be used.
        """
        old = self._find(f"{self._me}/{name}")
        changed = (holders, threshold, askers) != (None, None, None)
        wanted = self._terms(old, holders, threshold, askers)
        if replaced := [x for x in self._open(name, self._me) if x.scope.id == old.scope.repeats]:
            self._end(replaced[0])  # The last refresh was cut short at its very end.
            if wanted == old.scope.study.to_data():
                return self._summary(old)
        pending = (x for x in self._refreshes(old) if not changed or x[2].study.to_data() == wanted)
        if (found := next(pending, None)) is None:
            study = _agreement(name, self._me, **wanted["custody"], askers=wanted["recipients"])
            signed = self._connection.sign(study, repeats=old.scope.id)
            self._confirm(scope := open_scope(signed, signed.id), RECIPIENT, HOLDER)
            found = (self._ask(old, request := _request("refresh", reason, valid_for, scope)), request, scope)
        message, request, scope = found
        if (asked := self._await(old, message, request, wait)).status == "waiting":
            return asked
        if asked.status != "approved":
            raise StateError(asked.detail)
        return self._summary(self._hand_over(old, message, scope, max(wait, HOLDER_WAIT), without))

    def export(self, name: str, *, wait: float = HOLDER_WAIT) -> ExportedShare:
        """Returns to a custodian its holder's share, for cold storage. Everyone in the secret sees the request."""
        secret = self._find(name)
        self._check_custodian(secret)
        self._confirm(secret.scope, PARTY)
        secret.decide(message := self._ask(secret, _request("export", "cold storage", timedelta(hours=1))), True)
        share = next(iter(secret.gather(message, 1, wait).sound.values())).share
        assert share
        locked = owner.lock(secret.sharing(), secret.ciphertext())
        return ExportedShare(shamir.export_share(locked.commitments, share), locked.pack())

    def drop(self, name: str) -> None:
        """Drops a secret that you own. The holders destroy their shares, and the gateway deletes the encrypted file."""
        if not (sharings := builtins.list(self._open(checked_name(name), self._me))):
            raise NotFoundError(printable(f"You own no secret {name}."), "See: cipherpool secret list")
        for secret in reversed(sharings):
            self._end(secret)

    def _recovery_file(self, scope: Scope) -> Path:
        name = re.sub(r"[^\w-]", "_", scope.study.name.removeprefix(SECRET.subject.label))[:80]
        return self._connection.home.path / "recovery" / f"{name}-{scope.id[:12]}.locked"

    def _keep_recovery(self, secret: SharedSecret, ciphertext: Ciphertext) -> None:
        """Writes the recovery file. That comes before a sharing is committed, so that none is ever without one."""
        with writing_in((path := self._recovery_file(secret.scope)).parent):
            write_private(path, owner.lock(secret.sharing(), ciphertext).pack())

    def _ciphertext(self, secret: SharedSecret) -> Ciphertext:
        """Returns the encrypted file, from the recovery file if the gateway has lost or damaged its own."""
        try:
            return secret.ciphertext()
        except (NotFoundError, VerificationError):
            if not (path := self._recovery_file(secret.scope)).exists():
                raise
            return Ciphertext(data=shamir.Locked.unpack(read_document(path, 2 * MAX_BYTES)).ciphertext)

    def _end(self, secret: SharedSecret) -> None:
        secret.log.cancel()
        self._recovery_file(secret.scope).unlink(missing_ok=True)

    def _summary(self, secret: SharedSecret) -> Secret:
        scope, stored, path = secret.scope, secret.log.sent(CIPHERTEXT)[secret.owner], self._recovery_file(secret.scope)
        askers = tuple(name for name in scope.study.recipients if name != secret.owner)
        facts = (secret.custody.threshold, scope.custodians, askers, stored.envelope.size)
        dealt = datetime.fromtimestamp(stored.received, timezone.utc)
        return Secret(secret.name, scope.id, secret.owner, *facts, dealt, path if path.exists() else None)

    def _ask(self, secret: SharedSecret, request: Request) -> Message:
        self._connection.approve(secret.log, confirming=())
        return secret.ask(request)

    def _terms(
        self, old: SharedSecret, holders: Sequence[str] | None, threshold: int | None, askers: Sequence[str] | None
    ) -> dict[str, Any]:
        holders = old.custody.holders if holders is None else holders
        threshold = old.custody.threshold if threshold is None else threshold
        askers = old.scope.study.recipients if askers is None else askers
        return _agreement(old.name, self._me, holders, threshold, askers).to_data()

    def _refreshes(self, old: SharedSecret) -> Iterator[tuple[Message, Request, Scope]]:
        """Yields the owner's refresh requests that can still lead to a new sharing."""
        for message, request in old.requests(asker=self._me):
            if request.purpose == "refresh":
                new, asked = successor_of(old.scope, self._me, request), old.describe(message, request)
                begun = self._connection.summaries(new.id)
                live = asked.status in ("waiting", "approved") and time.time() <= request.until
                if Status(begun[0].status) in OPEN if begun else live:
                    yield message, request, new

    def _hand_over(
        self, old: SharedSecret, message: Message, scope: Scope, wait: float, without: Sequence[str]
    ) -> SharedSecret:
        found, sharing = old.gather(message, old.custody.threshold, wait, scope.options.custody, without), old.sharing()
        owner.lock(sharing, ciphertext := self._ciphertext(old))
        new = SharedSecret(self._connection.log(self._connection.propose(scope.signed)))
        # Take the first answers in the log's order, so that every retry chooses the same ones.
        chosen = dict(builtins.list(found.sound.items())[: old.custody.threshold])
        sent = {m.envelope.to for m in new.log.messages if m.envelope.kind in (SHARING.name, DEALT.name)}
        self._connection.approve(new.log, confirming=())
        new.log.send(
            *(x for x in owner.hand_over(sharing, old.custody, chosen, new.custody) if (x.to or "") not in sent)
        )
        self._keep_recovery(new, ciphertext)
        new.commit(ciphertext, wait)
        self._end(old)
        return new

    def _await(self, secret: SharedSecret, message: Message, request: Request, wait: float) -> SecretRequest:
        until = time.monotonic() + wait
        while (asked := secret.describe(message, request)).status == "waiting" and time.monotonic() < until:
            if secret.log.progress.status.ended:
                raise StateError(f"{secret.name} has been refreshed or dropped since.")
            secret.log.refresh(max(0, until - time.monotonic()))
        return asked

    def _decide(self, request_id: str, approved: bool, reason: str) -> SecretRequest:
        secret, message, request = self._find_request(request_id)
        self._check_custodian(secret)
        asked = secret.describe(message, request)
        if self._me in (asked.approved if approved else asked.denied):
            return asked
        if self._me not in asked.undecided:
            raise StateError("You have decided this request already, or it is not yours to decide.")
        if approved:
            if time.time() > request.until:
                raise StateError(f"The request expired at {stamp(asked.until)}.")
            self._check(secret, message, request)
        secret.decide(message, approved, reason)
        return secret.describe(message, request)

    def _check(self, secret: SharedSecret, message: Message, request: Request) -> Scope | None:
        """Checks that the keys that a share would go to are confirmed. For a refresh, it returns the new scope."""
        asker = message.envelope.sender
        self._connection.confirm(secret.scope, dict.fromkeys([asker, secret.owner]))
        if request.purpose != "refresh":
            return None
        self._confirm(new := successor_of(secret.scope, asker, request), HOLDER)
        new.admit()
        return new

    def _check_custodian(self, secret: SharedSecret) -> None:
        if not secret.scope.holds(self._me, CUSTODIAN):
            raise ForbiddenError(f"{self._me} is not a custodian of {secret.name}.")

    def _confirm(self, scope: Scope, *roles: str) -> None:
        self._connection.confirm(scope, scope.names(*roles))

    def _find_request(self, request_id: str) -> tuple[SharedSecret, Message, Request]:
        if len(request_id) < 12:
            raise InputError("Name a request by at least the first 12 characters of its id.")
        found = [(secret, *asked) for secret in self._current() for asked in secret.requests(request_id)]
        if len(found) > 1:
            raise InputError("More than one request begins so.", "Give the whole id.")
        if not found:
            raise NotFoundError(printable(f"There is no request {request_id}."), "See: cipherpool secret list")
        return found[0]

    def _find(self, reference: str) -> SharedSecret:
        whose, _, name = reference.rpartition("/")
        found = self._current(checked_name(name), whose)
        found = [secret for secret in found if secret.owner == self._me] or found
        if len({secret.owner for secret in found}) > 1:
            choices = listing((f"{secret.owner}/{secret.name}" for secret in found), "or", most=5)
            raise InputError(f"More than one secret is called {name}.", f"Write {choices}.")
        if not found:
            names = [secret.name for secret in self._current(whose=whose)]
            hint = suggestion(name, names) if names else None
            raise NotFoundError(printable(f"No secret {reference} names you."), hint)
        return found[0]

    def _current(self, name: str = "", whose: str = "") -> builtins.list[SharedSecret]:
        whole = [secret for secret in self._open(name, whose) if secret.whole]
        replaced = {(secret.scope.repeats, secret.scope.cards[secret.owner].root) for secret in whole}
        return [x for x in whole if (x.scope.id, x.scope.cards[x.owner].root) not in replaced]

    def _open(self, name: str = "", whose: str = "") -> Iterator[SharedSecret]:
        """Yields the open sharings, newest first. A name has several while a refresh is under way."""
        logs = self._connection.open_logs(SECRET.subject, lambda found, by: name in ("", found) and whose in ("", by))
        return map(SharedSecret, logs)
