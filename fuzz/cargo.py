"""Runs the targets of core/native/fuzz/ under cargo-fuzz."""

import subprocess
from pathlib import Path

from fuzz.limits import options

NAMES = ("prio", "unlynx")

# Sanitizers need a nightly compiler, and the crate has no unsafe code for them to check.
_RUN = "cargo fuzz run --fuzz-dir core/native --sanitizer none --features libfuzzer-sys/link_libfuzzer"


def fuzz(name: str, seconds: int, folder: Path) -> int:
    """Needs no seeds: an input is a few edits to an honest proof."""
    (corpus := folder / "corpus" / name).mkdir(parents=True, exist_ok=True)
    lengths = ["-max_len=50", "-len_control=0"]
    return subprocess.call([*_RUN.split(), name, corpus, "--", *lengths, *options(name, seconds, folder)])


def replay(name: str, finding: Path) -> int:
    return subprocess.call([*_RUN.split(), name, finding])
