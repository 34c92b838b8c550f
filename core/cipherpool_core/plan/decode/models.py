"""A fit as a table of coefficients with Wald's tests, a log-rank test, and the words for a fit that failed."""

import math
from collections.abc import Iterator
from fractions import Fraction

from scipy import special

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.decode.findings import Findings, Opened
from cipherpool_core.plan.expr.answer import Answer, Cell, CellKind
from cipherpool_core.plan.fit.newton import Fit
from cipherpool_core.plan.model.analyses import Model
from cipherpool_core.text import counted, listing

UPPER_QUANTILE = 0.975
RATIOS = {"binomial": "odds_ratio", "poisson": "rate_ratio", "cox": "hazard_ratio"}
_COLUMNS = ("term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_LARGEST_EXPONENT = 700


def number(value: float) -> Fraction | None:
    """Returns a computed number as a cell of the kind `ratio`."""
    return Fraction(float(value)) if math.isfinite(value) else None


def _problem(model: Model, fit: Fit) -> tuple[str, str]:
    terms, outcome = listing(fit.culprits, most=10), model.outcome.name
    if fit.fault == "singular" and model.family == "log_rank":
        return "The test is singular: at no event does any party have two groups at risk.", "Check by and where."
    within = ", within each party's rows at risk" * (model.family == "cox")
    return {
        "no rows": ("No row meets its conditions and has all its values.", "Check where, and the missing values."),
        "no events": (f"There are no events: {outcome} is 0 in every row.", "Check how it is coded."),
        "only events": (
            f"There are only events, which is separation: {outcome} is 1 in every row.",
            "Check how it is coded.",
        ),
        "singular": (
            f"The design is singular at {terms}. Such a term is constant, as a value that no row has is, or follows "
            f"from the terms before it{within}.",
            "Leave it out, or merge values with CASE.",
        ),
        "exact": (f"The predictors give {outcome} exactly, so no error can be estimated.", "Use fewer predictors."),
        "separation": (
            f"There is separation at {terms}: some rows' {outcome} is predicted perfectly, so an estimate is infinite.",
            "Leave the term out, or merge values with CASE. An extreme value, such as 9999 for missing, can do this.",
        ),
        "no convergence": (
            f"There is no convergence after {counted(fit.rounds, 'round')}: {terms or 'the estimate'} still moves.",
            "Raise max_rounds, or look for extreme values, for separation, and for a party whose rows go against the "
            "others': under privacy.reveal: safe, it declines coefficients that fit them far worse than none.",
        ),
    }[str(fit.fault)]


def _coefficients(model: Model, fit: Fit) -> Iterator[tuple[Cell, ...]]:
    names = [*["intercept"] * model.has_intercept, *(term.name for term in model.terms)]
    if not len(names) == len(fit.estimates) == len(fit.variances) or not all(x > 0 for x in fit.variances):
        raise VerificationError("The parties' fit does not have the terms of the study.")
    reach = special.stdtrit(fit.freedom, UPPER_QUANTILE) if fit.freedom else special.ndtri(UPPER_QUANTILE)
    for name, estimate, variance in zip(names, fit.estimates, fit.variances, strict=True):
        statistic = estimate / (error := math.sqrt(variance))
        tail = special.stdtr(fit.freedom, -abs(statistic)) if fit.freedom else special.ndtr(-abs(statistic))
        ends = (estimate - reach * error, estimate + reach * error)
        ratios = (math.exp(x) if abs(x) < _LARGEST_EXPONENT else math.inf for x in (estimate, *ends))
        yield (
            name,
            *map(number, (estimate, error, statistic, 2 * tail, *ends, *(ratios if model.family in RATIOS else ()))),
        )


def findings_of(model: Model, fit: Fit, opened: Opened) -> Findings:
    if fit.fault:
        return Findings(None, opened.omission, *_problem(model, fit))
    events = f", with {counted(fit.events, 'event')}" * (model.family != "gaussian")
    strata = ", stratified by party" * (not model.has_intercept)
    notes = [f"It rests on {counted(fit.rows, 'row')}{events}{strata}.", *opened.omission]
    if model.family == "log_rank":
        row = (number(fit.statistic), fit.freedom, number(special.chdtrc(fit.freedom, fit.statistic)))
        return Findings(Answer(("statistic", "df", "p_value"), ("ratio", "integer", "ratio"), (row,)), notes)
    ratios = [RATIOS[model.family] + end for end in ("", "_low", "_high")] if model.family in RATIOS else []
    kinds: dict[str, CellKind] = {name: "text" if name == "term" else "ratio" for name in (*_COLUMNS, *ratios)}
    return Findings(Answer(tuple(kinds), tuple(kinds.values()), tuple(_coefficients(model, fit))), notes)
