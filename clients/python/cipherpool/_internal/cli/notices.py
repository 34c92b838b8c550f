"""Commands that tell a member what awaits it."""

from datetime import datetime, timezone
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import terminal
from cipherpool._internal.cli.terminal import TOGETHER, say
from cipherpool_core.text import stamp

app = typer.Typer()


@app.command(rich_help_panel=TOGETHER)
def inbox() -> None:
    """List all that awaits you, and the results that you have not read."""
    with terminal.client() as client:
        rows = [(x.text, " ".join(x.name.split())[:40], x.command) for x in client.awaiting()]
    if rows:
        terminal.print_columns(("what", "name", "run"), rows)
    else:
        say("Nothing awaits you.")


@app.command(rich_help_panel=TOGETHER)
def watch(
    notify: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="An Apprise URL for mail, chat or a webhook. Or set $CIPHERPOOL_NOTIFY."),
    ] = None,
) -> None:
    """Print and send a notice whenever something awaits you, a result is ready or a study fails, until Ctrl-C."""

    def show(notice: "cipherpool.Notice") -> None:
        print(stamp(datetime.now(timezone.utc)), " | ".join(notice.message.splitlines()), flush=True)

    with terminal.client() as client:
        client.watch(notify or (), told=show)
