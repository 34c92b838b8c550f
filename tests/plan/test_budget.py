"""Sensitivities and intervals, with no protocol."""

import itertools
import math
import random
import statistics
from fractions import Fraction

import numpy as np
import pytest

from cipherpool_core.errors import StudyError
from cipherpool_core.explain.study import explain
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.decode.intervals import half_width
from cipherpool_core.plan.encode.vectors import encode
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.protocols.unlynx.obfuscation import digits
from cipherpool_core.registry import admit
from cipherpool_core.study import Study
from oracle import cases
from plan.pooling import batches
from support import study
from support.noise import laplace_sum

TABLES = {
    "t": {"columns": {"g": {"type": "category", "values": ["a", "b"]}, "x": {"type": "integer", "min": -5, "max": 20}}}
}


def noisy(query, epsilon=1, **changes):
    return study(**{"query": query, "tables": TABLES, "privacy": {"epsilon": epsilon}, **changes})


@pytest.mark.lengthy
def test_replacing_a_row_never_moves_the_totals_by_more_than_the_budget_allows():
    draw, losses = random.Random(0), []
    for case in cases(11, 250):
        (party, rows), data = next(iter(case.rows.items())), Study.from_data(case.study | {"privacy": {"epsilon": 1}})
        try:
            plan = compile_plan(data)
        except StudyError:
            continue
        if not rows or len(plan.circuit) > 5000:
            continue
        budget, every = plan.budget, [row for own in case.rows.values() for row in own]
        before = encode(plan, party, batches(data, rows))
        for _ in range(3):
            other = {name: draw.choice([*every, {name: None}])[name] for name in rows[0]}
            after = encode(plan, party, batches(data, [other, *rows[1:]]))
            moved = [
                (abs(a - b), moves, scale)
                for a, b, moves, scale in zip(
                    before, after, itertools.cycle(budget.sensitivities), itertools.cycle(budget.scales)
                )
            ]
            assert all(change <= moves for change, moves, _ in moved if moves is not None), data.query
            losses.append(sum(change / scale for change, _, scale in moved if scale))
    assert max(losses) == 1  # Never more than epsilon, and not needlessly less.
    assert sum(map(bool, losses)) > 20


def test_the_budget_goes_only_to_what_the_answer_needs():
    def sensitivities(query):
        return admit(Study.from_data(noisy(query))).plan.budget.sensitivities

    assert sensitivities("SELECT SUM(x) FROM t") == (None, None, 25)
    assert sensitivities("SELECT COUNT(*), AVG(x) FROM t") == (0, 1, 25)
    assert sensitivities("SELECT COUNT(*) FROM t WHERE x > 0") == (1,)
    assert sensitivities("SELECT g, SUM(x) FROM t GROUP BY g") == (2, None, 40)


