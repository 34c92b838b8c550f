"""The messages between clients and hosts. A list of totals is in the order of `Work.totals`."""

from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.roles import HOST, OPEN, PARTY, RECIPIENT, UNDER_WAY, Per, Status
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.subjects.hosted.query import Work
from cipherpool_core.subjects.hosted.schemes import scheme_of
from cipherpool_core.subjects.hosted.transfer import OFFER_BYTES, Lanes, choices_bytes

Encrypted = list[bytes]
"""A ciphertext or a key: one item under Paillier, and one for each prime under BFV."""


def work_of(terms: Terms) -> Work:
    work: Work = terms.parameters
    return work


class Pledge(Record):
    digest: Bytes32


class Chunk(Record):
    ciphertexts: Encrypted
    key: Encrypted
    """The public key under Paillier, whose modulus the host needs to work on the ciphertexts. It is empty under BFV."""


class Key(Record):
    key: Encrypted


class Offers(Record):
    offers: list[bytes]
    """The first message of a transfer, for each of the client's pieces at this host."""


class Corrections(Record):
    packed: bytes


class Residues(Record):
    """For each total, a number below its modulus."""

    values: list[bytes]


class Reply(Record):
    totals: list[Encrypted]
    """Under oblivious transfer, it has the lock of each of the host's tables instead."""


def _cooperating(terms: Terms) -> bool:
    return len(terms.study.parties) > 1


def is_oblivious(terms: Terms) -> bool:
    return bool(terms.options.scheme == "ot")


def _most_pieces(terms: Terms) -> int:
    return max(map(len, work_of(terms).pieces.values()))


def _chunk_bytes(terms: Terms) -> int:
    work = work_of(terms)
    return (choices_bytes(work.chunk_rows) if work.is_oblivious else scheme_of(work).chunk_bytes) + 4096


def reply_bytes(terms: Terms) -> int:
    work = work_of(terms)
    if not work.is_oblivious:
        return len(work.totals) * scheme_of(work).total_bytes + 4096
    locks = [Lanes(work).lock_bytes(table.rows) for table in work.query.hosted]
    return max(sum(locks[number] for number in work.tables_at(host)) for host in work.hosts) + 4096


OFFERS = Kind(
    "offers", Offers, (HOST,), (PARTY,), UNDER_WAY, "the start of the oblivious transfers",
    sealed=True, used=is_oblivious, max_bytes=lambda terms: _most_pieces(terms) * (OFFER_BYTES + 8) + 4096,
)  # fmt: skip
CORRECTIONS = Kind(
    "corrections", Corrections, (HOST,), (PARTY,), UNDER_WAY, "each row, under a pad that it lacks",
    sealed=True, used=is_oblivious, per=Per.BATCH,
    max_bytes=lambda terms: work_of(terms).chunk_rows * Lanes(work_of(terms)).correction_bytes + 4096,
)  # fmt: skip
PLEDGE = Kind(
    "pledge", Pledge, (PARTY,), (PARTY,), OPEN, "a digest of the selection",
    sealed=True, used=_cooperating, with_approval=True,
)  # fmt: skip
CHUNK = Kind(
    "chunk", Chunk, (PARTY,), (HOST,), (Status.COLLECTING,), "a part of the selection, encrypted",
    sealed=True, per=Per.BATCH, max_bytes=_chunk_bytes, most_batches=_most_pieces,
)  # fmt: skip
KEY = Kind(
    "query-key", Key, (PARTY,), (HOST,), (Status.COLLECTING,), "the client's public key, after its last chunk",
    contribution=True,
    max_bytes=lambda terms: (0 if is_oblivious(terms) else scheme_of(work_of(terms)).total_bytes) + 4096,
)  # fmt: skip
BLIND = Kind(
    "blind", Residues, (HOST,), (HOST,), UNDER_WAY, "a random share of zero",
    sealed=True, used=lambda terms: len(work_of(terms).hosts) > 1,
)  # fmt: skip
REPLY = Kind(
    "reply", Reply, (HOST,), (RECIPIENT,), (Status.EVALUATING,), "its part of each total, blinded and encrypted",
    sealed=True, max_bytes=reply_bytes,
)  # fmt: skip
PARTIAL = Kind(
    "partial-sum", Residues, (PARTY,), (RECIPIENT,), (Status.RELEASED,), "another client's blinded part of each total",
    sealed=True, used=_cooperating, max_bytes=lambda terms: 16384,
)  # fmt: skip

KINDS = (PLEDGE, OFFERS, CHUNK, CORRECTIONS, KEY, BLIND, REPLY, PARTIAL)
