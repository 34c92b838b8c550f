"""Enrolment, Schnorr login and revocation.

Login follows section VI of Gupta and Kochanke (see docs/papers.md): a JWT as challenge, a proof bound to it,
and a JWT as session. Unlike in the paper, a challenge works only once, and only an invited key can log in.
"""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jwt
import sqlalchemy as sa

from cipherpool_auth import ties
from cipherpool_auth.schema import identities, invites, releases, troubles, used_challenges
from cipherpool_core.api import messages as m
from cipherpool_core.crypto import login
from cipherpool_core.crypto.identity import MEMBER, Card, digest, fingerprint_bytes, verify
from cipherpool_core.errors import InputError, LoginError, NotFoundError, StateError, VerificationError
from cipherpool_core.registry import ROLES
from cipherpool_core.release import FIRST_RELEASE
from cipherpool_core.runtime.admission import numbered
from cipherpool_core.text import suggestion
from cipherpool_service.security import pki
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.security.peers import Peers
from cipherpool_service.storage.database import Database, insert, matching, patient
from cipherpool_service.telemetry.logs import log

CHALLENGE_SECONDS = 60
SESSION_SECONDS = 900
FIRST_ADMIN = "gateway-admin"


@dataclass(frozen=True)
class Caller:
    card: Card
    admin: bool
    seen: float | None


