"""From the sums that the rounds open to the next coefficients, and at last to a `Fit`.

Every party runs this on the same sums, so nobody is told which coefficients to use. The arithmetic is decimal, which
gives the same digits on every machine.

The first round opens exact sums of products. They solve a Gaussian model, show a singular design, and give a basis in
which the terms are uncorrelated and have unit variance, so that no fit depends on how a predictor is scaled. Each later
round opens the loss, its gradient and the information at one point, for a step of Newton's method.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Context, Decimal, localcontext
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.model.analyses import Model
from cipherpool_core.record import Record

Decimals = NDArray[Any]
Fault = Literal["no rows", "no events", "only events", "singular", "exact", "separation", "no convergence"]

RANGE_BITS = 200
"""A later round's sums are within 2^200 of their steps. Any other is the sign of a party that would not go so far."""

_PRECISION_BITS = 48
"""A step of the fixed point is the information at the start over 2^48. More bits would be one party's rounding."""

_COLLINEAR = Decimal("1e-14")
"""A term is singular if the terms before it leave no more than this share of its variance."""

_FLAT, _STALLED, _WEAK = Decimal("1e-12"), Decimal("1e-10"), Decimal("1e-3")
"""As shares of the information at the start: a direction with no information, a gain too small to count, and a
direction with so little information that the frame changes."""

_MOVING = Decimal("1e-4")
"""Steps that gain nothing, and still do not shrink below this, lead to an infinite estimate."""

_SETTLED = Decimal("1e-6")
"""The fit ends with a step that changes a row's linear predictor by about this at most, and leaves far less to go."""

_STEEP = 50
"""A deviation of the log-hazards that only separation gives. Hazards overflow there before the steps stall."""


class Fit(Record):
    rows: int
    events: int = 0
    rounds: int = 1
    estimates: tuple[float, ...] = ()
    variances: tuple[float, ...] = ()
    statistic: float = 0
    freedom: int = 0
    """The degrees of freedom of a log-rank test's statistic, or of a Gaussian model's residuals."""

    fault: Fault | None = None
    culprits: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Basis:
    means: Decimals
    deviations: Decimals
    whitening: Decimals
    """The upper triangular matrix that takes the centred terms to the basis."""


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    """A fit that needs another round, at the coefficients `trial`."""

    so_far: Fit
    basis: Basis
    unit: Decimal
    """The information that the rows have about an intercept, at the start."""

    trial: Decimals
    best: Decimals
    loss: Decimal | None = None
    """The loss at `best`, once that has been tried."""

    frame: Decimals | None = None
    """A further change of basis for the gradient and the information, in which the last information was the identity
    times `unit`. It is set once some direction has too little information for the fixed point to hold precisely."""

    @property
    def step(self) -> float:
        """The value of 1 in the fixed point, which is a power of two."""
        return 2.0 ** (int(self.unit).bit_length() - _PRECISION_BITS)

    @property
    def ceiling(self) -> float:
        """The largest loss that is no worse than the best so far."""
        return float("inf") if self.loss is None else float(self.loss) + float(_STALLED) * float(self.loss + self.unit)


def triangle(size: int) -> int:
    return size * (size + 1) // 2


def entries(model: Model, state: Search | None) -> int:
    """Returns how many sums a round opens. The first round has no state."""
    if state is None:
        return triangle(1 + len(model.terms) + len(model.summed))
    return 1 + model.parameters + triangle(model.parameters)


def _symmetric(upper: Sequence[Any], size: int) -> Decimals:
    matrix = np.zeros((size, size), object)
    for (i, j), value in zip(itertools.combinations_with_replacement(range(size), 2), upper, strict=True):
        matrix[i, j] = matrix[j, i] = value
    return matrix


