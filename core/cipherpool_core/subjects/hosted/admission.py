"""The admission rules for a hosted query, and the disclosure of who learns what from it."""

from dataclasses import astuple

from cipherpool_core.crypto import bfv, lanes
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.subject import Subject
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from cipherpool_core.study.document import Path
from cipherpool_core.subjects.hosted.messages import work_of
from cipherpool_core.subjects.hosted.query import COUNT, MAX_CLIENTS, SQUARES, SUM, WEIGHT, WEIGHTED_SUM, Work
from cipherpool_core.subjects.hosted.schemes import scheme_of
from cipherpool_core.text import counted, listing, size

_WORDS = {
    COUNT: "how many of the picked rows are not NULL",
    SUM: "their sum",
    SQUARES: "the sum of their squares",
    WEIGHT: "the sum of the weights of the picked rows that are not NULL",
    WEIGHTED_SUM: "the weighted sum",
}


class HostedQuery(Subject):
    name, command, label = "query to a table host", "select", "select "


def implied(study: Study) -> dict[Path, object]:
    return {("scheme",): "paillier", ("key_bits",): 3072}


def derive(terms: Terms) -> Work:
    return Work(terms.options, terms.study.parties)


def agreed(terms: Terms) -> list[object]:
    work = work_of(terms)
    ring = astuple(bfv.CONVOLVING) if work.query.scheme == "bfv" else work.query.key_bits
    return [work.query.scheme, ring, work.chunk_rows, [(total, work.primes(total)) for total in work.totals]]


def admit(terms: Terms) -> None:
    study, work, query = terms.study, work_of(terms), terms.options
    if study.named_recipients or study.min_parties or study.deadline or study.privacy:
        raise study.error(("parties",), "a selected sum goes to all its clients, and has no other settings")
    if len(study.parties) > MAX_CLIENTS:
        raise study.error(("parties",), f"at most {MAX_CLIENTS} clients can cooperate")
    if len({(table.host.lower(), table.table.lower()) for table in query.hosted}) < len(query.hosted):
        raise study.error(("hosted",), "a table is named twice")
    if len(set(query.statistics)) < len(query.statistics):
        raise study.error(("statistics",), "one is named twice")
    if any(work.bounds(total).high.bit_length() >= lanes.MOST_BITS for total in work.totals):
        raise study.error(("hosted",), f"a total could need more than {lanes.MOST_BITS} bits")


def explain(terms: Terms) -> Disclosure:
    work = work_of(terms)
    query, clients, hosts = work.query, listing(work.clients), listing(work.hosts)
    upload = sum(scheme_of(work).upload_bytes(len(x.rows), x.weighted) for x in work.pieces[work.clients[-1]])
    tables = listing(f"{t.host}/{t.table} (version {t.version}, {counted(t.rows, 'row')})" for t in query.hosted)
    scheme = f"Paillier with {query.key_bits} bits" if query.scheme == "paillier" else "BFV"
    most = len(work.totals) * 2 * query.key_bits
    return Disclosure(
        f"The {listing(query.statistics)} of {query.column}, over rows picked from {tables}, under {scheme}. A client "
        f"uploads about {size(upload)}, and spends {counted(len(work.vectors), 'query', 'queries')} at each host.",
        upload,
        [
            "The answer is right if every host and client follows the protocol. Nothing proves that.",
            *["Only the grand total shows, but a client can pick all its rows at one host."] * (len(work.hosts) > 1),
            *["A host in league with a client could learn what the others picked, and their parts."]
            * (len(work.clients) > 1),
        ],
        [
            "A client may pick a single row, read several at once with weights, or subtract two answers. Only the "
            "host's budget limits that.",
            f"A client that cheats could read up to {most:,} bits of the table with this query."
            if query.scheme == "paillier"
            else "A client that cheats could read the whole table under BFV.",
            *["A key of 2048 bits gives 112-bit security."] * (query.scheme == "paillier" and query.key_bits < 3072),
        ],
        sections={
            "Who learns what": [
                f"{clients}: {listing(_WORDS[total] for total in work.totals)}, over all the tables together.",
                f"{hosts} and the gateway: who asks for which statistics of which column, and when. They do not learn "
                "which rows are picked, how many, their weights or the answer.",
            ]
        },
    )
