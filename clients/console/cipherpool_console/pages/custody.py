"""Secrets, and the requests for them."""

from fastapi import APIRouter, Request, Response

from cipherpool_console.context import Content, Context, Reply, Text, download
from cipherpool_console.editor.fields import under
from cipherpool_console.pages.studies import StudyId
from cipherpool_core import text
from cipherpool_core.crypto.identity import MEMBER
from cipherpool_core.errors import InputError, NotFoundError, TrustError
from cipherpool_core.runtime.roles import HOLDER

router = APIRouter(prefix="/custody")


@router.get("")
def listing(ctx: Context) -> Response:
    own = ctx.client.secrets
    releases = (ctx.client.show(summary.id) for summary in ctx.client.studies() if summary.status == "evaluating")
    mine = [x for x in releases if any(c.role == HOLDER and c.operator == ctx.client.name for c in x.cards)]
    cards = ctx.client.identities()
    people = {"holders": [x for x in cards if x.role == HOLDER], "members": [x.name for x in cards if x.role == MEMBER]}
    return ctx.page("custody", secrets=own.list(), requests=own.requests(), releases=mine, **people)


@router.post("/split")
def split(ctx: Context, request: Request, content: Content, name: str, threshold: int) -> Reply:
    holders, askers = (list(under(request.query_params, prefix)) for prefix in ("holder.", "asker."))
    if not holders:
        raise InputError("Tick at least one share holder.")
    secret = ctx.client.secrets.split(name.strip(), content, holders, threshold, askers=askers)
    held = f"{text.listing(secret.custodians)} have stored their shares, and any {secret.threshold} recover the file."
    return {"notice": f"{held} Back up the recovery file, {secret.recovery_file}. It is encrypted, and is no secret."}


@router.get("/requests/{request_id}")
def review(ctx: Context, request_id: StudyId) -> Response:
    """Shows a request for a secret. One from an unconfirmed key can be read and denied, but not approved."""
    try:
        request, explanation = ctx.client.secrets.review(request_id)
        return ctx.page("request", asked=request, explanation=explanation, doubt=None)
    except TrustError as doubt:
        for request in ctx.client.secrets.requests():
            if request.id == request_id:
                return ctx.page("request", asked=request, explanation=None, doubt=doubt.message)
    raise NotFoundError("There is no such request.")


@router.post("/requests")
def ask(ctx: Context, secret: Text, reason: Text) -> Reply:
    return ctx.go(f"/custody/requests/{ctx.client.secrets.request(secret, reason).id}")


@router.post("/requests/{request_id}/approve")
def approve(ctx: Context, request_id: StudyId) -> Reply:
    ctx.client.secrets.approve(request_id)
    return {"notice": "You have approved the request."}


@router.post("/requests/{request_id}/deny")
def deny(ctx: Context, request_id: StudyId, reason: Text = "") -> Reply:
    ctx.client.secrets.deny(request_id, reason)
    return {"notice": "You have said no to the request."}


@router.post("/requests/{request_id}/recover")
def recover(ctx: Context, request_id: StudyId, secret: Text) -> Response:
    found = ctx.client.secrets.recover(secret, request_id=request_id)
    response = download(found.content, secret.rpartition("/")[2], "secret")
    response.headers["Notice"] = "Recovered." + "".join(f" {name} returned a wrong share." for name in found.wrong)
    return response
