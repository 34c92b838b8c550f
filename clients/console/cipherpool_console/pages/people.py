"""The pages that show who is enrolled, whose fingerprint is confirmed, and whether the servers are healthy."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Body, Response

from cipherpool._internal.connection.holdups import server_faults, trouble_of
from cipherpool_console.context import Context, Reply, Text
from cipherpool_console.pages.studies import confirmed
from cipherpool_core.crypto.identity import MEMBER, fingerprint_bytes
from cipherpool_core.errors import TrustError
from cipherpool_core.registry import ROLES

router = APIRouter()


@router.get("/people")
def people(ctx: Context) -> Response:
    cards, admin = ctx.client.identities(), ctx.client.is_admin()
    return ctx.page("people", cards=cards, confirmed=confirmed(ctx), admin=admin, roles=(MEMBER, *ROLES))


@router.post("/people/confirm")
def confirm(ctx: Context, name: Text, shown: Text, fingerprint: Text) -> Reply:
    if fingerprint_bytes(fingerprint) != fingerprint_bytes(shown):
        raise TrustError(f"That is not the fingerprint shown for {name}. Someone may be posing as its owner.")
    ctx.client.home.trust(name, fingerprint, replace=True)
    return {"notice": f"Confirmed {name}."}


@router.post("/people/endorse")
def endorse(ctx: Context, name: Text, fingerprint: Text) -> Reply:
    ctx.client.endorse(name, fingerprint)
    return {"notice": f"You have endorsed {name}."}


@router.post("/people/invite")
def invite(ctx: Context, name: Text, role: Text, days: Annotated[int, Body(ge=1, le=365)], admin: Text = "") -> Reply:
    code = ctx.client.invite(name.strip(), role=role, admin=bool(admin), valid_for=timedelta(days=days))
    return {
        "notice": f"Pass this on privately. It enrols {name.strip()} once, and is not shown again:\n{code}",
        "here": True,
    }


@router.post("/people/revoke")
def revoke(ctx: Context, name: Text) -> Reply:
    ctx.client.revoke(name)
    return {"notice": f"Revoked {name}."}


@router.post("/people/reinstate")
def reinstate(ctx: Context, name: Text, fingerprint: Text) -> Reply:
    ctx.client.reinstate(name.strip(), fingerprint)
    return {"notice": f"Reinstated {name.strip()}."}


@router.get("/health")
def health(ctx: Context) -> Response:
    status = ctx.client.status()
    heard = {server.name for server in status.servers}
    unheard = [card for card in ctx.client.identities() if card.role in ROLES and card.name not in heard]
    return ctx.page("health", status=status, unheard=unheard, trouble_of=trouble_of, faults=server_faults(status))
