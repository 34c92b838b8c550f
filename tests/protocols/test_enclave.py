"""PREFHE-SGX against its operator, who has the servers' own keys, the log, and the power switch."""

import pytest

from cipherpool._internal.connection.attesting import pinning
from cipherpool._internal.home.folder import Home
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import StudyError, StudyFailedError, TrustError, VerificationError
from cipherpool_core.explain.study import explain
from cipherpool_core.protocols import custody
from cipherpool_core.protocols.prefhe import messages
from cipherpool_core.registry import admit
from cipherpool_core.runtime.extensions.custody import CLEARANCE, inputs_of
from cipherpool_core.runtime.extensions.enclave import ATTESTATION, AttestedChannel, Enclave, Evidence, Platform
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import Status
from cipherpool_core.runtime.sealing import wrap
from cipherpool_core.study import Study
from cipherpool_service.jobs.store import JobStore
from cipherpool_service.storage.database import MEMORY, Database
from cipherpool_service.storage.keyring import Keyring
from plan.pooling import prepared
from support import ROWS, expected, study
from support.dcap import MEASUREMENT, Dcap
from support.play import Play

DCAP = Dcap()
CUSTODY = {"holders": ["h1", "h2", "h3"], "threshold": 2}
ONE_OPERATOR = {role: {"operator": "north"} for role in ("auth", "keyserver", "evaluator")}


def sgx(**changes):
    return study(
        **{"protocol": "prefhe-sgx", "enclave": {"measurement": MEASUREMENT}, "servers": ONE_OPERATOR, **changes}
    )


def boot(play, **quoting):
    """A new enclave, with nothing in its memory."""
    keys = play.keyrings["keyserver"] = Keyring(MEMORY, play.keys["keyserver"])
    play.stores["keyserver"] = JobStore(Database(MEMORY), keys, play.keys["keyserver"], "keyserver")
    play.equipment["keyserver"] = Platform(lambda policy, data: DCAP.quote(data, **quoting))


def begin(quoting=None, **changes):
    play = Play(sgx(**changes))
    play.equipment = dict.fromkeys(play.keys, DCAP.verify)
    boot(play, **quoting or {})
    return play


def contribute(play, *parties):
    for party in parties or ROWS:
        rows = [{"g": g, "x": x} for g, x in ROWS[party]]
        play.contribute(party, prepared(play.scope.study, play.scope.plan, party, rows))


def answer(play):
    return tuple(map(tuple, play.scope.decode(play.totals()).rows))


def rewind(play, kind):
    """The host shows the log as it was before the first message of a kind."""
    log, play.log, play.progress = play.log, [], Progress()
    for message in log[: [m.envelope.kind for m in log].index(kind.name)]:
        play.post(message.envelope, play.bodies[message.envelope.id])


def clear(play, *holders):
    for holder in holders:
        play.post(*play.parcels(f"{holder}-operator", CLEARANCE(inputs_of(play.progress)))[0])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"privacy": {"min_group": 1, "reveal": "totals"}, "recipients": ["west"]},
        {"servers": {role: {"operator": "cloud"} for role in ONE_OPERATOR}},
        {"servers": {}, "release": "reencrypt"},
    ],
)
def test_one_operator_runs_every_server(changes):
    play = begin(**changes)
    play.approve()
    contribute(play)
    assert answer(play) == expected(ROWS)
    senders = {message.envelope.sender for message in play.log}
    assert ("evaluator" in senders) == ("servers" in changes)


def test_the_operators_keys_open_no_contribution():
    play = begin()
    play.approve()
    contribute(play, "south")
    envelope = play.log[-1].envelope
    assert (envelope.kind, envelope.to) == ("contribution", "keyserver")
    for name in ONE_OPERATOR:
        with pytest.raises(VerificationError, match="not sealed to this identity"):
            play.keys[name].unseal(play.bodies[envelope.id], envelope.seal_context)


@pytest.mark.parametrize("cheat", ["own keys", "another study", "another program", "debug", "no quote", "own BFV key"])
def test_a_party_encrypts_to_nothing_but_the_attested_keys(cheat):
    play = begin({"another program": {"measurement": "11" * 32}, "debug": {"debug": True}}.get(cheat))
    host = Identity()
    if cheat == "another study":
        (other := begin()).approve()
        play.rewrite(ATTESTATION, lambda evidence: other.read(ATTESTATION))
    elif cheat == "own keys":
        play.rewrite(ATTESTATION, lambda evidence: Evidence(card=host.card("keyserver"), quote=evidence.quote))
    elif cheat == "no quote":
        play.rewrite(ATTESTATION, lambda evidence: Evidence(card=evidence.card))
    elif cheat == "own BFV key":
        forge(play, messages.COMMON_KEY, messages.make_keys(messages.layout_of(play.scope))[0])
    play.approve()
    with pytest.raises(VerificationError, match=r"attestation fails|not come from the attested enclave"):
        contribute(play, "south")
    assert play.progress.counted == {}


def forge(play, kind, body):
    """The operator sends its own message in the enclave's place, with inner keys of its own."""
    enclave, host = having(play.scope, Enclave), Platform(None)

    def meddle(name, parcel):
        if parcel[0].kind != kind.name:
            return parcel
        draft, channel = (
            kind(body, parcel[0].to or None),
            AttestedChannel(play.scope, enclave, host.inner(play.scope.id).card(name), host),
        )
        return wrap(play.scope, play.keys[name], play.progress, draft, channel=channel)[0]

    play.meddle = meddle


