"""The baseline table: a row for each variable, level and group, and a test of each variable between the groups."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from cipherpool_core.plan.decode.findings import Findings, Opened, header, why_withheld
from cipherpool_core.plan.decode.models import number
from cipherpool_core.plan.expr.answer import Answer, Cell, CellKind, kind_of
from cipherpool_core.plan.model.analyses import Variable

_MEASURES: dict[str, CellKind] = {"n": "integer", "percent": "ratio", "mean": "ratio", "sd": "ratio"}
_MEASURES |= {"q1": "ratio", "median": "ratio", "q3": "ratio", "missing": "integer", "test": "text", "p_value": "ratio"}
_LEAST_EXPECTED = 5
_SAFE = (
    "Something may have been withheld, because privacy.reveal is safe: a group with only 1 or 2 rows is left out, and "
    "so are the figures of a group with only 1 or 2 values. Tests compare the groups that are shown. To ask for more, "
    "propose the study with privacy: {reveal: answer}."
)

Group = tuple[Cell, ...]
Line = tuple[Cell, Group, Mapping[str, Any]]
"""A level, a group and its measures."""


def _means_test(groups: Sequence[tuple[int, float, float]]) -> dict[str, Any]:
    """Welch's analysis of variance, from each group's count, mean and deviation. For two groups it is his t-test."""
    if len(groups) < 2 or not all(deviation for _, _, deviation in groups):
        return {}
    counts, means, deviations = np.array(groups, np.float64).T
    weights, k = counts / deviations**2, len(groups)
    between = weights @ (means - weights @ means / weights.sum()) ** 2 / (k - 1)
    unevenness = np.sum((1 - weights / weights.sum()) ** 2 / (counts - 1)) / (k**2 - 1)
    statistic = between / (1 + 2 * (k - 2) * unevenness)
    p_value = special.fdtrc(k - 1, 1 / (3 * unevenness), statistic)
    return {"test": "Welch's t" if k == 2 else "Welch's ANOVA", "p_value": number(p_value)}


def _counts_test(counts: Sequence[Sequence[int]]) -> dict[str, Any]:
    """Pearson's test, or Fisher's where a table of two by two expects a count below five."""
    table = np.array(counts, np.int64, ndmin=2)
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return {}
    expected = np.outer(table.sum(axis=1) / table.sum(), table.sum(axis=0))
    if (sparse := expected.min() < _LEAST_EXPECTED) and table.shape == (2, 2):
        from scipy.stats import fisher_exact  # It is slow to import.

        return {"test": "Fisher's exact", "p_value": number(fisher_exact(table).pvalue)}
    p_value = special.chdtrc(math.prod(size - 1 for size in table.shape), np.sum((table - expected) ** 2 / expected))
    return {"test": "chi-squared" + ", with sparse cells" * bool(sparse), "p_value": number(p_value)}


def _of_number(rows: Sequence[Sequence[Any]], sizes: Mapping[Group, int], safe: bool) -> Iterator[Line]:
    found = {tuple(row[:-6]): row[-6:] for row in rows if row[-6] and tuple(row[:-6]) in sizes}
    first = next((mean for _, mean, *_ in found.values()), 0)  # Large means are compared before they are rounded.
    test = _means_test([(count, mean - first, deviation) for count, mean, deviation, *_ in found.values()])
    for group, size in sizes.items():
        if group in found:
            count, *figures = found[group]
            named = zip(("mean", "sd", "q1", "median", "q3"), figures, strict=True)
            own = {name: None if value is None else number(value) for name, value in named}
            yield None, group, {"n": count, "missing": size - count, **own, **test}
        else:
            yield None, group, test if safe else {"n": 0, "missing": size, **test}


def _of_category(variable: Variable, rows: Sequence[Sequence[Any]], sizes: Mapping[Group, int]) -> Iterator[Line]:
    found = {tuple(row[:-1]): row[-1] for row in rows}
    counts = {group: [found.get((*group, level), 0) for level in variable.levels] for group in sizes}
    test = _counts_test(list(counts.values()))
    for at, level in enumerate(variable.levels):
        for group, own in counts.items():
            percent = number(100 * own[at] / sum(own)) if any(own) else None
            figures = {"n": own[at], "percent": percent, "missing": sizes[group] - sum(own), **test}
            yield str(level).lower() if isinstance(level, bool) else str(level), group, figures


def findings_of(whole: Opened, variables: Sequence[Opened], safe: bool) -> Findings:
    assert isinstance(whole.content, Answer)
    by, counted = whole.item.variable, {row[:-1]: row[-1] for row in whole.content.rows}
    groups: list[Group] = [(level,) for level in by.levels] if by else [()]
    sizes = {group: size for group in groups if isinstance(size := counted.get(group), int)}
    lines: list[tuple[str, Line]] = [("rows", (None, group, {"n": size})) for group, size in sizes.items()]
    notes = whole.omission
    for item, failed, _, table in variables:
        assert item.variable is not None
        own: Iterator[Line] = ((None, group, {}) for group in sizes)
        if failed:
            notes.append(why_withheld(failed, item.variable.name)[0])
        elif isinstance(table, Answer):
            own = (
                _of_category(item.variable, table.rows, sizes)
                if item.variable.key
                else _of_number(table.rows, sizes, safe)
            )
        lines += [(item.variable.name, line) for line in own]
    rows = tuple((name, level, *group, *map(figures.get, _MEASURES)) for name, (level, group, figures) in lines)
    columns = ("variable", "level", *([header(by.name, ("variable", "level", *_MEASURES))] if by else []), *_MEASURES)
    kinds: tuple[CellKind, ...] = ("text", "text", *([kind_of(by.value)] if by else []), *_MEASURES.values())
    return Findings(Answer(columns, kinds, rows), [*notes, *[_SAFE] * safe])
