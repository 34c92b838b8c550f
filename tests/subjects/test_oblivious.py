"""Selected sums by oblivious transfer, through the hosts' real ledgers, with clients that cheat."""

import math
import random
import statistics
from fractions import Fraction

import numpy as np
import pytest

from cipherpool_core.errors import InputError, StudyError, StudyFailedError, VerificationError
from cipherpool_core.explain.study import explain
from cipherpool_core.registry import admit
from cipherpool_core.subjects.hosted import messages as m
from cipherpool_core.subjects.hosted.answer import answer
from cipherpool_core.subjects.hosted.client import Selection
from cipherpool_core.subjects.hosted.noise import Laplace
from cipherpool_core.subjects.hosted.oblivious_client import Chooser, check_size
from cipherpool_core.subjects.hosted.query import SUM, Work
from cipherpool_core.subjects.hosted.transfer import Lanes, Sender, choose, unlock
from cipherpool_service.jobs import store
from support import written
from support.hosted import TableReader, agreement, plainly
from support.play import Play

PLAIN = ["count", "sum", "mean", "variance"]
TEN = [("h", 0, 16, [3, 1, None, 4, 1, 5, 9, None, 2, 6, 5, 3])]


def guarded(tables, clients=1, least=3, statistics=PLAIN, **guard):
    data = agreement(tables, clients, scheme="ot", statistics=statistics)
    for table in data["hosted"]:
        table["guard"] = {"min_values": least, "low": 1 - 2 ** table["bits"], "high": 2 ** table["bits"] - 1, **guard}
    return data


def selection(rows):
    return Selection(np.array(sorted(rows), np.int64), np.ones(len(rows), np.int64))


class Query(Play):
    """Its clients skip their own check of a selection's size, as one that cheats would."""

    def __init__(self, tables, rows, clients=1, **changes):
        super().__init__(guarded(tables, clients, **changes))
        self.work_, self.picked = m.work_of(self.scope), len(rows)
        self.equipment |= {host: TableReader(tables) for host in self.work_.hosts}
        self.own = {name: Chooser(self.scope, name, selection(rows)) for name in self.work_.clients}
        self.approve()

    def drafts(self, name="c0"):
        return list(self.own[name].chunks({host: self.read(m.OFFERS, name, host) for host in self.work_.hosts}))

    def send(self, drafts, name="c0"):
        for draft in drafts:
            self.post(*self.parcels(name, draft)[0])
        self.serve()

    def corrections(self, name="c0"):
        own = (x.envelope for x in self.log if (x.envelope.kind, x.envelope.to) == (m.CORRECTIONS.name, name))
        return {envelope.part: self.opened((envelope, self.bodies[envelope.id])) for envelope in own}

    def transfer(self):
        for name, chooser in self.own.items():
            self.send(self.drafts(name), name)
            for part, corrections in self.corrections(name).items():
                chooser.take(part, corrections)
            self.send([m.KEY(m.Key(key=[]))], name)
        return {host: self.read(m.REPLY, "c0", host) for host in self.work_.hosts}

    def answer(self):
        replies, partials = self.transfer(), [chooser.partial_sum() for chooser in self.own.values()]
        return answer(self.work_, self.own["c0"].totals(partials, replies), self.picked)


