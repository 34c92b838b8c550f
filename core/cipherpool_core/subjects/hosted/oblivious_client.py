"""The client's side under oblivious transfer."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cipherpool_core.errors import InputError, StudyFailedError
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.subjects.hosted.client import Selection
from cipherpool_core.subjects.hosted.messages import CHUNK, Chunk, Corrections, Offers, Reply, Residues, work_of
from cipherpool_core.subjects.hosted.query import Hosted, Query
from cipherpool_core.subjects.hosted.schemes import counted_out
from cipherpool_core.subjects.hosted.transfer import Choice, Lanes, Sums, choose, unlock
from cipherpool_core.text import counted


def _rule(table: Hosted) -> str:
    assert table.guard
    least = counted(table.guard.min_values, "value")
    return f"A selection from {table.host}/{table.table} must take at least {least} and leave out as many"


def check_size(query: Query, selection: Selection) -> None:
    """Refuses a selection that cannot open, before it costs a query. The hosts enforce the same on its values."""
    ends = np.searchsorted(selection.rows, np.cumsum([0, *(table.rows for table in query.hosted)]))
    for table, picked in zip(query.hosted, np.diff(ends).tolist(), strict=True):
        least = table.guard.min_values if table.guard else 0
        if picked and (picked < least or 0 < table.rows - picked < least):
            raise InputError(
                f"{_rule(table)}, or take every row. This one takes {picked:,} of {counted(table.rows, 'row')}."
            )


class Chooser:
    def __init__(self, scope: Scope, me: str, selection: Selection) -> None:
        self._scope, self._me, self._selection, self._work = scope, me, selection, work_of(scope)
        self._lanes = Lanes(self._work)
        self._sums: list[list[Sums]] = [[] for _ in self._work.query.hosted]
        self.awaited: dict[int, tuple[str, int, Choice]] = {}
        """The host, the table and the choice of each chunk whose corrections have yet to be taken, by its batch."""

    def chunks(self, offers: Mapping[str, Offers]) -> Iterator[Draft]:
        work, pieces = self._work, self._work.pieces[self._me]
        hosts = [work.query.hosted[piece.table].host for piece in pieces]
        unused = {host: iter(counted_out(offers[host].offers, hosts.count(host))) for host in work.hosts}
        for number, (piece, host) in enumerate(zip(pieces, hosts, strict=True)):
            picks, part = self._selection.entries(work, piece), self._scope.batches(self._me)[number]
            message, choice = choose(self._lanes, self._scope.id, self._me, number, next(unused[host]), picks)
            self.awaited[part] = (host, piece.table, choice)
            yield CHUNK(Chunk(ciphertexts=[message], key=[]), host, part)

    def take(self, part: int, corrections: Corrections) -> None:
        _, table, choice = self.awaited.pop(part)
        self._sums[table].append(choice.sums(corrections.packed))

    def partial_sum(self) -> Residues:
        """Returns this client's sums for each table, one after another. They are still under the hosts' masks."""
        return Residues(values=[x for sums in self._sums for x in self._lanes.pack(self._lanes.total(sums))])

    def totals(self, partials: Sequence[Residues], replies: Mapping[str, Reply]) -> list[int]:
        """Returns each total modulo its M, from the partial sum of each client and the reply of each host."""
        work, lanes, width, parts = self._work, self._lanes, len(self._lanes.spans), []
        for host in work.hosts:
            tables = work.tables_at(host)
            for table, lock in zip(tables, counted_out(replies[host].totals, len(tables)), strict=True):
                sums = lanes.total(lanes.unpack(x.values[table * width : (table + 1) * width]) for x in partials)
                if (part := unlock(lanes, sums, lock)) is None:
                    raise StudyFailedError(
                        f"The answer does not open. {_rule(work.query.hosted[table])}, and NULLs are not values.",
                        "Pick other rows. If these meet the rule, a host or another client broke the protocol.",
                    )
                parts.append(part)
        return list(map(sum, zip(*parts, strict=True)))
