"""One release of every role, which release 0.1.0's chart installs. Each test builds on those before it."""

import json
import os
import re

import pytest

from support import ROWS, under_prefhe, wait_for
from support.cluster import ANSWER, FILES, PARTIES, contribute, enrol, finish, propose, ready, replace_pods

PODS = ["auth", "keyserver", "evaluator", "aggregator-1", "aggregator-2", "redis", "postgres"]
RELEASED_CHART, RELEASED_IMAGE = os.environ.get("RELEASED_CHART"), os.environ.get("RELEASED_IMAGE")
OURS = ("-l", "app.kubernetes.io/name=cipherpool")


@pytest.fixture(scope="module", autouse=True)
def opened(consortium):
    """The id of a study to which north has contributed. Without RELEASED_CHART, all this is today's."""
    former = {"former": RELEASED_IMAGE} if RELEASED_CHART else {}
    consortium.apply(f"--set=image={RELEASED_IMAGE}", chart=RELEASED_CHART) if former else consortium.apply()
    consortium.start_client({**FILES, "ca.pem": consortium.export("auth.pem")}, **former)
    enrol(consortium, {name: consortium.export(f"{name}.fingerprint") for name in PODS[1:5]}, *former)
    terms = {key: value for key, value in under_prefhe(parties=PARTIES).items() if key != "privacy" or not former}
    program = f"""
from cipherpool import Client
north, south = Client("/identity/north"), Client("/identity/south")
print(study_id := north.propose({terms}))
north.approve(study_id), south.approve(study_id)
north.contribute(study_id, {[{"g": g, "x": x} for g, x in ROWS["north"]]})
"""
    return consortium.python(program, *former)


def test_an_upgrade_scales_the_evaluator_and_keeps_identities_and_open_studies(consortium, opened):
    def keys():
        return {x["metadata"]["name"]: x["data"] for x in consortium.get("secrets", *OURS)["items"]}

    before, old = keys(), {uid for component in PODS[:5] for uid in ready(consortium, component)}
    notes = consortium.apply("--set=servers.evaluator.replicas=2", "--set=defaults.podAnnotations.revision=two")
    assert "can decrypt every party's input" in notes
    wait_for(lambda: not old & {uid for component in PODS[:5] for uid in ready(consortium, component)}, 300)
    wait_for(lambda: len(ready(consortium, "evaluator")) == 2, 300)
    assert len(before) == (16 if RELEASED_CHART else 18)
    assert before.items() <= keys().items()
    assert finish(consortium, opened) == ANSWER
    if not RELEASED_CHART:
        pytest.skip("RELEASED_CHART and RELEASED_IMAGE are not set, so it was today's chart that was upgraded")


def test_argo_cd_would_delete_nothing_that_holds_a_key_or_a_study(consortium):
    """Tracking by label, it prunes what has the release's instance label and is in no manifest."""
    exports = consortium.get("configmap", "cipherpool-exports")
    found = [x["metadata"] for x in (*consortium.get("secrets,pvc", *OURS)["items"], exports)]
    assert len(found) == 20
    for metadata in found:
        assert "app.kubernetes.io/instance" not in metadata["labels"], metadata["name"]
        assert metadata["annotations"]["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"


def test_the_bundled_backends_take_nothing_in_plain_text(consortium):
    assert "PLAIN_BACKENDS" not in consortium.helm("get", "manifest", "cipherpool")
    assert consortium.python("import cipherpool; print(cipherpool.Client('/identity/north').status().redis)") == "up"
    with pytest.raises(AssertionError, match=r"no pg_hba\.conf entry .* no encryption"):
        consortium.python("import psycopg; psycopg.connect('host=cipherpool-postgres user=x sslmode=disable')")
    with pytest.raises(AssertionError, match=r"redis\.exceptions\.ConnectionError"):
        consortium.python("import redis; redis.Redis('cipherpool-redis', retry=None).ping()")


def test_it_passes_its_own_test(consortium):
    answered = re.findall(r"(\w+) gave the right answer", consortium.test())
    assert answered == ["shares", "prefhe", "prio", "unlynx", "outsourced"]


def test_the_notes_lead_to_a_first_study_with_the_image_as_the_client(consortium):
    notes = consortium.helm("get", "notes", "cipherpool")
    first_study = notes[notes.index("printf") : notes.index("Another organisation's")].replace("gateway-admin", "north")
    shown = consortium.kubectl(
        "exec", "client", "--", "sh", "-ec", f"cd /tmp; export CIPHERPOOL_HOME=/identity/north\n{first_study}"
    )
    assert "53.66666" in shown  # The mean of 41, 57 and 63.


def test_each_pod_can_be_deleted_during_a_study(consortium):
    studies = [propose(consortium, "--protocol", protocol) for protocol in ("shares", "prio")]
    for wave in (["auth", "keyserver", "aggregator-1", "redis"], ["evaluator", "aggregator-2", "postgres"]):
        for study_id in studies:
            contribute(consortium, "north", study_id)
        replace_pods(consortium, *wave, grace=1)
    wait_for(lambda: all(ready(consortium, component) for component in PODS), 300)
    assert [finish(consortium, study_id) for study_id in studies] == [ANSWER, ANSWER]


def test_a_secret_is_recovered_with_two_of_its_five_holders_deleted(consortium):
    holders, url = [f"h{number}" for number in range(1, 6)], f"https://cipherpool-auth.{consortium.namespace}.svc:8470"
    cast = f"""
from cipherpool import Client, Home
homes, north = {{name: Home(f"/identity/{{name}}") for name in {holders}}}, Client("/identity/north")
"""
    custodians = consortium.python(f"""{cast}
for name, home in homes.items():
    print(home.create_identity())
    home.trust("north", north.home.fingerprint)
    Client.login("{url}", Client("/identity/admin").invite(f"{{name}}-custodian"), home, ca="ca.pem")
""").split()
    small = {"role": "share-holder", "resources": {"requests": {"cpu": "10m"}}}
    servers = {
        name: {**small, "operator": f"{name}-custodian", "custodian": key}
        for name, key in zip(holders, custodians, strict=True)
    }
    consortium.apply(*(f"--set-json=servers.{name}={json.dumps(server)}" for name, server in servers.items()))
    exports = consortium.get("configmap", "cipherpool-exports")["data"]
    consortium.python(f"""{cast}
import time
for name, key in { {name: exports[f"{name}.fingerprint"] for name in holders} }.items():
    north.home.trust(name, key)
for _ in range(300):
    if homes.keys() <= {{card.name for card in north.identities()}}:
        break
    time.sleep(1)
north.secrets.split("vault", b"open sesame", list(homes), 3, wait=180)
""")
    for name in holders[:2]:
        consortium.kubectl("delete", "deployment", f"cipherpool-{name}", "--cascade=foreground")
        assert consortium.pods(name) == []
    recovered = consortium.python(f"""{cast}
request = north.secrets.request("vault", "a drill")
for home in homes.values():
    Client(home).secrets.approve(request.id)
found = north.secrets.recover("vault")
print(found.content.decode(), *sorted(found.holders))
""")
    assert recovered == "open sesame h3 h4 h5"
