"""Selected sums through the hosts' real ledgers, against plain sums, and with clients that cheat."""

import random

import numpy as np
import pytest

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.paillier import SecretKey, from_bytes
from cipherpool_core.errors import ForbiddenError, LimitError, StudyError, VerificationError
from cipherpool_core.registry import admit
from cipherpool_core.subjects.hosted import client
from cipherpool_core.subjects.hosted.answer import answer
from cipherpool_core.subjects.hosted.facts import MAX_ROWS
from cipherpool_core.subjects.hosted.messages import CHUNK, KEY, REPLY, Chunk, Key, work_of
from cipherpool_core.subjects.hosted.query import MAX_WEIGHT, NEEDS, SUM, Work
from cipherpool_core.subjects.hosted.schemes import TARGET, scheme_of
from cipherpool_service.jobs import store
from support import written
from support.hosted import TableReader, agreement, plainly
from support.noise import doubled, spare_bits
from support.play import Play

SECRETS = [SecretKey.generate(2048) for _ in range(2)]


class Query(Play):
    def __init__(self, tables, weights, clients=1, **changes):
        super().__init__(agreement(tables, clients, **changes))
        self.work_, rows = work_of(self.scope), sorted(weights)
        self.selection = client.Selection(np.array(rows, np.int64), np.array([weights[x] for x in rows], np.int64))
        self.equipment |= {host: TableReader(tables) for host in self.work_.hosts}
        self.own = {
            name: client.BfvKeys(self.work_) if changes.get("scheme") == "bfv" else client.PaillierKeys(key, key.noises)
            for name, key in zip(self.work_.clients, SECRETS * 2, strict=False)
        }
        self.approve()

    def drafts(self, name="c0"):
        return list(client.upload(self.scope, name, self.own[name], self.selection))

    def send(self, drafts, name="c0"):
        for draft in drafts:
            self.post(*self.parcels(name, draft)[0])
        self.serve()

    def partials(self):
        for name in self.own:
            self.send(self.drafts(name), name)
        return [
            client.partial_sum(self.work_, keys, [self.read(REPLY, name, host) for host in self.work_.hosts])
            for name, keys in self.own.items()
        ]

    def row(self):
        return answer(self.work_, client.blinded_totals(self.work_, self.partials()), len(self.selection.rows)).rows[0]


@pytest.mark.parametrize(("seed", "scheme"), [*((seed, "paillier") for seed in range(5)), (5, "bfv"), (6, "bfv")])
def test_random_queries_agree_with_plain_sums(seed, scheme, monkeypatch):
    def table():
        bits = draw.choice([16, 32, 63])
        codes = [None, 0, 2**bits - 1, 1 - 2**bits, *(draw.randrange(1 - 2**bits, 2**bits) for _ in range(4))]
        return draw.choice(["h1", "h2"]), draw.choice([0, 2, 9]), bits, draw.choices(codes, k=draw.randint(1, 12))

    draw = random.Random(seed)
    if scheme == "paillier":
        monkeypatch.setattr(Work, "chunk_rows", 5)
        monkeypatch.setattr(store, "PAGE_BYTES", 4000)
    tables = [table() for _ in range(1 + seed % 3)]
    rows = range(sum(len(codes) for *_, codes in tables))
    picked = draw.sample(rows, draw.randint(bool(seed), len(rows)) if seed else 0)
    weights = {row: draw.choice([MAX_WEIGHT, -MAX_WEIGHT, 0, -3, 7]) for row in picked}
    query = Query(tables, weights, 1 + seed % 2, scheme=scheme, statistics=list(NEEDS))
    assert dict(zip(NEEDS, query.row(), strict=True)) == plainly(tables, weights)


def test_bfv_over_several_rings_and_chunks():
    draw = random.Random(0)
    codes = [draw.randrange(2**32) for _ in range(3 * bfv.RING + 5)]
    picked = {0, len(codes) - 1, bfv.RING - 1, bfv.RING, *draw.sample(range(len(codes)), 999)}
    assert Query([("h", 0, 32, codes)], dict.fromkeys(picked, 1), scheme="bfv").row() == (
        sum(codes[x] for x in picked),
    )


def test_a_paillier_reply_is_rerandomised():
    """As printed, the reply is a function of the client's randomness, by which it can test guesses of every row."""
    query = Query([("h", 0, 16, [5, 7, 11])], {0: 1})
    (chunk, key), secret = query.drafts(), SECRETS[0]
    query.send([chunk, key])
    n, square = secret.public.n, secret.public.square
    sent = [from_bytes(chunk.body.ciphertexts[0][at : at + 512]) for at in range(0, 1536, 512)]
    printed = sent[0] ** 5 * sent[1] ** 7 * sent[2] ** 11 % square
    reply = from_bytes(query.read(REPLY, "c0").totals[0][0])
    assert secret.decrypt(printed) == secret.decrypt(reply) % query.work_.modulus(SUM) == 5
    assert reply % n != printed % n  # Modulo n, only the randomness is left.


