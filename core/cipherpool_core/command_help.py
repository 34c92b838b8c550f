"""Lists of commands in plain text. Typer's own panels load Rich, which doubles the time that `--help` takes."""

from collections import defaultdict
from typing import Any

import typer
from typer.core import TyperGroup


class Listing(TyperGroup):
    """Puts each command under its panel's heading, with the whole first paragraph of its help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for name, command in self.commands.items():
            panel = getattr(command, "rich_help_panel", None)
            summary = (command.help or "").partition("\n\n")[0]
            if not command.hidden:
                sections[panel if isinstance(panel, str) else "Commands"].append((name, summary))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def group(summary: str) -> typer.Typer:
    return typer.Typer(cls=Listing, help=summary, no_args_is_help=True)
