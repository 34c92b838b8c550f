"""The chart's dashboards and alerts, against a real Prometheus that scrapes real servers while they run studies."""

import json
import math
import re
import runpy
import subprocess
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import httpx
import psutil
import pytest
from ruamel.yaml import YAML

from cipherpool import Device
from cipherpool.errors import NotFoundError, StudyFailedError
from cipherpool_service.security import pki
from harness.agents import agents
from harness.deployment import Deployment, revive
from harness.programs import find
from support import ROWS, expected, open_collection, pool, study, wait_for, write_csv
from support.joins import TEXT, joined, sides
from support.policies import policy

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/helm/cipherpool/files/alerts.yaml"
RULE_TESTS = ROOT / "tests/deploy/alerts_test.yaml"
FILES = {path.name: path.read_text() for path in sorted((ROOT / "deploy/helm/cipherpool/dashboards").glob("*.json"))}
DASHBOARDS = {name: json.loads(text) for name, text in FILES.items()}
ALERTS = {rule["alert"]: rule for group in YAML(typ="safe").load(RULES)["groups"] for rule in group["rules"]}
NAMESPACE = "trial"
PATIENCE = 120


def metrics_in(query):
    """Every name that is not a function, a keyword, a label or a variable."""
    bare = re.sub(r'"[^"]*"', "", query)
    bare = re.sub(r"\{[^}]*\}|\[[^]]*\]", " ", bare)
    bare = re.sub(r"\b(by|on|without|ignoring) \([^)]*\)", "", bare)
    return set(re.findall(r"\b[a-z_]\w*\b(?!\s*\()", bare)) - {"and", "or", "unless", "offset", "bool"}


def targets(dashboard):
    return [(panel["title"], target) for panel in dashboard["panels"] for target in panel["targets"]]


def promtool(*arguments):
    done = subprocess.run([find("promtool"), *arguments], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    def __init__(self, client):
        self._client = client

    def get(self, path, **parameters):
        reply = self._client.get(f"/api/v1/{path}", params=parameters).json()
        assert reply["status"] == "success", (parameters, reply)
        return reply["data"]

    def await_scrapes(self, count):
        """Until that many targets have each given a sample that is newer than this call."""
        fresh = f"timestamp(cipherpool_info) > {time.time()}"
        wait_for(lambda: len(self.get("query", query=fresh)["result"]) == count, PATIENCE)

    def variables(self, dashboard):
        """As Grafana fills them in: the first value, or all of them where it offers that."""
        values = {"__rate_interval": "10m", "__range": "1h"}
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
                found = self.get(f"label/{label}/values", **{"match[]": filled(series, values)})
                assert found, variable["query"]
                values[variable["name"]] = f"({'|'.join(found)})" if variable.get("includeAll") else found[0]
        return values

    def fault(self, target, variables):
        """Why a panel would not show what it is meant to, if it would not."""
        query, now = filled(target["expr"], variables), time.time()
        if unknown := metrics_in(query) - set(self.get("label/__name__/values")):
            return f"no such metric: {', '.join(sorted(unknown))}"
        if target.get("instant"):
            result = [{**series, "values": [series["value"]]} for series in self.get("query", query=query)["result"]]
        else:
            result = self.get("query_range", query=query, start=now - 60, end=now, step=2)["result"]
        if not any(math.isfinite(float(value)) for series in result for _, value in series["values"]):
            return "no data"
        legend = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
        if any(set(series["metric"]) != legend for series in result):
            return "the legend's labels are not those of the series"
        return None


def filled(query, variables):
    return re.sub(r"\$(\w+)", lambda name: variables[name[1]], query)


@contextmanager
def scraping(stack, agent, folder):
    labels = {"namespace": NAMESPACE, "server": "agent-owner", "pod": "agent-owner"}
    target = {"targets": [agent.monitor.removeprefix("http://")], "labels": labels}
    jobs = [{"job_name": "agent", "static_configs": [target]}]
    for pod, role in stack.roles.items():
        (root := folder / f"{pod}.pem").write_text(stack.credentials(role.server.name).root_certificate)
        labels = {"namespace": NAMESPACE, "server": role.server.name, "pod": pod}
        target = {"targets": [role.facts["monitor"].removeprefix("https://")], "labels": labels}
        jobs.append(
            {"job_name": pod, "scheme": "https", "tls_config": {"ca_file": str(root)}, "static_configs": [target]}
        )
    intervals = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    (config := folder / "prometheus.yaml").write_text(
        json.dumps({"global": intervals, "rule_files": [str(RULES)], "scrape_configs": jobs})
    )
    options = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}", "--web.listen-address=127.0.0.1:0"]
    with (log := folder / "prometheus.log").open("w") as stream:
        process = subprocess.Popen([find("prometheus"), *options], stderr=stream)

    def ports():
        assert process.poll() is None, log.read_text()
        return [own.laddr.port for own in psutil.Process(process.pid).net_connections() if own.status == "LISTEN"]

    try:
        url = f"http://127.0.0.1:{wait_for(ports, PATIENCE)[0]}"
        with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
            wait_for(lambda: client.get("/-/ready").is_success, PATIENCE)
            yield Prometheus(client)
    finally:
        process.kill()
        process.wait()


def give_certificate(stack, folder):
    """Restarts the gateway with an operator's certificate, which has a day left."""
    own = stack.credentials("auth")
    tls = pki.issue(own.identity, own.root_certificate, "auth", own.hosts, timedelta(days=1))
    (folder / "crt").write_bytes(tls.certificate)
    (folder / "key").write_bytes(tls.key)
    stack.roles["auth"].process.kill()
    revive(stack, "auth", tls_certificate=str(folder / "crt"), tls_key=str(folder / "key"))


