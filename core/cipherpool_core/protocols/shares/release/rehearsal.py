"""Measures a study's circuit: before anyone signs it and, where it grows with the rows, before they are sent."""

import numpy as np

from cipherpool_core.crypto.garbling import Gates
from cipherpool_core.errors import LimitError
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares import samples
from cipherpool_core.protocols.shares.layout import Unopened
from cipherpool_core.protocols.shares.release import circuit, inputs
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import size

MAX_TRAFFIC = 400_000_000
_OPEN_TOTALS = "if every party accepts that the recipients open every total, add privacy: {reveal: totals}."
BY_ROUNDING = "Round the value, as in MEDIAN(ROUND(x, -2)). One that has few possible values takes any number of rows."


def blank(terms: Terms, size: int) -> inputs.Inputs:
    """Returns zeros in the shape of a server's inputs, for a circuit that takes in this many rows or slots."""
    plan, layout = terms.plan, m.layout_of(terms)
    if isinstance(layout, Unopened):
        return inputs.pooled(plan, layout, rows=bytes(size * samples.row_bytes(plan)))
    assert plan.program is not None
    zeros = {x.node: np.zeros(x.node.size * (size if x.each else 1), np.int64) for x in plan.program.outputs}
    count = 0 if not plan.labels else plan.labels.count if plan.labels.holder else size
    labels = bytes(count * plan.labels.width) if plan.labels else b""
    return inputs.joined(plan, m.staged(terms), [zeros] * len(layout.primes), labels, np.arange(count))


def grows(terms: Terms) -> bool:
    """Returns whether the circuit's size depends on the parties' tables."""
    plan = terms.plan
    return bool(plan.samples or (plan.labels and not plan.labels.holder))


def _least(terms: Terms) -> int:
    """Returns the rows or slots that the circuit takes in for the smallest tables."""
    if not grows(terms):
        return 0
    if not m.is_join(terms):
        return samples.LEAST_ROWS * len(terms.study.parties)
    join, sharding = m.sharding_of(terms).join, m.sharding_of(terms)
    if not join.quotas:
        return join.slots * m.staged(terms).pairings
    sizes = [sum(sum(sharding.pieces(party, 0)) for party in x.owners) for x in join.required or join.sources]
    keys = 0 if join.is_inner else min(sizes) if join.required else sum(sizes)
    return sharding.coarse(keys + sharding.dummies) * m.staged(terms).pairings


def capacity(terms: Terms) -> int:
    """Returns about how many rows or slots the circuit can take in. It grows a little faster than they do."""
    gates = Gates()
    circuit.build(terms.plan, gates, False, blank(terms, least := _least(terms)))
    return max(least, int(0.95 * least * MAX_TRAFFIC / max(gates.traffic, 1)))


def most_for_a_party(terms: Terms) -> int:
    """Returns how many rows for a quantile, or labels, each party of a pooled study may have, with room for padding."""
    each, dummies = capacity(terms) // len(terms.study.parties), m.sharding_of(terms).dummies if m.is_join(terms) else 0
    return max(each * (3 if dummies else 7) // (4 if dummies else 8) - 2 * dummies, samples.LEAST_ROWS)


def check_rows(terms: Terms, party: str, rows: Rows) -> None:
    """Raises `LimitError` if a party of a pooled study has more than its part of what the release step can take."""
    if rows.samples:
        count, what, hint = len(rows.samples.groups), "rows for a quantile", BY_ROUNDING
    elif rows.keyed and terms.plan.labels and not terms.plan.labels.holder:
        count, what = len(rows.keyed.labels), "different labels"
        hint = "Group by a shorter part of the text, or keep fewer rows with WHERE."
    else:
        return
    if count > samples.LEAST_ROWS and count > (most := most_for_a_party(terms)):
        raise LimitError(f"{party} has {count:,} {what}, and this study takes {most:,} from each party.", hint)


def check_slots(terms: Terms, slots: int) -> None:
    if grows(terms) and slots > _least(terms) and slots > (most := capacity(terms)):
        pairings = m.staged(terms).pairings
        raise LimitError(
            f"The release step of this query takes about {most // pairings:,} keys, and the tables have more.",
            "Lower max_per_key, or use fewer groups. " + BY_ROUNDING,
        )


def check_circuit(terms: Terms) -> None:
    """Raises `StudyError` unless the servers can work out the answer between them, within the limit."""
    study = terms.study
    try:
        rows, _ = circuit.build(terms.plan, Gates(MAX_TRAFFIC), False, blank(terms, _least(terms)))
    except Refusal as refusal:
        hint = refusal.hint or f"Show every key and leave out LIMIT and OFFSET. Or, {_OPEN_TOTALS}"
        raise study.error(("query",), refusal.message, hint) from None
    except LimitError:
        problem = f"the servers would exchange more than {size(MAX_TRAFFIC)} to open no more than the answer"
        otherwise = f"Or, {_OPEN_TOTALS}" if not (terms.plan.samples or terms.plan.labels) else "Or lower max_per_key."
        raise study.error(("query",), problem, f"Use fewer groups, or narrower bounds. {otherwise}") from None
    if rows.shape[0] * rows.shape[1] // 8 * len(study.recipients) > MAX_MESSAGE:
        raise study.error(("recipients",), "the answer is too large for so many recipients", "Name fewer recipients.")
