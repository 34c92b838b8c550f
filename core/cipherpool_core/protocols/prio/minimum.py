"""The test of whether enough rows pass the filter, and each aggregate's own condition. No aggregator may see how many.

Each aggregator runs the test with the help of the next one in the study's order. The helper gets all the other shares
of a number, and lists the values of the missing share that would make it too small. The two then test the missing
share against that list under blinding, as in a private set intersection. An aggregator that cheats can pass any batch,
as it could by shifting its own share.
"""

import hashlib
import secrets
from collections.abc import Iterator

from cipherpool_core._native import blind_hashes, blind_point
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import VerificationError
from cipherpool_core.protocols.aggregators import AGGREGATOR
from cipherpool_core.protocols.prio import messages as m
from cipherpool_core.protocols.prio.messages import parameters_of
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step

SECRET_BYTES = 64
_MALFORMED = "An aggregator's part of the test of min_batch is malformed."


def _neighbour(ctx: StepContext, offset: int) -> str:
    names = parameters_of(ctx.scope).aggregators
    return names[(names.index(ctx.me) + offset) % len(names)]


def _hashed(ctx: StepContext, test: int, share: int) -> bytes:
    return hashlib.sha512(digest("prio-rows", ctx.scope.id, ctx.round, test, share % m.MODULUS)).digest()


def _blinded(secret: bytes, point: bytes, undo: bool) -> bytes:
    try:
        return blind_point(secret, point, undo)
    except ValueError:
        raise VerificationError(_MALFORMED) from None


def probes(ctx: StepContext, elements: bytes, secret: bytes) -> Iterator[Draft]:
    """Yields this aggregator's probes, from its share of the totals."""
    parameters, totals, width = (
        parameters_of(ctx.scope),
        m.unpack_elements(elements),
        len(ctx.scope.plan.circuit.group_slots),
    )
    shares = [sum(sum(totals[at::width]) for at in slots) for slots in parameters.validity.counters]
    points = blind_hashes(secret, [_hashed(ctx, *each) for each in enumerate(shares)])
    for name in parameters.aggregators:
        own = points if name == _neighbour(ctx, 1) else [m.pack_elements([share]) for share in shares]
        yield m.PROBE(m.Probe(values=own), name)


@step(AGGREGATOR, Status.COLLECTING, needs={m.PROBE: Need.EACH}, emits=(m.COMPARISON,), per=Per.ROUND)
def compare(ctx: StepContext) -> Outcome:
    """Answers the aggregator before this one. An aggregate over no row at all shows nothing, and so passes."""
    parameters, asker, secret = parameters_of(ctx.scope), _neighbour(ctx, -1), secrets.token_bytes(SECRET_BYTES)
    heard = {name: probe.values for name, probe in ctx.all(m.PROBE).items()}
    if {len(values) for values in heard.values()} != {len(parameters.validity.counters)}:
        raise VerificationError(_MALFORMED)
    points = [_blinded(secret, point, undo=False) for point in heard.pop(asker)]
    rests = (sum(m.unpack_elements(b"".join(shares))) for shares in zip(*heard.values(), strict=True))
    too_few = [
        _hashed(ctx, test, n - rest) for test, rest in enumerate(rests) for n in range(bool(test), parameters.min_rows)
    ]
    return Outcome(
        send=[m.COMPARISON(m.Comparison(probes=points, too_few=sorted(blind_hashes(secret, too_few))), asker)]
    )


def has_too_few(ctx: StepContext, secret: bytes) -> bool:
    if (reply := ctx.all(m.COMPARISON).get(_neighbour(ctx, 1))) is None:
        raise VerificationError(_MALFORMED)
    return not {_blinded(secret, point, undo=True) for point in reply.probes}.isdisjoint(reply.too_few)