@pytest.mark.parametrize(("sensitivity", "epsilon"), [(1, "1"), (2, "0.1"), (2, "2"), (40, "0.33"), (701, "0.5")])
def test_the_lists_of_unlynx_give_their_epsilon_and_delta(sensitivity, epsilon):
    """Exactly, by convolving the coins. Two groups' totals may move, so each gets at most half of delta."""
    epsilon, own = Fraction(epsilon), digits(sensitivity, Fraction(epsilon), Fraction(1, 10**5))
    chances = np.zeros(sum(abs(coin.value) for coin in own.coins) + 2 * sensitivity + 1)
    chances[len(chances) // 2] = 1
    for value, ones, zeros in own.coins:
        chances = (zeros * chances + ones * np.roll(chances, value)) / (ones + zeros)
    for shift in {1, sensitivity // 2, sensitivity} - {0}:
        allowed = math.exp(epsilon * (Fraction(4, 5) * shift / sensitivity + Fraction(1, 10)))
        assert np.maximum(chances - allowed * np.roll(chances, shift), 0).sum() <= own.delta / 2 <= 0.5e-5
    noise, offsets = (
        Noise(None, (own.scale,), 1, math.exp(epsilon / 5)),
        np.abs(np.arange(len(chances)) - len(chances) // 2),
    )
    stated = np.exp(-offsets / float(own.scale))
    assert np.abs(chances - stated / stated.sum()).sum() < 0.1 * epsilon
    assert 0.95 <= chances[offsets <= half_width(noise, 0)].sum() < 0.99
    assert own.scale <= 2.1 * sensitivity / epsilon
    assert sum(coin.ones + coin.zeros for coin in own.coins) < 20_000


@pytest.mark.parametrize("protocol", ["prefhe", "unlynx"])
def test_intervals_of_derived_numbers_cover_the_truth(protocol):
    """With noise from NumPy, at the stated scales."""
    draw = np.random.default_rng(3)
    values = draw.integers(-5, 21, 4000).tolist()
    query = "SELECT AVG(x), STDDEV(x), MEDIAN(x), ROUND(100 * SUM(x) / COUNT(*), 1), -ABS(SUM(x) - 7) FROM t"
    terms = admit(Study.from_data(noisy(query, 4, protocol=protocol)))
    truth = [statistics.mean(values), statistics.stdev(values), statistics.median(values)]
    truth += [round(100 * truth[0], 1), -abs(sum(values) - 7)]
    exact = encode(terms.plan, "north", batches(terms.study, [{"x": x} for x in values], 5000))
    chances = [-math.expm1(-1 / scale) if scale else 1 for scale in terms.noise.scales]
    covered, widths = [], []
    for _ in range(200):
        noise = sum(draw.geometric(chances) - draw.geometric(chances) for _ in range(terms.noise.draws))
        (intervals,) = terms.decode((noise + exact).tolist()).intervals
        covered.append([low <= x <= high for x, (low, high) in zip(truth, intervals, strict=True)])
        widths.append([(high - low) / abs(x) for x, (low, high) in zip(truth, intervals, strict=True)])
    assert np.mean(covered, axis=0).min() >= 0.92
    assert (np.max(widths, axis=0) < [0.05, 0.1, 1, 0.05, 0.05]).all()


def test_noise_that_swamps_the_data_gives_wide_intervals_and_no_error():
    terms = admit(
        Study.from_data(
            noisy("SELECT AVG(x), STDDEV(x), MEDIAN(x), CORR(x, x + 1), MODE(g), STDDEV(x * x) FROM t", 0.01)
        )
    )
    draw = random.Random(1)
    for _ in range(50):
        answer = terms.decode([round(draw.uniform(-1, 1) * scale) for scale in terms.noise.scales])
        assert answer.intervals[0][0] == (-math.inf, math.inf)


def test_a_group_is_shown_by_its_noisy_count_alone():
    terms = admit(Study.from_data(noisy("SELECT g, SUM(x) FROM t GROUP BY g")))
    at_least = np.cumsum(laplace_sum(2 / 0.5, 2)[::-1])[::-1][400:]
    least = int(np.argmax(3 * at_least <= 0.05))
    assert f"noisy count is {least} or more" in str(explain(terms))
    assert terms.decode([least, 0, -30, least - 1, 0, 900, -3, 0, 5]).rows == (("a", -30),)


def test_explain_gives_the_expected_error_and_delta():
    def explained(**changes):
        return " ".join(str(explain(admit(Study.from_data(noisy("SELECT SUM(x) FROM t", 0.5) | changes)))).split())

    assert "the sum of x, with noise of standard deviation 100, within 206 either way" in explained()  # 2 * 25 / 0.5
    assert "whether" not in explained()
    assert "whether" not in explained(query="SELECT g, SUM(x) FROM t GROUP BY g")
    assert "delta" not in explained(protocol="prio")
    assert "epsilon 0.5 and delta" in explained(protocol="unlynx")


KEYED = {name: {"from": [name], "columns": {"id": {"type": "key"}}} for name in ("north", "south")}
OPERATORS = {"keyserver": {"operator": "north"}, "evaluator": {"operator": "south"}}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        *(
            (noisy(f"SELECT {x} FROM t"), "one row can decide")
            for x in ("MAX(x)", "BOOL_OR(x = 1)", "COUNT(DISTINCT g)", "ARG_MIN(g, x)")
        ),
        (noisy("SELECT COUNT(x) FROM t", protocol="unlynx", verifiers="trusted"), "subtract the encrypted noise"),
        (noisy("SELECT LEAST_SQUARES(x, x) FROM t"), "standard errors"),
        (
            noisy(
                "SELECT COUNT(*) FROM north JOIN south USING (id)", tables=KEYED, parties=list(KEYED), protocol="prefhe"
            ),
            "cannot answer a join under epsilon",
        ),
        (noisy("SELECT COUNT(*) FROM t", privacy={"epsilon": 1, "min_group": 5}), "exact count"),
        (noisy("SELECT COUNT(*) FROM t", protocol="unlynx", records=True), "nobody declared"),
        (noisy("SELECT COUNT(*) FROM t", protocol="outsourced", parties=["north"]), "does not apply"),
        (noisy("SELECT COUNT(*) FROM t", servers=OPERATORS), "could remove it"),
        (
            noisy(
                "SELECT COUNT(*) FROM t",
                protocol="prio",
                servers={f"a{n}": x for n, x in enumerate(OPERATORS.values())},
            ),
            "could remove it",
        ),
        (noisy("SELECT SUM(x * x * x * x * x * x * x) FROM t", protocol="unlynx"), "limbs"),
        (noisy("SELECT x, g, AVG(x) FROM t GROUP BY x, g", 0.1, protocol="unlynx"), "values of noise"),
        (noisy("SELECT COUNT(*) FROM t", privacy={"delta": 0.001}), "only with epsilon"),
        *((noisy("SELECT COUNT(*) FROM t", x), "must be a number") for x in (0, -1, "nan", "inf", "much", [1], 1e9)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, words):
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(data))
