"""The statistics that follow from a query's totals, with confidence intervals where the hosts have added noise."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.decode.intervals import RISK, Interval, product
from cipherpool_core.plan.expr.answer import Answer, Cell, CellKind
from cipherpool_core.subjects.hosted.noise import half_width
from cipherpool_core.subjects.hosted.query import (
    COUNT,
    NEEDS,
    SQUARES,
    SUM,
    WEIGHT,
    WEIGHTED_SUM,
    Statistic,
    Total,
    Work,
)


def answer(work: Work, residues: Sequence[int], picked: int) -> Answer:
    """Returns the answer, from each total modulo its M. `picked` is the number of rows in the selection."""
    found, noisy = {}, bool(work.noises(work.totals[0]))
    for total, residue in zip(work.totals, residues, strict=True):
        bounds = work.bounds(total)
        found[total] = (residue - bounds.low) % work.modulus(total) + bounds.low
        if found[total] > (picked if total == COUNT and not noisy else bounds.high):
            raise VerificationError("A total is impossible, so a host or another client broke the protocol.")
    exact: CellKind = "decimal" if work.places else "integer"
    kinds: dict[Statistic, CellKind] = {"count": "integer", "sum": exact, "weighted_sum": exact}
    names, intervals = work.query.statistics, []
    if noisy:  # The selection has opened, so it has at least a table's minimum of values, unless it is empty.
        least = min(picked, *(table.guard.min_values for table in work.query.hosted if table.guard))
        intervals.append(tuple(_interval(work, name, found, (least, picked)) for name in names))
        found |= {COUNT: min(max(found[COUNT], least), picked)} if COUNT in found else {}
    row = tuple(_cell(name, found, work.places) for name in names)
    shown = (tuple(None if cell is None else x for cell, x in zip(row, own, strict=True)) for own in intervals)
    return Answer(names, tuple(kinds.get(name, "ratio") for name in names), (row,), tuple(shown))


def _cell(name: Statistic, found: Mapping[Total, int], places: int) -> Cell:
    if name == "count":
        return found[COUNT]
    if name == "variance":
        n = found[COUNT]
        return Fraction(max(0, n * found[SQUARES] - found[SUM] ** 2), n * (n - 1) * 100**places) if n > 1 else None
    total, size = (WEIGHTED_SUM, WEIGHT) if name.startswith("weighted") else (SUM, COUNT)
    if name.endswith("mean"):
        return Fraction(found[total], found[size] * 10**places) if found[size] else None
    return None if found.get(COUNT) == 0 else Decimal(f"{found[total]}e-{places}") if places else found[total]


def _interval(work: Work, name: Statistic, found: Mapping[Total, int], counts: Interval) -> Interval:
    """Bounds a statistic by interval arithmetic. The risk is shared between the totals that it is made from."""

    def around(total: Total) -> Interval:
        half, unit = half_width(work.noises(total), RISK / len(NEEDS[name])), 10 ** (work.places * total.power)
        low, high = (found[total] - half) / unit, (found[total] + half) / unit
        if total == COUNT:
            low, high = (min(max(end, counts[0]), counts[1]) for end in (low, high))
        return low, high

    def over(numerator: Interval, less: int = 0) -> Interval:
        low, high = (end - less for end in around(COUNT))
        return product(numerator, (1 / high if high > 0 else 0, 1 / low if low > 0 else math.inf))

    if name in ("count", "sum"):
        return around(NEEDS[name][0])
    if name == "mean":
        return over(around(SUM))
    (low, high), squares = around(SUM), around(SQUARES)
    centre = over((max(low, -high, 0) ** 2, max(-low, high) ** 2))
    return over((max(0, squares[0] - centre[1]), max(0, squares[1] - centre[0])), less=1)
