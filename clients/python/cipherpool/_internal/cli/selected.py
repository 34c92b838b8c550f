"""Commands for a client of table hosts."""

import secrets
from pathlib import Path
from typing import Annotated, Any

import typer

import cipherpool
from cipherpool._internal.cli import host, terminal
from cipherpool._internal.cli.terminal import TOGETHER, say
from cipherpool_core.errors import CipherpoolError, InputError
from cipherpool_core.files import write_private, writing_in
from cipherpool_core.text import counted, listing, printable

app = typer.Typer()

KeyBits = Annotated[int | None, typer.Option(metavar="N", help="Of the Paillier key. Default: 3072.")]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@app.command(rich_help_panel=TOGETHER)
def select(
    table: Annotated[list[str] | None, typer.Option(metavar="HOST/TABLE", help="Repeat it for a grand total.")] = None,
    local: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Rehearse, with a host for this.")] = None,
    join: Annotated[str | None, typer.Option(metavar="ID", help="Take part in another client's query.")] = None,
    column: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    rows: Annotated[Path | None, typer.Option(metavar="FILE", help="A row number on each line, from 1.")] = None,
    ids: Annotated[Path | None, typer.Option(metavar="FILE", help="Or else an id on each line.")] = None,
    weights: Annotated[
        bool, typer.Option("--weights", help="Each line has a whole weight too, after a comma.")
    ] = False,
    stat: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="count, sum, mean, variance, weighted_sum, weighted_mean.")
    ] = None,
    scheme: Annotated[str | None, typer.Option(metavar="NAME", help="ot (the default), paillier or bfv.")] = None,
    key_bits: KeyBits = None,
    partner: Annotated[list[str] | None, typer.Option("--with", metavar="NAME", help="A client that helps.")] = None,
    wait: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="For the other clients.")] = 600,
    explain: Annotated[bool, typer.Option("--explain", help="Only say who would learn what.")] = False,
    clients: Annotated[int | None, typer.Option(metavar="K", help="With --local: how many cooperate.")] = None,
    id_column: Annotated[str | None, typer.Option(metavar="NAME", help="With --local: the column of --ids.")] = None,
    round_to: Annotated[
        int | None, typer.Option("--round", metavar="PLACES", help="With --local: round the values.")
    ] = None,
    mapping: Annotated[Path | None, typer.Option(metavar="FILE", help="With --local: the file's own formats.")] = None,
    form: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
) -> None:
    """Get the sum, mean or variance of rows that you pick from a hosted table. Its host does not learn which."""
    from cipherpool._internal.hosted.collection import statistics_for
    from cipherpool._internal.hosted.picks import read_picks

    form = terminal.format_for(form, output)
    statistics = [name.strip() for names in stat for name in names.split(",")] if stat else None
    terms = _given(statistics=statistics, scheme=scheme, key_bits=key_bits)
    rehearsal = _given(clients=clients, id_column=id_column, round_to=round_to, mapping=mapping)
    if sum(map(bool, (table, local, join))) != 1:
        raise InputError("Give one of --table, --local and --join.")
    if (rehearsal and not local) or (local and (partner or explain)):
        raise InputError(
            "--clients, --id-column, --round and --mapping need --local. --with and --explain cannot have it."
        )
    if join and (terms or column or partner):
        raise InputError("The query's proposer has chosen its column, statistics, scheme and clients.")
    if not (join or column):
        raise InputError("Name a --column.")
    if explain:
        terms["statistics"] = statistics_for(statistics, {} if weights else None)
        with terminal.client() as client:
            return print(
                client.explain(join)
                if join
                else client.hosted.explain(table or (), str(column), partners=partner or (), **terms)
            )
    if (rows is None) == (ids is None):
        raise InputError("Give either --rows or --ids.")
    picked = {"rows" if rows else "ids": read_picks(rows or ids or "", not rows, weights)}

    def announce(query_id: str) -> None:
        if partner:
            say(f"Waiting for {listing(partner)} to run, with the same rows: cipherpool select --join {query_id[:12]}")

    if local:
        with terminal.working("Running") as progress:
            result = cipherpool.run_select(local, str(column), progress=progress, **picked, **terms, **rehearsal)
        return terminal.print_result(result, form, output)
    with terminal.client() as client, terminal.working("Asking") as progress:
        common = {"wait": wait, "progress": progress, **picked}
        if join:
            result = client.hosted.join(join, **common)
        else:
            result = client.hosted.select(
                table or (), str(column), partners=partner or (), proposed=announce, **common, **terms
            )
    try:
        return terminal.print_result(result, form, output)
    except InputError as error:  # To ask again would cost another query.
        kept = client.home.path / "answers" / f"select-{secrets.token_hex(4)}.csv"
        with writing_in(kept.parent):
            write_private(kept, result.with_intervals().to_csv().encode())
        raise InputError(error.message, f"The answer is in {kept}.") from None


@app.command(rich_help_panel=TOGETHER)
def catalogue(
    hosts: Annotated[list[str] | None, typer.Argument(metavar="[HOST]...", help="Default: all.")] = None,
    ids: Annotated[str | None, typer.Option(metavar="HOST/TABLE", help="Print this table's ids instead.")] = None,
) -> None:
    """List the hosted tables that you may query, and what is left of your budgets."""
    rows = []
    with terminal.client() as client:
        if ids:
            return print("\n".join(printable(text).replace("\n", "\\n") for text in client.hosted.ids(ids)))
        for name in hosts or client.hosted.hosts():
            try:
                found = client.hosted.catalogue(name)
            except CipherpoolError as error:
                if hosts:
                    raise
                say(f"{name}: {error}")
                continue
            for table in found.tables:
                left = "exact answers" if found.exact else f"{found.epsilon_left[table.name]:f}"
                own = (left, listing(found.schemes), f"{found.queries_left:,}")
                rows.append((*host.table_row(f"{name}/{table.name}", table), *own))
    return terminal.print_columns((*host.TABLE_HEADER, "epsilon left", "schemes", "queries left"), rows)


@app.command(rich_help_panel=TOGETHER)
def precompute(
    rows: Annotated[int, typer.Argument(help="A query uses one for every row of its tables. 0 only counts.")],
    key_bits: KeyBits = None,
) -> None:
    """Encrypt ahead for `select --scheme paillier`, before you pick the rows. It needs no network."""
    with terminal.client() as client, terminal.working("Encrypting") as progress:
        stock = client.hosted.precompute(rows, progress=progress, **_given(key_bits=key_bits))
    say(f"There is stock for {counted(stock, 'row')}.")
