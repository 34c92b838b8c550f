import time
from datetime import timedelta

import jwt
import pytest

from cipherpool import Client, Home
from cipherpool._internal.connection import transport
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.crypto import login
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import ForbiddenError, InputError, LoginError, StateError, TrustError
from support.inside import identity


class Visitor:
    """Logs in by hand, so that each field can be altered."""

    def __init__(self, stack, name, scheme):
        self.wire = transport.connect(GatewayUrl.parse(stack.urls[scheme]))
        self.invite = login.Invite.parse(stack.admin.invite(name))
        self.identity = Identity()
        self.gateway = stack.admin.identities()[0]

    def call(self, operation, request, token=""):
        return self.wire.call(operation, request, token, 10)

    def challenge(self, identity=None):
        return self.call(op.CHALLENGE, m.ChallengeRequest(root=(identity or self.identity).root)).challenge

    def request(
        self, challenge=None, signer=None, gateway=None, host="127.0.0.1", invite=None, card=None, sealed_for=None
    ):
        challenge = challenge or self.challenge()
        secret = self.invite.secret if invite is None else invite
        invite = secret and self.gateway.seal(secret, login.invite_context((sealed_for or self.identity).root))
        proof = (signer or self.identity).sign(
            *login.statement(gateway or self.invite.gateway, host, challenge, invite)
        )
        card = card or self.identity.card(self.invite.name)
        return m.LoginRequest(card=card, challenge=challenge, host=host, proof=proof, invite=invite)


@pytest.fixture(params=["http", "grpc"])
def visitor(request, stack, new_name):
    return Visitor(stack, new_name(), request.param)


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "member")
    home.create_identity()
    return home


def backdated(stack, token):
    claims = jwt.decode(token, options={"verify_signature": False})
    key = identity(stack, "auth").derive("tokens")
    assert jwt.encode(claims, key, "HS256") == token
    return jwt.encode({**claims, "exp": int(time.time()) - 1}, key, "HS256")


def test_a_replayed_login_is_refused(visitor):
    request = visitor.request()
    token = visitor.call(op.LOGIN, request).token
    assert visitor.invite.name in [card.name for card in visitor.call(op.LIST_IDENTITIES, m.Empty(), token).cards]
    for again in (request, visitor.request(challenge=request.challenge)):
        with pytest.raises(LoginError, match="used already"):
            visitor.call(op.LOGIN, again)


CHEATS = {
    "someone else's proof": lambda v, stack: v.request(signer=Identity()),
    "a proof for another gateway": lambda v, stack: v.request(gateway=Identity().card("x").fingerprint),
    "a proof for another host": lambda v, stack: v.request(host="relay.example"),
    "a relayed proof": lambda v, stack: v.request(host="relay.example").model_copy(update={"host": "127.0.0.1"}),
    "another key's challenge": lambda v, stack: v.request(challenge=v.challenge(Identity())),
    "a swapped challenge": lambda v, stack: v.request().model_copy(update={"challenge": v.challenge()}),
    "an expired challenge": lambda v, stack: v.request(challenge=backdated(stack, v.challenge())),
    "a home-made challenge": lambda v, stack: v.request(
        challenge=jwt.encode(jwt.decode(v.challenge(), options={"verify_signature": False}), None, "none")
    ),
    "no invite": lambda v, stack: v.request(invite=b""),
    "a guessed invite": lambda v, stack: v.request(invite=bytes(16)),
    "an invite overheard": lambda v, stack: v.request(sealed_for=Identity()),
    "another name": lambda v, stack: v.request(card=v.identity.card("someone")),
    "another role": lambda v, stack: v.request(card=v.identity.card(v.invite.name, "keyserver", "notary")),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheating_login_is_refused_and_does_not_spend_the_invite(stack, visitor, cheat):
    with pytest.raises(LoginError):
        visitor.call(op.LOGIN, CHEATS[cheat](visitor, stack))
    assert visitor.call(op.LOGIN, visitor.request()).token


def test_only_a_live_session_token_opens_the_door(stack, visitor):
    token = visitor.call(op.LOGIN, visitor.request()).token
    for wrong in ("", "junk", visitor.challenge(), backdated(stack, token), token[:-5] + "AAAAA"):
        with pytest.raises(LoginError):
            visitor.call(op.LIST_IDENTITIES, m.Empty(), wrong)


def test_a_client_logs_in_again_when_its_token_expires(stack, home, new_name):
    client = Client.login(stack.urls["http"], stack.admin.invite(new_name()), home)
    client._session._token = backdated(stack, client._session._token)
    assert client.studies() == []


def test_an_invite_works_once_and_expires(stack, visitor, home, new_name):
    visitor.call(op.LOGIN, visitor.request())
    brief = stack.admin.invite(new_name(), valid_for=timedelta(seconds=1))
    time.sleep(1.1)
    for code in (visitor.invite.code, brief):
        with pytest.raises(LoginError, match="used, has expired"):
            Client.login(stack.urls["http"], code, home)
    assert home.profile() is None


def test_an_invite_pins_its_gateway(stack, home):
    elsewhere = login.Invite("north", Identity().card("auth").fingerprint)
    with pytest.raises(TrustError, match="not the one that issued"):
        Client.login(stack.urls["grpc"], elsewhere.code, home)


def test_revocation_ends_a_live_session_and_frees_the_name(stack, visitor, home):
    token = visitor.call(op.LOGIN, visitor.request()).token
    name = visitor.invite.name
    with pytest.raises(StateError, match="taken"):
        stack.admin.invite(name.upper())
    stack.admin.revoke(name)
    with pytest.raises(LoginError, match="revoked"):
        visitor.call(op.LIST_IDENTITIES, m.Empty(), token)
    fresh = stack.admin.invite(name)
    with pytest.raises(LoginError, match="revoked"):
        visitor.call(op.LOGIN, visitor.request(invite=login.Invite.parse(fresh).secret))
    assert Client.login(stack.urls["http"], fresh, home).name == name


def test_only_an_administrator_invites_and_revokes(stack, members):
    with pytest.raises(ForbiddenError):
        members["north"].invite("friend")
    with pytest.raises(ForbiddenError):
        members["north"].revoke("south")
    with pytest.raises(InputError, match="cannot revoke itself"):
        stack.admin.revoke(stack.admin.name)


def test_a_revoked_administrators_invites_are_void(stack, home, new_name, tmp_path):
    deputy = Client.login(stack.urls["http"], stack.admin.invite(new_name(), admin=True), home)
    spare = deputy.invite(new_name(), admin=True)
    stack.admin.revoke(deputy.name)
    Home(tmp_path / "spare").create_identity()
    with pytest.raises(LoginError, match="was revoked"):
        Client.login(stack.urls["http"], spare, tmp_path / "spare")