def _whiten(matrix: Decimals, floors: Decimals) -> tuple[Decimals, list[int]]:
    """Returns W, for which W W' is the inverse, and the columns that add no more than their floor, where W is 0."""
    found, dependent = np.full(matrix.shape, Decimal(0)), []
    for at in range(len(matrix)):
        along = matrix[at] @ found
        if (left := matrix[at, at] - along @ along) <= max(floors[at], 0):
            dependent.append(at)
            continue
        found[:, at] = ((np.arange(len(matrix)) == at).astype(object) - found @ along) / left.sqrt()
    return found, dependent


def _failed(model: Model, fit: Fit, fault: Fault, terms: Sequence[int] = ()) -> Fit:
    return fit.model_copy(update={"fault": fault, "culprits": tuple(model.terms[at].name for at in terms)})


def _concluded(model: Model, fit: Fit, basis: Basis, coefficients: Decimals, root: Decimals) -> Fit:
    """Returns the fit in the variables' own units. `root` times its transpose is the coefficients' covariance."""
    scales = [1 if term.level is not None else term.variable.value.denominator for term in model.terms]
    back = basis.whitening * np.array(scales, object)[:, None]
    if model.has_intercept:
        first = np.concatenate([[1], -basis.means @ basis.whitening])
        back = np.vstack([first, np.hstack([np.zeros((len(back), 1), object), back])])
    variances = ((back @ root) ** 2).sum(axis=1)
    estimates = back @ coefficients
    return fit.model_copy(update={"estimates": tuple(map(float, estimates)), "variances": tuple(map(float, variances))})


def _least_squares(model: Model, fit: Fit, basis: Basis, covariances: Decimals, mean: Decimal) -> Fit:
    explained, spread, unit = covariances[:-1] @ basis.whitening, covariances[-1], model.outcome.value.denominator
    residual, freedom = spread - explained @ explained, fit.rows - model.parameters
    if freedom < 1 or residual <= spread * _COLLINEAR**3:
        return _failed(model, fit, "exact")
    root = np.identity(model.parameters, object) * (residual / freedom).sqrt() / unit
    fit = fit.model_copy(update={"freedom": freedom, "events": 0})
    return _concluded(model, fit, basis, np.concatenate([[mean], explained]) / unit, root)


def _separated(model: Model, sums: Decimals) -> list[str]:
    """Returns the levels in which no row has an event or, in a logistic model, every row has."""
    outcome, found = 1 + len(model.terms), []
    for x in model.predictors:
        own = [1 + at for at, term in enumerate(model.terms) if term.variable is x]
        if x.key or (x.value.bounds.low, x.value.bounds.high) == (0, 1):
            tallies = [sums[0] - sums[own].sum(axis=0), *sums[own]]
            for level, tally in zip(x.levels or [0, 1], tallies, strict=True):
                if tally[0] and tally[outcome] in (0, tally[0] * (model.family == "binomial")):
                    found.append(f"{x.name}={level}")
    return found


def _start(model: Model, opened: Sequence[int]) -> Search | Fit:
    size = len(model.terms)
    sums = _symmetric(opened, 1 + size + len(model.summed))
    rows, events = sums[0, 0], sums[0, 1 + size]
    if not 0 <= rows < 2**63 or (model.family != "gaussian" and events < 0):
        raise VerificationError("The sums of the first round are not those of any rows, so a party was not honest.")
    fit = Fit(rows=rows, events=min(events, 2**63 - 1))
    if not rows or (not events and model.family != "gaussian"):
        return _failed(model, fit, "no events" if rows else "no rows")
    if model.family == "binomial" and events >= rows:
        return _failed(model, fit, "only events")
    means, zeros = sums[0, 1:] / Decimal(rows), np.full(size, Decimal(0))
    if model.family == "log_rank":
        return Search(fit, Basis(zeros, zeros, np.identity(size, object)), Decimal(events), zeros, zeros)
    covariances = (rows * sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:])) / Decimal(rows) ** 2
    variances = covariances.diagonal()[:size]
    whitening, dependent = _whiten(covariances[:size, :size], variances * _COLLINEAR)
    if dependent:
        return _failed(model, fit, "singular", dependent)
    basis = Basis(means[:size], np.sqrt(variances), whitening)
    if model.family == "gaussian":
        return _least_squares(model, fit, basis, covariances[size], means[size])
    if levels := _separated(model, sums):
        return fit.model_copy(update={"fault": "separation", "culprits": tuple(levels)})
    if not model.has_intercept:
        return Search(fit, basis, Decimal(events), zeros, zeros)
    if model.family == "poisson":
        exposure = Decimal(max(sums[0, -1], 1)) / model.time.value.denominator if model.time else Decimal(rows)
        start = np.concatenate([[(events / exposure).ln()], zeros])
        return Search(fit, basis, Decimal(events), start, start)
    # With no slopes, a logistic model's loss, gradient and information follow from these sums, which saves a round.
    share = means[size]
    start, weight = np.concatenate([[(share / (1 - share)).ln()], zeros]), share * (1 - share)
    step = np.concatenate([[0], covariances[size, :size] @ whitening / weight])
    loss = -events * share.ln() - (rows - events) * (1 - share).ln()
    return Search(fit, basis, rows * weight, start + step, start, loss)


