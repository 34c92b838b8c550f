"""The rounds of a fit. The servers add up the parties' shares, and the sums are opened to the parties alone.

A party takes no coefficients from anyone: it works them out from the sums of the earlier rounds. So that a server
cannot steer them by shifting a sum, each party appends a check value, which is its values weighted by random numbers
that all parties have and no server has. That is a one-time MAC, and the sum of the check values is that of the sums.
"""

import itertools
import operator
import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from cipherpool_core.crypto import pads
from cipherpool_core.crypto.identity import SEAL_OVERHEAD, digest
from cipherpool_core.crypto.pads import Secret
from cipherpool_core.errors import DataError, VerificationError, blame
from cipherpool_core.plan.fit import newton
from cipherpool_core.plan.fit.newton import Fit, Search
from cipherpool_core.protocols.shares.analyses import messages as m
from cipherpool_core.protocols.shares.analyses.messages import ENTRY_BYTES, FIELD
from cipherpool_core.protocols.shares.analyses.uploads import FROM_COUNTED, context_of, own_share, split
from cipherpool_core.protocols.shares.keys import KEYED
from cipherpool_core.protocols.shares.messages import STUDY_KEY
from cipherpool_core.protocols.shares.release.reading import joined
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.lifecycles.iterated import CONCLUDED
from cipherpool_core.runtime.need import Candidates, Need, counted_contributions
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, PARTY, Per, Status
from cipherpool_core.runtime.step import Outcome, Step, StepContext, step

_DRAWN_BYTES = ENTRY_BYTES + 16
"""A number of this many bytes is uniform in the field, but for a distance below 2^-128."""


def _numbers(packed: bytes, width: int = ENTRY_BYTES) -> list[int]:
    return [int.from_bytes(packed[at : at + width], "big") % FIELD for at in range(0, len(packed), width)]


def _packed(numbers: Iterable[int]) -> bytes:
    return b"".join((number % FIELD).to_bytes(ENTRY_BYTES, "big") for number in numbers)


def _drawn(count: int, key: bytes) -> list[int]:
    return _numbers(pads.stream(key, count * _DRAWN_BYTES), _DRAWN_BYTES)


def _check_value(key: bytes, round: int, values: Sequence[int]) -> int:
    return int(sum(map(operator.mul, _drawn(len(values), digest("weights", key, round)), values)) % FIELD)


@step(PARTY, Status.PROPOSED, emits=(m.CHECK_KEY,))
def share_check_key(ctx: StepContext) -> Outcome:
    return Outcome(send=[m.CHECK_KEY(Secret(value=secrets.token_bytes(32)))])


# A server's part


def _add_round(ctx: StepContext) -> Outcome:
    turns, role = ctx.all(m.TURN), ctx.scope.cards[ctx.me].role
    if len({(turn.history, len(turn.padded)) for turn in turns.values()}) > 1:
        raise VerificationError(f"The parties were not given the same sums before round {ctx.part}.")
    shares = []
    for party, turn in turns.items():
        count, context = (len(turn.padded) - SEAL_OVERHEAD) // ENTRY_BYTES, context_of(ctx, party, "round", ctx.part)
        with blame(f"round {ctx.part} from {party}"):
            shares.append(_numbers(own_share(ctx, turn, context, partial(_packed_pad, count))))
    sums = m.Sums(values=_packed(map(sum, zip(*shares, strict=True))))
    return Outcome(send=[m.SUMS[role](sums, party) for party in turns])


def _packed_pad(count: int, key: bytes) -> bytes:
    return _packed(_drawn(count, key))


def _adding(role: str, after: tuple[Step, ...]) -> Step:
    return Step(
        f"{role}_add_round", role, Status.EVALUATING, _add_round, {m.TURN: FROM_COUNTED}, after, (m.SUMS[role],),
        Per.STAGE, parts=lambda terms: range(1, terms.options.max_rounds + 1),
    )  # fmt: skip


# A party's part


class _Earlier(Need):
    by_part = True


def _earlier_rounds(at: Candidates) -> list[Message] | None:
    found = [message for message in at.messages if 0 < message.envelope.part < at.unit.part]
    return found if len(found) == at.unit.part - 1 else None


def _own_contribution(at: Candidates) -> list[Message]:
    return [message for message in counted_contributions(at) if message.envelope.sender == at.me]