def test_huge_weights_do_not_lay_the_rows_side_by_side():
    query, public = Query([("h", 0, 16, [5, 7, 11])], {}), SECRETS[0].public
    chunk, key = query.drafts()
    packed = b"".join(public.dump(public.encrypt(1 << 500 * at)) for at in range(3))
    query.send([CHUNK(Chunk(ciphertexts=[packed], key=key.body.key), "h", chunk.part), key])
    plain = SECRETS[0].decrypt(from_bytes(query.read(REPLY, "c0").totals[0][0]))
    assert [(plain >> 500 * at) % 2**100 for at in (1, 2)] != [7, 11]


def test_a_bfv_reply_is_masked_and_flooded():
    query = Query([("h", 0, 16, [5, 7, 11])], {1: 1}, scheme="bfv")
    assert query.row() == (7,)
    context, (_, secret) = bfv.context(bfv.PRIMES[0], bfv.CONVOLVING), query.own["c0"]._pairs[bfv.PRIMES[0]]
    reply = context.load_ciphertext(query.read(REPLY, "c0").totals[0][0], secret)
    plain = context.decrypt(secret, reply)
    assert plain[TARGET] == 7
    assert len(set(plain.tolist())) > 0.99 * bfv.RING
    assert plain[TARGET - 1] != 11
    assert 20 <= spare_bits(context, secret, reply, plain) <= 40


def test_flooding_buries_the_noise_of_the_largest_query():
    context = bfv.context(bfv.PRIMES[0], bfv.CONVOLVING)
    public, secret = context.key_pair()
    product = context.multiply_plain(context.encrypt(secret, context.uniform(bfv.RING)), context.uniform(bfv.RING))
    product, plain = doubled(
        context, product, context.decrypt(secret, product), (32 * MAX_ROWS // bfv.RING).bit_length()
    )
    flooded = spare_bits(context, secret, context.flood(product, public), plain)
    assert flooded >= 20
    assert spare_bits(context, secret, product, plain) - flooded >= 92


@pytest.mark.parametrize("scheme", ["paillier", "bfv"])
def test_one_clients_view_and_one_hosts_part_are_blinded(scheme):
    tables, views = [("h1", 0, 32, [100, 20]), ("h2", 0, 32, [3000, 4])], []
    for _ in range(2):
        query = Query(tables, dict.fromkeys(range(4), 1), 2, scheme=scheme)
        partials, modulus = query.partials(), query.work_.modulus(SUM)
        assert answer(query.work_, client.blinded_totals(query.work_, partials), 4).rows == ((3124,),)
        seen = {
            (name, host): keys.decrypt(SUM, query.read(REPLY, name, host).totals[0])
            for name, keys in query.own.items()
            for host in ("h1", "h2")
        }
        views += [x % modulus for x in (*seen.values(), seen["c0", "h1"] + seen["c1", "h1"])]
        views += [from_bytes(partial.values[0]) for partial in partials]
    assert len(set(views)) == len(views)
    assert min(views) > 3124


def test_a_client_that_breaks_the_protocol_gets_no_reply():
    def query():
        made = Query([("h1", 0, 16, [1, 2]), ("h2", 0, 16, [3])], {0: 1})
        return made, *made.drafts()

    other = client.PaillierKeys(SECRETS[1], SECRETS[1].noises)
    for words, cheat in {
        "did not get all the chunks": lambda first, second, key: [second, key],
        "not for it": lambda first, second, key: [CHUNK(first.body, "h2", first.part)],
        "one ciphertext for each": lambda first, second, key: [CHUNK(second.body, "h1", first.part)],
        "another key": lambda first, second, key: [first, second, KEY(Key(key=other.public))],
        "not a unit": lambda first, second, key: [
            CHUNK(Chunk(ciphertexts=[bytes(512)], key=key.body.key), "h2", second.part)
        ],
    }.items():
        made, *drafts = query()
        with pytest.raises(VerificationError, match=words):
            made.send(cheat(*drafts))
    made, first, _, _ = query()
    with pytest.raises(LimitError):
        made.send([CHUNK(first.body, "h1", made.scope.batches("c0")[2])])
    with pytest.raises(ForbiddenError):
        made.send([CHUNK(first.body, "auth", first.part)])


def test_an_impossible_total_is_an_error():
    query = Query([("h", 0, 16, [5, 7, 11])], {0: 1}, statistics=["count"])
    scheme, total = scheme_of(query.work_), query.work_.totals[0]
    query.rewrite(
        REPLY,
        lambda reply: reply.model_copy(update={"totals": [scheme.finish(query.own["c0"].public, None, total, 2)]}),
    )
    with pytest.raises(VerificationError, match="impossible"):
        query.row()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"key_bits": 1024}, "key_bits"),
        ({"min_parties": 1}, "no other settings"),
        ({"recipients": ["eve"]}, "no other settings"),
        ({"hosted": agreement([("h", 0, 16, [1])])["hosted"] * 2}, "named twice"),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(StudyError, match=words):
        admit(written(agreement([("h", 0, 16, [1])], 2, **changes)))
