"""The client's side under the homomorphic schemes: its encrypted selection, and the totals in the hosts' replies."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto import bfv, lanes, paillier
from cipherpool_core.crypto.paillier import from_bytes, to_bytes
from cipherpool_core.errors import VerificationError
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.subjects.hosted.messages import CHUNK, KEY, Chunk, Key, Pledge, Reply, Residues, work_of
from cipherpool_core.subjects.hosted.query import Piece, Total, Work
from cipherpool_core.subjects.hosted.schemes import TARGET, Values, counted_out


@dataclass(frozen=True, repr=False)
class Selection:
    rows: Values
    """The indices of the picked rows, ascending, and counted from 0 through the query's tables in their order."""

    weights: Values

    def entries(self, work: Work, piece: Piece) -> Values:
        start = sum(table.rows for table in work.query.hosted[: piece.table])
        rows = range(start + piece.rows.start, start + piece.rows.stop)
        within = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        vector = np.zeros(len(rows), np.int64)
        vector[self.rows[within] - rows.start] = self.weights[within] if piece.weighted else 1
        return vector

    @property
    def pledge(self) -> Pledge:
        return Pledge(digest=hashlib.sha256(np.stack([self.rows, self.weights]).astype("<i8").tobytes()).digest())


class PaillierKeys:
    def __init__(self, key: paillier.SecretKey, noises: Callable[[int], bytes]) -> None:
        self._key, self._noises = key, noises
        self.public = [to_bytes(key.public.n)]

    def encrypt(self, entries: Values, weighted: bool) -> Chunk:
        return Chunk(ciphertexts=[self._key.public.encrypt_many(entries, self._noises(len(entries)))], key=self.public)

    def decrypt(self, total: Total, reply: list[bytes]) -> int:
        return self._key.decrypt(from_bytes(counted_out(reply, 1)[0]))


class BfvKeys:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._pairs = {p: bfv.context(p, bfv.CONVOLVING).key_pair() for p in max(map(work.lanes, work.vectors))}
        self.public = [bfv.dump(public) for public, _ in self._pairs.values()]

    def encrypt(self, entries: Values, weighted: bool) -> Chunk:
        ciphertexts = [
            bfv.dump(bfv.context(prime, bfv.CONVOLVING).encrypt(self._pairs[prime][1], entries[at : at + bfv.RING]))
            for prime in self._work.lanes(weighted)
            for at in range(0, len(entries), bfv.RING)
        ]
        return Chunk(ciphertexts=ciphertexts, key=[])

    def decrypt(self, total: Total, reply: list[bytes]) -> int:
        primes, residues = self._work.primes(total), []
        for prime, blob in zip(primes, counted_out(reply, len(primes)), strict=True):
            context, secret = bfv.context(prime, bfv.CONVOLVING), self._pairs[prime][1]
            residues.append(context.decrypt(secret, context.load_ciphertext(blob, secret))[[TARGET]])
        return lanes.combine(residues, Bounds(0, self._work.modulus(total) - 1))[0]


Keys = PaillierKeys | BfvKeys


def upload(scope: Scope, me: str, keys: Keys, selection: Selection) -> Iterator[Draft]:
    """Yields the selection's chunks, each encrypted on demand, and then the key. Unpicked rows take the same work."""
    work = work_of(scope)
    for part, piece in zip(scope.batches(me), work.pieces[me], strict=False):
        chunk = keys.encrypt(selection.entries(work, piece), piece.weighted)
        yield CHUNK(chunk, work.query.hosted[piece.table].host, part)
    yield KEY(Key(key=keys.public))


def partial_sum(work: Work, keys: Keys, replies: Iterable[Reply]) -> Residues:
    """Decrypts and adds up one reply from each host. If there are other clients, the sum is still blinded."""
    sums = [0] * len(work.totals)
    for reply in replies:
        if len(reply.totals) != len(sums):
            raise VerificationError("A host's reply has the wrong number of totals.")
        sums = [x + keys.decrypt(total, own) for x, total, own in zip(sums, work.totals, reply.totals, strict=True)]
    return Residues(values=[to_bytes(x % work.modulus(total)) for x, total in zip(sums, work.totals, strict=True)])


def blinded_totals(work: Work, partials: Sequence[Residues]) -> list[int]:
    """Returns each total modulo its M, from the partial sum of each client."""
    columns = zip(*(counted_out(partial.values, len(work.totals)) for partial in partials), strict=True)
    return [sum(map(from_bytes, column)) for column in columns]
