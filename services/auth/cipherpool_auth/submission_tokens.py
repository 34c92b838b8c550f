"""The tokens with which devices send reports to an open collection."""

import hmac
import secrets

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.registry import mailbox_for
from cipherpool_auth.schema import tokens
from cipherpool_core.api import messages as m
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import ForbiddenError, InputError, LoginError, StateError
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.reports import SubmissionToken
from cipherpool_core.runtime.roles import PARTY
from cipherpool_service.storage.database import Database, insert, matching
from cipherpool_service.telemetry.logs import log


class SubmissionTokens:
    def __init__(self, database: Database, identity: Identity) -> None:
        self._database = database
        self._key = identity.derive("submission")

    def get(self, caller: Caller, request: m.StudyRequest) -> m.TokenReply:
        with self._database.read() as connection:
            _check_party(connection, caller, request.scope)
            return m.TokenReply(code=self._current(connection, request.scope).code)

    def replace(self, caller: Caller, request: m.StudyRequest) -> m.TokenReply:
        salt = secrets.token_bytes(16)
        with self._database.write() as connection:
            _check_party(connection, caller, request.scope)
            row = insert(connection, tokens).values(scope=request.scope, salt=salt)
            connection.execute(row.on_conflict_do_update(index_elements=["scope"], set_={"salt": salt}))
            token = self._current(connection, request.scope)
        log.info("token replaced", scope=request.scope, by=caller.card.name)
        return m.TokenReply(code=token.code)

    def authenticate(self, code: str) -> SubmissionToken:
        try:
            token = SubmissionToken.parse(code)
        except InputError as error:
            raise LoginError(error.message, error.hint) from None
        with self._database.glance() as connection:
            current = self._current(connection, token.scope)
        if not hmac.compare_digest(token.secret, current.secret):
            raise LoginError("This gateway did not issue the submission token, or a party has replaced it.")
        return token

    def _current(self, connection: sa.Connection, scope_id: str) -> SubmissionToken:
        row = matching(connection, tokens, scope=scope_id).first()
        secret = hmac.digest(self._key, scope_id.encode() + (row.salt if row else b""), "sha256")[:16]
        return SubmissionToken(scope_id, secret)


def _check_party(connection: sa.Connection, caller: Caller, scope_id: str) -> None:
    scope = mailbox_for(connection, caller, scope_id).scope
    if not having(scope, Windowed):
        raise StateError("This study is among named parties, and has no submission token.")
    if not scope.holds(caller.card.name, PARTY):
        raise ForbiddenError("Only a party may hand out or replace the submission token.")
