"""Writes out what a study found: its answer, one of its analyses, or all of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import typer

import cipherpool
from cipherpool._internal.cli import terminal
from cipherpool._internal.cli.terminal import FIGURES, Format, say


def printer(
    study: "cipherpool.Study", analysis: str | None, form: Format | None, output: Path | None
) -> Callable[["cipherpool.Result | cipherpool.Results"], None]:
    """Checks the options against the study, so that a mistake wastes no work, and returns what prints the result."""
    from cipherpool._internal.results.analyses import check_drawn, chosen

    form = terminal.format_for(form, output, draws=True)
    if analysis is not None or len(study.analyses) == 1 or (study.analyses and form in (Format.csv, *FIGURES)):
        analysis = chosen(
            study, analysis, f"{form.value.upper()} holds one, so add --analysis NAME. A workbook holds all."
        )
        if form in FIGURES:
            check_drawn(analysis, study.analyses[analysis])
    return partial(_print, analysis, form, output)


def _print(
    analysis: str | None, form: Format, output: Path | None, found: "cipherpool.Result | cipherpool.Results"
) -> None:
    if not isinstance(found, cipherpool.Results):
        terminal.print_result(found, form, output)
    elif analysis:
        terminal.print_result(found[analysis], form, output)
    else:
        _print_all(found, form, output)


def _print_all(results: "cipherpool.Results", form: Format, output: Path | None) -> None:
    """Exits 1 if any analysis has no result, once the others are written."""
    if form is Format.xlsx:
        terminal.write(results.to_xlsx(), output)
    elif form is Format.json or output:
        terminal.write((results.to_json() if form is Format.json else f"{results}\n").encode(), output)
    else:
        print(results, flush=True)
    for name, result in results.items():
        for note in result.notes:
            say(f"{name}: {note}")
    for error in results.failures.values():
        say(str(error))
    if results.failures:
        raise typer.Exit(1)
