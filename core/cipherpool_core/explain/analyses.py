"""What a study's analyses open and withhold, in words for `explain`."""

from collections.abc import Iterator

from cipherpool_core.explain import release
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.analyses import Curve, Item, Model
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import listing

_LATER = {
    "binomial": "the log-likelihood, its gradient and the information matrix at that round's coefficients",
    "poisson": "the deviance, its gradient and the information matrix at that round's coefficients",
    "cox": "the log partial likelihood, its gradient and the information matrix at that round's coefficients",
    "log_rank": "each group's events less those expected, and their covariance",
}


def _of_item(terms: Terms, item: Item) -> Iterator[str]:
    name, work, given = item.analysis, item.work, terms.study.analyses[item.analysis]
    each = f" for each value of {given.by}" * bool(given.by)
    if isinstance(work, Model):
        shown = "the test's statistic" if work.family == "log_rank" else "each term's estimate and standard error"
        yield f"{name}: {shown}, and the numbers of rows, of events, and of rows left out for a missing value."
    elif isinstance(work, Curve) and work.time:
        step = f"{float(work.time.value.over(work.step)):g}"
        yield f"{name}: the events and the censored rows{each}, by {work.time.name} rounded up to a multiple of {step}."
    elif isinstance(work, Plan) and work.policy and given.type == "sql":
        rows = f"the pooled rows where {describe(work.filter)}" if work.filter else "all the pooled rows"
        lines = release.opened(work, work.policy, ", ".join(filter(None, [f"over {rows}", work.grouping()])))
        yield from (f"{name}: {line}" for line in (*lines[:-1], *work.notes()))
    elif item is next(x for x in terms.analyses.items if x.analysis == name):
        yield (
            f"{name}: the number of rows{each}, and of {listing(given.columns or ())} the count of each category, "
            "or the count, sum, sum of squares and quartiles of the values."
        )


def _withheld(terms: Terms) -> list[str]:
    analyses = terms.analyses
    if not analyses.viewers:
        return []
    whose = "party" if analyses.models else "recipient"
    lines = [
        f"A set of only 1 or 2 rows, counted without the rows of any one {whose}, is withheld, although the number of "
        "missing values may show. An analysis is withheld as a whole if subtracting an earlier one from it would "
        "isolate such a set. A recipient is told which rule withheld it, and no server learns a count.",
        "These checks guard against accidents, and do not try every combination. Read the analyses before you sign.",
    ]
    if analyses.curves:
        lines.append("A curve's times are merged until no step has such a set of events, or of censored rows.")
    if analyses.models:
        lines.append(
            "A model is withheld before its first round if it has more than one parameter for three rows, or if a "
            "category, a value or the outcome rests on such a set."
        )
    return lines


def revealed(terms: Terms) -> list[str]:
    items = (line for item in terms.analyses.items for line in _of_item(terms, item))
    return [*items, *_withheld(terms), "Which parties contributed."]


def rounds(terms: Terms) -> list[str]:
    """Returns what the rounds open to the parties."""
    lines = []
    for item in terms.analyses.items:
        if isinstance(model := item.work, Model):
            names = listing([*(x.name for x in model.predictors), *(x.name for x in model.summed)], most=20)
            later = f" After that, {_LATER[model.family]}." if model.family in _LATER else ""
            lines.append(
                f"{item.analysis}: first the number of rows, and the sums and sums of products of {names}.{later}"
            )
    if not lines:
        return []
    return [
        "Every party that contributes, whether or not it is a recipient, learns the fits and these sums over all "
        "parties. No server learns them, and no party's own sums or event times are opened.",
        *lines,
        "The product of two categories counts the rows that have both, even if those are only 1 or 2.",
    ]


def subtraction(terms: Terms) -> list[str]:
    study = terms.study
    seeing = study.parties if terms.analyses.models else study.insiders
    small = (
        "A quartile or the end of a step may be one row's value"
        if terms.analyses.viewers
        else "A group with one row gives that row's values away"
    )
    return [
        *release.own_parts(study, seeing),
        f"The numbers are exact. {small}, and two similar studies can be subtracted.",
    ]
