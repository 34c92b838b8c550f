"""Releases in namespaces of their own, which enforce the restricted Pod Security level."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

CHART = Path(__file__).parents[2] / "deploy/helm/cipherpool"
IMAGE = os.environ.get("IMAGE", "localhost/cipherpool:dev")
IMAGES = {
    "image": IMAGE,
    "bundled.postgresImage": os.environ.get("POSTGRES_IMAGE"),
    "bundled.redisImage": os.environ.get("REDIS_IMAGE"),
}


def run(*command, text=None):
    done = subprocess.run(list(map(str, command)), input=text or "", capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


class Release:
    chart = CHART

    def __init__(self, namespace):
        self.namespace = namespace

    def kubectl(self, *arguments, text=None):
        return run("kubectl", "-n", self.namespace, *arguments, text=text)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def helm(self, *arguments):
        return run("helm", "-n", self.namespace, *arguments)

    def apply(self, *options):
        """Installs or upgrades, and returns the notes."""
        images = [f"--set={key}={image}" for key, image in IMAGES.items() if image]
        return self.helm(
            "upgrade", "--install", "--reuse-values", "--wait", "--timeout=8m", "cipherpool", CHART, *images, *options
        )

    def test(self):
        return self.helm("test", "cipherpool", "--logs", "--timeout=8m")

    def export(self, key):
        return self.get("configmap", "cipherpool-exports")["data"][key]

    def pods(self, component):
        pods = self.get("pods", "-l", f"app.kubernetes.io/component={component}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def start_client(self, files):
        """The image as an owner's client: a user id of its own, with an identity folder and data mounted."""
        folders = {"identity": {"emptyDir": {}}, "data": {"configMap": {"name": "data"}}, "tmp": {"emptyDir": {}}}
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
        spec = {
            "securityContext": {"runAsNonRoot": True, "runAsUser": 501, "seccompProfile": {"type": "RuntimeDefault"}},
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
            "volumes": [{"name": name, **source} for name, source in folders.items()],
        }
        for kind, name, rest in (("ConfigMap", "data", {"data": files}), ("Pod", "client", {"spec": spec})):
            self.kubectl(
                "create", "-f-", text=json.dumps({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **rest})
            )
        self.kubectl("wait", "--for=condition=Ready", "pod/client", "--timeout=5m")

    def python(self, program):
        return self.kubectl("exec", "client", "--", "python", "-c", program).strip()

    def cli(self, member, *arguments):
        return self.kubectl("exec", "client", "--", "cipherpool", "--home", f"/identity/{member}", *arguments).strip()


@contextmanager
def release():
    own = Release(f"cipherpool-test-{secrets.token_hex(3)}")
    run("kubectl", "create", "namespace", own.namespace)
    try:
        run("kubectl", "label", "namespace", own.namespace, "pod-security.kubernetes.io/enforce=restricted")
        yield own
    finally:
        print(own.kubectl("get", "pods"))  # pytest shows these only after a failure.
        logs = [
            "kubectl",
            "-n",
            own.namespace,
            "logs",
            "-l",
            "app.kubernetes.io/name=cipherpool",
            "--prefix",
            "--tail=8",
        ]
        subprocess.run([*logs, "--ignore-errors"], check=False)
        run("kubectl", "delete", "namespace", own.namespace, "--wait=false")


@pytest.fixture(scope="module")
def consortium():
    with release() as own:
        yield own


@pytest.fixture(scope="module")
def notary():
    with release() as own:
        yield own
