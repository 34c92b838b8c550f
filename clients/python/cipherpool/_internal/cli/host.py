"""The `host` commands, for the owner of a table host."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import terminal
from cipherpool._internal.cli.terminal import say
from cipherpool_core.command_help import group
from cipherpool_core.text import counted, listing, printable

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
    bounds: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=LOW:HIGH", help="They set the noise. Default: powers of ten.")
    ] = None,
    min_values: Annotated[
        int | None, typer.Option(metavar="K", help="The fewest values that a selection takes or leaves. Default: 5.")
    ] = None,
    epsilon: Annotated[str | None, typer.Option(metavar="E", help="What one query spends. Default: 1.")] = None,
    budget: Annotated[str | None, typer.Option(metavar="E", help="What one client may spend. Default: 10.")] = None,
) -> None:
    """Serve columns of a file or of a PostgreSQL query, as they are now."""
    host, ends = cipherpool.TableHost(folder), terminal.pairs(bounds, "--bounds", "COLUMN=LOW:HIGH")
    with terminal.working("Reading") as progress:
        report = host.put(
            name,
            data,
            column,
            id_column=id_column,
            round_to=round_to,
            replace=replace,
            bounds={column: text.partition(":")[::2] for column, text in ends.items()},
            min_values=min_values,
            epsilon=epsilon,
            budget=budget,
            mapping=mapping,
            progress=progress,
        )
    say(f"Hosting {report}")
    (table,) = (table for table in host.tables() if table.name == name)
    ranges = (
        f"{column} from {Decimal(x.bounds.low).scaleb(-x.places):,f} to {Decimal(x.bounds.high).scaleb(-x.places):,f}"
        for column, x in table.columns.items()
    )
    say(printable(f"Clients are told these bounds, which set the noise: {listing(ranges)}. {_rules(table)}"))


def _rules(table: "cipherpool.TableFacts") -> str:
    rules = table.rules
    return (
        f"A selection from {table.name} takes and leaves at least {counted(rules.min_values, 'value')}. Each answer "
        f"has noise for epsilon {rules.epsilon}, out of a budget of {rules.budget} for each client."
    )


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
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeat it. Default: its tables so far, or the only one.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Answer without noise. Answers can be subtracted.")] = False,
    paillier: Annotated[bool, typer.Option("--paillier", help="Also allow Paillier, and so single rows.")] = False,
    weights: Annotated[bool, typer.Option("--weights", help="Also allow weights, under Paillier.")] = False,
    bfv: Annotated[bool, typer.Option("--bfv", help="Also allow BFV, with which it could read its tables.")] = False,
) -> None:
    """Let a client ask, or replace its grant."""
    from cipherpool_core.subjects.hosted.admission import READS

    host, rights = cipherpool.TableHost(folder), {"exact": exact, "paillier": paillier, "weights": weights, "bfv": bfv}
    grant = host.allow(name, fingerprint, queries, tables=table, **rights)
    tables = [x for x in host.tables() if grant.covers(x.name)]
    say(
        f"{name} may ask {counted(queries, 'query', 'queries')} in all, of {listing(x.name for x in tables)}. It sees "
        "the ids, the number of rows, and each column's name and bounds."
    )
    say(READS[grant.greatest] if grant.greatest else "\n".join(map(_rules, tables)))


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
    clients = [
        (
            x.name,
            f"{x.queries:,}",
            x.greatest or "noise",
            "all" if x.tables is None else listing(x.tables),
            x.fingerprint,
        )
        for x in host.clients()
    ]
    terminal.print_columns(("client", "budget", "granted", "tables", "fingerprint"), clients)


TABLE_HEADER = ("table", "version", "rows", "ids", "columns", "min values", "epsilon")


def table_row(name: str, table: "cipherpool.TableFacts") -> tuple[str, ...]:
    rules = (f"{table.rules.min_values:,}", f"{table.rules.epsilon} of {table.rules.budget}")
    return name, table.version, f"{table.rows:,}", table.id_column, listing(table.columns, most=8), *rules
