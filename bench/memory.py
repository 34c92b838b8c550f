"""Whether a server grows with the studies that it has served: its memory after 200, beside that after 20."""

import random
import tempfile
from pathlib import Path

import psutil

from bench.measure import table, verdict
from cipherpool import Client
from cipherpool._internal.stack import Stack, every_seat
from harness.backends import Backends

FEW, MANY = 20, 200


def run_study(client: Client, number: int) -> None:
    """No two have the same plan, so nothing that is cached by study can hide."""
    columns = {"x": {"type": "integer", "min": 0, "max": 1000 + number}}
    study_id = client.propose(
        {
            "name": f"study-{number}",
            "protocol": ("prefhe", "prio")[number % 2],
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
    megabytes = {}
    for name, role in stack.roles.items():
        parent = psutil.Process(role.process.pid)
        for process, label in ((parent, name), *((child, f"{name}'s worker") for child in parent.children())):
            megabytes[label] = process.memory_info().rss / 1e6
    return megabytes


def main() -> None:
    with (
        Backends() as backends,
        tempfile.TemporaryDirectory() as name,
        Stack(Path(name), every_seat(), settings=backends.settings) as stack,
    ):
        stack.connect()
        client, samples = stack.enrol(["owner"])["owner"], []
        for number in range(2 * MANY):
            run_study(client, number)
            if number + 1 in (2 * FEW, 2 * MANY):
                samples.append(resident(stack))
    few, many = samples
    rows = [(name, f"{few[name]:.0f} MB", f"{many[name]:.0f} MB", verdict(many[name] / few[name], 1.2)) for name in few]
    table("Memory after so many studies of each protocol", ("Process", str(FEW), str(MANY), "Ratio"), rows)
