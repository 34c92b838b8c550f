import numpy as np
import pytest

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.errors import StudyError, VerificationError
from cipherpool_core.explain.study import explain
from cipherpool_core.protocols.prefhe import messages as kinds
from cipherpool_core.protocols.prefhe.messages import SecretKeys, layout_of
from cipherpool_core.registry import admit
from cipherpool_core.runtime.lifecycles.single import CLOSE
from cipherpool_core.study import Study
from support import under_prefhe
from support.play import Play

RELEASES = pytest.mark.parametrize("release", ["masked", "reencrypt"])
SUM = "SELECT SUM(x) FROM t"  # Its slots: whether there is a row, whether there is an x, and the sum.
VECTORS = {"north": [1, 1, 700], "south": [1, 1, -40], "west": [1, 0, 0]}


def summing(**changes):
    return Play(under_prefhe(query=SUM, recipients=["north"], **changes))


def flipped(blob, at):
    return blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :]


@RELEASES
@pytest.mark.parametrize("end", ["low", "high"])
def test_totals_at_their_bounds_are_exact(release, end):
    wide = {"type": "integer", "min": 1 - 2**63, "max": 2**63 - 1}
    tables = {"t": {"max_rows": 10**12, "columns": {"x": wide}}}
    play = Play(
        under_prefhe(tables=tables, query="SELECT COUNT(*), AVG(x) FROM t", release=release, recipients=["west"])
    )
    vector = [getattr(slot.bounds, end) for slot in play.scope.plan.circuit.group_slots]
    assert abs(vector[-1]) == 10**12 * (2**63 - 1)
    assert play.pool(dict.fromkeys(VECTORS, vector)) == [3 * entry for entry in vector]


def test_a_vector_longer_than_one_ciphertext():
    tables = {"t": {"max_rows": 99, "columns": {"x": {"type": "integer", "min": 1, "max": 20_000}}}}
    play = Play(under_prefhe(tables=tables, query="SELECT x, COUNT(*) FROM t GROUP BY x"))
    vectors = np.random.default_rng(1).integers(0, 100, (3, len(play.scope.plan.circuit)))
    assert len(layout_of(play.scope).pages) == 2
    assert play.pool(dict(zip(VECTORS, vectors.tolist(), strict=True))) == vectors.sum(axis=0).tolist()


def test_a_recipient_decrypts_no_count_behind_a_zero_test_and_no_spare_slot():
    seen = []
    for _ in range(2):
        play = summing(release="reencrypt")
        play.rewrite(kinds.CONTRIBUTION, lambda body, play=play: _with_junk_in_spare_slots(play, body))
        assert play.pool(VECTORS) == [1, 1, 660]
        seen.append(_decrypt(play, "north", "make_recipient_key", play.read(kinds.RESULT, "north").pages[0]))
    assert (seen[0][CHECKS : CHECKS + 2] != seen[1][CHECKS : CHECKS + 2]).all()
    assert len(set(seen[0][CHECKS + 3 :].tolist())) > bfv.RING - 20


def _decrypt(play, holder, step, blob):
    layout = layout_of(play.scope)
    key, context = SecretKeys.unpack(play.kept[holder][step][0]).load(layout)[0], layout.contexts[0]
    return context.decrypt(key, context.load_ciphertext(blob, key, shrunk=True))


def _with_junk_in_spare_slots(play, body):
    layout = layout_of(play.scope)
    context, key = layout.contexts[0], play.read(kinds.COMMON_KEY).load(layout)[0]
    junk = context.encrypt(key, np.array([0] * (CHECKS + 3) + [9] * 100))
    return body.model_copy(update={"pages": [bfv.dump(context.add(context.load_ciphertext(body.pages[0], key), junk))]})


def test_the_key_server_decrypts_only_noise():
    play = summing()
    assert play.pool(VECTORS) == [1, 1, 660]
    slots = _decrypt(play, "keyserver", "make_common_key", play.read(kinds.MASKED_RESULT, "keyserver").pages[0])
    assert 660 not in slots[: CHECKS + 3]
    assert len(set(slots.tolist())) > bfv.RING - 10


@RELEASES
def test_a_released_ciphertext_is_shrunk_to_one_tower(release):
    play = summing(release=release)
    play.pool(VECTORS)
    sizes = [m.envelope.size for m in play.log if m.envelope.kind in (kinds.MASKED_RESULT.name, kinds.RESULT.name)]
    assert 0 < max(sizes) < len(layout_of(play.scope).pages) * (2 * 16384 * 8 + 8192)


@RELEASES
def test_whoever_decrypts_sees_flooded_noise(release, unshrunk):
    play = summing(release=release)
    play.pool(VECTORS)
    kind, holder, step = {
        "masked": (kinds.MASKED_RESULT, "keyserver", "make_common_key"),
        "reencrypt": (kinds.RESULT, "north", "make_recipient_key"),
    }[release]
    layout = layout_of(play.scope)
    key, context = SecretKeys.unpack(play.kept[holder][step][0]).load(layout)[0], layout.contexts[0]
    ciphertext = context.load_ciphertext(play.read(kind, holder).pages[0], key)
    slots = context.decrypt(key, ciphertext)
    for _ in range(40):  # Unflooded, it would bear over a hundred doublings.
        ciphertext, slots = context.add(ciphertext, ciphertext), 2 * slots % context.prime
    assert (context.decrypt(key, ciphertext) != slots).any()


