"""The `secret` commands: a file that only enough custodians together can release."""

import math
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import identity, terminal
from cipherpool._internal.cli.terminal import say
from cipherpool_core.command_help import group
from cipherpool_core.errors import InputError
from cipherpool_core.files import write_private
from cipherpool_core.text import listing, printable, size

app = group("Keep a file in the custody of share holders.")

Name = Annotated[str, typer.Argument(help="The secret, as NAME or OWNER/NAME.")]
RequestId = Annotated[str, typer.Argument(metavar="REQUEST", help="Its id, from cipherpool secret list.")]
Askers = Annotated[list[str] | None, typer.Option("--asker", metavar="NAME", help="Another member who may ask for it.")]
Hours = Annotated[float, typer.Option(min=0.001, max=2160, help="How long the request is valid.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the custodians.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A new file, or - for standard output.")]


def _check_free(output: Path) -> None:
    if output.exists() or not output.absolute().parent.is_dir():
        raise InputError(f"Cannot write {output}: it exists already, or its folder does not.")


def _write(content: bytes, output: Path) -> None:
    if str(output) == "-":
        return terminal.write(content, None)
    try:
        if not write_private(output, content, replace=False):
            _check_free(output)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    return say(f"Wrote {output}, for you alone to read.")


def _held(secret: "cipherpool.Secret") -> None:
    say(f"{listing(secret.custodians)} have checked and stored their shares. Any {secret.threshold} recover it.")
    if secret.recovery_file:
        say(
            f"Back up the recovery file, {secret.recovery_file}. It is the encrypted file, and is no secret. It stands "
            "in for the gateway's copy if that is lost. If the whole gateway is lost, secret combine opens it with "
            f"{secret.threshold} exported shares, so have the custodians run secret export now."
        )


@app.command()
def split(
    name: Annotated[str, typer.Argument(help="What to call it.")],
    file: Annotated[Path, typer.Argument(help="Any file of up to 64 MB. It stays where it is.")],
    holder: Annotated[list[str], typer.Option(metavar="NAME", help="Repeat it for each share holder.")],
    threshold: Annotated[int, typer.Option("--threshold", "-k", help="How many shares recover it.")],
    askers: Askers = None,
) -> None:
    """Encrypt a file on this machine, and deal out shares of its key."""
    with terminal.client() as client, terminal.working("Splitting"):
        identity.urge_backup(client.home)
        secret = client.secrets.split(name, file, holder, threshold, askers=askers or ())
        say(f"{client.secrets.explain(name)}\n")
    _held(secret)


@app.command("list")
def list_secrets() -> None:
    """List the secrets that name you, and the requests for them."""
    with terminal.client() as client:
        secrets, requests = client.secrets.list(), client.secrets.requests()
    rows = [
        (x.name, x.owner, f"{x.threshold} of {listing(x.custodians, most=8)}", size(x.stored_bytes), f"{x.dealt:%F %R}")
        for x in secrets
    ]
    terminal.print_columns(("name", "owner", "needs", "stored", "dealt (UTC)"), rows)
    if requests:
        print()
        asked = [
            (
                *(x.id[:12], x.secret, x.purpose, x.asker, f"{x.status} ({len(x.approved)}/{x.threshold})"),
                *(f"{x.until:%F %R}", printable(" ".join(x.reason.split()))),
            )
            for x in requests
        ]
        terminal.print_columns(("request", "secret", "to", "from", "status", "until (UTC)", "reason"), asked)


@app.command()
def request(name: Name, reason: Annotated[str, typer.Option(help="For the custodians.")], hours: Hours = 24) -> None:
    """Ask the custodians to release a secret to you, and print the request's id."""
    with terminal.client() as client:
        asked = client.secrets.request(name, reason, valid_for=timedelta(hours=hours))
    print(asked.id)
    say(asked.detail)


@app.command()
def approve(request_id: RequestId, yes: terminal.YesOption = False) -> None:
    """For a custodian: read a request, then sign it. It asks first only at a terminal."""
    with terminal.client() as client:
        asked, explanation = client.secrets.review(request_id)
        say(f"{explanation}\n")
        terminal.confirm("Sign this request?", yes, "The request was not approved.")
        say(client.secrets.approve(asked.id).detail)


