"""The `agent` commands, with which an owner has studies approved by its rules."""

import logging
import time
from pathlib import Path
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import terminal
from cipherpool._internal.cli.terminal import say
from cipherpool_core.command_help import group
from cipherpool_core.errors import InputError

app = group("Approve studies and contribute to them by a policy file.")

PolicyFile = Annotated[Path, typer.Argument(metavar="POLICY", help="The policy file.")]


@app.command()
def run(
    policy: PolicyFile,
    monitor_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="PORT", help="Serve /metrics, /livez and /readyz here.")
    ] = None,
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="The address of that port.")] = "127.0.0.1",
) -> None:
    """Run until Ctrl-C. A study that the policy does not allow is left to you, and its proposer is told why."""
    handler = logging.StreamHandler()
    handler.setFormatter(form := logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    form.converter = time.gmtime
    (logger := logging.getLogger("cipherpool")).addHandler(handler)
    logger.setLevel(logging.INFO)
    with terminal.client() as client:
        cipherpool.Agent(client, policy).run(
            monitor_port=monitor_port, bind=bind, listening=lambda port: logger.info("Its monitor port is %d.", port)
        )


@app.command()
def check(
    policy: PolicyFile,
    study: Annotated[str, typer.Argument(help="A study file, or the id of a proposed study.")],
    party: Annotated[str | None, typer.Option(metavar="NAME", help="For a file: whose agent. Default: yours.")] = None,
    proposer: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a file: who proposes. Default: its first other recipient.")
    ] = None,
    settings: terminal.SetOption = None,
) -> None:
    """Say what the agent would do with a study, and why. Nothing is sent. Exits 1 if it would not approve."""
    if terminal.is_proposed(study) and not (party or proposer or settings):
        with terminal.client() as client:
            verdict = cipherpool.Agent(client, policy).check(study)
    elif party := party or ((profile := cipherpool.Home().profile()) and profile.name) or None:
        loaded = terminal.study_from(Path(study), None, settings)
        verdict = cipherpool.check_policy(policy, loaded, party=party, proposer=proposer)
    else:
        raise InputError("You have not logged in, so say whose policy this is.", "Add --party NAME.")
    print(verdict)
    if not verdict.approves:
        raise typer.Exit(1)


@app.command()
def publish(policy: PolicyFile) -> None:
    """Show the other members the columns and rules of each dataset that has publish: true. A running agent does so."""
    from cipherpool_core.text import listing

    with terminal.client() as client:
        say(f"You now publish {listing(cipherpool.Agent(client, policy).publish()) or 'no dataset'}.")


@app.command()
def log() -> None:
    """List the agent's decisions, oldest first."""
    rows = [
        (
            f"{x.time:%Y-%m-%d %H:%M:%S}",
            x.study[:12],
            x.proposer,
            x.outcome,
            "; ".join(map(str, x.misses)) or " ".join(x.question.split())[:200],
        )
        for x in cipherpool.decisions()
    ]
    terminal.print_columns(("time (UTC)", "study", "proposer", "decision", "question, or the rules missed"), rows)
