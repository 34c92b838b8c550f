"""Commands that need no other organisation."""

import contextlib
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import showing, terminal
from cipherpool._internal.cli.terminal import ALONE, say
from cipherpool_core.errors import InputError, UnavailableError
from cipherpool_core.text import counted, printable

app = typer.Typer()


@app.command(rich_help_panel=ALONE)
def demo() -> None:
    """Run a three-party study on synthetic files, and show what each server could see."""
    from cipherpool._internal.cli.demo import show

    show()


@app.command(rich_help_panel=ALONE)
def run(
    study: terminal.StudyFile,
    data: Annotated[
        list[str], typer.Option("--data", metavar="PARTY=FILE", help="A party's table. For several: PARTY.TABLE=FILE.")
    ],
    mapping: Annotated[list[str] | None, typer.Option(metavar="PARTY=FILE", help="A party's own formats.")] = None,
    protocol: terminal.ProtocolOption = None,
    settings: terminal.SetOption = None,
    aggregators: Annotated[int | None, typer.Option(metavar="N", help="How many to start. Default: 2.")] = None,
    simulate: Annotated[
        bool, typer.Option("--simulate-enclave", help="Try prefhe-sgx with no enclave, and so no protection.")
    ] = False,
    analysis: terminal.AnalysisOption = None,
    form: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
) -> None:
    """Rehearse a study: start the servers, play every party, print the answer."""
    from cipherpool._internal.local.launcher import launched, quick_imports

    with launched() as launcher:  # It imports the servers' code while this process imports the client's.
        with quick_imports():
            from cipherpool._internal.local.rehearsal import rehearse

        show = showing.printer(loaded := terminal.study_from(study, protocol, settings), analysis, form, output)
        tables = terminal.pairs(data, "--data", "PARTY=FILE")
        mappings = terminal.pairs(mapping, "--mapping", "PARTY=FILE")
        with terminal.working("Running") as progress:
            result, _ = rehearse(loaded, tables, mappings, progress, say, aggregators, simulate, launcher)
    show(result)


@app.command(rich_help_panel=ALONE)
def explain(
    study: Annotated[str, typer.Argument(help="A study file, or the id of a proposed study.")],
    protocol: terminal.ProtocolOption = None,
    settings: terminal.SetOption = None,
) -> None:
    """Say who learns what, who must not collude, and what a party uploads."""
    if terminal.is_proposed(study) and not (protocol or settings):
        with terminal.client() as client:
            print(client.explain(study))
    else:
        print(cipherpool.explain(terminal.study_from(Path(study), protocol, settings)))


@app.command(rich_help_panel=ALONE)
def check(
    study: Annotated[str, typer.Argument(help="A study file, or the id of a proposed study.")],
    data: terminal.TablesOption,
    mapping: terminal.MappingsOption = None,
    party: Annotated[str | None, typer.Option(metavar="NAME", help="In a join: whose table it is.")] = None,
) -> None:
    """Check your table against a study, and list all its problems. Nothing is sent."""
    if terminal.is_proposed(study):
        with terminal.client() as client:
            loaded = client.show(study).study
            party = party or (client.name if client.name in loaded.parties else None)
    else:
        loaded = cipherpool.load_study(study)
    files, settings = (
        terminal.by_table(data, "--data", loaded.tables),
        terminal.by_table(mapping, "--mapping", loaded.tables),
    )
    with terminal.working("Checking") as progress:
        report = cipherpool.check(loaded, files, mapping=settings, progress=progress, party=party)
    for note in report.notes:
        say(note)
    print(printable(f"{counted(report.rows, 'row')}, and no problems."))
    counts = (report.nulls, report.clipped, report.rounded)
    rows = [(name, *(f"{count.get(name, 0):,}" for count in counts), report.spelled(name)) for name in report.nulls]
    terminal.print_columns(("column", "NULL", "clipped", "rounded", "NULL written as"), rows)


@app.command(rich_help_panel=ALONE)
def up(
    folder: Annotated[Path, typer.Option("--dir", help="Where the servers keep their state.")] = Path(
        "cipherpool-local"
    ),
    port: Annotated[
        int, typer.Option(min=0, max=65534, help="For REST; gRPC gets the next. 0 picks free ones.")
    ] = 8470,
    invite: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Print an invite for this member.")] = None,
    holder: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run this share holder too.")] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run this table host too.")] = None,
) -> None:
    """Run all the servers on loopback, on SQLite, until Ctrl-C."""
    from cipherpool._internal.local.stack import Stack, every_server, holder_servers, host_servers
    from cipherpool_core.crypto import bfv
    from cipherpool_core.crypto.identity import checked_name

    servers = [
        *every_server(),
        *holder_servers(map(checked_name, holder or ())),
        *host_servers(map(checked_name, host or ())),
    ]
    if len({server.name.casefold() for server in servers}) < len(servers):
        raise InputError("Each --holder and --host needs a name that no other server has.")
    with Stack(folder, servers, port, port and port + 1) as stack:
        try:
            bfv.library()
        except UnavailableError as error:
            say(f"Warning: these servers cannot run prefhe studies or store tables. {error}\n")
        stack.connect()
        enrolled = {card.name for card in stack.admin.identities()}
        codes = {name: stack.admin.invite(name) for name in invite or () if name not in enrolled}
        lines = [
            f"REST  {stack.urls['http']}",
            f"gRPC  {stack.urls['grpc']}",
            "",
            "Each member, with its own --home, runs:",
        ]
        lines += ["  cipherpool join CODE"]
        lines += [f"  cipherpool trust add {role.server.name} {role.facts['fingerprint']}" for role in stack.servers]
        lines += ["", "To get a CODE:", f"  cipherpool --home {shlex.quote(str(stack.admin.home.path))} invite NAME"]
        lines += [f"  {name}: {code}" for name, code in codes.items()]
        stack.enrol([name for name in stack.custodians if name not in enrolled])
        for name in stack.custodians:
            lines += ["", f"{name} is: cipherpool --home {shlex.quote(str(stack.folder / 'members' / name))}"]
        for name in host or ():
            lines += ["", f"{name} serves: cipherpool host put --tables {shlex.quote(str(stack.tables_of(name)))}"]
        print("\n".join(lines), flush=True)
        say(f"\nWhoever can read {stack.folder} holds every server's keys, so use this for trials. Ctrl-C stops it.")
        with contextlib.suppress(KeyboardInterrupt):
            while not (dead := [role for role in stack.roles.values() if role.process.poll() is not None]):
                time.sleep(0.5)
            raise dead[0].failure("stopped")
