"""Owners' agents, each a process of its own, as an owner would run it."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cipherpool import Home

_START_SECONDS = 120


class AgentProcess:
    """Its policy and its log are files beside the owner's folder."""

    def __init__(self, home: Home, policy: Mapping[str, Any]) -> None:
        self.home, self.policy, self.log = home, Path(f"{home.path}.yaml"), Path(f"{home.path}.log")
        self.policy.write_text(json.dumps(policy))
        self.start()

    def start(self) -> None:
        self._skipped = len(self.log.read_text()) if self.log.exists() else 0
        command = [sys.executable, "-m", "cipherpool", "--home", str(self.home.path), "agent", "run", str(self.policy)]
        with self.log.open("ab") as stream:
            self.process = subprocess.Popen([*command, "--monitor-port=0"], stdin=subprocess.DEVNULL, stderr=stream)

    def await_ready(self) -> None:
        """Waits until it has published its datasets, and notes the address of its monitor."""
        until = time.monotonic() + _START_SECONDS
        while "is connected" not in (text := self.log.read_text()[self._skipped :]):
            assert self.process.poll() is None, text
            assert time.monotonic() < until, text
            time.sleep(0.05)
        self.monitor = "http://127.0.0.1:" + re.findall(r"monitor port is (\d+)", text)[0]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def agents(policies: Mapping[str, tuple[Home, Mapping[str, Any]]]) -> Iterator[dict[str, AgentProcess]]:
    with ExitStack() as stack:
        running = {}
        for name, (home, policy) in policies.items():
            running[name] = AgentProcess(home, policy)
            stack.callback(running[name].kill)
        for agent in running.values():
            agent.await_ready()
        yield running
