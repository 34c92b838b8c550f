"""The chart on a real cluster. Each test builds on those before it."""

import json
import re

import pytest

from support import ROWS, expected, study, wait_for

PARTIES = ["north", "south"]
ANSWER = expected({party: ROWS[party] for party in PARTIES})
PODS = ["auth", "keyserver", "evaluator", "aggregator-1", "aggregator-2", "redis", "postgres"]


def propose(release, *options):
    study_id = release.cli("north", "study", "propose", "study.yaml", *options)
    for party in PARTIES:
        release.cli(party, "study", "approve", study_id)
    return study_id


def contribute(release, party, study_id):
    release.cli(party, "study", "contribute", study_id, "--data", f"{party}.csv")


def finish(release, study_id):
    contribute(release, "south", study_id)
    return tuple(map(tuple, json.loads(release.cli("north", "study", "result", study_id, "--format", "json"))["rows"]))


def ready(release, component):
    def is_ready(pod):
        return any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"].get("conditions", []))

    return [pod["metadata"]["uid"] for pod in release.pods(component) if is_ready(pod)]


def test_an_install_works_and_passes_its_own_test(consortium):
    assert "can decrypt every party's input" in consortium.apply()
    answered = re.findall(r"(\w+) gave the right answer", consortium.test())
    assert answered == ["shares", "prefhe", "prio", "unlynx", "outsourced"]


def test_the_notes_lead_to_a_first_study_with_the_image_as_the_client(consortium):
    files = {
        f"{party}.csv": "g,x\n" + "".join(f"{g},{'' if x is None else x}\n" for g, x in ROWS[party])
        for party in PARTIES
    }
    consortium.start_client(
        {**files, "study.yaml": json.dumps(study(parties=PARTIES)), "ca.pem": consortium.export("auth.pem")}
    )
    invite = consortium.admin_invite()
    host, known = f"cipherpool-auth.{consortium.namespace}.svc", {}
    for name, url in {
        "admin": f"https://{host}:8470",
        "north": f"https://{host}:8470",
        "south": f"grpcs://{host}:8471",
    }.items():
        known[name] = consortium.cli(name, "identity", "new")
        consortium.cli(
            name,
            "login",
            url,
            "--ca",
            "ca.pem",
            "--invite",
            invite if name == "admin" else consortium.cli("admin", "invite", name),
        )
    known |= {name: consortium.export(f"{name}.fingerprint") for name in PODS[1:5]}
    trust = (
        f"import cipherpool; [cipherpool.Home('/identity/' + p).trust(*k) for p in {PARTIES} for k in {known}.items()]"
    )
    consortium.python(trust)

    notes = consortium.helm("get", "notes", "cipherpool")
    first_study = notes[notes.index("printf") : notes.index("Another organisation's")].replace("gateway-admin", "north")
    shown = consortium.kubectl(
        "exec", "client", "--", "sh", "-ec", f"cd /tmp; export CIPHERPOOL_HOME=/identity/north\n{first_study}"
    )
    assert "53.66666" in shown  # The mean of 41, 57 and 63.


def test_each_pod_can_be_deleted_during_a_study(consortium):
    studies = [propose(consortium, "--protocol", protocol) for protocol in ("shares", "prio")]
    for component in PODS:
        contribute(consortium, "north", studies[component.startswith(("aggregator", "redis"))])
        (before,) = ready(consortium, component)
        consortium.kubectl("delete", "pod", "-l", f"app.kubernetes.io/component={component}", "--grace-period=1")
        wait_for(lambda: set(ready(consortium, component)) - {before}, 300)  # noqa: B023
    wait_for(lambda: all(ready(consortium, component) for component in PODS), 300)
    assert [finish(consortium, study_id) for study_id in studies] == [ANSWER, ANSWER]


