"""What the commands share: options, messages, progress and output."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import cipherpool
from cipherpool_core.errors import InputError
from cipherpool_core.text import printable

if TYPE_CHECKING:
    from cipherpool._internal.offline import OnProgress

ALONE = "On this machine"
TOGETHER = "Between organisations"


class Format(str, Enum):
    table = "table"
    csv = "csv"
    json = "json"


StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the answer.")]
DataOption = Annotated[Path, typer.Option("--data", metavar="FILE", help="Your table.")]
MappingOption = Annotated[
    Path | None, typer.Option("--mapping", metavar="FILE", help="Your own headers, codes and formats.")
]
ProtocolOption = Annotated[str | None, typer.Option("--protocol", help="Use this protocol, not the file's.")]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the study.")]


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def pairs(items: Sequence[str] | None, option: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        key, equals, value = item.partition("=")
        if not (key and equals):
            raise InputError(f"{option} takes {form}, not {item}.")
        if key in found:
            raise InputError(f"{option} names {key} twice.")
        found[key] = value
    return found


def study_from(path: Path, protocol: str | None, settings: Sequence[str] | None) -> "cipherpool.Study":
    from cipherpool_core.study import document

    overrides: dict[str, object] = {"protocol": protocol} if protocol else {}
    for key, text in pairs(settings, "--set", "KEY=VALUE").items():
        overrides[key] = text if key == "query" else document.parse(text, f"--set {key}")[0]
    return cipherpool.load_study(path, overrides)


def ask_passphrase() -> str:
    return str(typer.prompt("Passphrase", hide_input=True, err=True)) if sys.stdin.isatty() else ""


def client() -> "cipherpool.Client":
    return cipherpool.Client(passphrase=ask_passphrase)


@contextmanager
def working(label: str) -> Iterator["OnProgress"]:
    """A progress bar on a terminal. Elsewhere, a line for each stage that runs long."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def report(stage: str, fraction: float) -> None:
            nonlocal last
            if time.monotonic() - last > 5:
                last = time.monotonic()
                say(f"{stage}: {fraction:.0%}")

        yield report
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    parts = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        idle, busy = bars.add_task(label, total=None), bars.add_task("", total=1, visible=False)

        def draw(stage: str, fraction: float) -> None:
            bars.update(busy, description=stage, completed=fraction, visible=fraction < 1)
            bars.update(idle, visible=fraction >= 1)

        yield draw


def print_result(result: "cipherpool.Result", form: Format) -> None:
    if form is Format.table:
        print(result)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write((result.to_csv() if form is Format.csv else result.to_json()).encode())
    for note in result.notes:
        say(note)


def print_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from cipherpool._internal.output import columns

    print(columns(header, rows))
