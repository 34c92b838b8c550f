"""A study, compiled and admitted. It needs no keys, so `explain` and `check` work offline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cipherpool_core.plan.answer import Answer
from cipherpool_core.plan.budget import Noise
from cipherpool_core.plan.estimates import estimate
from cipherpool_core.plan.plan import Plan
from cipherpool_core.runtime.protocol import GATEWAY, Protocol
from cipherpool_core.runtime.series import Series
from cipherpool_core.study import Study
from cipherpool_core.study.document import Source
from cipherpool_core.text import suggestion


@dataclass(frozen=True)
class Seat:
    """A server's place in a study."""

    name: str
    role: str
    operator: str | None

    def operated_by(self, names: Sequence[str | None]) -> bool:
        return self.operator is not None and self.operator.casefold() in {n.casefold() for n in names if n}


@dataclass(frozen=True, repr=False)
class Terms:
    study: Study
    plan: Plan
    protocol: Protocol
    seats: tuple[Seat, ...]
    parameters: Any

    @cached_property
    def series(self) -> Series | None:
        return self.protocol.series(self)

    @cached_property
    def takes_questions(self) -> bool:
        return self.protocol.standing(self) is not None

    @cached_property
    def noise(self) -> Noise | None:
        return self.protocol.noise(self)

    def decode(self, totals: Sequence[int]) -> Answer:
        return estimate(self.plan, self.noise, totals) if self.noise else self.plan.decode(totals)

    def asking(self, sql: str, source: str = "the question") -> "Terms":
        """The same terms, with another query."""
        return admit(Study.from_data(self.study.to_data() | {"query": sql}, Source(source)), self.seats)


def protocol_of(study: Study) -> Protocol:
    from cipherpool_core.protocols import PROTOCOLS

    if study.protocol not in PROTOCOLS:
        raise study.error(("protocol",), f"{study.protocol} is unknown", suggestion(study.protocol, PROTOCOLS))
    return PROTOCOLS[study.protocol]


def server_counts(study: Study) -> dict[str, range]:
    return {GATEWAY: range(1, 2), **protocol_of(study).servers}


def numbered(role: str, count: int) -> list[str]:
    return [f"{role}-{number}" for number in range(1, count + 1)]


def declared_seats(study: Study, count: int | None = None) -> list[Seat]:
    """The servers as far as the study file alone describes them. A role that has several gets `count`."""
    from cipherpool_core.protocols import ROLES

    seats, counts = [], server_counts(study)
    if count is not None and all(len(wanted) == 1 for wanted in counts.values()):
        raise study.error(("protocol",), f"{study.protocol} has no aggregators to count")
    for role, wanted in counts.items():
        names = [role]
        if len(wanted) > 1:
            named = [name for name in study.servers if name not in (GATEWAY, *ROLES)]
            total = max(wanted.start, len(named)) if count is None else count
            if total not in wanted or total < len(named):
                least = max(wanted.start, len(named))
                raise study.error(("servers",), f"the study takes from {least} to {wanted[-1]} of the role {role}")
            names = list(dict.fromkeys(named + numbered(role, total)))[:total]
        for name in names:
            declared = study.servers.get(name) or study.servers.get(role)
            seats.append(Seat(name, role, declared.operator if declared else None))
    return seats


def _check_noise(terms: Terms) -> None:
    """Whoever draws a server's noise could take it out again."""
    study, computing = terms.study, [seat for seat in terms.seats if seat.role != GATEWAY]
    if terms.plan.budget and all(seat.operated_by(study.recipients) for seat in computing):
        raise study.error(
            ("servers",),
            "recipients operate every server that adds noise, and so could remove it",
            "Have an organisation that is not a recipient operate one.",
        )


def admit(study: Study, seats: Sequence[Seat] | None = None) -> Terms:
    """Raises `StudyError` unless the question can be answered exactly and safely."""
    protocol = protocol_of(study)
    seats = tuple(seats or declared_seats(study))
    known = dict.fromkeys(name for seat in seats for name in (seat.role, seat.name))
    for key in study.servers:
        if key not in known:
            raise study.error(("servers", key), f"{protocol.name} uses no such server", suggestion(key, known))
    for seat in seats:
        if seat.name.casefold() in map(str.casefold, study.members):
            raise study.error(("parties",), f"{seat.name} is the name of a server")
    plan = protocol.compile(study)
    _check_noise(terms := Terms(study, plan, protocol, seats, protocol.admit(study, plan, seats)))
    return terms
