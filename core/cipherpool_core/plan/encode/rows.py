"""A party's table in the form that its protocol reads. DuckDB and Arrow are imported only where a table is read."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cipherpool_core.plan.encode.marks import mark_of
from cipherpool_core.plan.encode.small import refuse_small
from cipherpool_core.plan.model.analyses import Analyses
from cipherpool_core.plan.model.circuit import Row
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.ranked import Samples

if TYPE_CHECKING:
    import pyarrow as pa

    from cipherpool_core.plan.encode.analysed import AnalysedRows
    from cipherpool_core.plan.encode.keyed import KeyedRows


@dataclass(frozen=True, repr=False)
class Rows:
    """A party's checked table, in the one form that its protocol reads."""

    vector: Sequence[int] = ()
    each: Iterable[Row] = ()
    samples: Samples | None = None
    keyed: "KeyedRows | None" = None
    analysed: "AnalysedRows | None" = None
    batches: "Sequence[pa.Table]" = ()
    """The codes as they were read, for a table that is stored whole."""

    @property
    def mark(self) -> bytes:
        """A digest of the rows, which is the same for two readings of one table."""
        if own := self.keyed or self.analysed:
            return own.mark
        state = hashlib.sha256(" ".join(map(hex, self.vector)).encode())
        if self.samples:
            state.update(mark_of(self.samples.columns))
        for batch in self.batches:
            state.update(repr(batch.to_pydict()).encode())
        return state.digest()


def prepare(plan: Plan | Analyses, party: str, tables: "Mapping[str, Iterable[pa.Table]]", by_row: bool) -> Rows:
    """Encodes a party's tables. Reads to the end, so that a fault anywhere is found before any of it is sent."""
    from cipherpool_core.plan.encode import analysed, keyed, vectors, view_sql

    if isinstance(plan, Analyses):
        return Rows(analysed=analysed.AnalysedRows(plan, party, list(tables[plan.table])))
    if plan.view_of(party):
        batches: Iterable[pa.Table] = view_sql.derive(plan, party, {name: list(own) for name, own in tables.items()})
    else:
        batches = tables[plan.table_of(party)]
    if plan.join:
        return Rows(keyed=keyed.KeyedRows(plan, party, batches))
    if by_row:
        batches = list(batches)
        if plan.checked_by_parties:
            refuse_small(plan, party, vectors.encode(plan.counting, party, batches))
        return Rows(each=vectors.encode_rows(plan, party, batches))
    if plan.samples:
        batches = list(batches)
        return Rows(vectors.encode(plan.counting, party, batches), samples=vectors.encode_samples(plan, party, batches))
    vector = vectors.encode(plan.counting, party, batches)
    return Rows(vector=refuse_small(plan, party, vector) if plan.checked_by_parties else vector)
