"""AES under encryption: on clear vectors at the real size, and under BFV with a toy ring."""

import random
import shutil
import subprocess
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from cipherpool import Client
from cipherpool._internal.home.folder import Home
from cipherpool_core.crypto import bfv, deep_bfv
from cipherpool_core.errors import ForbiddenError, InputError, StateError, StudyError, VerificationError
from cipherpool_core.explain.study import explain
from cipherpool_core.protocols.prefhe_aes import messages
from cipherpool_core.protocols.prefhe_aes.circuit import Circuit, Grid
from cipherpool_core.protocols.prefhe_aes.encoding import LastRound
from cipherpool_core.registry import admit
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.lifecycles.single import CLOSE, WITHDRAWAL
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import Status
from cipherpool_core.study import Study
from plan.pooling import prepared
from support import ROWS, expected, study
from support.aes import TOY, Clear, use_toy
from support.noise import spare_bits
from support.play import Play

H = bytes.fromhex
# Key, counter block, ciphertext and plaintext. FIPS-197 C.1 is a keystream; the other is SP 800-38A F.5.2.
FIPS = (H("000102030405060708090a0b0c0d0e0f"), H("00112233445566778899aabbccddeeff"))
FIPS += (bytes(16), H("69c4e0d86a7b0430d8cdb78070b4c55a"))
NIST = (H("2b7e151628aed2a6abf7158809cf4f3c"), H("f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff"))
NIST += (H("874d6191b620e3261bef6864990db6ce"), H("6bc1bee22e409f96e93d7e117393172a"))
REAL = Grid(deep_bfv.DEEP.ring, deep_bfv.DEEP.prime)


