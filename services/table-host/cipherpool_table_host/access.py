"""A table host's access control: the allow-list, the query budgets, and whether a query describes the tables truly."""

from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from cipherpool_core.errors import ForbiddenError, LimitError, StateError
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.subjects.hosted import SELECT
from cipherpool_core.subjects.hosted.facts import Allowance, ColumnFacts
from cipherpool_core.subjects.hosted.folder import Folder, Grant
from cipherpool_core.subjects.hosted.messages import work_of
from cipherpool_core.text import counted
from cipherpool_service.storage.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")

metadata = sa.MetaData()
spending = sa.Table(
    "spending",
    metadata,
    sa.Column("client", sa.String, primary_key=True),
    # Each query takes the next number, so if two replicas race for a client's last query, one must try again.
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("scope", sa.String, nullable=False),
)


@dataclass(frozen=True)
class Access:
    name: str
    folder: Folder
    database: Database

    def check(self, scope: Scope, debit: bool = False) -> Allowance:
        """Authorises a scope and returns the proposer's allowance. A query is debited once, however often it runs."""
        grants = {client: self._grant(scope, client) for client in scope.study.parties}
        cost = self._cost(scope, list(grants.values())) if scope.protocol is SELECT else 0
        left = {}
        with self.database.write() if debit else self.database.read() as connection:
            for client, grant in grants.items():
                theirs = sa.select(sa.func.count()).where(spending.c.client == grant.fingerprint)
                spent = connection.execute(theirs).scalar_one()
                owed = cost - connection.execute(theirs.where(spending.c.scope == scope.id)).scalar_one()
                left[client] = max(0, grant.queries - spent)
                if owed > left[client]:
                    raise LimitError(
                        f"{client} has {counted(left[client], 'query', 'queries')} left at {self.name}, "
                        f"and this one costs {cost}."
                    )
                for number in range(spent, spent + owed) if debit else ():
                    connection.execute(
                        spending.insert().values(client=grant.fingerprint, number=number, scope=scope.id)
                    )
        return Allowance(queries=left[scope.proposer], bfv=grants[scope.proposer].bfv)

    def _grant(self, scope: Scope, client: str) -> Grant:
        grant = self.folder.grant(client)
        if grant is None or grant.fingerprint != scope.cards[client].fingerprint:
            raise ForbiddenError(f"{client} is not on the allow-list of {self.name}, or not with this key.")
        return grant

    def _cost(self, scope: Scope, grants: list[Grant]) -> int:
        work = work_of(scope)
        for grant in grants:
            if work.query.scheme == "bfv" and not grant.bfv:
                raise ForbiddenError(f"{self.name} does not allow {grant.name} to use BFV.")
        for table in (table for table in work.query.hosted if table.host == self.name):
            facts, column = self.folder.facts(table.table), ColumnFacts(places=table.places, bits=table.bits)
            if (facts.version, facts.rows, facts.columns.get(work.query.column)) != (table.version, table.rows, column):
                raise StateError(f"The table {table.table} is not as the query says. It may have a new version.")
        return len(work.vectors)
