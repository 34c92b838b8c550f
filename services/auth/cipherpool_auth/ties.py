"""What ties each server to its operator and to other servers. Members check the endorsements for themselves."""

from collections.abc import Sequence

import sqlalchemy as sa

from cipherpool_auth.schema import ties
from cipherpool_core.api import messages as m
from cipherpool_core.crypto.identity import MEMBER, Card, verify
from cipherpool_core.errors import ForbiddenError, NotFoundError, VerificationError
from cipherpool_core.explain.operators import endorsement_of
from cipherpool_service.storage.database import insert


def note_install(connection: sa.Connection, server: Card, names: Sequence[str]) -> None:
    _save(connection, server, installed_with=",".join(names))


def endorse(connection: sa.Connection, member: Card, cards: Sequence[Card], request: m.EndorseRequest) -> None:
    server = next((card for card in cards if card.name == request.server and card.role != MEMBER), None)
    if server is None:
        raise NotFoundError(f"This gateway has no server called {request.server}.")
    if member.role != MEMBER or server.operator.lower() != member.name.lower():
        raise ForbiddenError(f"Only the member {server.operator} may endorse {server.name}, as its operator.")
    if not verify(member.root, request.signature, *endorsement_of(server)):
        raise VerificationError(f"The endorsement is not {member.name}'s signature for {server.name}.")
    _save(connection, server, endorsement=request.signature)


def of_servers(connection: sa.Connection, cards: Sequence[Card]) -> list[m.Tie]:
    names = {card.root: card.name for card in cards}
    return [
        m.Tie(
            server=names[row.root],
            endorsement=row.endorsement,
            installed_with=[*filter(None, row.installed_with.split(","))],
        )
        for row in connection.execute(sa.select(ties))
        if row.root in names
    ]


def _save(connection: sa.Connection, server: Card, **values: object) -> None:
    row = insert(connection, ties).values(root=server.root, **values)
    connection.execute(row.on_conflict_do_update(index_elements=["root"], set_=values))
