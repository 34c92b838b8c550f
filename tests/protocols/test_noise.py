"""The noise that each protocol really adds, measured at a recipient."""

import hashlib
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest

from cipherpool_core import runner
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.decode.intervals import half_width
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.model import budget
from cipherpool_core.plan.model.circuit import DROPPED, Row
from cipherpool_core.protocols.prefhe.messages import SecretKeys
from cipherpool_core.protocols.unlynx import messages as unlynx
from cipherpool_core.runtime.protocol import step_named
from support import study
from support.noise import laplace_sum
from support.play import Play


@pytest.fixture
def _seeded(monkeypatch):
    seeds = (hashlib.sha256(b"%d" % number).digest() for number in itertools.count())
    monkeypatch.setattr(budget, "secrets", SimpleNamespace(token_bytes=lambda size: next(seeds)))


def histogram(bins, **changes):
    tables = {"t": {"max_rows": 50, "columns": {"x": {"type": "integer", "min": 1, "max": bins - 1}}}}
    query = "SELECT x, COUNT(*) FROM t GROUP BY x"
    return study(**{"tables": tables, "query": query, "parties": ["north"], "privacy": {"epsilon": 0.5}, **changes})


def distance(noise, chances):
    """Kolmogorov's, times the root of the sample's size. It passes 1.95 once in a thousand."""
    seen = np.bincount(np.array(noise) + len(chances) // 2, minlength=len(chances)) / len(noise)
    return np.abs(np.cumsum(seen - chances)).max() * math.sqrt(len(noise))


@pytest.mark.usefixtures("_seeded")
@pytest.mark.parametrize(
    ("changes", "servers"),
    [({}, 2), ({"release": "masked"}, 2), ({"release": "reencrypt"}, 2), ({"protocol": "prio"}, 3)],
)
def test_every_server_adds_full_noise_and_intervals_cover_at_their_rate(changes, servers):
    play = Play(histogram(8000, **changes), servers if "protocol" in changes else None)
    truth = [0 if "protocol" in changes else at % 2 * 40 for at in range(8000)]
    totals = play.pool({"north": Rows(each=[DROPPED]) if "protocol" in changes else truth})
    noise = [total - true for total, true in zip(totals, truth, strict=True)]
    assert distance(noise, laplace_sum(2 / 0.5, servers)) < 1.95
    assert distance(noise, laplace_sum(2 / 0.5, servers - 1)) > 3
    assert 0.942 < np.mean(np.abs(noise) <= half_width(play.scope.noise, 0)) < 0.968
    answer = play.scope.decode(totals)
    assert all(
        row[1] - low == high - row[1] for row, (_, (low, high)) in zip(answer.rows, answer.intervals, strict=True)
    )
    assert not any(truth[(row[0] or 0) - 1] == 0 for row in answer.rows)


@pytest.mark.lengthy
def test_under_unlynx_each_total_gets_one_draw_from_each_of_its_lists():
    """The lists are tested exactly with the plan. Shuffles take their order from the system, so this has no seed,
    and fails by chance less than once in a million.
    """
    play = Play(histogram(40, protocol="unlynx", privacy={"epsilon": 2, "delta": 0.01}))
    noise = [total - 20 for total in play.pool({"north": [20] * 40})]
    assert distance(noise, laplace_sum(float(play.scope.noise.scales[0]), 1)) < 2.8
    assert min(noise) < 0 < max(noise)
    assert np.mean(np.abs(noise) <= half_width(play.scope.noise, 0)) > 0.7


@pytest.mark.parametrize("honest", [True, False])
def test_noise_verifies_and_an_aggregator_that_picks_it_is_named(honest):
    play = Play(histogram(2, protocol="unlynx", privacy={"epsilon": 2, "delta": 0.01}))
    zero = play.scope.parameters.group.multiples([0, 0])
    if honest:
        play.pool({"north": [1, 1]})
    else:
        play.cheat(
            "aggregator-2", unlynx.SHUFFLED, lambda x: x.model_copy(update={"lists": [zero + y[64:] for y in x.lists]})
        )
        with pytest.raises(VerificationError, match="aggregator-2 cheated"):
            play.pool({"north": [1, 1]})
    assert [finding.name for finding in play.verified().findings] == ["aggregator-2"] * (not honest)
    assert ("the shuffle of the noise" in " ".join(play.verified().checked)) == honest


@pytest.mark.parametrize("protocol", ["shares", "prefhe", "prio", "unlynx"])
def test_a_total_that_gets_no_budget_is_not_released(protocol):
    tables = {"t": {"max_rows": 9, "columns": {"x": {"type": "integer", "min": 0, "max": 1}}}}
    play = Play(
        histogram(
            2, protocol=protocol, tables=tables, query="SELECT SUM(x) FROM t", privacy={"epsilon": 2, "delta": 0.01}
        )
    )
    rows = Rows(each=[Row(0, [[], [1]])] * 9) if protocol == "prio" else [9, 9, 9]
    *counts, total = play.pool({"north": rows})
    assert counts == [0, 0]
    assert abs(total - 9) < 25


@pytest.mark.parametrize("protocol", ["shares", "prefhe", "prio"])
def test_a_release_that_is_tried_again_has_the_same_noise(protocol, monkeypatch):
    play, run, released = Play(histogram(300, protocol=protocol)), runner.run, []

    def twice(task, identity):
        if step_named(play.scope, task.step).releases and task.step != "decrypt_masked":
            first, second = (list(run(task, identity).outbox) for _ in range(2))
            released.append([_plain(play, outbox) for outbox in (first, second)])
        return run(task, identity)

    monkeypatch.setattr(runner, "run", twice)
    assert any(play.pool({"north": Rows(each=[DROPPED]) if protocol == "prio" else [0] * 300}))
    assert released
    assert all(first == second for first, second in released)


def _plain(play, outbox):
    """A server's share; or the evaluator's result, decrypted and unmasked."""
    bodies = [play.opened(parcel) for parcel in outbox]
    if play.scope.protocol.name == "prio":
        return bodies[0].elements
    if play.scope.protocol.name == "shares":
        return bodies[0].lanes
    layout = play.scope.parameters.layout
    (key,), (context,) = SecretKeys.unpack(play.kept["keyserver"]["make_common_key"][0]).load(layout), layout.contexts
    mask = np.frombuffer(bodies[0].pages[0], "<u4")
    return (
        (context.decrypt(key, context.load_ciphertext(bodies[1].pages[0], key, shrunk=True))[: len(mask)] - mask)
        % context.prime
    ).tolist()
