"""The rounds of a fit, from the side of each role that might cheat in them."""

from dataclasses import replace
from decimal import Decimal
from random import Random

import numpy as np
import pytest

from cipherpool_core.errors import DataError, ForbiddenError, StateError, VerificationError
from cipherpool_core.plan.analyses.items import compile_analyses
from cipherpool_core.plan.fit import newton
from cipherpool_core.plan.fit.likelihood import Likelihood
from cipherpool_core.protocols.shares.analyses import messages as m
from cipherpool_core.protocols.shares.analyses import rounds
from cipherpool_core.runtime.lifecycles.base import CANCEL
from cipherpool_core.runtime.lifecycles.iterated import CONCLUDED
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.roles import Status
from plan.pooling import prepared
from support import written
from support.play import Play
from support.trials import LOGISTIC, PARTIES, SURVIVAL, fitted, patients, trial

TABLES = patients(11)


def begun(tables=TABLES, **changes):
    play = Play(trial({"fit": LOGISTIC}, **changes))
    return play, play.upload(tables)


def half(play, role, party, round):
    (envelope,) = (x.envelope for x in play.log if x.envelope.fields[3:] == (m.SUMS[role].name, round, role, party))
    return rounds._numbers(play.opened((envelope, play.bodies[envelope.id])).values)


