"""Measures a study's circuit before anyone signs it."""

from cipherpool_core.crypto.garbling import Gates
from cipherpool_core.errors import LimitError
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.layout import Unopened
from cipherpool_core.protocols.shares.release import circuit, inputs
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import size

MAX_TRAFFIC = 400_000_000
_OPEN_TOTALS = "if every party accepts that the recipients open every total, add privacy: {reveal: totals}."


def blank(terms: Terms) -> inputs.Inputs:
    layout = m.layout_of(terms)
    return (
        inputs.pooled(terms.plan, layout)
        if isinstance(layout, Unopened)
        else inputs.joined(terms.plan, m.staged(terms))
    )


def check_circuit(terms: Terms) -> None:
    """Raises `StudyError` unless the servers can work out the answer between them, within the limit."""
    study = terms.study
    try:
        rows, _ = circuit.build(terms.plan, Gates(MAX_TRAFFIC), False, blank(terms))
    except Refusal as refusal:
        hint = f"Show every key and leave out LIMIT and OFFSET. Or, {_OPEN_TOTALS}"
        raise study.error(("query",), refusal.message, hint) from None
    except LimitError:
        problem = f"the servers would exchange more than {size(MAX_TRAFFIC)} to open no more than the answer"
        raise study.error(("query",), problem, f"Use fewer groups, or narrower bounds. Or, {_OPEN_TOTALS}") from None
    if rows.shape[0] * rows.shape[1] // 8 * len(study.recipients) > MAX_MESSAGE:
        raise study.error(("recipients",), "the answer is too large for so many recipients", "Name fewer recipients.")
