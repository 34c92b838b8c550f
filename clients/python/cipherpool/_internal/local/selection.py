"""A selected sum on one machine: real hosts and a real gateway, and every client played through the real client."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from cipherpool._internal.hosted.collection import Names, scheme_for, statistics_for
from cipherpool._internal.hosted.owner import TableHost
from cipherpool._internal.hosted.picks import Picks
from cipherpool._internal.local.stack import host_servers, temporary_stack
from cipherpool._internal.offline import MappingLike, OnProgress
from cipherpool._internal.results.result import Result
from cipherpool_core.errors import InputError, StudyFailedError
from cipherpool_core.runtime.admission import numbered
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.terms import ServerRef
from cipherpool_core.subjects.hosted.query import MAX_CLIENTS, MAX_TABLES

if TYPE_CHECKING:
    from cipherpool._internal.readers import Data


def run_select(
    tables: "Sequence[Data]",
    column: str,
    rows: Picks[int] | None = None,
    *,
    ids: Picks[str] | None = None,
    id_column: str | None = None,
    statistics: Names | None = None,
    scheme: str | None = None,
    key_bits: int | None = None,
    clients: int = 1,
    round_to: int | None = None,
    mapping: MappingLike | None = None,
    progress: OnProgress | None = None,
) -> Result:
    """Rehearses `client.hosted.select`, with a host for each file or data frame, and leaves nothing behind.

    The hosts have the default rules. Under Paillier or BFV, they have granted that scheme and so exact answers.
    """
    if isinstance(tables, str) or not (1 <= len(tables) <= MAX_TABLES and 1 <= clients <= MAX_CLIENTS):
        raise InputError(f"A query takes a list of 1 to {MAX_TABLES} tables, and 1 to {MAX_CLIENTS} clients.")
    if ids is not None and not id_column:
        raise InputError("To pick by id, the table's ids are needed.", "Add --id-column.")
    rows = list(rows) if isinstance(rows, Iterator) else rows
    ids = list(ids) if isinstance(ids, Iterator) else ids
    wanted, hosts = statistics_for(statistics, rows if ids is None else ids), numbered("host", len(tables))
    scheme = scheme_for(scheme, wanted, key_bits)
    with ExitStack() as running:
        pool = running.enter_context(ThreadPoolExecutor(clients))
        stack = running.enter_context(temporary_stack([ServerRef(GATEWAY, GATEWAY, None), *host_servers(hosts)]))
        owners = [TableHost(stack.tables_of(host)) for host in hosts]
        reports = [
            owner.put("t", data, [column], id_column=id_column, round_to=round_to, mapping=mapping, progress=progress)
            for owner, data in zip(owners, tables, strict=True)
        ]
        stack.connect()
        lead, *partners = members = list(stack.enrol(numbered("client", clients)).values())
        for owner in owners:
            for member in members:
                owner.allow(member.name, member.home.fingerprint, 2, weights=scheme == "paillier", bfv=scheme == "bfv")
        joining: list[Future[Result]] = []
        try:
            result = lead.hosted.select(
                [f"{host}/t" for host in hosts],
                column,
                rows,
                ids=ids,
                statistics=wanted,
                scheme=scheme,
                key_bits=key_bits,
                partners=[partner.name for partner in partners],
                proposed=lambda query: joining.extend(
                    pool.submit(x.hosted.join, query, rows, ids=ids) for x in partners
                ),
                progress=progress,
            )
        except StudyFailedError as error:
            # A partner tells the others only that it gave up, but here its reason is at hand.
            causes = (joined.exception() for joined in joining)
            raise next((x for x in causes if x and not isinstance(x, StudyFailedError)), error) from None
        for joined in joining:
            joined.result()
    notes = (f"{host} read {report}" for host, report in zip(hosts, reports, strict=True))
    return replace(result, notes=(*notes, *result.notes))
