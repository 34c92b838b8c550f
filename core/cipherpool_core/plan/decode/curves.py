"""Kaplan-Meier's estimate from the counts at each time, with Greenwood's variance."""

import math
from collections.abc import Iterator, Sequence

from scipy import special

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.decode.findings import Findings, Opened, header
from cipherpool_core.plan.decode.models import UPPER_QUANTILE, number
from cipherpool_core.plan.expr.answer import Answer, Cell, CellKind, cell, kind_of
from cipherpool_core.plan.model.analyses import Curve

_COLUMNS = ("time", "at_risk", "events", "survival", "conf_low", "conf_high", "std_error")
_MERGED = (
    "Something may have been withheld, because privacy.reveal is safe: times are merged until no step has only 1 or 2 "
    "events or censored rows, and a group that has so few in all has no curve. A merged step stands at its last time. "
    "To ask for every step, propose the study with privacy: {reveal: answer}."
)


def _steps(events: Sequence[int], censored: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Yields the number of each time at which rows leave, with the rows at risk and the events, from running counts."""
    everyone, before = max(events) + max(censored), (0, 0)
    for at, now in enumerate(zip(events, censored, strict=True)):
        if any(now) and now != before:
            if now[0] < before[0] or now[1] < before[1]:
                raise VerificationError("A curve's counts are not those of any rows, so a party was not honest.")
            yield at, everyone - sum(before), now[0] - before[0]
            before = now


def _estimates(survival: float, greenwood: float) -> tuple[Cell, ...]:
    """Returns the estimate, its interval and its standard error. The interval is on the scale of log(-log)."""
    if not survival:
        return number(0), None, None, None
    power = math.exp(special.ndtri(UPPER_QUANTILE) * math.sqrt(greenwood) / -math.log(survival))
    return tuple(map(number, (survival, survival**power, survival ** (1 / power), survival * math.sqrt(greenwood))))


def findings_of(curve: Curve, counts: Sequence[Sequence[Sequence[int]]], opened: Opened) -> Findings:
    assert curve.time is not None
    time, rows, at_risk = curve.time.value, [], []
    labels = [(level,) for level in curve.predictors[0].levels] if curve.predictors else [()]
    for label, (events, censored) in zip(labels, counts, strict=True):
        survival, greenwood = 1.0, 0.0
        for at, left, ended in _steps(events, censored):
            at_risk.append((*label, cell(time, time.over(at * curve.step)), left))
            if ended:
                survival *= (left - ended) / left
                greenwood += ended / (left * max(left - ended, 1))
                rows.append((*at_risk[-1], ended, *_estimates(survival, greenwood)))
    if not rows and not curve.merges:
        return Findings(
            None, opened.omission, f"There are no events: no row has {curve.outcome.name}.", "Check how it is coded."
        )
    names = (*(header(x.name, _COLUMNS) for x in curve.predictors), *_COLUMNS[:2])
    kinds: tuple[CellKind, ...] = (*(kind_of(x.value) for x in curve.predictors), kind_of(time), "integer")
    answer = Answer((*names, *_COLUMNS[2:]), (*kinds, "integer", "ratio", "ratio", "ratio", "ratio"), tuple(rows))
    return Findings(answer, [*opened.omission, *[_MERGED] * curve.merges], at_risk=Answer(names, kinds, tuple(at_risk)))