@pytest.mark.parametrize(
    ("release", "kind"),
    [("masked", kinds.CONTRIBUTION), ("masked", kinds.MASKED_RESULT), ("reencrypt", kinds.RESULT)],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_ciphertext_damaged_before_signing_gives_an_error_and_no_number(release, kind):
    play = summing(release=release)
    play.rewrite(kind, lambda body: body.model_copy(update={"pages": [flipped(body.pages[0], 100_003)]}))
    with pytest.raises(VerificationError, match="fails its check"):
        play.pool(VECTORS)


def test_a_ciphertext_altered_in_transit_is_refused():
    play = summing()
    play.meddle = lambda name, parcel: (
        (parcel[0], flipped(parcel[1], 999)) if name == "west" and parcel[0].to else parcel
    )
    with pytest.raises(VerificationError, match="contribution from west was altered"):
        play.pool(VECTORS)


def test_a_party_cannot_send_anothers_contribution_as_its_own():
    play = summing()
    play.approve()
    for name in ("north", "south"):
        play.contribute(name, VECTORS[name])
    stolen = play.bodies[play.log[-1].envelope.id]
    play.post(*play.forge("west", stolen, kind="contribution", part=1, to="evaluator"))
    with pytest.raises(VerificationError, match="contribution from west is unusable"):
        play.serve()


def test_a_contribution_under_another_studys_key_is_refused():
    other = summing()
    other.approve()
    other.contribute("north", VECTORS["north"])
    play = summing()
    play.rewrite(kinds.CONTRIBUTION, lambda body: other.read(kinds.CONTRIBUTION, "evaluator"))
    with pytest.raises(VerificationError, match="not under this study's key"):
        play.pool(VECTORS)


def test_the_key_server_refuses_a_result_over_other_contributions():
    play = summing()
    play.rewrite(kinds.MASKED_RESULT, lambda body: body.model_copy(update={"counted": {"north": 1}}))
    with pytest.raises(VerificationError, match="did not use the contributions"):
        play.pool(VECTORS)


def test_a_recipient_notices_a_contribution_that_was_left_out():
    play = summing()
    play.rewrite(
        kinds.MASKED_RESULT,
        lambda body: body.model_copy(update={"pages": play.read(kinds.CONTRIBUTION, "evaluator", "south").pages}),
    )
    with pytest.raises(VerificationError, match="fails its check"):
        play.pool(VECTORS)


def test_a_total_outside_the_bounds_is_refused():
    with pytest.raises(VerificationError, match="outside the study's bounds"):
        summing().pool({**VECTORS, "west": [1, 1, 10**9]})


@pytest.mark.parametrize(
    ("operators", "release", "words"),
    [
        ({"keyserver": "acme", "evaluator": "ACME"}, "masked", "operates both"),
        ({"keyserver": "acme", "auth": "acme"}, "masked", "operates both"),
        ({"evaluator": "north"}, "reencrypt", "Use release: masked"),
        ({"auth": "north"}, "reencrypt", "Use release: masked"),
    ],
)
def test_unsafe_operators_are_refused(operators, release, words):
    servers = {role: {"operator": operator} for role, operator in operators.items()}
    with pytest.raises(StudyError, match=words):
        admit(Study.from_data(under_prefhe(servers=servers, release=release)))


def explained(**changes):
    return " ".join(str(explain(admit(Study.from_data(under_prefhe(**changes))))).split())


def test_explain_names_the_risks_that_apply():
    risk, exposed = "north is a recipient and operates evaluator", "exactly the other party's own totals"
    assert risk in explained(servers={"evaluator": {"operator": "north"}})
    assert exposed in explained(parties=["north", "south"])
    assert exposed in explained(min_parties=2)
    assert "may be the only contributor" in explained(min_parties=1)
    assert "can subtract its own part" in explained()
    assert not any(words in explained(recipients=["analyst"]) for words in (risk, exposed, "subtract its own part"))


def test_explain_gives_the_real_upload_size():
    play = Play(under_prefhe(query="SELECT VARIANCE(x) FROM t"))
    play.approve()
    play.contribute("north", [0] * len(play.scope.plan.circuit))
    assert play.log[-1].envelope.size == pytest.approx(explain(play.scope).upload_bytes, rel=0.01)


def test_the_key_of_a_recipient_that_never_signed_gets_nothing_and_spoils_nothing():
    play = Play(under_prefhe(query=SUM, release="reencrypt", min_parties=2))
    play.post(*play.parcels("west", kinds.RECIPIENT_KEY(kinds.PublicKeys(lanes=[])))[0])
    play.approve("north", "south")
    for name in ("north", "south"):
        play.contribute(name, VECTORS[name])
    play.say("north", CLOSE)
    assert play.totals("south") == [1, 1, 660]
    assert list(play.read(kinds.REENCRYPTION_KEYS, "evaluator").recipients) == ["north", "south"]
