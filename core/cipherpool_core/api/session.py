"""An authenticated session with a gateway, over any transport. Members and servers both use it."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, cast

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    retry_if_not_exception_type,
    wait_random_exponential,
)

from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.operations import Access, Operation, Reply, Request
from cipherpool_core.api.tracing import traced
from cipherpool_core.audit.receipt import Receipt
from cipherpool_core.crypto import login
from cipherpool_core.crypto.identity import MEMBER, Card, Identity
from cipherpool_core.errors import LoginError, ParkedError, RateError, TrustError, UnavailableError, VerificationError
from cipherpool_core.registry import open_scope
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime.envelope import Envelope, Message, Parcel
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.text import printable

CALL_TIMEOUT = 60.0
_QUIET_SECONDS = 8.0
"""The number of seconds after which an outage is reported, while the call goes on retrying."""

_OUTAGE = retry_if_exception_type(UnavailableError) & retry_if_not_exception_type(ParkedError)
_BACKOFF = wait_random_exponential(multiplier=0.05, min=0.025, max=2)
"""The pauses are random, so that clients that lost the gateway do not all come back at once."""

waiting = logging.getLogger("cipherpool")
"""The logger that explains a long wait. Unless a program configures logging, its warnings go to standard error."""


class Transport(Protocol):
    def call(self, operation: Operation[Request, Reply], request: Request, token: str, timeout: float) -> Reply: ...

    def close(self) -> None: ...


def _postings(parcels: Sequence[Parcel]) -> Iterator[m.Posting]:
    """Yields postings for as many of the leading parcels as fit in one request."""
    room = 2 * m.CHUNK
    for envelope, body in parcels[: m.PAGE]:
        inline = body if len(body) <= m.CHUNK else b""
        if (room := room - len(inline)) < 0:
            return
        yield m.Posting(envelope=envelope, body=inline)


def persist(attempt: Callable[[], Reply], url: GatewayUrl, patience: float) -> Reply:
    """Retries through an outage of up to `patience` seconds."""
    began, told = 0.0, False

    def outage(state: RetryCallState) -> UnavailableError:
        assert state.outcome
        error = cast(UnavailableError, state.outcome.exception())
        problem = f"The gateway at {url} does not answer ({error.message})."
        hint = error.hint or "Check the address, and that the gateway is running."
        return error if isinstance(error, RateError) else UnavailableError(problem, hint)

    def gives_up(state: RetryCallState) -> bool:
        """The outage is counted from the first failure, since a call may wait long for a message before it fails."""
        nonlocal began, told
        began = began or time.monotonic()
        if (lasted := time.monotonic() - began) + state.upcoming_sleep > patience:
            raise outage(state) from None
        if lasted > _QUIET_SECONDS and not told:
            waiting.warning("Still trying. %s", printable(str(outage(state))))
            told = True
        return False

    with traced():
        return Retrying(retry=_OUTAGE, wait=_BACKOFF, stop=gives_up)(attempt)


class Session:
    """Logs in when it must, and retries for `patience` seconds. Every operation is safe to repeat."""

    def __init__(
        self,
        transport: Transport,
        url: GatewayUrl,
        identity: Identity,
        card: Card,
        gateway: str,
        patience: float | None,
    ) -> None:
        self.transport = transport
        self.url = url
        self.identity = identity
        self.card = card
        self.gateway = gateway
        self._given_patience = patience
        self._token = ""
        self.installed_with: list[str] = []
        self.keep_receipt: Callable[[Receipt], None] = lambda receipt: None
        self._gateway_card: Card | None = None

    @property
    def _patience(self) -> float:
        """The seconds to retry for. The default is short before the first login, since the address may be wrong."""
        return (60 if self._token else 5) if self._given_patience is None else self._given_patience

    def login(self, invite: bytes = b"") -> m.LoginReply:
        return persist(lambda: self._login(invite), self.url, self._patience)

    def change_card(self, card: Card) -> None:
        """Logs in again with a new card, because the gateway takes a server's new sealing key only at login."""
        self.card, self._token = card, ""
        self.login()

    def call(self, operation: Operation[Request, Reply], request: Request) -> Reply:
        timeout = CALL_TIMEOUT + getattr(request, "wait", 0)

        def attempt() -> Reply:
            if self._token or operation.access is Access.PUBLIC:
                try:
                    return self.transport.call(operation, request, self._token, timeout)
                except LoginError:
                    if operation.access is Access.PUBLIC:
                        raise
            return self.transport.call(operation, request, self._login(b"").token, timeout)

        return persist(attempt, self.url, self._patience)

    def scope(self, scope_id: str) -> Scope:
        return open_scope(self.call(op.GET_STUDY, m.StudyRequest(scope=scope_id)), scope_id)

    def fetch(self, scope_id: str, after: int, wait: float = 0, brief: bool = False) -> Iterator[Message]:
        """Yields the log's messages past sequence number `after`, waiting up to `wait` seconds for the first."""
        while True:
            page = self.call(op.FETCH, m.FetchRequest(scope=scope_id, after=after, wait=wait, brief=brief))
            for message in page.messages:
                if message.sequence <= after or (message.sequence > after + 1 and not brief):
                    raise VerificationError("The gateway's log of the study has a gap.")
                after = message.sequence
                yield message
            if not (page.more and page.messages):
                return

    def standings(self, scope_id: str) -> list[m.Standing]:
        """Returns what the gateway reports about each participant. A gateway of release 0.1.0 reports nothing."""
        return self.call(op.FETCH, m.FetchRequest(scope=scope_id, after=2**31 - 1, standings=True)).standings

    def post(self, parcels: Iterable[Parcel], progress: Callable[[float], None] | None = None) -> None:
        """Sends messages of one study, in order, with only the chunks that the gateway lacks."""
        held: list[Parcel] = []
        for parcel in parcels:
            held.append(parcel)
            if sum(envelope.size for envelope, _ in held) > m.CHUNK:
                self._post(held, progress)
                held = []
        self._post(held, progress)

    def _post(self, parcels: Sequence[Parcel], progress: Callable[[float], None] | None) -> None:
        completed = None
        while parcels:
            reply = self.call(op.POST, m.PostRequest(postings=list(_postings(parcels))))
            for receipt in reply.receipts:
                if self._gateway_card and receipt.is_from(self._gateway_card):
                    self.keep_receipt(receipt)
            parcels = parcels[len(reply.sequences) :]
            if reply.missing:
                envelope, body = parcels[0]
                if completed == envelope:
                    raise UnavailableError(f"The gateway lost part of the {envelope}.", "Try again.")
                self._put(envelope, body, reply.missing, min(self._run, max(reply.most_chunks, 1)), progress)
                completed = envelope

    def _put(
        self, envelope: Envelope, body: bytes, missing: list[int], most: int, progress: Callable[[float], None] | None
    ) -> None:
        done = 0
        while done < len(missing):
            first, run = missing[done], missing[done : done + most]
            count = len(run) if run[-1] - first < len(run) else 1
            data = body[first * m.CHUNK : (first + count) * m.CHUNK]
            self.call(op.PUT_CHUNK, m.PutChunkRequest(envelope=envelope, index=first, data=data))
            done += count
            if progress:
                progress(done / len(missing))

    @property
    def _run(self) -> int:
        return 1 if self.card.role == MEMBER else m.MAX_RUN

    def download(self, message: Message) -> bytes:
        """Returns a message's body, unverified: `sealing.unwrap` checks it."""
        return b"".join(self.chunks(message))

    def download_all(self, messages: Sequence[Message]) -> list[bytes]:
        """Does the same for messages of one study. Small bodies travel together."""
        bodies: list[bytes] = []
        while len(bodies) < len(messages):
            first, *rest = messages[len(bodies) : len(bodies) + 1 + m.MAX_ALSO]
            if first.envelope.size > m.CHUNK:
                bodies.append(self.download(first))
                continue
            also = [message.sequence for message in rest]
            request = m.GetChunkRequest(scope=first.envelope.scope, sequence=first.sequence, index=0, also=also)
            reply = self.call(op.GET_CHUNK, request)
            bodies += [reply.data, *reply.others[: len(also)]]
        return bodies

    def chunks(self, message: Message) -> Iterator[bytes]:
        scope, sequence, index = message.envelope.scope, message.sequence, 0
        while index < m.chunk_count(message.envelope.size):
            request = m.GetChunkRequest(scope=scope, sequence=sequence, index=index, further=self._run - 1)
            yield (data := self.call(op.GET_CHUNK, request).data)
            index += max(m.chunk_count(len(data)), 1)

    def _login(self, invite: bytes) -> m.LoginReply:
        offer = self.transport.call(op.CHALLENGE, m.ChallengeRequest(root=self.identity.root), "", CALL_TIMEOUT)
        if offer.gateway.fingerprint != self.gateway:
            raise TrustError(
                f"The gateway at {self.url} is not the one that issued the invite.",
                f"Its fingerprint is {offer.gateway.fingerprint}, and the invite's is {self.gateway}.",
            )
        offer.gateway.check()
        invite = invite and offer.gateway.seal(invite, login.invite_context(self.identity.root))
        proof = self.identity.sign(*login.statement(self.gateway, self.url.host, offer.challenge, invite))
        own = {"card": self.card, "host": self.url.host, "release": RELEASE, "installed_with": self.installed_with}
        request = m.LoginRequest.model_validate({**own, "challenge": offer.challenge, "proof": proof, "invite": invite})
        reply = self.transport.call(op.LOGIN, request, "", CALL_TIMEOUT)
        self._token, self._gateway_card = reply.token, offer.gateway
        return reply