@pytest.mark.parametrize("seed", range(6))
def test_random_exact_queries_agree_with_plain_sums(seed, monkeypatch):
    def table():
        bits = draw.choice([16, 32, 63])
        codes = [0, 2**bits - 1, 1 - 2**bits, *(draw.randrange(1 - 2**bits, 2**bits) for _ in range(4))]
        codes = [*draw.choices(codes, k=2), *draw.choices([None, *codes], k=draw.randint(0, 12))]
        return draw.choice(["h1", "h2"]), draw.choice([0, 2, 9]), bits, codes

    draw = random.Random(seed)
    monkeypatch.setattr(Work, "chunk_rows", 5)
    monkeypatch.setattr(store, "PAGE_BYTES", 1000)
    tables, rows, start = [table() for _ in range(1 + seed % 3)], [], 0
    for *_, codes in tables:
        own = range(start, start := start + len(codes))
        some = [own[0], *draw.sample(own[2:], draw.randint(0, len(own) - 2))]
        rows += draw.choice([some, some, own, []]) if rows else some
    wanted = plainly(tables, dict.fromkeys(rows, 1))
    found = Query(tables, rows, 1 + seed % 2, least=1).answer()
    assert (found.rows, found.intervals) == ((tuple(wanted[name] for name in PLAIN),), ())


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ([], None),
        ([0], "shut"),
        ([2], "shut"),  # One NULL must look like any other single row.
        ([0, 1, 2, 7], "shut"),
        ([0, 1, 3], 8),
        ([0, 1, 2, 3, 4, 5, 6, 7, 8], 25),
        ([0, 1, 3, 4, 5, 6, 8, 9], "shut"),
        ([at for at in range(12) if at != 2], "shut"),
        (range(12), 39),
    ],
)
def test_only_a_selection_that_takes_and_leaves_enough_values_opens(rows, total):
    query = Query(TEN, rows, statistics=["count", "sum"])
    if total == "shut":
        with pytest.raises(StudyFailedError, match="at least 3 values"):
            query.answer()
    else:
        assert query.answer().rows[0][1] == total


def test_a_table_with_too_few_values_does_not_open_whole():
    with pytest.raises(StudyFailedError, match="does not open"):
        Query([("h", 0, 16, [7, None, None, 8])], range(4)).answer()


def test_a_selection_that_cannot_open_is_refused_before_it_is_sent():
    query = m.work_of(admit(written(guarded(TEN)))).query
    for rows in ([0], range(10)):
        with pytest.raises(InputError, match=f"takes {len(rows)} of 12 rows"):
            check_size(query, selection(rows))
    for rows in ([], range(3), range(9), range(12)):
        check_size(query, selection(rows))


@pytest.fixture
def parts():
    lanes = Lanes(m.work_of(admit(written(guarded(TEN, statistics=["sum"])))))
    return lanes, Sender(lanes, "scope", bytes(32)), np.arange(100, 112)


def transferred(parts, picks):
    lanes, sender, values = parts
    message, choice = choose(lanes, "scope", "c0", 0, sender.offer("c0", 0), np.array(picks))
    done = sender.correct("c0", 0, message, values)
    return choice, done, sender.lock(0, done.values, done.first, done.second, [0])


def test_a_client_cannot_count_a_row_twice_or_take_one_that_it_did_not_choose(parts):
    lanes, (choice, done, lock) = parts[0], transferred(parts, [1, 1, 1] + [0] * 9)
    assert unlock(lanes, choice.sums(done.corrections), lock) == [303]
    for picks in ([3] + [0] * 11, [1, 1, 2] + [0] * 9, [1] * 4 + [0] * 8):
        cheat = type(choice)(lanes, np.array(picks, np.uint8), choice.pads)
        assert unlock(lanes, cheat.sums(done.corrections), lock) is None


