"""Secrets, and the requests for them."""

from fastapi import APIRouter, Response

from cipherpool_console.desk import AtDesk, Reply, Text, download
from cipherpool_console.pages.studies import StudyId
from cipherpool_core.errors import NotFoundError, TrustError
from cipherpool_core.runtime.protocol import HOLDER

router = APIRouter(prefix="/custody")


@router.get("")
def listing(desk: AtDesk) -> Response:
    own = desk.client.secrets
    releases = (desk.client.show(summary.id) for summary in desk.client.studies() if summary.status == "evaluating")
    mine = [x for x in releases if any(c.role == HOLDER and c.operator == desk.client.name for c in x.cards)]
    return desk.page("custody", secrets=own.list(), requests=own.requests(), releases=mine)


@router.get("/requests/{request_id}")
def review(desk: AtDesk, request_id: StudyId) -> Response:
    """One from a key that is not confirmed can be read and denied, but not approved."""
    try:
        request, explanation = desk.client.secrets.review(request_id)
        return desk.page("request", asked=request, explanation=explanation, doubt=None)
    except TrustError as doubt:
        for request in desk.client.secrets.requests():
            if request.id == request_id:
                return desk.page("request", asked=request, explanation=None, doubt=doubt.message)
    raise NotFoundError("There is no such request.")


@router.post("/requests")
def ask(desk: AtDesk, secret: Text, reason: Text) -> Reply:
    return desk.go(f"/custody/requests/{desk.client.secrets.request(secret, reason).id}")


@router.post("/requests/{request_id}/approve")
def approve(desk: AtDesk, request_id: StudyId) -> Reply:
    desk.client.secrets.approve(request_id)
    return {"notice": "You have approved the request."}


@router.post("/requests/{request_id}/deny")
def deny(desk: AtDesk, request_id: StudyId, reason: Text = "") -> Reply:
    desk.client.secrets.deny(request_id, reason)
    return {"notice": "You have said no to the request."}


@router.post("/requests/{request_id}/recover")
def recover(desk: AtDesk, request_id: StudyId, secret: Text) -> Response:
    found = desk.client.secrets.recover(secret, request_id=request_id)
    response = download(found.content, secret.rpartition("/")[2], "secret")
    response.headers["Notice"] = "Recovered." + "".join(f" {name} returned a wrong share." for name in found.wrong)
    return response
