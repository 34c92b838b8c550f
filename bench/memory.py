"""Whether a server grows with the studies that it has served: its memory after 200, beside that after 20."""

import random
import tempfile
from pathlib import Path

import psutil

from bench.measure import table, verdict
from cipherpool import Client
from cipherpool._internal.stack import Stack, every_seat
from cipherpool_core.protocols import PROTOCOLS
from cipherpool_core.protocols.prefhe_sgx import PREFHE_SGX
from cipherpool_core.runtime.protocol import GATEWAY
from cipherpool_core.study.model import CHARTERS
from harness.backends import Backends

FEW, MANY = 20, 200


def run_study(client: Client, protocol: str, number: int) -> None:
    """No two have the same plan, so nothing that is cached by study can hide."""
    columns = {"x": {"type": "integer", "min": 0, "max": 1000 + number}}
    study_id = client.propose(
        {
            "name": f"study-{number}",
            "protocol": protocol,
            **({"enclave": {"simulated": True}} if protocol == PREFHE_SGX.name else {}),
            "parties": [client.name],
            "tables": {"t": {"columns": columns}},
            "query": "SELECT COUNT(*), SUM(x) FROM t",
        }
    )
    client.approve(study_id)
    values = random.Random(number).choices(range(1000), k=50)
    client.contribute(study_id, [{"x": value} for value in values])
    assert client.result(study_id).rows == ((len(values), sum(values)),)


def resident(stack: Stack) -> dict[str, float]:
    """Without the pages of files, which the kernel takes back whenever it likes."""
    megabytes = {}
    for name, role in stack.roles.items():
        parent = psutil.Process(role.process.pid)
        for process, label in ((parent, name), *((child, f"{name}'s worker") for child in parent.children())):
            memory = process.memory_info()
            megabytes[label] = (memory.rss - memory.shared) / 1e6
    return megabytes


def measure(protocol: str) -> None:
    seats = [seat for seat in every_seat() if seat.role in (GATEWAY, *PROTOCOLS[protocol].servers)]
    with (
        Backends() as backends,
        tempfile.TemporaryDirectory() as name,
        Stack(Path(name), seats, settings=backends.settings, simulate_enclave=protocol == PREFHE_SGX.name) as stack,
    ):
        stack.connect()
        client, samples = stack.enrol(["owner"])["owner"], []
        for number in range(MANY):
            run_study(client, protocol, number)
            if number + 1 in (FEW, MANY):
                samples.append(resident(stack))
    few, many = samples
    rows = [(name, f"{few[name]:.0f} MB", f"{many[name]:.0f} MB", verdict(many[name] / few[name], 1.2)) for name in few]
    table(f"Memory after so many studies under {protocol}", ("Process", str(FEW), str(MANY), "Ratio"), rows)


def main() -> None:
    for name, protocol in PROTOCOLS.items():
        if not (protocol.stores or protocol.stages or name in CHARTERS):  # Those never end, or take minutes each.
            measure(name)
