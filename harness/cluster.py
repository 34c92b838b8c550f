"""Releases of the chart in namespaces of their own, which enforce the restricted Pod Security level."""

import json
import os
import secrets
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CHART = Path(__file__).parents[1] / "deploy/helm/cipherpool"
IMAGE = os.environ.get("IMAGE", "localhost/cipherpool:dev")
IMAGES = {
    "image": IMAGE,
    "bundled.postgresImage": os.environ.get("POSTGRES_IMAGE"),
    "bundled.redisImage": os.environ.get("REDIS_IMAGE"),
}
SERVER_USER = 10001


def run(*command: object, text: str | None = None) -> str:
    """The time limit is past Helm's own, which names what it was waiting for."""
    done = subprocess.run(list(map(str, command)), input=text or "", capture_output=True, text=True, timeout=540)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


class Release:
    chart = CHART

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace

    def kubectl(self, *arguments: str, text: str | None = None) -> str:
        return run("kubectl", "-n", self.namespace, *arguments, text=text)

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def create(self, kind: str, name: str, **rest: object) -> None:
        made = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **rest}
        self.kubectl("create", "-f-", text=json.dumps(made))

    def helm(self, *arguments: object) -> str:
        return run("helm", "-n", self.namespace, *arguments)

    def apply(self, *options: str, chart: str | Path = CHART) -> str:
        """Installs or upgrades, and returns the notes."""
        images = [f"--set={key}={image}" for key, image in IMAGES.items() if image]
        return self.helm(
            "upgrade", "--install", "--reuse-values", "--wait", "--timeout=8m", "cipherpool", chart, *images, *options
        )

    def test(self) -> str:
        return self.helm("test", "cipherpool", "--logs", "--timeout=8m")

    def export(self, key: str) -> str:
        return str(self.get("configmap", "cipherpool-exports")["data"][key])

    def admin_invite(self) -> str:
        return self.kubectl("exec", "deploy/cipherpool-auth", "--", "cipherpool", "server", "admin-invite").strip()

    def pods(self, component: str) -> list[Any]:
        pods = self.get("pods", "-l", f"app.kubernetes.io/component={component}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def start_client(self, files: Mapping[str, str], user: int = 501, claim: str = "", **more: str) -> None:
        """The image as an owner's client, with an identity folder and data mounted, and any claim at /claim.

        `more` has the images of further containers, by name, which share those folders.
        """
        folders: dict[str, Any] = {"identity": {"emptyDir": {}}, "tmp": {"emptyDir": {}}}
        folders["data"] = {"configMap": {"name": "data"}}
        if claim:
            folders["claim"] = {"persistentVolumeClaim": {"claimName": claim}}
        container = {
            "name": "client",
            "image": IMAGE,
            "command": ["sleep", "3600"],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in folders],
        }
        security = {"runAsNonRoot": True, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"}}
        spec = {
            "securityContext": security | ({"fsGroup": user} if claim else {}),
            "terminationGracePeriodSeconds": 0,
            "containers": [container, *(container | {"name": name, "image": image} for name, image in more.items())],
            "volumes": [{"name": name, **source} for name, source in folders.items()],
        }
        self.create("ConfigMap", "data", data=files)
        self.create("Pod", "client", spec=spec)
        self.kubectl("wait", "--for=condition=Ready", "pod/client", "--timeout=5m")

    def python(self, program: str, container: str = "client") -> str:
        return self.kubectl("exec", "client", "-c", container, "--", "python", "-c", program).strip()

    def cli(self, member: str, *arguments: str) -> str:
        return self.kubectl("exec", "client", "--", "cipherpool", "--home", f"/identity/{member}", *arguments).strip()


@contextmanager
def release() -> Iterator[Release]:
    """It ends by printing its pods and their last lines, which tell why a run has failed."""
    own = Release(f"cipherpool-test-{secrets.token_hex(3)}")
    run("kubectl", "create", "namespace", own.namespace)
    try:
        run("kubectl", "label", "namespace", own.namespace, "pod-security.kubernetes.io/enforce=restricted")
        yield own
    finally:
        print(own.kubectl("get", "pods"), flush=True)
        logs = ["logs", "-l", "app.kubernetes.io/name=cipherpool", "--prefix", "--tail=8", "--ignore-errors"]
        subprocess.run(["kubectl", "-n", own.namespace, *logs], check=False)
        run("kubectl", "delete", "namespace", own.namespace, "--wait=false")
