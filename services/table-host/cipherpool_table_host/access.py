"""A table host's access control: the allow-list, the budgets, and whether a query describes the tables truly."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import sqlalchemy as sa

from cipherpool_core.errors import ForbiddenError, LimitError, StateError
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.subjects.hosted import SELECT
from cipherpool_core.subjects.hosted.facts import Allowance, Right, Rights, TableFacts
from cipherpool_core.subjects.hosted.folder import Folder, Grant
from cipherpool_core.subjects.hosted.messages import work_of
from cipherpool_core.subjects.hosted.query import Work, described
from cipherpool_core.text import counted
from cipherpool_service.storage.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")

metadata = sa.MetaData()
spending = sa.Table(
    "spending",
    metadata,
    # A client's fingerprint, for its queries. For those that spent a table's budget: FINGERPRINT/TABLE/EPSILON.
    sa.Column("client", sa.String, primary_key=True),
    # Each query takes the next number, so if two replicas race for a client's last query, one must try again.
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("scope", sa.String, nullable=False),
)


_REFUSED: dict[Right, str] = {
    "exact": "exact answers",
    "paillier": "the use of Paillier",
    "weights": "the use of weights",
    "bfv": "the use of BFV",
}


@dataclass(frozen=True)
class _Account:
    """One client's spending, within a transaction. A query is debited once, however often it runs."""

    connection: sa.Connection
    fingerprint: str
    scope: str

    def count(self, key: str, *where: sa.ColumnElement[bool]) -> int:
        return self.connection.execute(sa.select(sa.func.count()).where(spending.c.client == key, *where)).scalar_one()

    def owed(self, key: str, cost: int) -> int:
        return cost - self.count(key, spending.c.scope == self.scope)

    def debit(self, key: str, cost: int) -> None:
        spent = self.count(key)
        for number in range(spent, spent + self.owed(key, cost)):
            self.connection.execute(spending.insert().values(client=key, number=number, scope=self.scope))

    def key(self, table: str, epsilon: str) -> str:
        return f"{self.fingerprint}/{table.lower()}/{epsilon}"

    def epsilon_left(self, table: TableFacts) -> Decimal:
        """Returns what is left of a table's budget. What was spent on its earlier versions stays spent."""
        theirs = spending.c.client.startswith(self.key(table.name, ""), autoescape=True)
        keys = self.connection.scalars(sa.select(spending.c.client).where(theirs))
        return max(Decimal(0), Decimal(table.rules.budget) - sum(Decimal(key.rpartition("/")[2]) for key in keys))


@dataclass(frozen=True)
class Access:
    name: str
    folder: Folder
    database: Database

    def check(self, scope: Scope, debit: bool = False) -> Allowance:
        """Authorises a scope and returns the proposer's allowance."""
        grants = {client: self._grant(scope, client) for client in scope.study.parties}
        work = work_of(scope) if scope.protocol is SELECT else None
        noisy = self._check_query(work, list(grants.values())) if work else []
        with self.database.write() if debit else self.database.read() as connection:
            accounts = {name: _Account(connection, grant.fingerprint, scope.id) for name, grant in grants.items()}
            for name, grant in grants.items():
                self._charge(accounts[name], grant, len(work.vectors) if work else 0, noisy, debit)
            grant, account = grants[scope.proposer], accounts[scope.proposer]
            listed = [] if work else map(self.folder.facts, filter(grant.covers, self.folder.names()))
            return Allowance(
                **grant.model_dump(include=set(Rights.model_fields)),
                queries=max(0, grant.queries - account.count(grant.fingerprint)),
                epsilon_left={table.name.lower(): f"{account.epsilon_left(table):f}" for table in listed},
            )

    def _charge(self, account: _Account, grant: Grant, cost: int, noisy: Sequence[TableFacts], debit: bool) -> None:
        left = max(0, grant.queries - account.count(grant.fingerprint))
        if account.owed(grant.fingerprint, cost) > left:
            raise LimitError(
                f"{grant.name} has {counted(left, 'query', 'queries')} left at {self.name}, and this one costs {cost}."
            )
        costs = {grant.fingerprint: cost}
        for table in noisy:
            costs[key := account.key(table.name, table.rules.epsilon)] = 1
            if account.owed(key, 1) * Decimal(table.rules.epsilon) > (rest := account.epsilon_left(table)):
                raise LimitError(
                    f"{grant.name} has {rest:f} left of its privacy budget for {self.name}/{table.name}, and a query "
                    f"costs {table.rules.epsilon}."
                )
        for key, amount in costs.items() if debit else ():
            account.debit(key, amount)

    def _grant(self, scope: Scope, client: str) -> Grant:
        grant = self.folder.grant(client)
        if grant is None or grant.fingerprint != scope.cards[client].fingerprint:
            raise ForbiddenError(f"{client} is not on the allow-list of {self.name}, or not with this key.")
        return grant

    def _check_query(self, work: Work, grants: Sequence[Grant]) -> list[TableFacts]:
        """Checks the query against the grants and the tables, and returns the tables whose budgets it spends."""
        query, noisy = work.query, []
        for table in (query.hosted[number] for number in work.tables_at(self.name)):
            exact = (right := work.right_for(table)) is not None
            for grant in grants:
                if not grant.covers(table.table):
                    raise ForbiddenError(f"{self.name} has granted {grant.name} no table {table.table}.")
                if right and not grant.allows(right):
                    raise ForbiddenError(f"{self.name} has not granted {grant.name} {_REFUSED[right]}.")
            facts = self.folder.facts(table.table)
            true = query.column in facts.columns and described(facts, query.column, query.scheme, exact)
            if table.model_dump(exclude={"host", "table"}, exclude_none=True) != true:
                raise StateError(f"The table {table.table} is not as the query says. It may have a new version.")
            noisy += [] if exact else [facts]
        return noisy