def opened(play, round):
    halves = zip(*(half(play, role, "north", round) for role in m.SUMS), strict=True)
    return [(x + y + m.FIELD // 2) % m.FIELD - m.FIELD // 2 for x, y in halves][:-1]


def shifted(at):
    return lambda body: m.Sums(values=rounds._packed(x + (n == at) for n, x in enumerate(rounds._numbers(body.values))))


def test_only_the_sums_over_all_parties_are_opened_and_only_to_parties():
    play, rows = begun(recipients=["analyst"])
    play.take_round(1, rows)
    everyone = [row for own in TABLES.values() for row in own]
    assert opened(play, 1)[:3] == [175, sum(x["arm"] == "drug" for x in everyone), sum(x["age"] for x in everyone)]
    assert min(half(play, "evaluator", "north", 1) + half(play, "keyserver", "north", 1)) > 2**400
    assert {x.envelope.to for x in play.log if x.envelope.kind.endswith("-sums")} == set(PARTIES)


@pytest.mark.parametrize(("role", "at"), [("keyserver", 0), ("evaluator", 4), ("evaluator", 10)])
def test_a_server_cannot_steer_the_coefficients_by_shifting_a_sum_or_its_check(role, at):
    play, rows = begun()
    play.take_round(1, rows)
    play.rewrite(m.SUMS[role], shifted(at))
    play.take_round(2, rows)
    with pytest.raises(VerificationError, match="sums of round 2 fail their check"):
        play.take_round(3, rows)
    assert not [x for x in play.log if (x.envelope.kind, x.envelope.part) == (m.TURN.name, 3)]


def test_two_servers_cannot_replay_the_sums_of_an_earlier_round():
    play, rows = begun()
    play.take_round(1, rows)
    play.take_round(2, rows)

    def replay(name, parcel):
        if name not in m.SUMS:
            return parcel
        earlier = m.Sums(values=rounds._packed(half(play, name, "north", 2)))
        return play.parcels(name, m.SUMS[name](earlier, parcel[0].to), Unit(part=3))[0]

    play.meddle = replay
    play.take_round(3, rows)
    with pytest.raises(VerificationError, match="sums of round 3 fail their check"):
        play.take_round(4, rows)


def test_a_server_adds_up_no_round_whose_parties_were_told_different_things():
    play, rows = begun()
    play.cheat("west", m.TURN, lambda body: body.model_copy(update={"history": bytes(32)}))
    with pytest.raises(VerificationError, match="not given the same sums"):
        play.take_round(1, rows)


def test_a_share_serves_only_its_own_party_and_round():
    play, rows = begun()
    play.take_round(1, {"north": rows.pop("north")})
    play.cheat("west", m.TURN, lambda body: play.read(m.TURN, sender="north"))
    with pytest.raises(VerificationError, match="round 1 from west is unusable"):
        play.take_round(1, rows)


OLDEST = [TABLES["north"][0] | {"age": 97}, *TABLES["north"][1:]]
POISSON, COX = LOGISTIC | {"family": "poisson"}, {"type": "cox", **SURVIVAL, "predictors": ["arm", "age"]}
STEEP = [-14, 0, 6]
"""Coefficients in the basis, where age has a deviation of 1, that put nearly all weight on the oldest patient."""


def test_a_party_that_steers_the_coefficients_to_single_out_a_row_gets_nothing(monkeypatch):
    """West reports a vast loss, so that any point is an improvement, and a vast information that outweighs the rest."""
    rows = (play := Play(trial({"fit": POISSON}))).upload(TABLES | {"north": OLDEST})
    play.take_round(1, rows)
    honest, crafty = Likelihood.at, rows["west"].analysed.likelihoods[0]
    lie = [2**190, *(2**130 * x for x in (*STEEP, 1, 0, 0, 1, 0, 1))]
    monkeypatch.setattr(Likelihood, "at", lambda own, search: lie if own is crafty else honest(own, search))
    play.take_round(2, rows)
    play.take_round(3, rows)
    assert max(map(abs, opened(play, 2))) < 2**200
    assert min(map(abs, opened(play, 3))) > 2**400


@pytest.mark.parametrize("analysis", [LOGISTIC, POISSON, COX])
@pytest.mark.parametrize("reveal", ["safe", "answer"])
def test_a_party_declines_steep_slopes_by_its_own_rows_whatever_loss_the_others_report(analysis, reveal):
    analyses = compile_analyses(study := written(trial({"fit": analysis}, privacy={"reveal": reveal})))
    (own,) = prepared(study, analyses, "north", OLDEST).analysed.likelihoods
    search = newton.after(analyses.models[0], None, own.moments(), 40)
    steered = replace(search, trial=np.array(STEEP[-len(search.trial) :]), loss=Decimal(10**40))
    assert (own.at(steered) is None) == (reveal == "safe")


def test_every_round_needs_the_rows_that_were_contributed_in_any_order():
    play, rows = begun()
    play.take_round(1, rows)
    first, second, *rest = TABLES["north"]
    swapped = [first | {"age": second["age"]}, second | {"age": first["age"]}, *rest]
    with pytest.raises(DataError, match="not the rows that you contributed"):
        play.take_round(2, {"north": prepared(play.scope.study, play.scope.analyses, "north", swapped)})
    rows["north"] = prepared(play.scope.study, play.scope.analyses, "north", Random(0).sample(TABLES["north"], 60))
    for number in range(2, 10):
        if not play.progress.status.ended:
            play.take_round(number, rows)
    got, wanted = play.release().findings["fit"].answer, fitted(LOGISTIC, TABLES).answer
    assert [row[1] for row in got.rows] == pytest.approx([row[1] for row in wanted.rows], rel=1e-12)


def test_a_recipient_takes_no_fit_that_the_parties_disagree_on():
    play = Play(trial({"fit": LOGISTIC}))
    play.cheat("west", m.FITS, lambda body: m.Fits(fits=[body.fits[0].model_copy(update={"estimates": (0, 0, 0)})]))
    with pytest.raises(VerificationError, match="have not sent the same fits"):
        play.analyse(TABLES)


def test_a_server_that_flips_the_verdict_is_noticed():
    play = Play(trial({"fit": LOGISTIC}))
    play.cheat("evaluator", m.VERDICT, lambda body: m.Bits(bits=bytes([body.bits[0] ^ 128])))
    with pytest.raises(VerificationError, match="did not tell the parties and the recipients the same"):
        play.analyse(TABLES)


def test_the_rounds_are_bounded_and_are_for_the_parties_that_were_counted():
    present = {party: TABLES[party] for party in PARTIES[:2]}
    play, rows = begun(present, min_parties=2, max_rounds=9)
    for party, part, words in [
        ("north", 10, "allows 9 rounds"),
        ("north", 0, "allows 9"),
        ("west", 1, "closed without"),
    ]:
        with pytest.raises(ForbiddenError, match=words):
            play.post(*play.forge(party, kind=m.TURN.name, part=part))
    for kind in (CANCEL, CONCLUDED):
        with pytest.raises(ForbiddenError, match="closed without west"):
            play.say("west", kind)
    play.take_round(1, rows)
    assert opened(play, 1)[0] == 105
    assert "west" not in {x.envelope.to for x in play.log if x.envelope.kind.endswith(("-sums", "verdict"))}
    play.say("south", CANCEL)
    assert play.progress.status is Status.CANCELLED
    with pytest.raises(StateError):
        play.take_round(2, rows)