class Identities:
    def __init__(self, database: Database, own: Credentials, hosts: list[str], peers: Peers | None) -> None:
        """Given `peers`, the gateway is under TLS, and a server must show a certificate under its own root."""
        self._peers = peers
        self._database = database
        self._own = own
        self._key = own.identity.derive("tokens")
        self._hosts = hosts
        self._session_claims = lru_cache(maxsize=4096)(partial(self._claims, "session"))
        """The claims of a token that was verified before, which may have expired since."""

    def challenge(self, request: m.ChallengeRequest) -> m.ChallengeReply:
        token = self._issue("challenge", request.root, CHALLENGE_SECONDS)
        return m.ChallengeReply(challenge=token, gateway=self._own.card)

    def login(self, request: m.LoginRequest, certificate: bytes) -> m.LoginReply:
        card = request.card
        claims = self._claims("challenge", request.challenge)
        if request.host not in self._hosts:
            raise LoginError(
                "This gateway does not go by that host name.", "Its operator can add it to CIPHERPOOL_HOSTS."
            )
        statement = login.statement(self._own.card.fingerprint, request.host, request.challenge, request.invite)
        if claims["sub"] != card.root.hex() or not verify(card.root, request.proof, *statement):
            raise LoginError("The login proof is wrong.")
        card.check()
        vouched = self._check_certificate(card, certificate)
        with self._database.write() as connection:
            try:
                connection.execute(used_challenges.insert().values(id=claims["jti"], expires=claims["exp"]))
            except sa.exc.IntegrityError:
                raise LoginError("This challenge has been used already.") from None
            known = matching(connection, identities, root=card.root).first()
            if known is None:
                admin = False if vouched else self._redeem(connection, card, request.invite)
                self._enrol(connection, card, admin)
            else:
                caller = _caller(known)
                if not caller.card.same_as(card):
                    enrolled = f"{caller.card.name} ({caller.card.operator or caller.card.role})"
                    raise LoginError(f"This key is enrolled as {enrolled}.", "Use a new identity for a new name.")
                admin = caller.admin
                if caller.card.seal_key != card.seal_key:
                    connection.execute(identities.update().filter_by(root=card.root).values(card=card.pack()))
            note_release(connection, card.root, request.release)
            if card.role != MEMBER:
                ties.note_install(connection, card, request.installed_with)
        token = self._issue("session", card.root, SESSION_SECONDS)
        return m.LoginReply(token=token, expires_in=SESSION_SECONDS, admin=admin)

    def authenticate(self, token: str, certificate: bytes) -> Caller:
        """Returns a session's caller. The key is looked up on every call, so a revocation takes effect at once."""
        claims = self._session_claims(token)
        if claims["exp"] <= time.time():
            claims = self._claims("session", token)
        root = bytes.fromhex(claims["sub"])
        with self._database.glance() as connection:
            caller = _caller(matching(connection, identities, root=root).first())
        self._check_certificate(caller.card, certificate)
        return caller

    def invite(self, issuer: str, request: m.InviteRequest) -> m.InviteReply:
        roles = [MEMBER, *ROLES]
        if request.role not in roles:
            raise InputError(f"There is no role {request.role}.", suggestion(request.role, roles))
        if request.admin and request.role != MEMBER:
            raise InputError("A server cannot be an administrator.")
        if self._peers and request.role != MEMBER:
            raise InputError("Under TLS a server needs no invite.", "The gateway's operator runs: cipherpool peer add")
        invite = login.Invite(request.name, self._own.card.fingerprint)
        with self._database.write() as connection:
            self._check_free(connection, request.name)
            row = {**request.model_dump(include={"name", "role", "admin"}), "issuer": issuer.lower()}
            expires = time.time() + request.valid_seconds
            connection.execute(invites.insert().values(digest=digest("invite", invite.secret), expires=expires, **row))
        log.info("invited", name=request.name, invited_role=request.role, admin=request.admin, by=issuer)
        return m.InviteReply(code=invite.code)

    @patient
    def admin_invite(self) -> str:
        """Returns an administrator's invite, for whoever holds the gateway's keys.

        The invite is for a name that is free, so that a lost administrator can be replaced.
        """
        names = {card.name.lower() for card in self.directory().cards}
        name = next(n for n in (FIRST_ADMIN, *numbered(FIRST_ADMIN, len(names))) if n not in names)
        return self.invite(self._own.card.name, m.InviteRequest(name=name, admin=True, valid_seconds=86400)).code

    @patient
    def has_admin(self) -> bool:
        with self._database.read() as connection:
            return bool(connection.execute(sa.select(identities.c.root).where(identities.c.admin)).first())

    def revoke(self, caller: Caller, request: m.RevokeRequest) -> m.Empty:
        name = request.name.lower()
        if name == caller.card.name.lower():
            raise InputError("An administrator cannot revoke itself.", "Have another administrator do it.")
        with self._database.write() as connection:
            keys = connection.execute(
                identities.update().where(identities.c.name == name).values(name=None, seen=time.time())
            )
            theirs = (sa.func.lower(invites.c.name) == name) | (invites.c.issuer == name)
            codes = connection.execute(invites.delete().where(theirs))
        if not keys.rowcount + codes.rowcount:
            raise NotFoundError(f"Nobody is enrolled or invited as {request.name}.")
        log.info("revoked", name=request.name, by=caller.card.name)
        return m.Empty()

    def reinstate(self, caller: Caller, request: m.ReinstateRequest) -> m.Empty:
        """Enrols a revoked key again, so that its studies go on. The key never comes back as an administrator."""
        wanted = (request.name.lower(), fingerprint_bytes(request.fingerprint))
        with self._database.write() as connection:
            self._check_free(connection, request.name)
            revoked = sa.select(identities.c.card).where(identities.c.name.is_(None))
            cards = [Card.unpack(packed) for packed in connection.scalars(revoked)]
            card = next((x for x in cards if (x.name.lower(), fingerprint_bytes(x.fingerprint)) == wanted), None)
            if card is None:
                raise NotFoundError(f"No key of {request.name} with that fingerprint has been revoked.")
            connection.execute(identities.delete().where(identities.c.root == card.root))
            self._enrol(connection, card, admin=False)
        log.info("reinstated", name=card.name, by=caller.card.name)
        return m.Empty()

    def directory(self) -> m.Directory:
        query = sa.select(identities.c.card).where(identities.c.name.is_not(None)).order_by(identities.c.name)
        with self._database.read() as connection:
            cards = [self._own.card, *map(Card.unpack, connection.scalars(query))]
            return m.Directory(cards=cards, ties=ties.of_servers(connection, cards))

    def endorse(self, caller: Caller, request: m.EndorseRequest) -> m.Empty:
        cards = self.directory().cards
        with self._database.write() as connection:
            ties.endorse(connection, caller.card, cards, request)
        log.info("endorsed", name=request.server, by=caller.card.name)
        return m.Empty()

    @patient
    def note_install(self, names: Sequence[str]) -> None:
        with self._database.write() as connection:
            ties.note_install(connection, self._own.card, names)

    def sweep(self) -> None:
        long_ago = time.time() - 3600  # Rows this old have expired by every replica's clock.
        with self._database.write() as connection:
            for table in (used_challenges, invites):
                connection.execute(table.delete().where(table.c.expires < long_ago))

    def _check_certificate(self, card: Card, certificate: bytes) -> bool:
        """Returns whether the caller is a peer. TLS proved only that some peer's root issued its certificate."""
        if not self._peers or (card.role == MEMBER and not certificate):
            return False
        peer = self._peers.find(card)
        if not (peer and peer.card and pki.issued_by(certificate, peer.certificate)):
            raise LoginError(f"{card.name} is not a peer of this gateway, or did not show its own certificate.")
        return True

    def _redeem(self, connection: sa.Connection, card: Card, sealed: bytes) -> bool:
        """Uses up a sealed invite, and returns whether it was for an administrator."""
        if not sealed:
            raise LoginError("This key is not enrolled at this gateway.", "Ask an administrator for an invite.")
        try:
            secret = self._own.identity.unseal(sealed, login.invite_context(card.root))
        except VerificationError:
            raise LoginError("The invite was not sealed to this gateway for this key.") from None
        valid = (invites.c.digest == digest("invite", secret), invites.c.expires > time.time())
        invite = connection.execute(invites.delete().where(*valid).returning(invites)).first()
        if invite is None:
            raise LoginError("The invite has been used, has expired or was revoked.", "Ask for a new one.")
        if (invite.name, invite.role) != (card.name, card.role):
            raise LoginError(f"The invite is for the {invite.role} {invite.name}.")
        return bool(invite.admin)

    def _enrol(self, connection: sa.Connection, card: Card, admin: bool) -> None:
        self._check_free(connection, card.name)
        # Any other invite to this name would outlive a revocation of the key, and take the name over.
        connection.execute(invites.delete().where(sa.func.lower(invites.c.name) == card.name.lower()))
        row = {"root": card.root, "name": card.name.lower(), "card": card.pack(), "admin": admin}
        connection.execute(identities.insert().values(**row, seen=None if card.role == MEMBER else time.time()))
        log.info("enrolled", name=card.name, fingerprint=card.fingerprint)

    def _check_free(self, connection: sa.Connection, name: str) -> None:
        taken = connection.execute(sa.select(identities.c.root).where(identities.c.name == name.lower())).first()
        if taken or name.lower() == self._own.card.name:
            raise StateError(f"The name {name} is taken.", "To give it a new key, revoke it first.")

    def _issue(self, purpose: str, root: bytes, seconds: int) -> str:
        claims = {"aud": purpose, "sub": root.hex(), "jti": secrets.token_hex(16), "exp": int(time.time()) + seconds}
        return jwt.encode(claims, self._key, "HS256")

    def _claims(self, purpose: str, token: str) -> dict[str, Any]:
        try:
            return jwt.decode(token, self._key, ["HS256"], audience=purpose, options={"require": ["exp", "sub", "jti"]})
        except (jwt.InvalidTokenError, UnicodeError):
            raise LoginError(f"The {purpose} token is missing, invalid or expired.", "Log in again.") from None


def note_release(connection: sa.Connection, root: bytes, release: str) -> None:
    """Records the release that a participant runs, and drops the troubles that it reported under another release."""
    release = release or FIRST_RELEASE
    if getattr(matching(connection, releases, root=root).first(), "release", None) != release:
        row = insert(connection, releases).values(root=root, release=release)
        connection.execute(row.on_conflict_do_update(index_elements=["root"], set_={"release": release}))
        connection.execute(troubles.delete().where(troubles.c.root == root))


def _caller(row: sa.Row[Any] | None) -> Caller:
    if row is None or row.name is None:
        raise LoginError(
            "This key has been revoked.",
            "Make a new identity and ask for a new invite, or if it was a mistake, ask to be reinstated.",
        )
    return Caller(Card.unpack(row.card), row.admin, row.seen)
