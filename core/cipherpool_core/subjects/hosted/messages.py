"""The messages between clients and hosts. A list of totals is in the order of `Work.totals`."""

from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.roles import HOST, OPEN, PARTY, RECIPIENT, UNDER_WAY, Per, Status
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.subjects.hosted.query import Work
from cipherpool_core.subjects.hosted.schemes import scheme_of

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


class Residues(Record):
    """For each total, a number below its modulus."""

    values: list[bytes]


class Reply(Record):
    totals: list[Encrypted]


def _cooperating(terms: Terms) -> bool:
    return len(terms.study.parties) > 1


PLEDGE = Kind(
    "pledge", Pledge, (PARTY,), (PARTY,), OPEN, "a digest of the selection",
    sealed=True, used=_cooperating, with_approval=True,
)  # fmt: skip
CHUNK = Kind(
    "chunk", Chunk, (PARTY,), (HOST,), (Status.COLLECTING,), "a part of the selection, encrypted",
    sealed=True, per=Per.BATCH, max_bytes=lambda terms: scheme_of(work_of(terms)).chunk_bytes + 4096,
    most_batches=lambda terms: max(map(len, work_of(terms).pieces.values())),
)  # fmt: skip
KEY = Kind(
    "query-key", Key, (PARTY,), (HOST,), (Status.COLLECTING,), "the client's public key, after its last chunk",
    contribution=True, max_bytes=lambda terms: scheme_of(work_of(terms)).total_bytes + 4096,
)  # fmt: skip
BLIND = Kind(
    "blind", Residues, (HOST,), (HOST,), UNDER_WAY, "a random share of zero",
    sealed=True, used=lambda terms: len(work_of(terms).hosts) > 1,
)  # fmt: skip
REPLY = Kind(
    "reply", Reply, (HOST,), (RECIPIENT,), (Status.EVALUATING,), "its part of each total, blinded and encrypted",
    sealed=True, max_bytes=lambda terms: len(work_of(terms).totals) * scheme_of(work_of(terms)).total_bytes + 4096,
)  # fmt: skip
PARTIAL = Kind(
    "partial-sum", Residues, (PARTY,), (RECIPIENT,), (Status.RELEASED,), "another client's blinded part of each total",
    sealed=True, used=_cooperating,
)  # fmt: skip

KINDS = (PLEDGE, CHUNK, KEY, BLIND, REPLY, PARTIAL)