def _check_same_rows(ctx: StepContext) -> None:
    context = digest("analyses-mark", context_of(ctx, ctx.me, "upload", ctx.progress.counted[ctx.me]))
    if ctx.unseal(ctx.one(m.CONTRIBUTION).mark, context) != ctx.rows.mark:
        raise DataError(
            "These are not the rows that you contributed, and every round needs the same.",
            "Give the table as it was. If you no longer have it, cancel the study and repeat it.",
        )


def _cleared(ctx: StepContext) -> list[int]:
    """Returns the positions of the models that the release step has not withheld."""
    first, second = (half.bits for half in ctx.all(m.VERDICT).values())
    problem = "The servers' shares of the verdict do not fit together."
    return list(np.flatnonzero(joined(first, second, len(ctx.scope.analyses.models), problem)).tolist())


def _opened(ctx: StepContext, key: bytes, round: int, count: int) -> list[int]:
    """Returns a round's sums over all parties, once they have passed their check."""
    halves = [ctx.cited(kind, round).values for kind in m.SUMS.values()]
    if all(len(half) == (count + 1) * ENTRY_BYTES for half in halves):
        *sums, check = ((x + y) % FIELD for x, y in zip(*map(_numbers, halves), strict=True))
        if check == _check_value(key, round, sums):
            return [x - FIELD if 2 * x > FIELD else x for x in sums]
    raise VerificationError(f"The sums of round {round} fail their check: they are not those of the parties' shares.")


def _own_sums(ctx: StepContext, going: dict[int, Search | None]) -> Iterator[int]:
    assert ctx.rows.analysed is not None
    for at, state in going.items():
        likelihood = ctx.rows.analysed.likelihoods[at]
        sums = likelihood.at(state) if state else likelihood.moments()
        # Random numbers hide the others' sums too. Zeros would leave theirs to be read without this party's.
        yield from sums or (
            secrets.randbelow(FIELD) for _ in range(newton.entries(ctx.scope.analyses.models[at], state))
        )


@step(
    PARTY,
    Status.EVALUATING,
    needs={
        STUDY_KEY: Need.ONE,
        m.CHECK_KEY: FROM_COUNTED,
        m.CONTRIBUTION: Need(_own_contribution),
        m.VERDICT: Need.EACH,
        **dict.fromkeys(m.SUMS.values(), _Earlier(_earlier_rounds)),
    },
    emits=(m.TURN, m.FITS, CONCLUDED),
    per=Per.STAGE,
)
def take_round(ctx: StepContext) -> Outcome:
    """Sends this party's shares for a round or, if no model needs one, the fits."""
    _check_same_rows(ctx)
    assert ctx.rows.analysed is not None
    models, parts = ctx.scope.analyses.models, ctx.all(m.CHECK_KEY)
    key = digest("analyses-check", ctx.scope.id, *(parts[party].value for party in sorted(parts)))
    going: dict[int, Search | None] = dict.fromkeys(_cleared(ctx))
    history, fits = digest("analyses-history", key, *going), dict[int, Fit]()
    for round in range(1, ctx.part):
        sizes = [newton.entries(models[at], state) for at, state in going.items()]
        sums = _opened(ctx, key, round, sum(sizes))
        history, rest = digest("analyses-history", history, _packed(sums)), iter(sums)
        for (at, state), size in zip(list(going.items()), sizes, strict=True):
            own = tuple(itertools.islice(rest, size))
            if isinstance(now := ctx.rows.analysed.after(models[at], state, own, ctx.scope.options.max_rounds), Fit):
                fits[at] = now
                del going[at]
            else:
                going[at] = now
    if not going:
        return Outcome(send=[m.FITS(m.Fits(fits=list(map(fits.get, range(len(models)))))), CONCLUDED(Note())])
    values = list(_own_sums(ctx, going))
    values.append(_check_value(key, ctx.part, values))

    def less_pad(key: bytes) -> bytes:
        return _packed(map(operator.sub, values, _drawn(len(values), key)))

    both = split(ctx, context_of(ctx, ctx.me, "round", ctx.part), less_pad)
    return Outcome(send=[m.TURN(m.Turn(**dict(both), history=history))])


STEPS = (take_round, _adding(KEYSERVER, KEYED), _adding(EVALUATOR, ()))
