"""The page that shows who is enrolled and whose fingerprint is confirmed, and an administrator's tasks."""

from datetime import datetime, timedelta, timezone
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from cipherpool._internal.home.backup import LOST, is_backed_up
from cipherpool_console.context import Context, Reply, Text
from cipherpool_console.editor.fields import under
from cipherpool_console.pages.studies import confirmed
from cipherpool_core.crypto.identity import MEMBER, fingerprint_bytes
from cipherpool_core.crypto.login import Invite
from cipherpool_core.errors import TrustError
from cipherpool_core.registry import ROLES

router = APIRouter()


@router.get("/people")
def people(ctx: Context) -> Response:
    facts = {"home": ctx.home, "backed_up": is_backed_up(ctx.home), "lost": LOST, "roles": (MEMBER, *ROLES)}
    return ctx.page(
        "people", roster=ctx.client.roster(), confirmed=confirmed(ctx), admin=ctx.client.is_admin(), **facts
    )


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


@router.post("/people/roster")
def confirm_roster(ctx: Context, form: dict[str, str]) -> Reply:
    ctx.client.confirm_roster(form.get("digest", ""), replace=list(under(form, "replace.")))
    return {"notice": "You have confirmed every key."}


@router.post("/people/invite")
def invite(
    ctx: Context,
    name: Text,
    days: Annotated[int, Body(ge=1, le=365)],
    role: Text = MEMBER,
    url: Text = "",
    admin: Text = "",
    replace: Text = "",
) -> Response:
    valid_for, name = timedelta(days=days), name.strip()
    options: dict[str, Any] = {"admin": bool(admin), "url": url.strip() or None, "replace": bool(replace)}
    code = ctx.client.invite(name, role=role, valid_for=valid_for, **options)
    until = datetime.now(timezone.utc) + valid_for
    return ctx.page("invitation", code=code, invite=Invite.parse(code), until=until)


@router.post("/people/revoke")
def revoke(ctx: Context, name: Text) -> Reply:
    ctx.client.revoke(name)
    return {"notice": f"Revoked {name}."}


@router.post("/people/reinstate")
def reinstate(ctx: Context, name: Text, fingerprint: Text) -> Reply:
    ctx.client.reinstate(name.strip(), fingerprint)
    return {"notice": f"Reinstated {name.strip()}."}
