"""A whole protocol in one file. It is not shipped, because its evaluator reads each party's totals."""

from cipherpool_core.errors import VerificationError
from cipherpool_core.record import Record
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.protocol import Disclosure, Protocol
from cipherpool_core.runtime.roles import EVALUATOR, PARTY, RECIPIENT, Status
from cipherpool_core.runtime.step import Outcome, Release, step
from cipherpool_core.runtime.subject import Query


class Vector(Record):
    slots: list[int]


def vector_bytes(terms):
    return 64 + 9 * len(terms.plan.circuit)


INPUT = Kind(
    "input", Vector, (PARTY,), (EVALUATOR,), (Status.COLLECTING,), "each party's totals",
    sealed=True, max_bytes=vector_bytes, contribution=True,
)  # fmt: skip
OUTPUT = Kind(
    "output", Vector, (EVALUATOR,), (RECIPIENT,), (Status.EVALUATING,), "the pooled totals",
    sealed=True, max_bytes=vector_bytes,
)  # fmt: skip


@step(PARTY, Status.COLLECTING, emits=(INPUT,))
def upload(ctx):
    return Outcome(send=[INPUT(Vector(slots=list(ctx.rows.vector)))])


@step(EVALUATOR, Status.EVALUATING, needs={INPUT: Need.QUORUM}, emits=(OUTPUT,), last=True)
def add(ctx):
    vectors = [body.slots for body in ctx.all(INPUT).values()]
    if any(len(vector) != len(ctx.scope.plan.circuit) for vector in vectors):
        raise VerificationError("An input has the wrong length.")
    return Outcome(send=[OUTPUT(Vector(slots=list(map(sum, zip(*vectors, strict=True)))))])


@step(RECIPIENT, Status.RELEASED, needs={OUTPUT: Need.ONE})
def read(ctx):
    return Outcome(release=Release(ctx.one(OUTPUT).slots))


BROKER = Protocol(
    name="broker",
    subject=Query(features={"moments"}),
    servers={EVALUATOR: range(1, 2)},
    kinds=(INPUT, OUTPUT),
    steps=(upload, add, read),
    admit=lambda terms: None,
    explain=lambda terms: Disclosure("the evaluator adds.", vector_bytes(terms), ["The evaluator is trusted."], []),
)
