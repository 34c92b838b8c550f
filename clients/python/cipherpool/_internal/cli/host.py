"""The `host` commands, for the owner of a table host."""

from pathlib import Path
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import terminal
from cipherpool._internal.cli.terminal import say
from cipherpool_core.command_help import group
from cipherpool_core.text import counted, listing

app = group("The tables and the allow-list of your table host.")

Tables = Annotated[
    Path,
    typer.Option("--tables", envvar="CIPHERPOOL_TABLES", metavar="FOLDER", help="The folder that the host serves."),
]
IdColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The column of ids, which clients see.")]
RoundTo = Annotated[int | None, typer.Option("--round", metavar="PLACES", help="Round to this many decimal places.")]


@app.command()
def put(
    name: str,
    folder: Tables,
    data: terminal.DataOption,
    column: Annotated[list[str], typer.Option(metavar="NAME", help="A column of numbers to serve.")],
    id_column: IdColumn = None,
    round_to: RoundTo = None,
    mapping: terminal.MappingOption = None,
    replace: Annotated[bool, typer.Option("--replace", help="Make a new version.")] = False,
) -> None:
    """Serve columns of a file or of a PostgreSQL query, as they are now."""
    with terminal.working("Reading") as progress:
        report = cipherpool.TableHost(folder).put(
            name,
            data,
            column,
            id_column=id_column,
            round_to=round_to,
            replace=replace,
            mapping=mapping,
            progress=progress,
        )
    say(f"Hosting {report}")


@app.command()
def drop(name: str, folder: Tables) -> None:
    """Stop serving a table."""
    cipherpool.TableHost(folder).drop(name)
    say(f"Dropped {name}.")


@app.command()
def allow(
    name: str,
    fingerprint: str,
    folder: Tables,
    queries: Annotated[int, typer.Option(metavar="N", help="Its budget in all, with what it has spent.")],
    bfv: Annotated[bool, typer.Option("--bfv", help="Allow BFV, with which it could read every table.")] = False,
) -> None:
    """Let a client ask, or change its budget."""
    cipherpool.TableHost(folder).allow(name, fingerprint, queries, bfv=bfv)
    say(f"{name} may ask {counted(queries, 'query', 'queries')} in all. Each can give away a row's value, or several.")
    if bfv:
        say(f"Under BFV, {name} could read a whole table with one query, by cheating.")


@app.command()
def disallow(name: str, folder: Tables) -> None:
    """Take a client off the allow-list."""
    cipherpool.TableHost(folder).disallow(name)
    say(f"Removed {name}.")


@app.command()
def show(folder: Tables) -> None:
    """List the tables and the clients."""
    host = cipherpool.TableHost(folder)
    terminal.print_columns(TABLE_HEADER, [table_row(table.name, table) for table in host.tables()])
    print()
    clients = [(x.name, f"{x.queries:,}", "yes" if x.bfv else "no", x.fingerprint) for x in host.clients()]
    terminal.print_columns(("client", "budget", "BFV", "fingerprint"), clients)


TABLE_HEADER = ("table", "version", "rows", "ids", "columns")


def table_row(name: str, table: "cipherpool.TableFacts") -> tuple[str, ...]:
    return name, table.version, f"{table.rows:,}", table.id_column, listing(table.columns, most=8)
