"""A server's own noise. It is drawn in a step of its own and kept, so a release that is tried again has the same."""

from cipherpool_core.record import Record
from cipherpool_core.runtime.protocol import Outcome, Per, Status, Step, Turn


class _Drawn(Record):
    hexadecimal: list[str]


def _draw(turn: Turn) -> Outcome:
    assert turn.scope.noise is not None
    return Outcome(keep=_Drawn(hexadecimal=list(map(hex, turn.scope.noise.draw()))))


def drawing(role: str, per: Per) -> Step:
    return Step("draw_noise", role, Status.COLLECTING, _draw, per=per, when=lambda terms: terms.noise is not None)


def drawn(turn: Turn, step: Step) -> list[int]:
    return [int(value, 16) for value in turn.state(step, _Drawn).hexadecimal]
