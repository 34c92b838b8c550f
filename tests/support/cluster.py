"""Two parties that work from the client's pod in a release's namespace."""

import json
import time

from support import ROWS, expected, study, wait_for

PARTIES = ["north", "south"]
ANSWER = expected({party: ROWS[party] for party in PARTIES})
FILES = {
    **{f"{p}.csv": "g,x\n" + "".join(f"{g},{'' if x is None else x}\n" for g, x in ROWS[p]) for p in PARTIES},
    "study.yaml": json.dumps(study(parties=PARTIES)),
}


def ready(release, component):
    """Returns the UIDs of the component's ready pods."""
    time.sleep(0.3)  # Callers poll, and kubectl would otherwise take a core from the pods that they wait for.

    def is_ready(pod):
        return any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"].get("conditions", []))

    return [pod["metadata"]["uid"] for pod in release.pods(component) if is_ready(pod)]


def replace_pods(release, *components, grace=-1):
    """Deletes the components' pods, and waits for new ones to be ready.

    kubectl's own wait can miss a StatefulSet's pod coming back under the same name, and then never ends:
    https://github.com/kubernetes/kubernetes/issues/135562
    """
    before = {pod["metadata"]["uid"] for component in components for pod in release.pods(component)}
    assert len(before) >= len(components)
    selector = f"app.kubernetes.io/component in ({','.join(components)})"
    release.kubectl("delete", "pod", "-l", selector, f"--grace-period={grace}", "--wait=false")
    for component in components:
        wait_for(lambda: set(ready(release, component)) - before, 300)  # noqa: B023


def enrol(release, trusted, container="client"):
    """North uses REST, and south gRPC. They confirm each other's keys and the `trusted`. Returns their fingerprints."""
    host = f"cipherpool-auth.{release.namespace}.svc"
    urls = {"admin": f"https://{host}:8470", "north": f"https://{host}:8470", "south": f"grpcs://{host}:8471"}
    program = f"""
import json
from cipherpool import Client, Home
clients, keys = {{}}, {{}}
for name, url in {urls}.items():
    keys[name] = (home := Home("/identity/" + name)).create_identity()
    invite = clients["admin"].invite(name) if clients else {release.admin_invite()!r}
    clients[name] = Client.login(url, invite, home, ca="ca.pem")
for party in {PARTIES}:
    for name, key in {{**keys, **{trusted}}}.items():
        clients[party].home.trust(name, key)
print(json.dumps(keys))
"""
    return json.loads(release.python(program, container))


def propose(release, *options, file="study.yaml"):
    study_id = release.cli("north", "study", "propose", file, *options)
    for party in PARTIES:
        release.cli(party, "study", "approve", study_id)
    return study_id


def contribute(release, party, study_id):
    release.cli(party, "study", "contribute", study_id, "--data", f"{party}.csv")


def result(release, study_id):
    return tuple(map(tuple, json.loads(release.cli("north", "study", "result", study_id, "--format", "json"))["rows"]))


def finish(release, study_id):
    contribute(release, "south", study_id)
    return result(release, study_id)
