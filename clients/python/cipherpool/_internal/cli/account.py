"""Commands for identities, enrolment, confirmed fingerprints and privacy budgets."""

import os
from datetime import timedelta
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import terminal
from cipherpool._internal.cli.terminal import TOGETHER, say
from cipherpool_core.command_help import group

app = typer.Typer()
identity = group("Your key.")
trust = group("The fingerprints that you have confirmed.")
budget = group("How much privacy your datasets may spend.")
app.add_typer(budget, name="budget", rich_help_panel=TOGETHER)
app.add_typer(identity, name="identity", rich_help_panel=TOGETHER)
app.add_typer(trust, name="trust", rich_help_panel=TOGETHER)


@identity.command("new")
def new_identity(
    ask: Annotated[bool, typer.Option("--passphrase", help="Ask for a passphrase to lock the key with.")] = False,
) -> None:
    """Make a key, and print its fingerprint. $CIPHERPOOL_PASSPHRASE, if set, locks it."""
    passphrase = os.environ.get("CIPHERPOOL_PASSPHRASE")
    if ask:
        passphrase = typer.prompt("Passphrase", hide_input=True, confirmation_prompt=True, err=True)
    home = cipherpool.Home()
    print(home.create_identity(passphrase))
    say(f"The key is in {home.path}. Tell the other organisations this fingerprint yourself.")


@identity.command("show")
def show_identity() -> None:
    """Print your fingerprint."""
    home = cipherpool.Home()
    print(home.fingerprint)
    profile = home.profile()
    say(f"{profile.name} at {profile.url}" if profile else "Not logged in.")


@identity.command("list")
def list_identities() -> None:
    """List who is enrolled at the gateway, by its own account."""
    with terminal.client() as client:
        rows = [(card.name, card.role, card.operator, card.fingerprint) for card in client.identities()]
    terminal.print_columns(("name", "role", "operator", "fingerprint"), rows)


@app.command(rich_help_panel=TOGETHER)
def login(
    url: Annotated[str, typer.Argument(help="https://HOST for REST, or grpcs://HOST for gRPC.")],
    invite: Annotated[
        str | None, typer.Option(metavar="CODE", envvar="CIPHERPOOL_INVITE", help="Needed the first time.")
    ] = None,
    ca: terminal.CaOption = None,
) -> None:
    """Enrol at a gateway, and remember it."""
    with cipherpool.Client.login(url, invite, passphrase=terminal.ask_passphrase, ca=ca) as client:
        say(f"Logged in as {client.name}.")


@app.command(rich_help_panel=TOGETHER)
def invite(
    name: str,
    role: Annotated[str, typer.Option(help="member, or a server's role.")] = "member",
    admin: Annotated[bool, typer.Option("--admin", help="Let it invite and revoke too.")] = False,
    days: Annotated[int, typer.Option(min=1, max=365, help="How long the code is valid.")] = 7,
) -> None:
    """For an administrator: print a code that enrols NAME, once."""
    with terminal.client() as client:
        print(client.invite(name, role=role, admin=admin, valid_for=timedelta(days=days)))


@app.command(rich_help_panel=TOGETHER)
def revoke(name: str) -> None:
    """For an administrator: shut out NAME's key, and void its invites."""
    with terminal.client() as client:
        client.revoke(name)
    say(f"Revoked {name}.")


@app.command(rich_help_panel=TOGETHER)
def reinstate(name: str, fingerprint: str) -> None:
    """For an administrator: let a key that was revoked by mistake in again. Never do so for a stolen one."""
    with terminal.client() as client:
        client.reinstate(name, fingerprint)
    say(f"Reinstated {name}.")


@app.command(rich_help_panel=TOGETHER)
def endorse(server: str, fingerprint: Annotated[str, typer.Argument(help="As the server itself printed it.")]) -> None:
    """For a server's operator: sign that you run it, so that the parties can tell the operators apart."""
    with terminal.client() as client:
        client.endorse(server, fingerprint)
    say(f"You have endorsed {server}. That counts for each member who has confirmed your fingerprint.")


@trust.command("add")
def add_trust(
    name: str,
    fingerprint: str,
    replace: Annotated[bool, typer.Option("--replace", help="Accept that NAME has a new key.")] = False,
) -> None:
    """Record a fingerprint that its owner gave you by some way other than the gateway."""
    cipherpool.Home().trust(name, fingerprint, replace)
    say(f"Confirmed {name}.")


@trust.command("list")
def list_trust() -> None:
    """List the confirmed fingerprints."""
    terminal.print_columns(("name", "fingerprint"), list(cipherpool.Home().trusted().items()))


@budget.command("set")
def set_budget(dataset: str, epsilon: str) -> None:
    """Set the total epsilon of all the studies that you give a dataset to. What it has spent stays spent."""
    own = cipherpool.Budgets(cipherpool.Home()).set(dataset, epsilon)
    say(f"{own.name} has {own.left:f} of its {own.total:f} left.")


@budget.command("list")
def list_budgets() -> None:
    """Show what each dataset has spent."""
    rows = [
        (x.name, f"{x.total:f}", f"{x.spent:f}", f"{x.left:f}", f"{x.delta:.2g}", str(len(x.studies)))
        for x in cipherpool.Budgets(cipherpool.Home()).list()
    ]
    terminal.print_columns(("dataset", "total", "spent", "left", "delta", "studies"), rows)