def test_the_corrections_hide_the_rows_even_if_a_restored_host_answers_again(parts, monkeypatch):
    """With the same secret and the opposite choices, pads that ignored the message would cancel and leave 2x."""
    monkeypatch.setattr("os.urandom", lambda size: bytes(range(size)))
    seen = [transferred(parts, [bit] * 12)[1].corrections for bit in (0, 1)]
    first, second = (np.frombuffer(x, "<u4").reshape(12, -1)[:, 5] for x in seen)
    assert not {*first.tolist(), *((first + second) // 2).tolist()} & {*parts[2].tolist()}


def test_the_lock_is_the_same_size_whatever_the_nulls_and_its_order_is_that_of_its_tags(parts):
    _, sender, _ = parts
    done = transferred(parts, [0] * 12)[1]
    locks = [sender.lock(0, values, done.first, done.second, [0]) for values in (0, 12)]
    assert [*map(len, locks[0])] == [*map(len, locks[1])]
    tags = np.frombuffer(locks[0][0], "<u8")[::3].tolist()
    assert tags == sorted(tags)


def test_a_client_that_breaks_the_protocol_gets_no_reply():
    def flipped(draft):
        (message,) = draft.body.ciphertexts
        columns = bytearray(message)
        for column in range(64):  # It picks the first row in half of the columns only.
            columns[32 + column * 48] ^= 1
        return m.CHUNK(m.Chunk(ciphertexts=[bytes(columns)], key=[]), draft.to, draft.part)

    tables, end = [*TEN, ("g", 0, 16, [1, 2, 3])], m.KEY(m.Key(key=[]))
    for words, cheat in {
        "one choice for each row": lambda first, second: [flipped(first)],
        "did not get all the chunks": lambda first, second: [first, end],
        "not for it": lambda first, second: [m.CHUNK(first.body, "g", first.part)],
    }.items():
        query = Query(tables, [0, 1, 3])
        with pytest.raises(VerificationError, match=words):
            query.send(cheat(*query.drafts()))
        assert "g" not in query.progress.disclosed


def test_one_tables_part_is_blinded():
    tables = [("h", 0, 32, [100, 20]), ("h", 0, 32, [3000, 4]), ("g", 0, 32, [50000, 0])]
    query = Query(tables, range(6), least=1, statistics=["sum"])
    replies, lanes, sums = query.transfer(), Lanes(query.work_), query.own["c0"].partial_sum().values
    locks = [*replies["h"].totals, *replies["g"].totals]
    seen = [unlock(lanes, lanes.unpack(sums[3 * at : 3 * at + 3]), lock)[0] for at, lock in enumerate(locks)]
    assert sum(seen) % query.work_.modulus(SUM) == 53124
    assert min(*seen, (seen[0] + seen[1]) % query.work_.modulus(SUM)) > 53124


def test_the_host_adds_noise_and_the_answer_has_intervals():
    tables = [("h", 0, 32, list(range(0, 10**9, 10**7)))]
    answers = [Query(tables, range(50), epsilon="1", low=0, high=10**9).answer() for _ in range(3)]
    assert len({found.rows[0][1] for found in answers} - {sum(tables[0][3][:50])}) == 3
    assert all(low <= cell <= high for x in answers for cell, (low, high) in zip(*x.rows, *x.intervals, strict=True))


@pytest.mark.parametrize("sensitivity", [7, 10**30])
def test_the_noise_has_the_laplace_distributions_spread(sensitivity):
    """The mean size of 4,000 draws is within a tenth of its expectation, but for once in 10^9."""
    draws, scale = [Laplace(sensitivity, Fraction(1, 3)).draw() for _ in range(4000)], 3 * sensitivity
    assert statistics.fmean(map(abs, draws)) == pytest.approx(scale, rel=0.1)
    assert abs(statistics.fmean(draws)) < 0.15 * scale


def test_the_intervals_cover_the_truth():
    draw = random.Random(0)
    values = [draw.randint(-200, 1000) for _ in range(3000)]
    terms = admit(written(guarded([("h", 2, 16, values * 2)], epsilon="1", low=-200, high=1000)))
    work, truth = m.work_of(terms), plainly([("h", 2, 16, values)], dict.fromkeys(range(3000), 1))
    assert [work.noises(total)[0].sensitivity for total in work.totals] == [1, 1200, 10**6]
    exact, misses = [sum(x**power for x in values) for power in range(3)], dict.fromkeys(PLAIN, 0)
    for _ in range(500):
        noisy = [
            x + round(3 * size * math.log(draw.random() / draw.random()))
            for x, size in zip(exact, (1, 1200, 10**6), strict=True)
        ]
        for name, (low, high) in zip(PLAIN, answer(work, noisy, 3100).intervals[0], strict=True):
            misses[name] += not low <= truth[name] <= high
            assert high - low < 0.2 * truth[name]
    assert 10 < misses["sum"] <= max(misses.values()) < 40
    assert "Its noise is for epsilon 1" in " ".join(str(explain(terms)).split())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (guarded(TEN, statistics=["weighted_sum"]), "once or not at all"),
        (guarded(TEN) | {"scheme": "paillier"}, "guard"),
        (agreement(TEN, scheme="ot"), "guard"),
        (guarded(TEN, epsilon="0"), "epsilon"),
        (guarded([("h", 0, 16, range(10**7))] * 3), "20,000,000"),
    ],
)
def test_refusals(data, words):
    with pytest.raises(StudyError, match=words):
        admit(written(data))
