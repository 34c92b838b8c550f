"""The admission rules for a hosted query, and the disclosure of who learns what from it."""

from dataclasses import astuple

from cipherpool_core.crypto import bfv, lanes
from cipherpool_core.plan.decode.intervals import RISK
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.subject import Subject
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from cipherpool_core.study.document import Path
from cipherpool_core.subjects.hosted.facts import Right
from cipherpool_core.subjects.hosted.messages import reply_bytes, work_of
from cipherpool_core.subjects.hosted.noise import half_width
from cipherpool_core.subjects.hosted.query import (
    COUNT,
    MAX_CLIENTS,
    SQUARES,
    SUM,
    WEIGHT,
    WEIGHTED_SUM,
    Guard,
    Hosted,
    Total,
    Work,
)
from cipherpool_core.subjects.hosted.schemes import scheme_of
from cipherpool_core.subjects.hosted.transfer import Lanes, choices_bytes
from cipherpool_core.text import counted, figure, listing, size

_WORDS = {
    COUNT: "how many of the picked rows are not NULL",
    SUM: "their sum",
    SQUARES: "the sum of their squares",
    WEIGHT: "the sum of the weights of the picked rows that are not NULL",
    WEIGHTED_SUM: "the weighted sum",
}

_EDGE = "Whether it opens is not noisy, so a selection at that minimum can show that one cell is NULL."
_PAILLIER_CHEAT = "By cheating, it can read up to 1,024 bytes of the table for each total of a query."
READS: dict[Right, str] = {
    "exact": "With exact answers, a client can subtract two, and so read one value for each query after its first.",
    "paillier": f"Under Paillier, a client can pick a single row. {_PAILLIER_CHEAT}",
    "weights": f"With weights, a client can read several values from one sum. {_PAILLIER_CHEAT}",
    "bfv": "Under BFV, a client that cheats can read the whole table with one query.",
}
"""What a client can read once its host has granted each right."""


class HostedQuery(Subject):
    name, command, label = "query to a table host", "select", "select "


def implied(study: Study) -> dict[Path, object]:
    return {("scheme",): "paillier", ("key_bits",): 3072}


def derive(terms: Terms) -> Work:
    return Work(terms.options, terms.study.parties)


def agreed(terms: Terms) -> list[object]:
    work = work_of(terms)
    if work.is_oblivious:
        noises = [[(x.step, str(x.scale)) for x in work.noises(total)] for total in work.totals]
        return [work.query.scheme, work.chunk_rows, work.totals, list(map(hex, Lanes(work).moduli)), str(noises)]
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
    if any(bool(table.guard) != work.is_oblivious for table in query.hosted):
        raise study.error(("hosted",), "each table has a guard under the scheme ot, and under no other")
    if work.is_oblivious and any(work.vectors):
        raise study.error(("statistics",), "ot takes a row once or not at all", "For weights, use the scheme paillier.")
    if reply_bytes(terms) > MAX_MESSAGE:
        raise study.error(("hosted",), "under ot, a query takes about 20,000,000 rows from one host at most")
    if any(work.bounds(total).high.bit_length() >= lanes.MOST_BITS for total in work.totals):
        raise study.error(("hosted",), f"a total could need more than {lanes.MOST_BITS} bits")


def explain(terms: Terms) -> Disclosure:
    work = work_of(terms)
    query, clients, hosts, pieces = (
        work.query,
        listing(work.clients),
        listing(work.hosts),
        work.pieces[work.clients[-1]],
    )
    if work.is_oblivious:
        upload, scheme = sum(choices_bytes(len(piece.rows)) for piece in pieces), "oblivious transfer"
    else:
        upload = sum(scheme_of(work).upload_bytes(len(piece.rows), piece.weighted) for piece in pieces)
        scheme = f"Paillier with {query.key_bits} bits" if query.scheme == "paillier" else "BFV"
    tables = listing(f"{t.host}/{t.table} (version {t.version}, {counted(t.rows, 'row')})" for t in query.hosted)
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
        _warnings(work),
        sections={
            "Who learns what": [
                f"{clients}: {listing(_total_text(work, x) for x in work.totals)}, over all the tables together.",
                *(_guard_text(table, table.guard) for table in query.hosted if table.guard),
                f"{hosts} and the gateway: who asks for which statistics of which column, and when. They do not learn "
                "which rows are picked, how many, their weights or the answer.",
            ]
        },
    )


def _total_text(work: Work, total: Total) -> str:
    if not (noises := work.noises(total)):
        return _WORDS[total]
    error = half_width(noises, RISK) / 10 ** (work.places * total.power)
    return f"{_WORDS[total]} (to within {figure(error)}, 95 times in 100)"


def _guard_text(table: Hosted, guard: Guard) -> str:
    noise = (
        f"Its noise is for epsilon {guard.epsilon}. {_EDGE}" if guard.epsilon else "Its host has granted exact answers."
    )
    return (
        f"A selection from {table.host}/{table.table} opens only if it takes every row or none, or else takes at least "
        f"{counted(guard.min_values, 'value')} and leaves out as many. {noise}"
    )


def _warnings(work: Work) -> list[str]:
    weak = work.query.scheme == "paillier" and work.query.key_bits < 3072
    rights = dict.fromkeys(filter(None, map(work.right_for, work.query.hosted)))
    return [*(READS[right] for right in rights), *["A key of 2048 bits gives 112-bit security."] * weak]
