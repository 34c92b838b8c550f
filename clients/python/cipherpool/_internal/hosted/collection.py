"""A client of table hosts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, cast, get_args

from cipherpool._internal.connection.connection import Connection, undoing
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.hosted import asking, picks
from cipherpool._internal.hosted.picks import Picks
from cipherpool._internal.hosted.pool import Pool
from cipherpool._internal.offline import OnProgress, stage
from cipherpool._internal.results.result import Result
from cipherpool_core.crypto import paillier
from cipherpool_core.crypto.identity import checked_name
from cipherpool_core.errors import InputError, NotFoundError, StateError, VerificationError
from cipherpool_core.explain.study import Explanation
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.roles import HOST, Status
from cipherpool_core.study import Study
from cipherpool_core.study.document import Source
from cipherpool_core.study.model import Agreement
from cipherpool_core.subjects.hosted import CATALOGUE, SELECT, client
from cipherpool_core.subjects.hosted.catalogue import ENQUIRY, LISTING, Listing
from cipherpool_core.subjects.hosted.facts import TableFacts
from cipherpool_core.subjects.hosted.messages import PLEDGE, work_of
from cipherpool_core.subjects.hosted.oblivious_client import Chooser, check_size
from cipherpool_core.subjects.hosted.query import NEEDS, Query, Scheme, Work, described
from cipherpool_core.text import listing, printable, suggestion

PARTNER_WAIT = 600.0
HOST_WAIT = 60.0
PLAIN = ("count", "sum", "mean", "variance")
WEIGHTED = ("weighted_sum", "weighted_mean")
MAX_PRECOMPUTED = 10**8
_GIVEN_UP = "It gave the query up."
"""The reason sent with every cancellation. The real reason could name a row, so it is not passed on."""

Names = str | Sequence[str]


@dataclass(frozen=True)
class Catalogue:
    """What one host offers this client."""

    host: str
    tables: tuple[TableFacts, ...]
    queries_left: int
    allows_bfv: bool
    schemes: tuple[str, ...]
    exact: bool
    """Whether the host has granted exact answers. If not, they have noise."""

    epsilon_left: dict[str, Decimal]
    """What is left of this client's privacy budget, by table."""


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _bits(bits: int) -> paillier.Bits:
    if bits not in get_args(paillier.Bits):
        raise InputError("A Paillier key has 2048, 3072 or 4096 bits.")
    return cast(paillier.Bits, bits)


def statistics_for(statistics: Names | None, chosen: object) -> list[str]:
    """Returns the statistics to compute, once checked. Weights that none of them uses are refused, not ignored."""
    weighted = isinstance(chosen, Mapping)
    names = _listed(statistics or (WEIGHTED if weighted else PLAIN))
    for name in (name for name in names if name not in NEEDS):
        raise InputError(printable(f"There is no statistic {name}."), suggestion(name, NEEDS))
    if chosen is not None and weighted != any(name in WEIGHTED for name in names):
        raise InputError("Weights and the statistics weighted_sum and weighted_mean go together.")
    return names


def scheme_for(scheme: str | None, statistics: Sequence[str], key_bits: int | None) -> str:
    """Returns the scheme to use. The default is oblivious transfer, unless weights or a key's size need Paillier."""
    if scheme is None:
        return "paillier" if key_bits or any(name in WEIGHTED for name in statistics) else "ot"
    if scheme not in get_args(Scheme):
        raise InputError(printable(f"There is no scheme {scheme}."), suggestion(scheme, get_args(Scheme)))
    return scheme


