"""The `table` commands: store a table encrypted once, and ask about it without the file."""

from pathlib import Path
from typing import Annotated

import typer

from cipherpool._internal.cli import identity, terminal
from cipherpool._internal.cli.terminal import say
from cipherpool_core.command_help import group
from cipherpool_core.text import listing, size

app = group("Store your own table encrypted, and query it.")

Name = Annotated[str, typer.Argument(help="What queries call the table.")]


@app.command()
def put(
    name: Name,
    data: terminal.DataOption,
    columns: Annotated[
        Path, typer.Option(metavar="FILE", help="A study file that declares it, as `study init` drafts one.")
    ],
    mapping: terminal.MappingOption = None,
    replace: Annotated[bool, typer.Option("--replace", help="Drop a table of this name once this is in.")] = False,
    max_bits: Annotated[
        int | None, typer.Option(metavar="N", help="Of a value computed from one row. Default: a product of two.")
    ] = None,
) -> None:
    """Check a table, encrypt it under your own key and store it."""
    with terminal.client() as client, terminal.working("Storing") as progress:
        identity.urge_backup(client.home)
        report = client.tables.put(
            name, data, columns, replace=replace, max_bits=max_bits, mapping=mapping, progress=progress
        )
    say(f"Stored {report}")
    say(
        "Nothing but your key opens the table. The gateway has the only stored copy, so keep the source files too, or "
        "make sure that its database is backed up."
    )


@app.command()
def append(name: Name, data: terminal.DataOption, mapping: terminal.MappingOption = None) -> None:
    """Add a file's rows to a table, all or none."""
    with terminal.client() as client, terminal.working("Storing") as progress:
        report = client.tables.append(name, data, mapping=mapping, progress=progress)
    say(f"Appended {report}")


@app.command()
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="A SELECT from one of your tables.")],
    form: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
    explain: Annotated[bool, typer.Option("--explain", help="Only say what the servers would see.")] = False,
) -> None:
    """Have the evaluator work out an answer, and decrypt it."""
    form = terminal.format_for(form, output)
    with terminal.client() as client:
        if explain:
            return print(client.tables.explain(sql))
        with terminal.working("Asking") as progress:
            answer = client.tables.query(sql, progress=progress)
    return terminal.print_result(answer, form, output)


@app.command("list")
def list_tables() -> None:
    """List your tables."""
    with terminal.client() as client:
        rows = [
            (x.name, f"{x.rows:,}", size(x.stored_bytes), f"{x.changed:%Y-%m-%d %H:%M}", listing(x.columns, most=8))
            for x in client.tables.list()
        ]
    terminal.print_columns(("name", "rows", "stored", "changed (UTC)", "columns"), rows)


@app.command()
def drop(name: Name, yes: terminal.YesOption = False) -> None:
    """Delete a table and its key for good. It asks first only at a terminal."""
    with terminal.client() as client:
        terminal.confirm(f"Delete {name} for good?", yes, "The table was not dropped.")
        client.tables.drop(name)
    say(f"Dropped {name}.")
