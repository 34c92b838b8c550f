"""A party's rows as a study's analyses need them: vectors and counts for the release step, and rows for the rounds."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cipherpool_core.errors import DataError
from cipherpool_core.plan.encode import vectors
from cipherpool_core.plan.encode.census import Counts, by_bit, by_group, is_settled
from cipherpool_core.plan.encode.database import OUTSIDE, Evaluated, evaluate_rows
from cipherpool_core.plan.encode.marks import mark_of
from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.fit import newton
from cipherpool_core.plan.fit.likelihood import Likelihood
from cipherpool_core.plan.model.analyses import Analyses, Census, Curve, Model, Observed
from cipherpool_core.plan.model.groups import Key
from cipherpool_core.text import counted, printable

_FIRST_ROWS, _ROWS = 4096, 131_072
"""The rows that are counted at a time. Most sets have enough rows among the first few, and are counted no further."""


class AnalysedRows:
    def __init__(self, analyses: Analyses, party: str, batches: Sequence[pa.Table]) -> None:
        self._analyses, self._party, self._batches = analyses, party, batches
        self.vectors = [vectors.encode(plan.counting, party, batches) for plan in analyses.plans]
        self.samples = [vectors.encode_samples(plan, party, batches) for plan in analyses.plans if plan.samples]
        self.curves = [_by_time(curve, self._observe(curve)) for curve in analyses.curves]
        self._observed = [self._observe(model) for model in analyses.models]
        self.censuses = self._count()
        """The size of each set of each census. It is exact up to `least`, and for an omission."""
        self.after = cache(newton.after)
        """`newton.after`, which a party would otherwise run on all the earlier rounds again in each round."""
        self._batches = ()

    @cached_property
    def likelihoods(self) -> list[Likelihood]:
        models, wary = zip(self._analyses.models, self._observed, strict=True), bool(self._analyses.viewers)
        return [Likelihood(model, values, wary) for model, values in models]

    @cached_property
    def mark(self) -> bytes:
        counts = [np.minimum(sizes, census.least) for census, sizes in self.censuses.items() if not census.number]
        counts += [*self.curves, *(self.censuses[census] for census in self._analyses.omissions)]
        marks = [mark_of(columns) for columns in (*self._observed, *(x.columns for x in self.samples))]
        return hashlib.sha256(repr([self.vectors, [x.tolist() for x in counts], marks]).encode()).digest()

    def _evaluate(self, wanted: Sequence[Expr], tables: Sequence[pa.Table]) -> dict[Expr, Evaluated]:
        return evaluate_rows(self._analyses, self._party, list(dict.fromkeys(wanted)), tables)

    def _observe(self, work: Observed) -> list[NDArray[Any]]:
        """Returns each variable in the rows that the analysis takes: its code, or the position of its level."""
        found = self._evaluate([*work.where, *(x.value for x in work.variables)], self._batches)
        kept = np.all([*(found[x.value][1] for x in work.variables), *(found[x][0] == 1 for x in work.where)], axis=0)
        columns = [(self._places([x.key], found) if x.key else found[x.value][0])[kept] for x in work.variables]
        for x, codes in zip(work.variables, columns, strict=True):
            low, high = (0, len(x.key.codes) - 1) if x.key else (x.value.bounds.low, x.value.bounds.high)
            if len(codes) and not low <= codes.min() <= codes.max() <= high:
                raise DataError(OUTSIDE)
        is_exposure = isinstance(work, Model) and work.has_intercept
        if work.time and (wrong := int(np.sum(columns[-1] < is_exposure))):
            name, least = work.time.name, "> 0" if is_exposure else ">= 0"
            problem = f"{self._party} has {counted(wrong, 'row')} where {name} is {'zero or ' * is_exposure}negative."
            raise DataError(printable(problem), printable(f"Mend them, or give the analysis where: {name} {least}."))
        return columns

    def _places(self, keys: Sequence[Key], found: Mapping[Expr, Evaluated]) -> Counts:
        """Returns the number of each row's group, or a negative one if it is in none."""
        groups: Counts = np.zeros(1, np.int64)
        for key in keys:
            (codes, valid), known = found[key.expression], vectors.positions_of(key, self._analyses.ranks)
            distinct, index = np.unique(codes, return_inverse=True)
            own = np.array([known.get(code, -1) for code in distinct.tolist()], np.int64)[index]
            own = np.where(valid, own, known.get(None, -1))
            groups = np.where(own < 0, -1, groups * len(key.codes) + own)
        return groups

    def _count(self) -> dict[Census, Counts]:
        sizes: dict[Census, Counts] = {census: np.zeros(census.shape, np.int64) for census in self._analyses.censuses}
        waiting, start, exact = list(sizes), 0, set(self._analyses.omissions)
        table = pa.concat_tables(self._batches) if self._batches else None
        while waiting and table is not None and start < table.num_rows:
            piece = table.slice(start, _ROWS if start else _FIRST_ROWS)
            found = self._evaluate([x for census in waiting for x in census.expressions], [piece])
            places = cache(lambda keys, found=found: self._places(keys, found))
            meets = cache(lambda rows, found=found: np.all([found[x][0] == 1 for x in rows], axis=0))
            for census in waiting:
                sides = [np.where(meets(side.rows), places(side.keys), -1) for side in census.sides]
                common = np.broadcast_to(places(census.common), piece.num_rows)
                if census.number:
                    sizes[census] += by_bit(census, found[census.number][0][sides[0] + common >= 0])
                else:
                    sizes[census] += by_group(census, common, sides)
            waiting = [census for census in waiting if census in exact or not is_settled(census, sizes[census])]
            start += piece.num_rows
        return sizes

    def __repr__(self) -> str:
        return "AnalysedRows(...)"


def _by_time(curve: Curve, columns: Sequence[NDArray[Any]]) -> Counts:
    *groups, events, times = columns
    cells = [groups[0] if groups else 0, 1 - events.astype(np.int64), (-(-times // curve.step)).astype(np.int64)]
    return np.bincount(np.ravel_multi_index(cells, curve.shape), minlength=math.prod(curve.shape)).reshape(curve.shape)