def run_studies(stack, members, files):
    north = members["north"]
    answered = [pool(members, files, protocol=protocol) for protocol in ("shares", "prefhe", "prio", "unlynx")]
    join = north.propose(joined(key=TEXT))
    for name in (tables := sides({"ann": 2}, {"ann": 3})):
        members[name].approve(join)
    for name, table in tables.items():
        members[name].contribute(join, table)
    assert north.result(join, wait=PATIENCE).rows == ((6,),)
    north.tables.put("t", files["north"], study(), replace=True)
    assert north.tables.query("SELECT SUM(x) FROM t").rows == ((7014,),)
    too_few = north.propose(study(protocol="prio", parties=["north"], min_batch=50))
    north.approve(too_few)
    north.contribute(too_few, files["north"])
    collection, token = open_collection(north, min_batch=3)
    with Device(stack.urls["http"], token, ca=stack.ca) as device:
        (body,) = device.seal([{"g": "a", "x": 2}] * 5)
        spoilt = json.loads(next(device.seal({"g": "a", "x": 2})))
        spoilt["reports"][0]["id"] = "A" * 22 + "=="
        assert [device.send(text) for text in (body, body, json.dumps(spoilt))] == [5, 0, 1]
    north.close(collection)
    with pytest.raises(NotFoundError):
        members["stranger"].show(collection)
    for study_id in answered:
        assert north.result(study_id, wait=PATIENCE).rows == expected(ROWS)
    assert north.result(collection, wait=PATIENCE).rejected == 1
    with pytest.raises(StudyFailedError, match="failed"):
        north.result(too_few, wait=PATIENCE)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("prometheus")
    files = {party: write_csv(folder / f"{party}.csv", rows) for party, rows in ROWS.items()}
    with Deployment(tmp_path_factory.mktemp("own"), settings(gateway={"rate": 5000})) as stack:
        give_certificate(stack, folder)
        stack.connect()
        members = stack.enrol([*ROWS, "stranger", "owner"])
        with (
            agents({"owner": (members["owner"].home, policy())}) as own,
            scraping(stack, own["owner"], folder) as running,
        ):
            for _ in range(2):  # The first round makes the labelled series, and the second gives them a rate.
                run_studies(stack, members, files)
                running.await_scrapes(len(stack.roles) + 1)
            yield running


def test_the_dashboards_are_what_their_generator_writes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "deploy")  # As Python does when it runs the script.
    assert runpy.run_path(str(ROOT / "deploy/dashboards.py"))["files"]() == FILES, "Run: python deploy/dashboards.py"


def test_the_rules_are_valid_and_pass_their_tests():
    promtool("check", "rules", RULES)
    promtool("test", "rules", RULE_TESTS)


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_fires_in_a_test_with_the_labels_that_its_text_uses_and_is_documented(name):
    rule, fired = ALERTS[name], re.search(rf'labels: .\{{alertname="{name}".*', RULE_TESTS.read_text())
    assert fired
    text = rule["annotations"]["summary"] + rule["annotations"]["description"]
    assert set(re.findall(r"\$labels\.(\w+)", text)) <= set(re.findall(r'(\w+)="', fired[0]))
    assert f"| `{name}` | {rule['labels']['severity']} |" in (ROOT / "docs/monitoring.md").read_text()


@pytest.mark.parametrize("name", DASHBOARDS)
def test_every_panel_and_variable_has_data(prometheus, name):
    variables = prometheus.variables(DASHBOARDS[name])
    for _ in range(10):  # On a busy machine a scrape can time out, which empties the gauges until the next.
        found = [(title, prometheus.fault(target, variables)) for title, target in targets(DASHBOARDS[name])]
        if not (faults := [(title, fault) for title, fault in found if fault]):
            break
        time.sleep(1)
    assert faults == []


@pytest.mark.parametrize(
    ("query", "fault"),
    [
        ("sum(cipherpool_queue_dept) or vector(0)", "no such metric: cipherpool_queue_dept"),
        ('sum(cipherpool_studies{status="faild"})', "no data"),
        ("0 * sum(cipherpool_info) / 0", "no data"),
        ("sum by (server) (cipherpool_info)", "the legend's labels are not those of the series"),
    ],
)
def test_a_broken_panel_is_noticed(prometheus, query, fault):
    assert prometheus.fault({"expr": query}, {}) == fault


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_names_only_metrics_and_labels_that_exist(prometheus, name):
    query = ALERTS[name]["expr"]
    series = {metric: prometheus.get("series", **{"match[]": metric}) for metric in metrics_in(query)}
    assert series
    assert [metric for metric, found in series.items() if not found] == []
    grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \(([^)]*)\)", query)))
    known = {label for found in series.values() for labels in found for label in labels}
    assert {*grouped, *re.findall(r'(\w+)[=!~]+"', query)} <= known


def test_the_failed_study_and_the_short_certificate_set_off_their_alerts_and_no_other_fires(prometheus):
    def states():
        return {alert["labels"]["alertname"]: alert["state"] for alert in prometheus.get("alerts")["alerts"]}

    wait_for(lambda: {"CipherpoolStudyFailed", "CipherpoolCertificateExpiring"} <= states().keys(), PATIENCE)
    assert [name for name, state in states().items() if state == "firing"] == ["CipherpoolStudyFailed"]
    rules = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(ALERTS, "ok")


def test_every_metric_is_documented(prometheus):
    page = (ROOT / "docs/monitoring.md").read_text()
    exported = {name for name in prometheus.get("metadata") if name.startswith("cipherpool_")}
    documented = re.findall(r"^\| `(cipherpool_\w+)` \|", page, re.MULTILINE)
    # An agent speaks OpenMetrics, whose metadata names a counter without its suffix.
    assert {x.removesuffix("_total") for x in exported} == {x.removesuffix("_total") for x in documented}