@app.command()
def deny(request_id: RequestId, reason: Annotated[str, typer.Option(help="Shown to the asker.")] = "") -> None:
    """For a custodian: say no to a request, for good."""
    with terminal.client() as client:
        say(client.secrets.deny(request_id, reason).detail)


@app.command()
def recover(
    name: Name,
    output: Output,
    request_id: Annotated[str, typer.Option("--request", metavar="ID", help="Default: your latest.")] = "",
    wait: Wait = False,
) -> None:
    """Collect the shares of an approved request, check each, and write the secret."""
    _check_free(output)
    with terminal.client() as client, terminal.working("Recovering"):
        found = client.secrets.recover(name, request_id=request_id, wait=math.inf if wait else 0)
    if found.wrong:
        say(f"Warning: {listing(found.wrong)} returned a wrong share, which was left out.")
    _write(found.content, output)


@app.command()
def refresh(
    name: Annotated[str, typer.Argument(help="A secret that you own.")],
    holder: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Each new holder. Default: the same.")
    ] = None,
    threshold: Annotated[int | None, typer.Option("--threshold", "-k", help="Default: the same.")] = None,
    askers: Askers = None,
    without: Annotated[list[str] | None, typer.Option(metavar="NAME", help="An old holder that deals wrongly.")] = None,
    reason: Annotated[str, typer.Option(help="For the custodians.")] = "a routine refresh",
    hours: Hours = 168,
    wait: Wait = False,
) -> None:
    """Renew the shares, or move them. It asks the custodians: run it again once they have approved."""
    with terminal.client() as client, terminal.working("Refreshing"):
        outcome = client.secrets.refresh(
            name,
            holders=holder,
            threshold=threshold,
            askers=askers,
            without=without or (),
            reason=reason,
            valid_for=timedelta(hours=hours),
            wait=math.inf if wait else 0,
        )
    if isinstance(outcome, cipherpool.SecretRequest):
        print(outcome.id)
        say(outcome.detail)
        say(f"Nothing has changed yet. Afterwards, run: cipherpool secret refresh {name}")
    else:
        _held(outcome)
        say("The old shares are being destroyed. Destroy any that were exported, and export new ones.")
        say("Have the gateway backed up now: an older backup knows only the old shares.")


@app.command()
def export(
    name: Name,
    locked: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to save the encrypted file, which combine needs.")
    ],
) -> None:
    """For a custodian: print your holder's share as checksummed text, for cold storage."""
    _check_free(locked)
    with terminal.client() as client:
        exported = client.secrets.export(name)
    _write(exported.locked, locked)
    print(exported.text)


@app.command()
def combine(
    locked: Annotated[Path, typer.Argument(help="The recovery file, or the encrypted file from export.")],
    output: Output,
    share: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A file of shares. Default: standard input.")
    ] = None,
) -> None:
    """Recover a secret from exported shares, with no server."""
    from cipherpool._internal.offline import read_document
    from cipherpool_core.crypto.shamir import find_shares
    from cipherpool_core.study.document import MAX_BYTES as MAX_TEXT
    from cipherpool_core.study.document import decode
    from cipherpool_core.subjects.secret.messages import MAX_BYTES

    _check_free(output)
    content = read_document(locked, MAX_BYTES + MAX_TEXT)
    texts = [decode(read_document(path), str(path)) for path in share or ()]
    texts = texts or [decode(sys.stdin.buffer.read(MAX_TEXT), "The input")]
    _write(cipherpool.combine_shares(content, [found for text in texts for found in find_shares(text)]), output)


@app.command()
def drop(name: Annotated[str, typer.Argument(help="A secret that you own.")], yes: terminal.YesOption = False) -> None:
    """Have the shares and the encrypted file destroyed. It asks first only at a terminal."""
    with terminal.client() as client:
        terminal.confirm(f"Destroy {name} for good?", yes, "The secret was not dropped.")
        client.secrets.drop(name)
    say(f"Dropped {name}.")