def test_an_upgrade_scales_the_evaluator_and_keeps_identities_and_open_studies(consortium):
    def keys():
        secrets = consortium.get("secrets", "-l", "app.kubernetes.io/name=cipherpool")["items"]
        return {secret["metadata"]["name"]: secret["data"] for secret in secrets}

    study_id, before = propose(consortium), keys()
    contribute(consortium, "north", study_id)
    old = {uid for component in PODS[:5] for uid in ready(consortium, component)}
    consortium.apply("--set=servers.evaluator.replicas=2", "--set=defaults.podAnnotations.revision=two")
    wait_for(lambda: not old & {uid for component in PODS[:5] for uid in ready(consortium, component)}, 300)
    wait_for(lambda: len(ready(consortium, "evaluator")) == 2, 300)
    assert len(before) == 16
    assert keys() == before
    assert finish(consortium, study_id) == ANSWER


def test_two_releases_cooperate_as_two_organisations(consortium, notary, tmp_path):
    (tmp_path / "auth.json").write_text(consortium.export("auth.json"))
    served = {
        "north": consortium.cli("north", "identity", "show"),
        "evaluator": consortium.export("evaluator.fingerprint"),
    }
    notes = notary.apply(
        f"--values={notary.chart}/examples/keyserver-only.yaml",
        f"--set=gateway.url=grpcs://cipherpool-auth-peer.{consortium.namespace}.svc:8472",
        f"--set-file=defaults.peers.auth={tmp_path}/auth.json",
        f"--set-json=servers.keyserver.allow={json.dumps(served)}",
    )
    assert "WARNING" not in notes
    (tmp_path / "keyserver.json").write_text(notary.export("keyserver.json"))
    consortium.apply(
        "--set=servers.keyserver.enabled=false", f"--set-file=servers.auth.peers.keyserver={tmp_path}/keyserver.json"
    )
    consortium.cli("admin", "revoke", "keyserver")  # Which frees the name.
    assert "keyserver reaches its gateway" in notary.test()
    for party in PARTIES:
        consortium.cli(party, "trust", "add", "keyserver", notary.export("keyserver.fingerprint"), "--replace")
    study_id = propose(consortium, "--set", "recipients=[north]", "--set", "servers.keyserver.operator=notary")
    contribute(consortium, "north", study_id)
    assert finish(consortium, study_id) == ANSWER
    assert study_id in notary.kubectl("logs", "deploy/cipherpool-keyserver")


def test_an_agent_runs_from_a_backup_and_keeps_its_ledger_when_its_pod_is_deleted(consortium, notary, tmp_path):
    """The agent is south's, in the other organisation's namespace. Its rows are in a Secret, for want of a database."""
    backup = consortium.python("""
import base64, cipherpool, pathlib
cipherpool.back_up(cipherpool.Home("/identity/south"), "/tmp/backup", "a long passphrase")
print(base64.b64encode(pathlib.Path("/tmp/backup").read_bytes()).decode())
""")
    notary.create("Secret", "agent", data={"backup": backup}, stringData={"passphrase": "a long passphrase"})
    notary.create("Secret", "rows", stringData={"t.csv": "g,x\na,900\nb,-40\n"})
    columns = {name: own | {"use": ["aggregate"]} for name, own in study()["tables"]["t"]["columns"].items()}
    rules = {"proposers": "north", "recipients": "north", "servers": ["keyserver", "evaluator"], "epsilon_budget": 1.5}
    dataset = {"data": "/etc/cipherpool/extra/t.csv", "columns": columns, "publish": True, **rules}
    (tmp_path / "policy").write_text(json.dumps({"datasets": {"t": dataset}}))
    agent = {"secret": "agent", "extraSecret": "rows", "resources": {"requests": {"cpu": "10m"}}}
    notary.apply(f"--set-json=agents.south={json.dumps(agent)}", f"--set-file=agents.south.policy={tmp_path}/policy")
    question = ("north", "query", "SELECT COUNT(*) AS n FROM t", "--format=json")
    assert json.loads(consortium.cli(*question))["rows"][0][0] == 2  # The number of rows is public, and has no noise.
    notary.kubectl("delete", "pod", "cipherpool-agent-south-0")
    with pytest.raises(AssertionError, match=r"epsilon_budget: the study takes 1, and t has 0\.5 left"):
        consortium.cli(*question)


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