def nine_rounds(circuit, enrolled, counters, run=1):
    """The state, and the last round's key."""

    def key(round):
        return circuit.round_key(
            round, [(server, x[round // circuit.grid.blocks]) for server, x in enrolled.items()], run
        )

    state = circuit.begin(key(0), counters)
    for round in range(1, 10):
        state = circuit.round(round, state, key(round))
    return state, key(10)


def check_vectors(circuit, encrypt, decrypt):
    grid, servers = circuit.grid, {0: FIPS, circuit.grid.blocks - 1: NIST}
    counters = np.zeros((grid.blocks, 16), np.int64)
    counters[list(servers)] = [list(vector[1]) for vector in servers.values()]
    enrolled = {server: list(map(encrypt, grid.enrolment(vector[0], server))) for server, vector in servers.items()}
    result = circuit.last_round(*nine_rounds(circuit, enrolled, counters), np.ones((grid.blocks, 8, 16), np.int64))
    signs = np.zeros(grid.blocks * 128 + 1, np.int64)
    np.add.at(signs, grid.of_bits(np.arange(grid.blocks * 128).reshape(-1, 8, 16), -1), decrypt(result))
    for server, (_, _, ciphertext, plaintext) in servers.items():
        own = signs[:-1].reshape(-1, 8, 16)[server] % grid.prime
        assert set(own.ravel()) == {1, grid.prime - 1}
        stream = np.packbits(own != 1, axis=0, bitorder="little")[0]
        assert bytes(stream ^ np.frombuffer(ciphertext, np.uint8)) == plaintext
    return result


def test_the_standards_vectors_on_clear_vectors():
    check_vectors(Circuit(Clear(REAL), REAL), lambda x: x, lambda x: x)


@pytest.mark.lengthy
def test_the_standards_vectors_under_bfv_and_flooding(monkeypatch):
    context, grid = use_toy(monkeypatch), Grid(TOY.ring, TOY.prime)
    public, secret = context.key_pair()
    for name, blob in [(name, context.make_key(secret, name)) for name in grid.keys]:
        context.install_key(name, blob, public)
    result = check_vectors(
        Circuit(context, grid), lambda x: context.encrypt(public, x), lambda x: context.decrypt(secret, x)
    )
    plain, flooded = context.decrypt(secret, result), context.flood(result, public)
    assert 4 <= spare_bits(context, secret, flooded, plain) <= 28
    assert spare_bits(context, secret, result, plain) >= 120
    assert (context.decrypt(secret, shrunk := context.shrink(flooded)) == plain).all()
    assert len(bfv.dump(shrunk)) <= TOY.shrunk_bytes

    # A digit of the flood, for a constant plaintext, is that constant in every word of every tower.
    zero, digits = context.subtract(result, result), []
    for value in range(1, 6):
        blob = bfv.dump(context._times_prime(context.add_plain(zero, np.full(TOY.ring, value))))
        words = (np.frombuffer(blob, "<u8", len(blob) // 8 - 1, start) for start in range(8))
        (digit,) = {
            int(x) for row in words for x in np.unique(row) if 0 < x < TOY.prime and (row == x).sum() > 8000 and x % 256
        } or {0}
        digits.append(digit)
    assert digits == [digits[0] * value % TOY.prime for value in range(1, 6)] != [0] * 5


def test_toy_parameters_are_refused_outside_tests(monkeypatch):
    use_toy(monkeypatch)
    with pytest.raises(VerificationError, match="below 128-bit"):
        deep_bfv.DeepContext(TOY)


def in_the_clear(data, tables):
    """A whole study's encoding and circuit, with OpenSSL's AES."""
    terms = admit(Study.from_data({**data, "protocol": "prefhe-aes"}))
    encoding, draw = terms.parameters.encoding, random.Random(0)
    packing, circuit = encoding.packing, Circuit(Clear(encoding.grid), encoding.grid)
    keys, sent, counters = {}, {}, {}
    for party, rows in tables.items():
        keys[party], nonce = draw.randbytes(16), draw.randbytes(12)
        plain = encoding.pack(party, prepared(terms.study, terms.plan, party, rows))
        sent[party] = Cipher(algorithms.AES(keys[party]), modes.CTR(nonce + bytes(4))).encryptor().update(plain)
        counters[party] = np.array([[*nonce, 0, 0, 0, at] for at in range(-(-len(plain) // 16))])
    ends = [
        nine_rounds(
            circuit,
            {run.places[-1]: encoding.grid.enrolment(keys[run.party], packing.last_place(run.party)) for run in runs},
            packing.arrange(batch, counters, 0),
            packing.run,
        )
        for batch, runs in enumerate(packing.batches)
    ]
    pages, addends = encoding.evaluate(LastRound(circuit, packing, *zip(*ends, strict=True)), sent)
    mask = np.pad(-addends, (0, encoding.sums - len(addends)))
    return terms.decode(encoding.unmask(encoding.add_up(pages), mask)).rows, encoding


def test_wide_sums_over_several_blocks_and_batches():
    columns = {"g": {"type": "category", "values": ["a", "b"]}, "x": {"type": "integer", "min": -(2**62), "max": 2**62}}
    rows = {"north": [("a", 2**62), ("a", -1), ("b", None)], "south": [("a", -(2**62)), ("b", 5)], "west": [("b", 9)]}
    query = "SELECT g, COUNT(*), SUM(x), VAR_POP(x), BOOL_OR(x = 9) FROM t GROUP BY g ORDER BY g"
    tables = {party: [{"g": g, "x": x} for g, x in own] for party, own in rows.items()}
    found, encoding = in_the_clear(study(tables={"t": {"max_rows": 3, "columns": columns}}, query=query), tables)
    assert (len(encoding.packing.batches), encoding.packing.run > 1) == (2, True)
    assert [row[:3] for row in found] == list(expected(rows))
    assert [row[3:] for row in found] == [(Fraction(3 * (2**125 + 1) - 1, 9), False), (4, True)]


def two_tables(query, low=-20, high=30, **key):
    def table(party, name):
        columns = {"id": {"type": "key", **key}, name: {"type": "integer", "min": low, "max": high}}
        return {"from": [party], "max_rows": 9 if key else 1, "max_per_key": 1, "columns": columns}

    return study(parties=["north", "south"], tables={"a": table("north", "x"), "b": table("south", "y")}, query=query)


def test_products_of_two_parties_values():
    xs, ys = {1: -20, 2: 30, 5: 7, 8: None, 9: 3}, {1: 30, 2: 30, 4: 9, 8: 2, 9: -1}
    tables = {"north": [{"id": k, "x": x} for k, x in xs.items()], "south": [{"id": k, "y": y} for k, y in ys.items()]}
    query = "SELECT COUNT(*), SUM(x * y + 2 * x), SUM(y) FROM a JOIN b USING (id)"
    assert in_the_clear(two_tables(query, min=1, max=9), tables)[0] == ((4, -600 + 900 - 3 + 2 * 13, 61),)
    one = {"north": [{"id": "k", "x": 800}], "south": [{"id": "k", "y": 799}]}
    assert in_the_clear(two_tables("SELECT x * y FROM a, b", 0, 800), one)[0] == ((639_200,),)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (two_tables("SELECT x > y FROM a, b"), "deeper"),
        (two_tables("SELECT x * y FROM a, b", 0, 1000), "fewer than 786,433"),
        (two_tables("SELECT COUNT(*) FROM a JOIN b USING (id)"), "keys that have a range"),
        (two_tables("SELECT x FROM a JOIN b USING (id)", min=1, max=9), "show their keys"),
        (
            study(
                tables={
                    x: {"from": [x], "max_rows": 1, "columns": {"v": {"type": "integer", "min": 0, "max": 9}}}
                    for x in ROWS
                },
                query="SELECT north.v * south.v * west.v FROM north, south, west",
            ),
            "multiplies more",
        ),
        (
            study(
                query="SELECT MEDIAN(x) FROM t WHERE x < 0",
                tables={"t": {"columns": {"x": {"type": "integer", "min": 0, "max": 999}}}},
            ),
            "batches",
        ),
        (study(min_parties=2), "needs every one"),
        (study(privacy={"epsilon": 1}), "cannot enforce"),
        (study(servers={x: {"operator": "one"} for x in ("keyserver", "evaluator")}), "operates both"),
    ],
)
def test_refusals(data, words):
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data({**data, "protocol": "prefhe-aes"}))


def test_explain_gives_the_limbs_and_says_whether_it_pays():
    def text(rounds):
        return " ".join(str(explain(admit(Study.from_data(study(protocol="prefhe-aes", rounds=rounds))))).split())

    assert "limbs of 18 bits" in text(1)
    assert "does not pay" in text(1)
    assert "does not pay" not in text(30)
    assert "Over 30 rounds it uploads 28.4 MB, against 39.6 MB under prefhe" in text(30)


def rows_of(play, party, rows):
    return prepared(play.scope.study, play.scope.plan, party, [{"g": g, "x": x} for g, x in rows])


@pytest.fixture
def series(monkeypatch):
    def begin(**changes):
        play = Play(study(protocol="prefhe-aes", parties=["north", "south"], query=QUERY, **changes))
        play.approve()
        return play

    use_toy(monkeypatch)
    return begin


QUERY = "SELECT COUNT(*), SUM(x) FROM t"


@pytest.mark.lengthy
def test_one_enrolment_serves_two_rounds_each_of_which_counts_its_last_uploads(series):
    play = series(rounds=3, release="reencrypt", recipients=["north"])
    for party, rows in (
        ("north", [("a", 1)]),
        ("north", ROWS["north"]),
        ("south", ROWS["south"]),
        ("south", [("b", 4)]),
    ):
        play.contribute(party, rows_of(play, party, rows))
    play.say("south", WITHDRAWAL)
    play.contribute("north", rows_of(play, "north", [("a", -1000)]))
    assert play.progress.status is Status.COLLECTING
    play.contribute("south", rows_of(play, "south", [("a", 10**6), ("a", 3)]))
    play.say("north", CLOSE)
    assert [play.scope.decode(play.release(round=at).totals).rows for at in (0, 1)] == [((5, 7874),), ((3, 999_003),)]
    assert play.progress.status is Status.RELEASED
    assert [m.envelope.kind for m in play.log].count("enrolment") == 2
    assert [keyring.scopes() for keyring in play.keyrings.values()] == [[], []]
    play.progress = play.progress.but(closed=play.progress.closed[::-1])  # As if the evaluator had seen another log.
    with pytest.raises(VerificationError, match="did not use the contributions"):
        play.release()


def test_a_foreign_blob_in_another_study_does_no_harm(monkeypatch):
    blob = bfv.dump_secret_key(use_toy(monkeypatch).key_pair()[1])
    with pytest.raises(VerificationError):
        bfv.context(bfv.PRIMES[0]).load_public_key(b"junk")
    assert bfv.dump_secret_key(use_toy(monkeypatch).load_secret_key(blob))


def test_a_table_goes_only_into_the_round_that_it_is_for():
    rounds, progress = Rounds(3, stages=1), Progress(round=1)
    rounds.check_contribution(progress, 2)
    for round, words in ((None, "Say which round"), (1, "has closed"), (3, "not open")):
        with pytest.raises(InputError, match=words):
            rounds.check_contribution(progress, round)


def test_a_party_keeps_its_key_until_the_study_has_closed(series, tmp_path):
    play, home = series(rounds=2), Home(tmp_path)
    place = (play.keys["north"], play.scope.id, "enrol")
    home.keep(*place, b"key")
    for status, left in ((Status.COLLECTING, b"key"), (Status.EVALUATING, None)):
        log = SimpleNamespace(scope=play.scope, me="north", progress=Progress(status=status))
        Client._open(SimpleNamespace(home=home, _connection=SimpleNamespace(log={"s": log}.get)), "s")
        assert home.kept(*place) == left


def test_an_upload_is_standard_aes_with_a_fresh_counter_and_cheats_are_refused(series):
    play, uploads = series(rounds=2), []
    play.rewrite(messages.CONTRIBUTION, lambda upload: uploads.append(upload) or upload)
    for _ in range(2):
        play.contribute("north", rows := rows_of(play, "north", ROWS["north"]))
    assert uploads[0].nonce != uploads[1].nonce
    if shutil.which("openssl"):
        key = messages.Key.unpack(play.kept["north"]["enrol"][0]).blob
        command = ["openssl", "enc", "-aes-128-ctr", "-K", key.hex(), "-iv", uploads[1].nonce.hex() + "00000000"]
        plain = play.scope.parameters.encoding.pack("north", rows)
        assert subprocess.run(command, input=plain, capture_output=True, check=True).stdout == uploads[1].ciphertext
    with pytest.raises(StateError, match="for another"):
        play.post(*play.parcels("north", messages.CONTRIBUTION(uploads[0]), Unit(1))[0])
    with pytest.raises(ForbiddenError, match="open round"):
        play.post(
            *play.parcels("evaluator", messages.MASKED_RESULT(messages.MaskedResult(pages=[], inputs=bytes(32))))[0]
        )
    play.rewrite(messages.CONTRIBUTION, lambda upload: upload.model_copy(update={"commitment": bytes(32)}))
    play.contribute("south", rows_of(play, "south", ROWS["south"]))
    with pytest.raises(VerificationError, match="south encrypted under another AES key"):
        play.serve()


def test_noise_that_overflows_is_an_error():
    encoding = admit(Study.from_data(study(protocol="prefhe-aes"))).parameters.encoding
    garbage = np.random.default_rng(0).integers(REAL.prime, size=REAL.ring)
    with pytest.raises(VerificationError, match="fails its check"):
        encoding.unmask(encoding.add_up([garbage]), np.zeros(encoding.sums, np.int64))
