"""Who is enrolled, whose fingerprint is confirmed, and whether the servers are well."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Body, Response

from cipherpool._internal.holdups import server_faults, trouble_of
from cipherpool_console.desk import AtDesk, Reply, Text
from cipherpool_console.pages.studies import confirmed
from cipherpool_core.errors import TrustError
from cipherpool_core.identity import MEMBER, fingerprint_bytes
from cipherpool_core.protocols import ROLES

router = APIRouter()


@router.get("/people")
def people(desk: AtDesk) -> Response:
    cards, admin = desk.client.identities(), desk.client.is_admin()
    return desk.page("people", cards=cards, confirmed=confirmed(desk), admin=admin, roles=(MEMBER, *ROLES))


@router.post("/people/confirm")
def confirm(desk: AtDesk, name: Text, shown: Text, fingerprint: Text) -> Reply:
    if fingerprint_bytes(fingerprint) != fingerprint_bytes(shown):
        raise TrustError(f"That is not the fingerprint shown for {name}. Someone may be posing as its owner.")
    desk.client.home.trust(name, fingerprint, replace=True)
    return {"notice": f"Confirmed {name}."}


@router.post("/people/invite")
def invite(desk: AtDesk, name: Text, role: Text, days: Annotated[int, Body(ge=1, le=365)], admin: Text = "") -> Reply:
    code = desk.client.invite(name.strip(), role=role, admin=bool(admin), valid_for=timedelta(days=days))
    return {
        "notice": f"Pass this on privately. It enrols {name.strip()} once, and is not shown again:\n{code}",
        "here": True,
    }


@router.post("/people/revoke")
def revoke(desk: AtDesk, name: Text) -> Reply:
    desk.client.revoke(name)
    return {"notice": f"Revoked {name}."}


@router.post("/people/reinstate")
def reinstate(desk: AtDesk, name: Text, fingerprint: Text) -> Reply:
    desk.client.reinstate(name.strip(), fingerprint)
    return {"notice": f"Reinstated {name.strip()}."}


@router.get("/health")
def health(desk: AtDesk) -> Response:
    status = desk.client.status()
    heard = {server.name for server in status.servers}
    unheard = [card for card in desk.client.identities() if card.role in ROLES and card.name not in heard]
    return desk.page("health", status=status, unheard=unheard, trouble_of=trouble_of, faults=server_faults(status))
