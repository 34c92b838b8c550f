"""What an app does to report a launch. Run: python app.py GATEWAY_URL TOKEN

The sealed report waits in a file until the gateway has it, so one whose sending breaks off goes with
the next launch, and counts once.
"""

import sys
import uuid
from pathlib import Path

from cipherpool import Device

OUTBOX = Path("outbox")


def report(device: Device, launch: dict[str, object]) -> None:
    OUTBOX.mkdir(exist_ok=True)
    for body in device.seal(launch):
        (OUTBOX / f"{uuid.uuid4()}.json").write_text(body)
    for path in OUTBOX.glob("*.json"):
        device.send(path.read_text())
        path.unlink()


if __name__ == "__main__":
    with Device(sys.argv[1], sys.argv[2]) as connected:
        report(connected, {"platform": "web", "start_ms": 840, "crashed": False})
