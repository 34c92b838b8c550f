"""The `identity` commands: a member's key, and its backup."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import terminal
from cipherpool._internal.cli.terminal import say
from cipherpool_core.command_help import group
from cipherpool_core.errors import CipherpoolError, InputError
from cipherpool_core.text import counted

app = group("Your key, and its backup.")

LockOption = Annotated[bool, typer.Option("--passphrase", help="Ask for a passphrase to lock the key with.")]


def new_passphrase(ask: bool) -> str | None:
    if ask:
        return str(typer.prompt("Passphrase", hide_input=True, confirmation_prompt=True, err=True))
    return os.environ.get("CIPHERPOOL_PASSPHRASE")


def urge_backup(home: "cipherpool.Home") -> None:
    from cipherpool._internal.home.backup import LOST, is_backed_up

    if not is_backed_up(home):
        say(f"The key in {home.path} has no backup. {LOST} Run: cipherpool identity backup FILE")


def print_cards(cards: "Iterable[cipherpool.Card]", standing: Mapping[str, str]) -> None:
    rows = [(card.name, card.role, card.operator, card.fingerprint, standing[card.name]) for card in cards]
    terminal.print_columns(("name", "role", "operator", "fingerprint", "key"), rows)


def _backup_passphrase(new: bool) -> str:
    if given := os.environ.get("CIPHERPOOL_BACKUP_PASSPHRASE"):
        return given
    if not sys.stdin.isatty():
        raise InputError("A backup needs a passphrase.", "Give it in CIPHERPOOL_BACKUP_PASSPHRASE.")
    return str(typer.prompt("The backup's passphrase", hide_input=True, confirmation_prompt=new, err=True))


@app.command("new")
def new_identity(lock: LockOption = False) -> None:
    """Make a key, and print its fingerprint. $CIPHERPOOL_PASSPHRASE, if set, locks it."""
    home = cipherpool.Home()
    print(home.create_identity(new_passphrase(lock)))
    say("Tell the other organisations this fingerprint yourself.")
    urge_backup(home)


@app.command("show")
def show_identity() -> None:
    """Print your fingerprint."""
    home = cipherpool.Home()
    print(home.fingerprint)
    profile = home.profile()
    say(f"{profile.name} at {profile.url}" if profile else "Not logged in.")


@app.command("list")
def list_identities() -> None:
    """List who is enrolled at the gateway, by its own account, and whose key has changed since you confirmed it."""
    from cipherpool._internal.connection.consortium import standing_of

    with terminal.client() as client:
        cards, confirmed = client.identities(), client._connection.confirmed()
    print_cards(cards, {card.name: standing_of(card, confirmed) for card in cards})


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file. Keep it off this machine.")]) -> None:
    """Save your key, confirmed fingerprints, budgets and results under a passphrase."""
    home = cipherpool.Home()
    cipherpool.back_up(home, file, _backup_passphrase(new=True), unlock=terminal.ask_passphrase)
    say(f"Wrote {file}. Whoever has it and its passphrase can act as you, and without the passphrase it is useless.")
    say("Make a new one when you have confirmed more keys, set a budget, or read a result that you must keep.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(help="From cipherpool identity backup.")]) -> None:
    """Restore a backup into a folder that has no key, and print the fingerprint."""
    from cipherpool._internal.studies.restoring import catch_up

    home, passphrase = cipherpool.Home(), _backup_passphrase(new=False)
    print(cipherpool.restore(home, file, passphrase))
    say(f"Restored into {home.path}." + " The backup's passphrase now unlocks the key." * home.is_locked)
    if home.profile():
        try:
            with cipherpool.Client(home, passphrase=passphrase) as client:
                if later := catch_up(client._connection):
                    say(f"Your budgets take account of {counted(later, 'study', 'studies')} that the backup lacked.")
        except CipherpoolError as error:
            say(f"Your budgets will be brought up to date before your next contribution. {error.message}")
    say("Use the old folder no more: each would spend the budgets by itself. If it may be stolen, ask for a new key.")
