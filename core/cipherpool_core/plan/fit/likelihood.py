"""One party's sums for a round of a fit, over its own rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cipherpool_core.plan.fit.newton import RANGE_BITS, Basis, Search, entries
from cipherpool_core.plan.model.analyses import Model

Codes = NDArray[Any]
Floats = NDArray[np.float64]

_CHUNK, _LIMB_BITS = 2**14, 19
"""Products of two limbs, summed over a chunk of rows, need at most 52 bits, so floating point adds them exactly."""

_SOME_ROWS = 10
"""Among fewer rows than this, any fit gives two of them much of the weight."""

_SPARE_LOSS = 20
"""How much worse than no slopes a sound fit may suit a few rows, by chance."""


class Sums(NamedTuple):
    loss: float
    """The negative log-likelihood, less that of a perfect fit. No row makes it smaller."""

    score: Floats
    information: Floats


def _chunks(rows: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, rows, _CHUNK))


def _magnitude(codes: Codes) -> int:
    return max(-int(codes.min(initial=0)), int(codes.max(initial=0)))


def products(columns: Sequence[Codes]) -> list[int]:
    """Returns the exact sum of each product of two columns, as an upper triangle by rows."""
    tops = [max(_magnitude(x).bit_length() - 1, 0) // _LIMB_BITS * _LIMB_BITS for x in columns]
    limbs = [(at, shift) for at, top in enumerate(tops) for shift in range(0, top + 1, _LIMB_BITS)]
    sums = np.zeros((len(limbs), len(limbs)), object)
    for rows in _chunks(len(columns[0])):
        parts = ((columns[at][rows] >> shift, shift == tops[at]) for at, shift in limbs)
        block = np.array([x if signed else x & 2**_LIMB_BITS - 1 for x, signed in parts], np.float64)
        sums += (block @ block.T).astype(np.int64).astype(object)
    weights = np.array([[(at == own) << shift for own, shift in limbs] for at in range(len(columns))], object)
    return list((weights @ sums @ weights.T)[np.triu_indices(len(columns))])


class _Ties(NamedTuple):
    """The distinct times of rows that are sorted from the latest."""

    starts: NDArray[np.intp]
    of_row: NDArray[np.intp]


class Likelihood:
    def __init__(self, model: Model, values: Sequence[Codes], wary: bool) -> None:
        """`values` has each variable's code in each row, or for a category the position of its level.

        A `wary` party declines coefficients that another party may have steered to, to single out its rows.
        """
        if not model.has_intercept:
            order = np.argsort(values[-1])[::-1]
            values = [codes[order] for codes in values]
        self._model, self._wary = model, wary and model.family != "log_rank"
        self._values = dict(zip(model.predictors, values, strict=False))
        self._outcome, self._time = values[len(model.predictors)], values[-1]
        self._plain_loss: float | None = None
        self._design: tuple[Basis, Floats] | None = None

    def _terms(self, rows: slice = slice(None)) -> Iterator[Codes]:
        for _, variable, level in self._model.terms:
            codes = self._values[variable][rows]
            yield codes if level is None else (codes == level).view(np.int8)

    def moments(self) -> list[int]:
        summed = (self._outcome, self._time)[: len(self._model.summed)]
        return products([np.ones(len(self._outcome), np.int8), *self._terms(), *summed])

    def at(self, search: Search) -> list[int] | None:
        """Returns the sums at a trial point, in fixed point, or None if this party declines that point."""
        family, size, trial = self._model.family, len(search.trial), search.trial.astype(np.float64)
        if not (self._model.has_intercept or self._outcome.any()):
            return [0] * entries(self._model, search)
        work = self._glm if self._model.has_intercept else self._cox if family == "cox" else self._log_rank
        with np.errstate(all="ignore"):
            design = self._in(search.basis)
            if search.frame is not None:
                frame = search.frame.astype(np.float64)
                design, trial = frame.T @ design, np.linalg.solve(frame, trial).astype(np.float64)
            sums = work(design, trial)
            steps = np.concatenate([[sums.loss], sums.score, sums.information[np.triu_indices(size)]]) / search.step
            if not (sums.loss <= search.ceiling and np.all(abs(steps) < 2.0 ** (RANGE_BITS - 20))):
                return None
            if self._wary and search.loss is not None and self._is_steered(design, trial, sums.loss):
                return None
        return [round(x) for x in steps.tolist()]

    def _is_steered(self, design: Floats, trial: Floats, loss: float) -> bool:
        """Returns whether the slopes fit this party's rows far worse than no slopes do, each with its best intercept.

        No fit of honest rows does that, and slopes that are steep enough to single out a row must. Less is allowed
        where two rows carry half of a sum. The test uses nothing that another party has reported.
        """
        if self._plain_loss is None:
            zeros = np.zeros(len(trial))
            self._plain_loss = (
                self._best_loss(zeros @ design) if self._model.has_intercept else self._cox(design, zeros).loss
            )
        if loss <= self._plain_loss + _SPARE_LOSS:
            return False
        linear, y = trial @ design, self._outcome.astype(np.float64)
        if self._model.has_intercept:
            loss, (_, residuals, weights) = self._best_loss(linear), self._by_row(linear + self._offsets(), y)
            carried = [weights, y - residuals, *[1 - y + residuals] * (self._model.family == "binomial")]
        else:
            carried = [np.exp(linear - linear.max())]
        rests_on_two = len(y) >= _SOME_ROWS and any(2 * np.sort(own)[-2:].sum() > own.sum() for own in carried)
        scale = self._plain_loss + y.sum() * (self._model.family == "poisson")
        return not loss <= self._plain_loss + _SPARE_LOSS + scale * (0.1 if rests_on_two else 2)

    def _best_loss(self, linear: Floats) -> float:
        """Returns the loss of a linear predictor, with the intercept that suits this party's rows."""
        y, linear, logistic = (
            self._outcome.astype(np.float64),
            linear + self._offsets(),
            self._model.family == "binomial",
        )
        if y.sum() in (0, len(y) * logistic):
            return 0
        if not logistic:
            shift = np.log(y.sum() / np.exp(linear - linear.max()).sum()) - linear.max()
        elif linear.any():
            from scipy.optimize import brentq  # It is slow to import, and an honest fit seldom comes here.

            reach = abs(linear).max() + np.log(len(y))
            shift = brentq(lambda by: self._by_row(linear + by, y)[1].sum(), -reach, reach, disp=False)
        else:
            shift = np.log(y.mean() / (1 - y.mean()))
        return self._by_row(linear + shift, y)[0]

    def _in(self, basis: Basis) -> Floats:
        """Returns the design in the basis, with a row for each parameter. Terms are centred before they are rounded."""
        if not self._design or self._design[0] is not basis:
            centres, first = [int(mean) for mean in basis.means], int(self._model.has_intercept)
            rest = np.array([[float(mean - centre)] for mean, centre in zip(basis.means, centres, strict=True)])
            whitening, design = basis.whitening.astype(np.float64).T, np.ones((len(rest) + first, len(self._outcome)))
            for rows in _chunks(len(self._outcome)):
                centred = (
                    x.astype(np.int64 if max(_magnitude(x), abs(centre)) < 2**62 else object, copy=False) - centre
                    for x, centre in zip(self._terms(rows), centres, strict=True)
                )
                design[first:, rows] = whitening @ (np.array(list(centred), np.float64) - rest)
            self._design = basis, design
        return self._design[1]

    def _offsets(self, rows: slice = slice(None)) -> Floats | float:
        exposure = self._model.time
        return np.log(self._time[rows].astype(np.float64) / exposure.value.denominator) if exposure else 0

    def _by_row(self, linear: Floats, y: Floats) -> tuple[float, Floats, Floats]:
        """Returns a generalised linear model's loss, and each row's residual and weight."""
        if self._model.family == "poisson":
            residuals = y - (means := np.exp(linear))
            return np.sum(y * (np.log(np.maximum(y, 1)) - linear) - residuals), residuals, means
        against = linear * (1 - 2 * y)  # The log-odds of the outcome that the row does not have.
        odds = np.exp(-abs(against))
        residuals = np.where(against > 0, 1, odds) / (1 + odds) * (2 * y - 1)
        return np.sum(np.maximum(against, 0) + np.log1p(odds)), residuals, odds / (1 + odds) ** 2

    def _glm(self, design: Floats, coefficients: Floats) -> Sums:
        loss, score, information = 0.0, np.zeros(len(design)), np.zeros((len(design), len(design)))
        for rows in _chunks(len(self._outcome)):
            terms, y = design[:, rows], self._outcome[rows].astype(np.float64)
            own, residuals, weights = self._by_row(coefficients @ terms + self._offsets(rows), y)
            loss += own
            score += terms @ residuals
            information += terms * weights @ terms.T
        return Sums(loss, score, information)

    @cached_property
    def _ties(self) -> _Ties:
        first = np.concatenate([[True], self._time[1:] != self._time[:-1]])
        return _Ties(np.flatnonzero(first), np.cumsum(first) - 1)

    def _by_time(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, self._ties.starts, axis=-1))

    def _cox(self, design: Floats, coefficients: Floats) -> Sums:
        """The partial likelihood with Efron's rule: each of d tied events takes away a d-th of the risk of them all."""
        events, of_row = self._outcome.astype(np.bool_), self._ties.of_row
        linear, times = coefficients @ design, of_row[events]
        linear -= linear.max()
        risks, tied = np.exp(linear), np.bincount(times)[times]
        gone = (np.arange(len(times)) - np.searchsorted(times, times)) / tied

        def at_events(values: Floats) -> Floats:
            return np.asarray(np.cumsum(self._by_time(values))[times] - gone * self._by_time(values * events)[times])

        totals, count = at_events(risks), len(self._ties.starts)
        means = np.array([at_events(risks * term) / totals for term in design])
        hazards = np.cumsum(np.bincount(times, 1 / totals, count)[::-1])[::-1]
        weights = risks * (hazards[of_row] - events * np.bincount(times, gone / totals, count)[of_row])
        squares = sum(design[:, rows] * weights[rows] @ design[:, rows].T for rows in _chunks(len(events)))
        loss = np.sum(np.log(totals) - linear[events])
        return Sums(loss, design @ (events - weights), squares - means @ means.T)

    def _log_rank(self, design: Floats, coefficients: Floats) -> Sums:
        """The events of each group less those expected, and their hypergeometric covariance."""
        at_risk, events = np.cumsum(self._by_time(design), axis=1), self._by_time(self._outcome.astype(np.float64))
        everyone = at_risk.sum(axis=0)
        shares, spread = at_risk / everyone, events * (everyone - events) / np.maximum(everyone - 1, 1)
        score = design @ self._outcome.astype(np.float64) - shares @ events
        return Sums(0, score, np.diag(shares @ spread) - shares * spread @ shares.T)
