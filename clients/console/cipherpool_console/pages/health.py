"""The page that shows whether the gateway and its servers are well."""

from datetime import datetime, timezone

from fastapi import APIRouter, Response

from cipherpool._internal.connection.holdups import server_faults, trouble_of
from cipherpool_console.context import Context
from cipherpool_core.errors import UnavailableError
from cipherpool_core.registry import ROLES

router = APIRouter()


@router.get("/health")
def health(ctx: Context) -> Response:
    """All that is known of the servers comes from the gateway, so without it the page claims nothing of them."""
    try:
        status, cards = ctx.client.status(), ctx.client.identities()
    except UnavailableError as error:
        return ctx.page("health", status=None, faults=[error.message], asked=datetime.now(timezone.utc))
    heard = {server.name for server in status.servers}
    return ctx.page(
        "health",
        status=status,
        unheard=[card for card in cards if card.role in ROLES and card.name not in heard],
        trouble_of=trouble_of,
        faults=server_faults(status),
        asked=datetime.now(timezone.utc),
    )
