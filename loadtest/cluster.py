"""The chart in a new namespace of the cluster that KUBECONFIG names, reached over TLS at a node's ports."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from cipherpool import Client, Home
from cipherpool_core.runtime.roles import GATEWAY, HOLDER, HOST
from cipherpool_core.runtime.terms import ServerRef
from harness.cluster import SERVER_USER, Release, release
from loadtest import workload
from loadtest.site import BUDGET, UNLIMITED, Site, servers_for

_SMALL = {"resources": {"requests": {"cpu": "10m"}}}
"""So that one small node holds them all."""


def _pod_name(server: ServerRef) -> str:
    return "auth" if server.role == GATEWAY else server.name


def _values(server: ServerRef, members: Mapping[str, str], heavy: bool) -> dict[str, Any]:
    own: dict[str, Any] = {"operator": server.operator or f"{server.name}-operator", **_SMALL}
    if server.role == GATEWAY:
        return own | {"settings": {name.upper(): value for name, value in UNLIMITED.items()}}
    if server.role == HOLDER:
        own["custodian"] = members[own["operator"]]
    if server.role == HOST:
        own["tablesClaim"] = "tables"
    if server.role == "evaluator" and heavy:
        own["heavy"] = {"replicas": 1, **_SMALL}
    if server.name == workload.ENCLAVE:
        own["settings"] = {"SIMULATE_ENCLAVE": True}
    return own | {"role": server.role}


def _fill_claim(own: Release, client: str, fingerprint: str) -> None:
    """As the manual says: from the image, as the server's user."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    own.create("PersistentVolumeClaim", "tables", spec=spec)
    own.start_client({"t.csv": "x\n" + "".join(f"{x}\n" for _, x in workload.HOSTED)}, SERVER_USER, "tables")
    own.python(
        "import cipherpool; host = cipherpool.TableHost('/claim'); host.put('t', 't.csv', ['x']); "
        f"host.allow({client!r}, {fingerprint!r}, {BUDGET}, bfv=True)"
    )
    own.kubectl("delete", "pod/client")


def _processes(own: Release, roles: Mapping[str, str]) -> dict[str, list[int]]:
    """The first process of each pod that runs on this machine. The kubelet mounts files under the pod's id."""
    pods = {pod["metadata"]["uid"]: role for name, role in roles.items() for pod in own.pods(name)}
    found: dict[int, tuple[int, str]] = {}
    for process in psutil.process_iter(["ppid"]):
        with suppress(OSError):
            mounts = Path(f"/proc/{process.pid}/mountinfo").read_text()
            for uid in (uid for uid in pods if f"{uid}/etc-hosts /etc/hosts" in mounts):
                found[process.pid] = process.info["ppid"], pods[uid]
    first = defaultdict(list)
    for pid, (parent, role) in found.items():
        if parent not in found:
            first[role].append(pid)
    return first


@contextmanager
def started(folder: Path, scenarios: Collection[str]) -> Iterator[Site]:
    servers, ca = servers_for(scenarios), folder / "ca.pem"
    members = {name: Home(folder / "members" / name).create_identity() for name in workload.PARTIES}
    with release() as own:
        addresses = own.get("nodes")["items"][0]["status"]["addresses"]
        node = next(x["address"] for x in addresses if x["type"] == "InternalIP")
        if "select" in scenarios:
            _fill_claim(own, workload.PARTIES[0], members[workload.PARTIES[0]])
        values = {_pod_name(server): _values(server, members, "prefhe-aes" in scenarios) for server in servers}
        own.apply(
            *(f"--set-json=servers.{name}={json.dumps(value)}" for name, value in values.items()),
            f"--set=gateway.serviceType=NodePort,gateway.hosts={{{node}}}",
        )
        ports = {port["name"]: port["nodePort"] for port in own.get("service", "cipherpool-auth")["spec"]["ports"]}
        urls = {"http": f"https://{node}:{ports['rest']}", "grpc": f"grpcs://{node}:{ports['grpc']}"}
        ca.write_text(own.export("auth.pem"))
        known = members | {x.name: own.export(f"{x.name}.fingerprint") for x in servers if x.role != GATEWAY}

        def login(home: Home, invite: str) -> Client:
            if not home.has_identity:
                home.create_identity()
            for name, fingerprint in known.items():
                home.trust(name, fingerprint)
            return Client.login(urls["grpc"], invite, home, ca=ca)

        def enrol(names: Sequence[str]) -> dict[str, Client]:
            return {name: login(Home(folder / "members" / name), admin.invite(name)) for name in names}

        admin = login(Home(folder / "admin"), own.admin_invite())
        enrol(workload.PARTIES)
        give_up = time.monotonic() + workload.WAIT
        while absent := known.keys() - {card.name for card in admin.identities()}:
            if time.monotonic() > give_up:
                raise TimeoutError(f"These have not reached the gateway: {', '.join(sorted(absent))}")
            time.sleep(1)
        roles = {_pod_name(server): server.role for server in servers}
        yield Site(urls, enrol, _processes(own, roles | {"postgres": "postgres", "redis": "redis"}), ca)
