"""The rules by which a study with analyses is admitted, and by which a party's rows are."""

import math
from collections.abc import Sequence

from pydantic import Field

from cipherpool_core.crypto.garbling import Gates
from cipherpool_core.crypto.products import WIDE
from cipherpool_core.errors import LimitError
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.protocols.shares import admission, samples
from cipherpool_core.protocols.shares.analyses import circuit
from cipherpool_core.protocols.shares.analyses import messages as m
from cipherpool_core.protocols.shares.analyses.layout import COUNTING
from cipherpool_core.protocols.shares.release.rehearsal import MAX_TRAFFIC
from cipherpool_core.protocols.two_servers import MAX_STEP_BYTES, check_apart, check_threshold
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import size

_BY_ROUNDING = "Round a column that has many possible values, as in ROUND(x, -2), or narrow its bounds."


class Options(admission.Options):
    max_rounds: int = Field(40, ge=2, le=100)


def check_size(terms: Terms, rows: Sequence[int], most: int = MAX_TRAFFIC) -> circuit.Outputs:
    """Rehearses the circuit for samples of so many rows, and raises `LimitError` if it is too large."""
    try:
        if sum(m.layout_of(terms).sample_bytes(rows)) * 128 > most:  # The labels of its inputs alone take that much.
            raise LimitError("The circuit is too large.")
        return circuit.build(terms.analyses, Gates(most), False, m.layout_of(terms).blank(rows))
    except LimitError:
        raise LimitError("The quantiles of these analyses cannot take so many rows.", _BY_ROUNDING) from None


def admit(terms: Terms) -> None:
    study, layout = terms.study, m.layout_of(terms)
    check_apart(study, terms.servers)
    check_threshold(study, terms.options.custody)
    admission.check_samples(terms, bool(layout.sampled))
    if 2 * layout.most_rows >= COUNTING or any(max(own.widths) > len(WIDE) for own in layout.plans):
        raise study.error(("analyses",), "a total could be too large", "Lower max_rows, or narrow the bounds.")
    try:
        outputs = check_size(terms, [samples.LEAST_ROWS * len(study.parties)] * len(layout.sampled))
    except Refusal as refusal:
        raise study.error(("analyses",), refusal.message, refusal.hint) from None
    except LimitError:
        problem = f"the servers would exchange more than {size(MAX_TRAFFIC)} to open no more than the results"
        raise study.error(("analyses",), problem, f"Use fewer groups. {_BY_ROUNDING}") from None
    bits = sum(math.prod(wires.shape[:-1]) for wires in (*(x.rows for x in outputs.tables), *outputs.counts))
    if layout.size * len(study.parties) > MAX_STEP_BYTES or bits // 8 * len(study.recipients) > MAX_MESSAGE:
        raise study.error(("analyses",), "they are too large for so many parties and recipients", "Use fewer groups.")


def check_rows(terms: Terms, party: str, rows: Rows) -> None:
    """Raises `LimitError` unless the release step could take as many rows for its quantiles from every party."""
    assert rows.analysed is not None
    own = [samples.padded(len(x.groups)) for x in rows.analysed.samples]
    if max(own, default=0) > samples.LEAST_ROWS:
        check_size(terms, [count * len(terms.study.parties) for count in own])
