"""The part of `Client` that joins a gateway, confirms its members' keys and administers it."""

import dataclasses
import os
from collections.abc import Collection
from datetime import timedelta
from typing import TypeVar

from cipherpool._internal.connection import consortium, transport
from cipherpool._internal.connection.attesting import verifier_for
from cipherpool._internal.connection.connection import Connection
from cipherpool._internal.connection.consortium import Roster
from cipherpool._internal.connection.transport import CaLike
from cipherpool._internal.home.folder import Home, Passphrase, Profile
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.session import Session
from cipherpool_core.crypto.identity import MEMBER, Card, checked_name, fingerprint_bytes, fingerprint_text
from cipherpool_core.crypto.login import Invite
from cipherpool_core.errors import InputError

HomeLike = Home | str | os.PathLike[str] | None
Self = TypeVar("Self", bound="Membership")


class Membership:
    def __init__(
        self,
        home: HomeLike = None,
        *,
        passphrase: Passphrase = None,
        url: str | None = None,
        patience: float | None = None,
        pccs: str | None = None,
        simulate_enclave: bool = False,
    ) -> None:
        """A call is retried for `patience` seconds of an outage. The default is 60, or 5 for the first call.

        `pccs`, or else CIPHERPOOL_PCCS, is where to get the collateral for an enclave's attestation.
        """
        self.home = home if isinstance(home, Home) else Home(home)
        profile = self.home.profile()
        if profile is None:
            raise InputError(f"{self.home.path} has not logged in.", "Run: cipherpool join CODE")
        session = _session(self.home, profile.model_copy(update={"url": url or profile.url}), passphrase, patience)
        self._connection = Connection(session, self.home, verifier_for(pccs, simulate_enclave))

    @classmethod
    def login(
        cls: type[Self],
        url: str,
        invite: str | None = None,
        home: HomeLike = None,
        *,
        passphrase: Passphrase = None,
        ca: CaLike = None,
    ) -> Self:
        """Enrols with an invite. Without one, it logs in to the known gateway at `url`, which may be a new address.

        `ca` is a file with the gateway's root certificate, if it issues its own. It is remembered for this address.
        """
        client = cls.__new__(cls)
        client.home = home if isinstance(home, Home) else Home(home)
        known, code = client.home.profile(), Invite.parse(invite) if invite else None
        if code:
            if known and known.gateway != code.gateway:
                raise InputError(
                    f"{client.home.path} belongs to another gateway, at {known.url}.", "Choose another --home."
                )
            profile = Profile(url=url, name=code.name, gateway=code.gateway)
        elif known:
            profile = known.model_copy(update={"url": url})
        else:
            raise InputError(
                "The first login needs an invite.", "Ask the gateway's administrator, and add --invite CODE."
            )
        root = transport.read_root(ca) or (known.root if known and known.url == url else "")
        if (
            not root
            and code
            and code.entrance
            and GatewayUrl.parse(code.entrance.url).host == GatewayUrl.parse(url).host
        ):
            root = transport.root_of(code.entrance)
        profile = profile.model_copy(update={"root": root})
        client._connection = Connection(
            _session(client.home, profile, passphrase), client.home, verifier_for(None, False)
        )
        client._session.login(code.secret if code else b"")
        client.home.save_profile(profile)
        return client

    @classmethod
    def join(cls: type[Self], invite: str, home: HomeLike = None, *, passphrase: Passphrase = None) -> Self:
        """Makes an identity, unless `home` has one, and enrols it at the gateway that the invite names.

        A `passphrase` that is text, or else CIPHERPOOL_PASSPHRASE, locks the new key.
        """
        if not (entrance := Invite.parse(invite).entrance):
            hint = "Ask for its address, and run: cipherpool identity new, then: cipherpool login URL --invite CODE"
            raise InputError("This invite does not say where its gateway is.", hint)
        if not (home := home if isinstance(home, Home) else Home(home)).has_identity:
            home.create_identity(passphrase if isinstance(passphrase, str) else os.environ.get("CIPHERPOOL_PASSPHRASE"))
        return cls.login(entrance.url, invite, home, passphrase=passphrase)

    @property
    def _session(self) -> Session:
        return self._connection.session

    @property
    def name(self) -> str:
        return self._session.card.name

    def disconnect(self) -> None:
        self._session.transport.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.disconnect()

    def __repr__(self) -> str:
        return f"Client({self.name} at {self._session.url})"

    def invite(
        self,
        name: str,
        *,
        role: str = MEMBER,
        admin: bool = False,
        valid_for: timedelta = timedelta(days=7),
        url: str | None = None,
        replace: bool = False,
    ) -> str:
        """Returns a single-use code that enrols `name`. Anyone who holds it can use it, so pass it on privately.

        A member's code carries the gateway's root and its address: `url`, or else the one that this client uses.
        With `replace`, the name's present key is revoked first, as for a member that has lost it.
        """
        if not timedelta(seconds=1) <= valid_for <= timedelta(days=365):
            raise InputError("An invite must be valid for between a second and 365 days.")
        seconds = int(valid_for.total_seconds())
        request = m.InviteRequest(name=checked_name(name), role=checked_name(role), admin=admin, valid_seconds=seconds)
        profile = self.home.profile()
        entrance = transport.entrance_of(url or str(self._session.url), profile.root if profile else "")
        if replace:
            self.revoke(name)
        code = self._session.call(op.INVITE, request).code
        return dataclasses.replace(Invite.parse(code), entrance=entrance).code if role == MEMBER else code

    def revoke(self, name: str) -> None:
        """Revokes a participant's key with immediate effect, and frees its name."""
        self._session.call(op.REVOKE, m.RevokeRequest(name=checked_name(name)))

    def reinstate(self, name: str, fingerprint: str) -> None:
        """Restores a key that was revoked by mistake, so that its studies go on. Never reinstate a stolen key."""
        fingerprint = fingerprint_text(fingerprint_bytes(fingerprint))
        self._session.call(op.REINSTATE, m.ReinstateRequest(name=checked_name(name), fingerprint=fingerprint))

    def identities(self) -> list[Card]:
        """Returns who the gateway says is enrolled. Confirm a fingerprint with its owner before you trust it."""
        return self._connection.identities()

    def roster(self) -> Roster:
        """Returns everyone's keys with one digest of them all, which the members compare by some other way."""
        return consortium.roster(self._connection)

    def confirm_roster(self, digest: str, *, replace: Collection[str] = ()) -> Roster:
        """Confirms all the keys, if the roster has the digest that every other member told you that it got.

        A name whose key has changed must be under `replace`. It returns the roster as it stood before.
        """
        return consortium.confirm(self._connection, digest, [replace] if isinstance(replace, str) else replace)

    def endorse(self, server: str, fingerprint: str) -> None:
        """Signs that you operate this server. Take the fingerprint from the server itself, and not from the gateway."""
        self._connection.endorse(checked_name(server), fingerprint)

    def is_admin(self) -> bool:
        return self._session.login().admin

    def status(self) -> m.GatewayStatus:
        """Returns what the gateway reports about itself and its servers."""
        return self._session.call(op.GET_STATUS, m.Empty())


def _session(home: Home, profile: Profile, passphrase: Passphrase, patience: float | None = None) -> Session:
    url, identity = GatewayUrl.parse(profile.url), home.unlock(passphrase)
    return Session(
        transport.connect(url, profile.root), url, identity, identity.card(profile.name), profile.gateway, patience
    )
