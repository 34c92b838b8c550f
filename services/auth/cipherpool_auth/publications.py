"""The datasets that members have published. The gateway only keeps them: a reader checks each signature itself."""

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.schema import identities, publications
from cipherpool_core.api import messages as m
from cipherpool_core.errors import VerificationError
from cipherpool_service.storage.database import Database, insert

_PAGE = 20
_OF_THE_ENROLLED = (
    sa.select(publications.c.signed)
    .join(identities, identities.c.root == publications.c.root)
    .where(identities.c.name.is_not(None))
    .order_by(identities.c.name)
)


class Publications:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, caller: Caller, publication: m.Publication) -> m.Empty:
        if not publication.is_from(caller.card):
            raise VerificationError(f"The publication does not bear the signature of {caller.card.name}.")
        signed = {"signed": publication.pack()}
        with self._database.write() as connection:
            row = insert(connection, publications).values(root=caller.card.root, **signed)
            connection.execute(row.on_conflict_do_update(index_elements=["root"], set_=signed))
        return m.Empty()

    def list(self, caller: Caller, request: m.PublicationsRequest) -> m.Publications:
        with self._database.read() as connection:
            found = connection.scalars(_OF_THE_ENROLLED.offset(request.offset).limit(_PAGE + 1)).all()
        return m.Publications(publications=list(map(m.Publication.unpack, found[:_PAGE])), more=len(found) > _PAGE)
