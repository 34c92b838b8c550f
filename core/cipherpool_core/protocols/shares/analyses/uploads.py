"""A party's values as two shares: a seed for the key server, and the values less its pad for the evaluator."""

import itertools
import secrets
from collections.abc import Callable, Sequence
from functools import partial

from cipherpool_core.crypto import pads
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.shares import samples
from cipherpool_core.protocols.shares.analyses import messages as m
from cipherpool_core.protocols.shares.analyses.layout import Layout, Share
from cipherpool_core.protocols.shares.keys import study_key
from cipherpool_core.protocols.shares.messages import STUDY_KEY
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, PARTY, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step

FROM_COUNTED = Need(lambda at: at.from_each(list(at.progress.counted)))
"""Waits for one message from each party whose contribution counted."""


def context_of(ctx: StepContext, party: str, what: str, number: int) -> bytes:
    """Returns what a share is sealed under, so that it opens for one upload or round of one party."""
    return digest("analyses-share", ctx.scope.id, party, what, number)


def split(ctx: StepContext, context: bytes, less_pad: Callable[[bytes], bytes]) -> m.Split:
    """`less_pad` gives the values less the pad of a key."""
    seed, (evaluator,) = secrets.token_bytes(32), ctx.scope.names(EVALUATOR)
    padded = ctx.scope.cards[evaluator].seal(less_pad(digest("analyses-pad", seed, context)), context)
    return m.Split(seed=ctx.one(STUDY_KEY).seal(seed, context), padded=padded)


def own_share(ctx: StepContext, both: m.Split, context: bytes, pad: Callable[[bytes], bytes]) -> bytes:
    """Returns this server's share. `pad` gives the pad of a key, packed as the values are."""
    if ctx.scope.holds(ctx.me, KEYSERVER):
        return pad(digest("analyses-pad", study_key(ctx).unseal(both.seed, context), context))
    return ctx.unseal(both.padded, context)


def _pad(layout: Layout, key: bytes, rows: Sequence[int]) -> Share:
    lanes = [pads.uniform(digest("lane", key, at), prime, count) for at, (prime, count) in enumerate(layout.lanes)]
    return Share(
        lanes, [pads.stream(digest("bits", key), size, at) for at, size in enumerate(layout.sample_bytes(rows))]
    )


def _pack(layout: Layout, share: Share) -> bytes:
    lanes = (pads.pack(values % prime, prime) for values, (prime, _) in zip(share.lanes, layout.lanes, strict=True))
    return b"".join([*lanes, *share.samples])


def _packed_pad(layout: Layout, rows: Sequence[int], key: bytes) -> bytes:
    return _pack(layout, _pad(layout, key, rows))


def _unpack(layout: Layout, packed: bytes, rows: Sequence[int]) -> Share:
    sizes = [*(count * pads.packed_bytes(prime) for prime, count in layout.lanes), *layout.sample_bytes(rows)]
    if len(packed) != sum(sizes):
        raise VerificationError("It does not have the number of values that the study needs.")
    parts = [packed[start:end] for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
    lanes = [pads.unpack(part, prime) for part, (prime, _) in zip(parts, layout.lanes, strict=False)]
    return Share(lanes, parts[len(lanes) :])


@step(PARTY, Status.COLLECTING, {STUDY_KEY: Need.ONE}, emits=(m.CONTRIBUTION,))
def pad_analyses(ctx: StepContext) -> Outcome:
    layout, own = m.layout_of(ctx.scope), ctx.rows.analysed
    assert own is not None
    plain, rows = layout.plain(own), [samples.padded(len(x.groups)) for x in own.samples]

    def less_pad(key: bytes) -> bytes:
        lanes = [x - y for x, y in zip(plain.lanes, _pad(layout, key, rows).lanes, strict=True)]
        bits = [pads.xor_stream(digest("bits", key), x, at) for at, x in enumerate(plain.samples)]
        return _pack(layout, Share(lanes, bits))

    context = context_of(ctx, ctx.me, "upload", ctx.progress.next_revision(ctx.me))
    mark = ctx.scope.cards[ctx.me].seal(own.mark, digest("analyses-mark", context))
    return Outcome(
        send=[m.CONTRIBUTION(m.Contribution(**dict(split(ctx, context, less_pad)), mark=mark, samples=rows))]
    )


def shares_of(ctx: StepContext) -> dict[str, Share]:
    """Returns this server's share of each contribution that counts, in the study's order of parties."""
    layout, found, sent = m.layout_of(ctx.scope), {}, ctx.all(m.CONTRIBUTION)
    for party in (party for party in ctx.scope.study.parties if party in sent):
        context, rows = context_of(ctx, party, "upload", ctx.progress.counted[party]), sent[party].samples
        with blame(f"contribution from {party}"):
            sound = len(rows) == len(layout.sampled) and all(rows)
            if not sound or sum(layout.sample_bytes(rows)) > len(sent[party].padded):
                raise VerificationError("It does not have a number of rows that is allowed.")
            packed = own_share(ctx, sent[party], context, partial(_packed_pad, layout, rows))
            found[party] = _unpack(layout, packed, rows)
    return found
