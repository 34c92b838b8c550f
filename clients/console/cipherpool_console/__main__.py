"""The entry point that `cipherpool console` runs."""

import socket
import threading
import webbrowser
from contextlib import suppress
from typing import Annotated

import typer
import uvicorn

from cipherpool import Home
from cipherpool._internal import cli
from cipherpool._internal.cli import terminal
from cipherpool_console.app import application
from cipherpool_console.context import PageContext
from cipherpool_console.guard import Guard
from cipherpool_core.errors import InputError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command(context_settings={"help_option_names": ["-h", "--help"]})
def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. 0 picks a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open it in your browser.")] = True,
) -> None:
    """Open the web console until Ctrl-C: as your identity, or to join with an invite. Each link works once."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}.") from None
    guard = Guard(listener.getsockname()[1], lambda link: print(link, flush=True))
    (ctx := PageContext(Home(), guard.root)).connect(terminal.ask_passphrase)
    whose = f" of {ctx.client.name}" if ctx.has_joined else ""
    terminal.say(f"The console{whose} runs until Ctrl-C. Each link below opens it once.")
    link = guard.new_link()
    if browser:
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
    # A log of requests would hold the names of files, and the secret part of the address.
    config = uvicorn.Config(
        guard.around(application(ctx)),
        log_level="critical",
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        timeout_graceful_shutdown=2,
        http="h11",
        h11_max_incomplete_event_size=2**21,  # The fields of a form with a file travel in the address.
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    cli.run(app, "cipherpool console")
