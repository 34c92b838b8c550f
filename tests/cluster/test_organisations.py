"""Two operators follow the manual, each with a release of its own. Each test builds on those before it."""

import json
import os
import re
import socket
import subprocess
from contextlib import suppress

import pytest

from cipherpool import Client, Home
from cipherpool.errors import CipherpoolError
from harness.cluster import IMAGES, release
from harness.programs import NotInstalledError, find
from support import study, wait_for
from support.cluster import ANSWER, FILES, PARTIES, contribute, enrol, finish, propose, replace_pods, result
from support.company import certificates, proxy
from support.joins import TEXT, joined
from support.manual import ROOT

HOSTS = {"restHost": "pool.invalid", "grpcHost": "grpc.pool.invalid"}
JOIN = {
    "join.yaml": json.dumps(joined(key=TEXT)),
    "l.csv": "id,x\nann,2\nbob,3\ncy,5\n",
    "r.csv": "id,y\nbob,7\ncy,-1\ndi,9\n",
}


@pytest.fixture(scope="module")
def notary():
    with release() as own:
        yield own


def test_the_manuals_steps_give_a_pooled_study_and_a_join(consortium, notary, tmp_path):
    section = (ROOT / "docs/guides/deploying.md").read_text().partition("## Two organisations")[2].partition("\n## ")[0]
    first, second, third = re.findall(r"```sh\n(.*?)```", section, re.S)
    backends = {key.removeprefix("bundled."): image for key, image in IMAGES.items() if image and key != "image"}
    (tmp_path / "site.yaml").write_text(json.dumps({"image": IMAGES["image"], "bundled": backends}))
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")

    def follow(own, step, **variables):
        aimed = "".join(f'{x}() {{ command {x} -n {own.namespace} "$@"; }}\n' for x in ("helm", "kubectl"))
        variables |= {**os.environ, "PEER_HOST": f"cipherpool-auth-peer.{consortium.namespace}.svc"}
        done = subprocess.run(["sh", "-euc", aimed + step], cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "WARNING" not in done.stdout
        return re.findall(r"cp1-[\w-]+", done.stdout)[-1:]

    (evaluator,) = follow(consortium, first)
    consortium.start_client({**FILES, **JOIN, "ca.pem": consortium.export("auth.pem")})
    keys = enrol(consortium, {"evaluator": evaluator})
    (keyserver,) = follow(notary, second, EVALUATOR=evaluator, NORTH=keys["north"], SOUTH=keys["south"])
    follow(consortium, third)
    assert "keyserver reaches its gateway" in notary.test()
    assert [bool(notary.pods(name)) for name in ("auth", "evaluator", "keyserver")] == [False, False, True]
    assert consortium.pods("keyserver") == []

    for party in PARTIES:
        consortium.cli(party, "trust", "add", "keyserver", keyserver)
    contribute(consortium, "north", pooled := propose(consortium))
    assert finish(consortium, pooled) == ANSWER
    join = propose(consortium, file="join.yaml")
    for party, file in zip(PARTIES, ("l.csv", "r.csv"), strict=True):
        consortium.cli(party, "study", "contribute", join, "--data", file)
    assert result(consortium, join) == ((3 * 7 + 5 * -1,),)
    assert all(study_id in notary.kubectl("logs", "deploy/cipherpool-keyserver") for study_id in (pooled, join))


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
    replace_pods(notary, "agent-south")
    with pytest.raises(AssertionError, match=r"epsilon_budget: the study takes 1, and t has 0\.5 left"):
        consortium.cli(*question)


@pytest.fixture(scope="module")
def traefik(consortium, tmp_path_factory):
    """Its port, and the root of its certificate. It runs here, so this machine must be able to reach the pods."""
    try:
        program = find("traefik")
    except NotInstalledError:
        pytest.skip("Traefik is not installed")
    if not {"backendtlspolicies", "serverstransports"} <= set(
        re.split(r"[.\n]", consortium.kubectl("api-resources", "-oname"))
    ):
        pytest.skip("The cluster lacks the CRDs of Traefik or of the Gateway API")
    root, certificate, key = certificates(tmp_path_factory.mktemp("traefik"), *HOSTS.values())
    consortium.kubectl("create", "secret", "tls", "public", f"--cert={certificate}", f"--key={key}")
    consortium.kubectl("create", "configmap", "company", f"--from-file=ca.crt={root}")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    listener = {"name": "web", "port": port, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "public"}]}}
    api, name = {"apiVersion": "gateway.networking.k8s.io/v1"}, consortium.namespace
    consortium.create("GatewayClass", name, **api, spec={"controllerName": "traefik.io/gateway-controller"})
    consortium.create("Gateway", "public", **api, spec={"gatewayClassName": name, "listeners": [listener]})
    options = [f"--providers.kubernetes{x}.namespaces={name}" for x in ("ingress", "crd", "gateway")]
    options += [f"--entrypoints.web.address=127.0.0.1:{port}", "--entrypoints.web.http.tls=true"]
    with subprocess.Popen([program, *options, "--global.checknewversion=false"]) as process:
        yield port, root
        process.kill()
    consortium.kubectl("delete", "gatewayclass", name)


ENTRANCES = {
    "route": {"ingress": {**HOSTS, "parentRefs": [{"name": "public"}]}},
    "ingress": {"ingress": {**HOSTS, "parentRefs": [], "caConfigMap": "company"}, "gateway": {"tlsSecret": "public"}},
}


@pytest.mark.parametrize("entrance", ENTRANCES)
def test_rest_and_grpc_go_through_a_proxy_and_traefik(consortium, traefik, entrance, tmp_path, monkeypatch):
    inviting = f"import cipherpool; print(cipherpool.Client('/identity/admin').invite({entrance!r}))"
    invite = consortium.python(inviting)  # An operator's certificate is not for the name that the client's pod uses.
    (tmp_path / "values").write_text(json.dumps(ENTRANCES[entrance]))
    consortium.apply(f"--values={tmp_path}/values")
    assert len(consortium.get("httproutes" if entrance == "route" else "ingresses")["items"]) == 2
    (port, root), home = traefik, Home(tmp_path / "home")
    home.create_identity()

    def status(url):
        with suppress(CipherpoolError), Client.login(f"{url}:{port}", invite, home) as client:
            return client.status()

    with proxy() as company:
        monkeypatch.setenv("HTTPS_PROXY", company.address)
        monkeypatch.setenv("SSL_CERT_FILE", str(root))
        for url in (f"https://{HOSTS['restHost']}", f"grpcs://{HOSTS['grpcHost']}"):
            assert {x.name for x in wait_for(lambda: status(url), 120).servers} == {"evaluator", "keyserver"}  # noqa: B023