def _moving(model: Model, basis: Basis, direction: Decimals) -> list[int]:
    """Returns the terms that move most in a direction, each in its own deviations."""
    sizes = abs(basis.whitening @ direction[model.has_intercept :] * basis.deviations)
    return [at for at, size in enumerate(sizes) if 2 * size >= max(sizes)]


def _advance(model: Model, search: Search, opened: Sequence[int]) -> Search | Fit:
    size, basis, fit = model.parameters, search.basis, search.so_far
    values = np.array(opened, object) * Decimal(search.step)
    loss, gradient, last = values[0], values[1 : 1 + size], search.trial - search.best
    declined = max(map(abs, opened)) >> RANGE_BITS
    if declined and search.loss is None:
        return _failed(model, fit, "no convergence")
    if declined and model.family == "cox" and search.best @ search.best > _STEEP**2:
        return _failed(model, fit, "separation", _moving(model, basis, search.best))
    if declined or loss > Decimal(search.ceiling):
        return replace(search, trial=search.best + last / (4 if declined else 2))
    root, flat = _whiten(_symmetric(values[1 + size :], size), np.full(size, search.unit * _FLAT))
    score = gradient @ root
    if model.family == "log_rank":
        if len(flat) == size:
            return _failed(model, fit, "singular")
        return fit.model_copy(update={"statistic": float(score @ score), "freedom": size - len(flat)})
    if flat and search.loss is None:
        return _failed(model, fit, "singular", [at - model.has_intercept for at in flat])
    if model.family == "binomial" and loss < Decimal(2).ln():  # Every row is then on its own side of the boundary.
        return _failed(model, fit, "separation", _moving(model, basis, search.trial))
    is_weak = abs(root).max() ** 2 * search.unit * _WEAK > 1
    root = root if search.frame is None else search.frame @ root
    step, gain = root @ score, score @ score / search.unit
    if flat or (gain < _STALLED and 4 * step @ step > last @ last > 0 and step @ step > _MOVING**2):
        return _failed(model, fit, "separation", _moving(model, basis, last))
    if gain * fit.rows < _SETTLED**2:
        return _concluded(model, fit, basis, search.trial + step, root)
    frame = root * search.unit.sqrt() if is_weak else search.frame
    return replace(search, trial=search.trial + step, best=search.trial, loss=loss, frame=frame)


def after(model: Model, state: Search | None, opened: Sequence[int], most_rounds: int) -> Search | Fit:
    """Returns what follows from a round's sums over all parties."""
    with localcontext(Context(prec=80)):
        if state is None:
            return _start(model, opened)
        fit = state.so_far.model_copy(update={"rounds": state.so_far.rounds + 1})
        found = _advance(model, replace(state, so_far=fit), opened)
        if isinstance(found, Search) and fit.rounds >= most_rounds:
            return _failed(model, fit, "no convergence", _moving(model, found.basis, found.trial - found.best))
        return found
