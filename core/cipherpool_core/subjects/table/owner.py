"""How an owner stores rows."""

import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import LimitError
from cipherpool_core.plan.lower.stored import Wire
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.lifecycles.base import MAX_REVISIONS
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import PARTY, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.subjects.table import messages as m
from cipherpool_core.subjects.table.messages import storage_of
from cipherpool_core.subjects.table.storage import Contents, Page, Segment, checks, pages_of
from cipherpool_core.text import counted

if TYPE_CHECKING:
    import pyarrow as pa


@step(PARTY, Status.PROPOSED, emits=(m.TABLE_KEY,))
def make_table_key(ctx: StepContext) -> Outcome:
    """Makes the table's secret keys. There is no public, relinearisation or rotation key: the evaluator needs none."""
    keys = [bfv.dump_secret_key(context.key_pair()[1]) for context in storage_of(ctx.scope).contexts]
    return Outcome(send=[m.TABLE_KEY(m.TableKey(lanes=keys))])


def wire_values(wire: Wire, table: "pa.Table", page: Page) -> bfv.Slots:
    if wire.form == "present":
        return np.ones(page.rows, np.int64)
    column = table[wire.column].slice(page.start, page.rows)
    valid, codes = column.is_valid().to_numpy(), column.fill_null(0).to_numpy()
    if wire.form == "is":
        return np.asarray(~valid if wire.code is None else valid & (codes == wire.code), np.int64)
    return np.asarray(codes if wire.form == "value" else valid, np.int64)


@step(
    PARTY,
    Status.COLLECTING,
    needs={m.TABLE_KEY: Need.ONE, m.READY: Need.ONE, m.CONTENTS: Need.QUORUM},
    emits=(m.PIECE, m.CONTENTS),
)
def encrypt_rows(ctx: StepContext) -> Outcome:
    """Encrypts and appends the rows. The list of contents is sent last, so the append is atomic."""
    import pyarrow as pa

    storage, batches = storage_of(ctx.scope), ctx.rows.batches
    before = ctx.one(m.CONTENTS) if ctx.progress.counted else Contents()
    segment = Segment(first=ctx.part, rows=sum(map(len, batches)), nonce=secrets.token_bytes(32))
    if before.rows + segment.rows > (most := ctx.scope.study.tables[m.table_name(ctx.scope)].max_rows):
        raise LimitError(
            f"The table has {counted(before.rows, 'row')}, and {segment.rows:,} more would pass max_rows, {most:,}."
        )
    if len(before.segments) >= MAX_REVISIONS:
        raise LimitError(f"A table is made of at most {MAX_REVISIONS:,} files.", "Store the rows as a new table.")
    keyed = list(zip(storage.contexts, ctx.one(m.TABLE_KEY).load(storage), strict=True))
    table = pa.concat_tables(batches) if batches else None

    def drafts() -> Iterator[Draft]:
        for page in pages_of(segment):
            for number, wire in enumerate(storage.wires):
                values = wire_values(wire, table, page)
                for lane, (context, key) in enumerate(keyed):
                    slots = np.concatenate([checks(page, number, lane), values % context.prime])
                    piece = m.Piece(ciphertext=bfv.dump(context.encrypt(key, slots)))
                    yield m.PIECE(piece, part=storage.part(page, number, lane))
        yield m.CONTENTS(Contents(segments=(*before.segments, segment)))

    return Outcome(send=drafts())
