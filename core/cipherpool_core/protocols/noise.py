"""A server's differential-privacy noise. A separate step draws and keeps it, so a retried release reuses it."""

from cipherpool_core.record import Record
from cipherpool_core.runtime.roles import Per, Status
from cipherpool_core.runtime.step import Outcome, Step, StepContext


class _Drawn(Record):
    hexadecimal: list[str]


def _draw(ctx: StepContext) -> Outcome:
    assert ctx.scope.noise is not None
    return Outcome(keep=_Drawn(hexadecimal=list(map(hex, ctx.scope.noise.draw()))))


def drawing(role: str, per: Per, name: str = "draw_noise") -> Step:
    return Step(name, role, Status.COLLECTING, _draw, per=per, when=lambda terms: terms.noise is not None)


def drawn(ctx: StepContext, step: Step) -> list[int]:
    return [int(value, 16) for value in ctx.state(step, _Drawn).hexadecimal]
