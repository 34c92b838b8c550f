"""Commands for an analyst: the datasets that owners have published, and a question to them."""

import math
from pathlib import Path
from typing import Annotated

import typer

import cipherpool
from cipherpool._internal.cli import showing, terminal
from cipherpool._internal.cli.terminal import TOGETHER, say
from cipherpool_core.errors import InputError, NotFoundError
from cipherpool_core.text import listing, printable, stamp, suggestion

app = typer.Typer()


@app.command(rich_help_panel=TOGETHER)
def datasets(name: Annotated[str | None, typer.Argument(help="Show this one's columns and rules.")] = None) -> None:
    """List the datasets that owners have published."""
    from cipherpool_core.study.document import dump

    with terminal.client() as client:
        every = client.datasets.list()
    found = [x for x in every if name is None or x.name.lower() == name.lower()]
    if name is None:
        rows = [(x.name, x.owner, stamp(x.published), listing(x.stated.get("columns") or (), most=8)) for x in found]
        terminal.print_columns(("dataset", "owner", "published", "columns"), rows)
    elif not found:
        raise NotFoundError(printable(f"No member has published {name}."), suggestion(name, {x.name for x in every}))
    else:
        print(printable(dump({x.owner: x.stated for x in found})), end="")
    if unconfirmed := dict.fromkeys(x.owner for x in found if not x.confirmed):
        say(f"Warning: you have not confirmed the key of {listing(unconfirmed)}, so that is only the gateway's word.")


@app.command(rich_help_panel=TOGETHER)
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="A SELECT. With --analyses, a dataset's name.")],
    party: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Ask only these owners.")] = None,
    epsilon: Annotated[str | None, typer.Option(metavar="E", help="Ask for noise, and spend this much.")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Ask for no noise, even if people must approve.")] = False,
    analyses: Annotated[Path | None, typer.Option(metavar="FILE", help="A study's analyses, in YAML.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for people too, if an agent leaves it to one.")] = False,
    draft: Annotated[bool, typer.Option("--draft", help="Only print the study file.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Only say who would learn what.")] = False,
    analysis: terminal.AnalysisOption = None,
    form: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
) -> None:
    """Ask the published datasets: draft the study, propose it, wait, and print the answer.

    The answer is exact if every owner's rules allow that, and otherwise has noise.
    """
    from cipherpool_core.study.document import dump

    if draft and explain:
        raise InputError("Choose --draft or --explain.")
    with terminal.client() as client:
        study = client.datasets.draft(sql, analyses=analyses, parties=party or (), epsilon=epsilon, exact=exact)
        if draft:
            return terminal.write(dump(study.to_data()).encode(), output, replace=False)
        if explain:
            return print(client.preview(study))
        show = showing.printer(study, analysis, form, output)
        with terminal.working("Waiting for the answer"):
            answer = client.datasets.answer(study, wait=math.inf if wait else None)
    if isinstance(answer, cipherpool.Results):
        say(f"The analyses are over the rows of {listing(answer.contributors, most=20)}.")
    return show(answer)
