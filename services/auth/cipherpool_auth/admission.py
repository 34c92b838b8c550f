"""Who may make a call, and how often. A caller is admitted before the body of its request is read."""

import time
from dataclasses import dataclass, field
from typing import Any

from cipherpool_auth.capacity import Connections
from cipherpool_auth.identities import Caller, Identities
from cipherpool_auth.limits import Rates
from cipherpool_auth.presence import Presence
from cipherpool_auth.settings import GatewaySettings
from cipherpool_auth.submission_tokens import SubmissionTokens
from cipherpool_core.api.operations import Access, Operation
from cipherpool_core.caching import cached_property
from cipherpool_core.crypto.identity import MEMBER, digest
from cipherpool_core.errors import ForbiddenError, LoginError
from cipherpool_core.runtime.reports import SubmissionToken

_REMEMBERED, _REMEMBERED_SECONDS = 4096, 5.0


@dataclass(frozen=True)
class Call:
    """The transport's details of a request: its credentials and where it came from."""

    authorization: str = field(repr=False)
    address: str
    port: int
    forwarded_for: str
    certificate: bytes = b""
    study: str = ""
    """The study that a browser's request names in its address, since a preflight request carries no token."""

    @cached_property
    def credentials(self) -> bytes:
        """A digest of them, so that the time of a lookup tells nothing about anyone's token."""
        return digest("credentials", self.authorization, self.certificate)


Admitted = Call | Caller | SubmissionToken
"""Who is calling: a stranger, a member or a server, or a device."""

_Key = tuple[bool, bytes]


class Admission:
    """`recognise`, or else `admit`, lets a caller send its body. `confirm` must follow before the request is served."""

    def __init__(
        self,
        settings: GatewaySettings,
        identities: Identities,
        tokens: SubmissionTokens,
        rates: Rates,
        connections: Connections,
        presence: Presence,
    ) -> None:
        self._settings, self._identities, self._tokens = settings, identities, tokens
        self._rates, self._connections, self._presence = rates, connections, presence
        self._recent: dict[_Key, tuple[float, Admitted]] = {}
        """When some credentials were last found good, and whose they were, by their digest."""

    def admit(self, operation: Operation[Any, Any], call: Call) -> Admitted:
        caller = self._authenticate(operation, call)
        self._let_in(operation, call, caller)
        return caller

    def recognise(self, operation: Operation[Any, Any], call: Call) -> Admitted | None:
        """Admits a stranger, or a caller whose credentials were good a moment ago, with no I/O."""
        caller: Admitted = call
        if operation.access is not Access.PUBLIC:
            checked, caller = self._recent.get(_credentials(operation, call), (0, call))
            if caller is call or time.monotonic() - checked > _REMEMBERED_SECONDS:
                return None
        self._let_in(operation, call, caller)
        return caller

    def confirm(self, operation: Operation[Any, Any], call: Call, requests: int = 1) -> Admitted:
        """Checks the credentials afresh, so that a revocation acts at once, and counts the caller's requests."""
        caller = self._authenticate(operation, call)
        _check_rights(operation, call, caller)
        self._rates.spend_everywhere(self.owner(caller), self._rate(caller), requests)
        if isinstance(caller, Caller) and caller.card.role != MEMBER:
            self._presence.heard(caller)
        return caller

    def count_stranger(self, call: Call) -> None:
        self._rates.spend_here(self.owner(call), self._rate(call))
        self._rates.spend_everywhere(self.owner(call), self._rate(call), 1)

    def owner(self, caller: Admitted) -> str:
        """Returns whom a request is counted against: an address, a fingerprint, or the id of a token's study."""
        if isinstance(caller, Call):
            forwarded = caller.forwarded_for.rpartition(",")[2].strip()[:64]
            return (self._settings.behind_proxy and forwarded) or caller.address
        return caller.scope if isinstance(caller, SubmissionToken) else caller.card.fingerprint

    def _authenticate(self, operation: Operation[Any, Any], call: Call) -> Admitted:
        if operation.access is Access.PUBLIC:
            return call
        scheme, _, token = call.authorization.partition(" ")
        token, key = token if scheme.lower() == "bearer" else "", _credentials(operation, call)
        caller: Admitted
        try:
            if operation.access is Access.TOKEN:
                caller = self._tokens.authenticate(token)
            else:
                caller = self._identities.authenticate(token, call.certificate)
        except LoginError:
            self._recent.pop(key, None)
            self.count_stranger(call)
            raise
        if len(self._recent) >= _REMEMBERED:
            self._recent.clear()
        self._recent[key] = (time.monotonic(), caller)
        return caller

    def _let_in(self, operation: Operation[Any, Any], call: Call, caller: Admitted) -> None:
        owner = self.owner(caller)
        if caller is not call:
            self._connections.claim((call.address, call.port), owner)
        self._rates.spend_here(owner, self._rate(caller))
        _check_rights(operation, call, caller)

    def _rate(self, caller: Admitted) -> int:
        bulk = isinstance(caller, SubmissionToken) or (isinstance(caller, Caller) and caller.card.role != MEMBER)
        return self._settings.bulk_rate if bulk else self._settings.rate


def _credentials(operation: Operation[Any, Any], call: Call) -> _Key:
    """A submission token must not be taken for a session's, or the reverse."""
    return operation.access is Access.TOKEN, call.credentials


def _check_rights(operation: Operation[Any, Any], call: Call, caller: Admitted) -> None:
    if isinstance(caller, SubmissionToken) and call.study not in ("", caller.scope):
        raise ForbiddenError("The submission token is not for the study that the address names.")
    if isinstance(caller, Caller):
        member = caller.card.role == MEMBER
        rights = {Access.ADMIN: caller.admin, Access.MEMBER: member, Access.SERVER: not member}
        if not rights.get(operation.access, True):
            raise ForbiddenError(f"Only {operation.access.value} may call {operation.name}.")
