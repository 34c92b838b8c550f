"""The `submit` command, with which a device sends reports to an open collection."""

from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import terminal
from cipherpool_core.errors import InputError
from cipherpool_core.text import counted

app = typer.Typer()


@app.command(rich_help_panel=terminal.TOGETHER)
def submit(
    url: Annotated[str, typer.Argument(help="The gateway's address.")],
    token: Annotated[str, typer.Option(metavar="CODE", envvar="CIPHERPOOL_TOKEN", help="The submission token.")],
    value: Annotated[list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="One cell of one row.")] = None,
    data: Annotated[str | None, typer.Option(metavar="FILE", help="A table: one report for each row.")] = None,
    mapping: terminal.MappingOption = None,
    ca: terminal.CaOption = None,
    sealed: Annotated[
        bool, typer.Option("--seal-only", help="Send nothing: print a body for POST /v1/reports on each line.")
    ] = False,
) -> None:
    """Send reports to an open collection. It needs no identity."""
    if bool(value) == bool(data):
        raise InputError("Give either one row with --value, or a table with --data.")
    rows = data or terminal.pairs(value, "--value", "COLUMN=VALUE")
    with cipherpool.Device(url, token, ca=ca) as device:
        if sealed:
            for body in device.seal(rows, mapping=mapping):
                print(body)
            return
        with terminal.working("Submitting") as progress:
            sent = device.submit(rows, mapping=mapping, progress=progress)
    terminal.say(f"The gateway has stored {counted(sent, 'report')}.")