class HostedTables:
    """The client of hosted tables, each named HOST/TABLE. Rows are numbered from 1, consecutively across tables."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._me = connection, connection.me

    def hosts(self) -> list[str]:
        """Returns the names of the table hosts that the gateway says it has."""
        return [card.name for card in self._connection.identities() if card.role == HOST]

    def catalogue(self, host: str) -> Catalogue:
        found = self._enquire(host)
        own, tables = found.allowance, tuple(found.tables)
        schemes = ("ot", *["paillier"] * own.allows("paillier"), *["bfv"] * own.bfv)
        left = {x.name: Decimal(own.epsilon_left.get(x.name.lower(), 0)) for x in tables}
        return Catalogue(host, tables, own.queries, own.bfv, schemes, own.allows("exact"), left)

    def ids(self, table: str) -> list[str]:
        """Returns a table's ids, in the order of its rows."""
        return self._ids(*self._locate(table))[1]

    def precompute(
        self, count: int, *, key_bits: int = paillier.DEFAULT_BITS, progress: OnProgress | None = None
    ) -> int:
        """Precomputes Paillier encryptions for `count` more rows, and returns how many are now stored."""
        if not 0 <= count <= MAX_PRECOMPUTED:
            raise InputError(f"Precompute for between 0 and {MAX_PRECOMPUTED:,} rows.")
        pool = Pool(self._connection.home, self._connection.session.identity, _bits(key_bits))
        pool.fill(count, stage(progress, "Encrypting"))
        return len(pool)

    def select(
        self,
        tables: Names,
        column: str,
        rows: Picks[int] | None = None,
        *,
        ids: Picks[str] | None = None,
        statistics: Names | None = None,
        scheme: str | None = None,
        key_bits: int | None = None,
        partners: Names = (),
        proposed: Callable[[str], None] = lambda query_id: None,
        wait: float = PARTNER_WAIT,
        progress: OnProgress | None = None,
    ) -> Result:
        """Returns statistics of the picked `rows` or `ids`. For weighted statistics, map each one to its weight.

        `partners` share the work: `proposed` is told the id that they must `join`, within `wait` seconds.
        """
        wanted = statistics_for(statistics, rows if ids is None else ids)
        agreement = self._agreement(tables, column, wanted, scheme, key_bits, partners)
        selection = self._resolve(agreement.options(Query), rows, ids)
        log = self._connection.begin(agreement)
        proposed(log.scope.id)
        return self._take_part(log, selection, wait, progress)

    def join(
        self,
        query_id: str,
        rows: Picks[int] | None = None,
        *,
        ids: Picks[str] | None = None,
        wait: float = PARTNER_WAIT,
        progress: OnProgress | None = None,
    ) -> Result:
        """Joins a query as a partner, and returns its result. Every partner must give the same selection."""
        log = self._connection.log(query_id)
        if log.scope.protocol is not SELECT:
            raise InputError(f"{printable(query_id)} is not a query to a hosted table.")
        if log.me in log.progress.approved:
            raise StateError("You have taken part in this query already.", "Ask a new one.")
        log.scope.admit()
        query = work_of(log.scope).query
        statistics_for(query.statistics, rows if ids is None else ids)
        return self._take_part(log, self._resolve(query, rows, ids), wait, progress)

    def explain(
        self,
        tables: Names,
        column: str,
        *,
        statistics: Names | None = None,
        scheme: str | None = None,
        key_bits: int | None = None,
        partners: Names = (),
    ) -> Explanation:
        """Explains who would learn what from a query. It spends none of the query budget."""
        wanted = statistics_for(statistics, None)
        return self._connection.preview(self._agreement(tables, column, wanted, scheme, key_bits, partners))

    def _take_part(
        self, log: StudyLog, selection: client.Selection, wait: float, progress: OnProgress | None
    ) -> Result:
        work = work_of(log.scope)
        self._connection.confirm(log.scope)
        asking.await_status(log, Status.PROPOSED, 0)
        with undoing(partial(log.cancel, _GIVEN_UP)):
            self._connection.approve(log, *([PLEDGE(selection.pledge)] if PLEDGE.used(log.scope) else []))
            keys = Chooser(log.scope, log.me, selection) if work.is_oblivious else self._keys(work)
            asking.await_status(log, Status.COLLECTING, max(wait, 1))
            log.await_servers(HOST_WAIT)
            asking.check_pledges(log, selection)
            if isinstance(keys, Chooser):
                asking.choose(log, keys, max(wait, HOST_WAIT), stage(progress, "Sending"))
            else:
                drafts = asking.ahead(client.upload(log.scope, log.me, keys, selection))
                asking.send(log, drafts, stage(progress, "Sending"))
            asking.await_status(log, Status.EVALUATING, max(wait, 1))
        # Whether the rest fails can depend on the selection, so the gateway must not learn of a failure.
        return Result.of(asking.collect(log, keys, selection, wait), tuple(work.hosts), _notes(work.query))

    def _keys(self, work: Work) -> client.Keys:
        """Returns the keys for a query. With partners they are fresh, since partners see what this client decrypts.

        Under a long-term key, a host could make the client decrypt an earlier selection for them.
        """
        wanted = sum(len(piece.rows) for piece in work.pieces[self._me])
        if work.query.scheme == "bfv":
            return client.BfvKeys(work)
        if len(work.clients) > 1:
            key = paillier.SecretKey.generate(work.query.key_bits)
            return client.PaillierKeys(key, lambda count: key.noises(count, wanted))
        pool = Pool(self._connection.home, self._connection.session.identity, work.query.key_bits, wanted)
        return client.PaillierKeys(pool.key, pool.take)

    def _agreement(
        self,
        tables: Names,
        column: str,
        statistics: Sequence[str],
        scheme: str | None,
        key_bits: int | None,
        partners: Names,
    ) -> Study:
        scheme = scheme_for(scheme, statistics, key_bits)
        places, hosted = list(map(self._locate, _listed(tables))), []
        listings = {host: self._enquire(host) for host in dict(places)}
        for host, name in places:
            table = _named(listings[host].tables, host, name)
            if column not in table.columns:
                problem = f"{host}/{name} has no column {column}."
                raise NotFoundError(printable(problem), printable(suggestion(column, table.columns)))
            facts = described(table, column, scheme, listings[host].allowance.allows("exact"))
            hosted.append({"host": host, "table": table.name, **facts})
        query = {"hosted": hosted, "column": column, "statistics": list(statistics), "scheme": scheme}
        bits = {"key_bits": _bits(paillier.DEFAULT_BITS if key_bits is None else key_bits)}
        return self._written(SELECT.name, (SELECT.subject.label + column)[:200], partners, query | bits)

    def _written(self, protocol: str, name: str, partners: Names, options: Mapping[str, Any]) -> Study:
        data = {"name": name, "protocol": protocol, "parties": [self._me, *_listed(partners)], **options}
        return Agreement.from_data(data, Source("the query"))

    def _resolve(self, query: Query, rows: Picks[int] | None, ids: Picks[str] | None) -> client.Selection:
        def ids_of(at: int) -> tuple[str, list[str]]:
            table = query.hosted[at]
            return self._ids(table.host, table.table, table.version)

        if ids is not None and rows is None:
            selection = picks.by_id(ids, [table.rows for table in query.hosted], ids_of)
        elif ids is None and rows is not None:
            selection = picks.by_number(rows, sum(table.rows for table in query.hosted))
        else:
            raise InputError("Pick the rows either by number or by id.")
        check_size(query, selection)
        return selection

    def _locate(self, table: str) -> tuple[str, str]:
        host, _, name = table.rpartition("/")
        if not host and len(hosts := self.hosts()) != 1:
            raise InputError(f"The gateway has {len(hosts)} table hosts.", "Name a table as HOST/TABLE.")
        return checked_name(host or hosts[0]), checked_name(name)

    def _ids(self, host: str, name: str, version: str | None = None) -> tuple[str, list[str]]:
        found = self._enquire(host, name)
        if version not in (None, (table := _named(found.tables, host, name)).version):
            raise StateError(f"{host}/{name} has been replaced by a new version.", "Ask a new query.")
        if not table.id_column:
            raise InputError(f"{host}/{name} has no ids.", "Pick its rows by number.")
        if len(found.ids) != table.rows:
            raise VerificationError(f"{host} did not send one id for each row.")
        return table.id_column, found.ids

    def _enquire(self, host: str, ids_of: str | None = None) -> Listing:
        options = {"host": checked_name(host), "ids_of": ids_of}
        log = self._connection.begin(self._written(CATALOGUE.name, CATALOGUE.subject.label, (), options))
        with undoing(partial(log.cancel, _GIVEN_UP)):
            self._connection.approve(log, ENQUIRY(Note()))
        asking.await_status(log, Status.RELEASED, HOST_WAIT)
        if host not in (sent := log.sent(LISTING)):
            raise VerificationError(f"{host} sent no catalogue.")
        found = log.read(sent[host], LISTING)
        log.let_go([sent[host]])
        return found


def _notes(query: Query) -> tuple[str, ...]:
    noisy = [f"{x.guard.epsilon} at {x.host}/{x.table}" for x in query.hosted if x.guard and x.guard.epsilon]
    note = f"The numbers have noise, for epsilon {listing(noisy, most=5)}. Each interval has 95% confidence or more."
    return (note,) if noisy else ()


def _named(tables: Sequence[TableFacts], host: str, name: str) -> TableFacts:
    for table in tables:
        if table.name.lower() == name.lower():
            return table
    raise NotFoundError(f"{host} has no table {name}.", suggestion(name, [x.name for x in tables]) if tables else None)