@pytest.mark.parametrize("kind", [messages.MASKED_TOTALS, messages.MASK, messages.MASKED_RESULT])
def test_a_forged_result_is_refused(kind):
    play = begin()
    forge(play, kind, kind.body(pages=[], counted={}))
    play.approve()
    contribute(play)
    with pytest.raises(VerificationError, match=r"not come from the attested enclave|not sealed to this identity"):
        answer(play)


def test_no_check_and_no_enclave_both_fail_closed():
    play = begin()
    play.approve()
    play.equipment["south"] = {}
    with pytest.raises(TrustError, match="no way to check"):
        contribute(play, "south")
    with pytest.raises(StudyFailedError, match="can give no attestation"):
        Play(sgx()).approve()


@pytest.mark.parametrize("hidden", [messages.MASK, messages.COMMON_KEY])
def test_a_restarted_enclave_releases_nothing_whatever_log_it_is_shown(hidden):
    play = begin()
    play.approve()
    contribute(play)
    assert answer(play) == expected(ROWS)
    contributions = [m.envelope for m in play.log if m.envelope.kind == "contribution"]
    rewind(play, hidden)
    boot(play)
    if hidden is messages.COMMON_KEY:
        play.serve()
        for envelope in contributions:
            play.post(envelope, play.bodies[envelope.id])
    with pytest.raises((StudyFailedError, VerificationError), match=r"has restarted|not sealed to this identity"):
        play.serve()
    assert "masked-totals" not in [m.envelope.kind for m in play.log]


def test_a_party_contributes_to_one_enclave_only(tmp_path):
    play = begin()
    play.equipment["south"] = pinning(DCAP.verify, Home(tmp_path), play.keys["south"], play.scope.id, False)
    play.approve()
    contribute(play, "south", "south")
    rewind(play, messages.COMMON_KEY)
    boot(play)
    play.serve()
    with pytest.raises(VerificationError, match="another enclave"):
        contribute(play, "south")


def test_under_custody_a_study_outlives_its_enclave_and_is_released_once():
    play = begin(custody=CUSTODY)
    play.approve()
    contribute(play, "north")
    boot(play)
    play.serve()
    contribute(play, "south", "west")
    clear(play, "h1")
    boot(play)
    play.serve()
    clear(play, "h2")
    assert answer(play) == expected(ROWS)
    rewind(play, custody.KEY_REQUEST)
    clear(play, "h3")
    boot(play)
    for holder in CUSTODY["holders"]:  # Even holders whose databases are rolled back too.
        play.stores[holder] = JobStore(Database(MEMORY), play.keyrings[holder], play.keys[holder], holder)
    for holder in ("h1", "h2"):
        with pytest.raises(StudyFailedError, match="finished with the study before"):
            play.work(holder)
    play.order = lambda names: ["keyserver"]
    play.serve()
    assert play.progress.status is Status.EVALUATING


def test_a_holder_gives_its_share_to_an_attested_key_only():
    play = begin(custody=CUSTODY)
    play.approve()
    contribute(play)
    play.rewrite(custody.KEY_REQUEST, lambda evidence: Evidence(card=Identity().card("x"), quote=evidence.quote))
    clear(play, "h1", "h2")
    with pytest.raises(VerificationError, match="for other keys"):
        play.serve()
    assert "returned-share" not in [m.envelope.kind for m in play.log]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"enclave": {}}, "enclave.measurement: is required"),
        ({"enclave": {"measurement": "abc"}}, "enclave.measurement"),
        ({"enclave": {"measurement": MEASUREMENT, "tcb": ["Revoked"]}}, "enclave.tcb"),
        ({"enclave": {"measurement": MEASUREMENT, "simulated": True}}, "no attestation"),
        ({"release": "reencrypt"}, "inside the enclave"),
        ({"release": "reencrypt", "evaluate": "evaluator"}, "could open its re-encryption key"),
        ({"evaluate": "evaluator", "privacy": {"min_group": 2, "reveal": "totals"}}, "below min_group"),
        ({"evaluate": "evaluator", "privacy": {"epsilon": 1}}, "could remove it"),
        ({"min_parties": 2}, "an enclave for each set of parties"),
        ({"custody": CUSTODY, "servers": ONE_OPERATOR | {"h1": {"operator": "north"}}}, "also runs h1"),
        (
            {
                "custody": CUSTODY,
                "parties": ["north", "south"],
                "tables": {
                    x: {"from": [x], "max_rows": 5, "columns": {"id": {"type": "key"}}} for x in ("north", "south")
                },
                "query": "SELECT COUNT(*) FROM north JOIN south USING (id)",
            },
            "match the text keys afresh",
        ),
        ({"min_parties": 2, "deadline": "2099-01-01"}, "operator's clock"),
    ],
)
def test_what_an_enclave_cannot_protect_is_refused(changes, words):
    with pytest.raises(StudyError, match=words):
        Play(sgx(**changes))


def test_explain_says_where_the_work_is_done():
    def said(**changes):
        return " ".join(str(explain(admit(Study.from_data(sgx(**changes))))).split())

    assert "Both run inside an SGX enclave" in said()
    assert MEASUREMENT in said()
    assert "could learn another party's input" in said(evaluate="evaluator")
    assert "THE ENCLAVE IS SIMULATED" in said(enclave={"simulated": True})
