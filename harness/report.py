"""Writes figures into docs/performance.md.

A region is what lies between the lines `<!-- begin NAME -->` and `<!-- end NAME -->`. The rest is written by hand.
"""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"

Row = Sequence[object]


def figure(value: float) -> str:
    """Two decimals below 10, one below 100, and none from there."""
    return f"{value:,.{(value < 9.995) + (value < 99.95)}f}"


def target(value: float, limit: float, at_least: bool = False, unit: str = "") -> str:
    met = value >= limit if at_least else value < limit
    return f"{'≥' if at_least else '<'} {limit:,g} {unit}".strip() + ("" if met else ", **missed**")


def verdict(ratio: float, limit: float, at_least: bool = False) -> tuple[str, str]:
    """The cells of a ratio and of its target."""
    return figure(ratio), target(ratio, limit, at_least)


def markdown(header: Sequence[str], rows: Iterable[Row]) -> str:
    lines = []
    for row in (header, *rows):
        if len(row) != len(header):
            raise ValueError(f"The row {row} does not fit the header {header}.")
        lines.append("|" + "".join(f" {cell} |" if cell != "" else " |" for cell in row))
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def hardware() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: *(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    cores = len(os.sched_getaffinity(0))
    machine = f"{cores} core{'s' * (cores > 1)} of {facts.get('model name', platform.machine())}"
    virtual = " (virtual)" if "hypervisor" in facts.get("flags", "").split() else ""
    return f"{machine}{virtual}, {gigabytes:.0f} GB, Python {platform.python_version()}"


def write(region: str, command: str, content: str, page: Path = PAGE) -> None:
    """Replaces one region with the content, and the command and machine that it is from."""
    body = f"{content}\n\n<sub>`{command}` on {hardware()}</sub>\n"
    print(body, flush=True)  # First, so that a broken page does not lose a long measurement.
    text, begin, end = page.read_text("utf-8"), f"<!-- begin {region} -->\n", f"<!-- end {region} -->"
    if (text.count(begin), text.count(end)) != (1, 1) or text.index(end) < text.index(begin):
        raise LookupError(f"{page} needs one line {begin.strip()}, and after it one line {end}.")
    draft = page.with_suffix(f".{os.getpid()}.tmp")
    draft.write_text(text[: text.index(begin)] + begin + body + text[text.index(end) :], "utf-8")
    draft.replace(page)


def report(region: str, header: Sequence[str], rows: Iterable[Row]) -> None:
    """A benchmark's table. Its region is BENCHMARK, or BENCHMARK/PART."""
    write(region, f"make bench BENCH={region.partition('/')[0]}", markdown(header, rows))
