"""python -m fuzz SECONDS [TARGET ...] fuzzes, and python -m fuzz FINDING replays a saved input."""

import multiprocessing
import sys
from pathlib import Path

from fuzz import cargo, targets

FOLDER = Path("build/fuzz")
NAMES = (*targets.NAMES, *cargo.NAMES)


def _replay(finding: Path) -> int:
    name = finding.name.split("-")[0]
    if name in cargo.NAMES:
        return cargo.replay(name, finding)
    print("Accepted." if targets.load(name).accepts(finding.read_bytes()) else "Refused.")
    return 0


def _fuzz(name: str, seconds: int) -> int | None:
    print(f"Fuzzing {name}", flush=True)
    if name in cargo.NAMES:
        return cargo.fuzz(name, seconds, FOLDER)
    from fuzz import engine

    process = multiprocessing.Process(target=engine.fuzz, args=(name, seconds, FOLDER))
    process.start()
    process.join()
    return process.exitcode


def main(first: str, *names: str) -> int:
    if not first.isdigit():
        return _replay(Path(first))
    if not int(first) or not set(names) <= set(NAMES):
        sys.exit(f"Give at least one second, and any of: {' '.join(NAMES)}")
    (findings := FOLDER / "findings").mkdir(parents=True, exist_ok=True)
    statuses = [_fuzz(name, int(first)) for name in names or NAMES]
    for finding in (found := sorted(findings.iterdir())):
        print(f"Replay, mend and then delete {finding}")
    return int(any(statuses) or bool(found))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
