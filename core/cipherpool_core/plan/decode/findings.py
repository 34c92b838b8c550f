"""What a recipient gets for one analysis, and how it follows from what was opened of the analysis's items."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.plan.fit.newton import Fit
from cipherpool_core.plan.model.analyses import Check, Item
from cipherpool_core.text import counted, listing

_ASK = "If every party accepts small groups, propose the study with privacy: {reveal: answer}."


class Opened(NamedTuple):
    """What a recipient has of one item."""

    item: Item
    failed: Check | None
    """The first check that the item failed. It then has no content."""

    omitted: int | None
    """The number of rows that were left out for a NULL, unless that is withheld."""

    content: Answer | Fit | list[list[list[int]]] | None
    """A table, a fit, or a curve's running counts at the times that are shown, with zeros at the others."""

    def __repr__(self) -> str:
        return "Opened(...)"

    @property
    def omission(self) -> list[str]:
        if self.failed or self.omitted == 0:
            return []
        if self.omitted is None:
            return [
                "Some rows are left out for a missing value. Their number is withheld, since it shows a small group."
            ]
        return [f"{counted(self.omitted, 'row is', 'rows are')} left out for a missing value."]


@dataclass(frozen=True)
class Findings:
    """An analysis's table, or else the reason why it has none."""

    answer: Answer | None
    notes: Sequence[str] = ()
    problem: str = ""
    hint: str = ""
    at_risk: Answer | None = field(default=None, repr=False)
    """For survival curves: each group, a time, and the number at risk since the time before it."""


def why_withheld(check: Check, what: str) -> tuple[str, str]:
    """Returns a sentence that says why an item is withheld, and a hint."""
    names = listing(check.names, most=5)
    why, hint = {
        "parameters": (
            "it has more than one parameter for three rows, in all or without the rows of one party",
            "Use fewer predictors, or merge categories with CASE.",
        ),
        "small": (f"{names} rests on a small group of 1 or 2 rows", "Merge rare values with CASE, or leave it out."),
        "alike": (f"{names} differ only in a small group of 1 or 2 rows", "Leave one of them out."),
        "subtracted": (
            f"subtracting it from {names} would isolate a small group of 1 or 2 rows",
            "Give them the same rows with where, missing values included. Or put first the one that matters more.",
        ),
    }[check.rule]
    return f"{what} is withheld, because {why}.", f"{hint} {_ASK}"


def withheld(check: Check) -> Findings:
    return Findings(None, (), *why_withheld(check, "It"))


def header(name: str, others: Collection[str]) -> str:
    """Returns the header of the column of groups, which must differ from the table's own."""
    return f"{name}_" if name in others else name
