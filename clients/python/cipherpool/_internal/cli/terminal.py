"""What the commands share: options, messages, progress and output."""

import os
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    xlsx = "xlsx"
    svg = "svg"
    png = "png"


FIGURES = (Format.svg, Format.png)
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
FormatOption = Annotated[Format | None, typer.Option("--format", help="Default: as --output ends, or else table.")]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here instead.")]
DataOption = Annotated[str, typer.Option("--data", metavar="FILE", help="Your table, or a postgresql:// address.")]
CaOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The gateway's root certificate, if it is private.")
]
MappingOption = Annotated[
    Path | None, typer.Option("--mapping", metavar="FILE", help="Your own headers, codes and formats.")
]
TablesOption = Annotated[
    list[str],
    typer.Option("--data", metavar="FILE", help="Your table, or a postgresql:// address. For several: TABLE=FILE."),
]
MappingsOption = Annotated[
    list[str] | None,
    typer.Option("--mapping", metavar="FILE", help="Your own headers, codes and formats. For several: TABLE=FILE."),
]
AnalysisOption = Annotated[str | None, typer.Option(metavar="NAME", help="Of a study's analyses, only this one.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
ProtocolOption = Annotated[str | None, typer.Option("--protocol", help="Use this protocol, not the file's.")]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the study.")]


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def pairs(items: Sequence[str] | None, option: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        key, equals, value = item.partition("=")
        if not (key and equals) or "://" in key:
            raise InputError(f"{option} takes {form}.")  # The item may be an address with a password.
        if key in found:
            raise InputError(f"{option} names {key} twice.")
        found[key] = value
    return found


def by_table(items: Sequence[str] | None, option: str, tables: Collection[str]) -> Any:
    """Returns one file, or the file of each table. A file's own name may have an equals sign, as a partition's has."""
    if not items:
        return None
    if not (items[1:] or (items[0].partition("=")[0] in tables and "=" in items[0] and not os.path.exists(items[0]))):
        return items[0]
    return pairs(items, option, "TABLE=FILE where it is given more than once")


def overrides(protocol: str | None, settings: Sequence[str] | None) -> dict[str, object]:
    from cipherpool_core.study import document

    found: dict[str, object] = {"protocol": protocol} if protocol else {}
    for key, text in pairs(settings, "--set", "KEY=VALUE").items():
        found[key] = text if key == "query" else document.parse(text, f"--set {key}")[0]
    return found


def study_from(path: Path, protocol: str | None, settings: Sequence[str] | None) -> "cipherpool.Study":
    return cipherpool.load_study(path, overrides(protocol, settings))


def is_proposed(reference: str) -> bool:
    path = Path(reference)
    like_a_file = path.suffix.lower() in (".yaml", ".yml", ".json") or os.path.isfile(path)
    return not like_a_file and cipherpool.Home().profile() is not None


def confirm(question: str, yes: bool, otherwise: str) -> None:
    if not yes and sys.stdin.isatty() and not typer.confirm(printable(question), err=True):
        raise InputError(otherwise)


def ask_passphrase() -> str:
    return str(typer.prompt("Passphrase", hide_input=True, err=True)) if sys.stdin.isatty() else ""


def client() -> "cipherpool.Client":
    return cipherpool.Client(passphrase=ask_passphrase)


@contextmanager
def working(label: str) -> Iterator["OnProgress"]:
    """Yields a progress callback. It draws a bar on a terminal, and elsewhere prints a line at most every 5 seconds."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def report(stage: str, fraction: float) -> None:
            nonlocal last
            if time.monotonic() - last > 5:
                last = time.monotonic()
                say(f"{stage}: {fraction:.0%}" if fraction else stage)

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


def format_for(form: Format | None, output: Path | None, draws: bool = False) -> Format:
    """Returns the output format and checks the destination. Call it before the work, so a mistake wastes none."""
    form = form or Format.__members__.get(output.suffix[1:].lower() if output else "", Format.table)
    if form in FIGURES and not draws:
        raise InputError("Only the result of a study can be drawn.")
    if form in (Format.xlsx, Format.png) and output is None and sys.stdout.isatty():
        what = "A workbook" if form is Format.xlsx else "A picture"
        raise InputError(f"{what} cannot be shown in a terminal.", f"Add --output answer.{form.value}.")
    if output and not output.absolute().parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no such folder.")
    return form


def write(content: bytes, output: Path | None, replace: bool = True) -> None:
    if output is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
        return
    try:
        with output.open("wb" if replace else "xb", buffering=0) as file:
            try:
                while content:
                    content = content[file.write(content) :]
            except OSError:
                with suppress(OSError):
                    file.truncate(0)  # The first rows of an answer would pass for all of it.
                raise
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None


def print_result(result: "cipherpool.Result", form: Format, output: Path | None) -> None:
    result = result if form in FIGURES else result.with_intervals()
    if form in FIGURES:
        write(result.to_png() if form is Format.png else result.to_svg().encode(), output)
    elif form is Format.xlsx:
        write(result.to_xlsx(), output)
    elif form is not Format.table:
        write((result.to_csv() if form is Format.csv else result.to_json()).encode(), output)
    elif output:
        write(f"{result}\n".encode(), output)
    else:
        print(result, flush=True)
    for note in result.notes:
        say(note)


def print_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from cipherpool._internal.results.output import columns

    print(columns(header, rows))
