"""Commands for enrolment, confirmed fingerprints and privacy budgets."""

from datetime import timedelta
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import identity, terminal
from cipherpool._internal.cli.terminal import TOGETHER, say
from cipherpool_core.command_help import group
from cipherpool_core.text import counted, listing

app = typer.Typer()
trust = group("The fingerprints that you have confirmed.")
roster = group("Confirm all the fingerprints at once, by one digest.")
budget = group("How much privacy your datasets may spend.")
app.add_typer(budget, name="budget", rich_help_panel=TOGETHER)
app.add_typer(roster, name="roster", rich_help_panel=TOGETHER)
app.add_typer(trust, name="trust", rich_help_panel=TOGETHER)


@app.command(rich_help_panel=TOGETHER)
def join(
    code: Annotated[str, typer.Argument(envvar="CIPHERPOOL_INVITE", help="The invite that you were given.")],
    lock: identity.LockOption = False,
) -> None:
    """Make a key, enrol it at the gateway that the invite names, and print its fingerprint."""
    passphrase = identity.new_passphrase(lock) or terminal.ask_passphrase
    with cipherpool.Client.join(code, passphrase=passphrase) as client:
        print(client.home.fingerprint)
        say(f"Joined as {client.name}. Next, confirm the others' keys: cipherpool roster show")
        identity.urge_backup(client.home)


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
    url: Annotated[str | None, typer.Option(help="The gateway's address for NAME. Default: the one you use.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="NAME has lost its key: revoke that first.")] = False,
    yes: terminal.YesOption = False,
) -> None:
    """For an administrator: print a code that enrols NAME, once."""
    from cipherpool._internal.home.backup import LOST
    from cipherpool_core.crypto.login import Invite

    if replace:
        say(f"If {name} has a backup, and nobody else has its key, it should restore that. {LOST}")
        terminal.confirm(f"Revoke the key of {name}?", yes, "Nothing was revoked.")
    with terminal.client() as client:
        code = client.invite(name, role=role, admin=admin, valid_for=timedelta(days=days), url=url, replace=replace)
    print(code)
    if entrance := Invite.parse(code).entrance:
        say(f"Pass it on privately. It leads to {entrance.url}, and {name} runs: cipherpool join CODE")
    if replace:
        say(f"The others will see that the key of {name} has changed, and must confirm the new one.")


@app.command(rich_help_panel=TOGETHER)
def revoke(name: str) -> None:
    """For an administrator: shut out NAME's key, and void its invites."""
    from cipherpool._internal.home.backup import LOST

    with terminal.client() as client:
        client.revoke(name)
    say(f"Revoked {name}. {LOST} If this was a mistake, cipherpool reinstate undoes it.")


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


@roster.command("show")
def show_roster() -> None:
    """List everyone's keys, and print one digest of them all to compare with the other members."""
    with terminal.client() as client:
        found = client.roster()
    identity.print_cards(found.cards, found.standing)
    print(f"\n{found.digest}")
    say(
        "Hear this digest from every member in the list, by telephone or in a meeting, and have each server's operator "
        "say that its line is right. A name that nobody speaks for may be an impostor's.\n"
        "Then run: cipherpool roster confirm DIGEST"
    )


@roster.command("confirm")
def confirm_roster(
    digest: Annotated[str, typer.Argument(help="As all the others told you. Do not copy it from your own screen.")],
    replace: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Accept that NAME has a new key.")] = None,
) -> None:
    """Confirm every key in the roster, if the gateway shows you the roster that has this digest."""
    with terminal.client() as client:
        found = client.confirm_roster(digest, replace=replace or ())
    added = [name for name, standing in found.standing.items() if standing != "confirmed"]
    say(f"Confirmed {counted(len(added), 'further key')}{': ' * bool(added)}{listing(added)}.")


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
