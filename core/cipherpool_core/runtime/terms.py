"""A study with its plan and parameters, and the rules that admit one. It needs no keys, so `explain` works offline."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cipherpool_core.caching import cached_property
from cipherpool_core.errors import InputError
from cipherpool_core.plan.decode.estimates import estimate
from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.plan.expr.expression import digest
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.runtime.protocol import GATEWAY, HOLDER, HOST, Enclave, Protocol
from cipherpool_core.runtime.series import Series
from cipherpool_core.study import Study
from cipherpool_core.study.custody import Custody
from cipherpool_core.study.document import Source
from cipherpool_core.text import printable, suggestion

MAX_PLAN = 64_000_000


@dataclass(frozen=True)
class ServerRef:
    """A server's place in a study."""

    name: str
    role: str
    operator: str | None

    def operated_by(self, names: Sequence[str | None]) -> bool:
        return self.operator is not None and self.operator.casefold() in {n.casefold() for n in names if n}


@dataclass(frozen=True, repr=False)
class Terms:
    """What follows from a study and its servers. Each part is worked out on first use, and no rule is applied."""

    study: Study
    protocol: Protocol
    servers: tuple[ServerRef, ...]
    stored_plan: bytes
    """The text of the plan that was signed, compressed. Where it is empty, today's planner makes one."""

    @cached_property
    def options(self) -> Any:
        return self.study.options(self.protocol.options)

    @cached_property
    def compiled(self) -> Plan | None:
        if not self.stored_plan:
            return self.protocol.compile(self.study)
        from cipherpool_core.plan import serial

        return serial.load(self.plan_text, self.study.tables)

    @cached_property
    def parameters(self) -> Any:
        return self.protocol.derive(self)

    @property
    def plan(self) -> Plan:
        if self.compiled is None:
            raise InputError(f"{printable(self.study.name)} asks no SQL question, and is not a study.")
        return self.compiled

    @property
    def plan_text(self) -> bytes:
        """The plan as it is signed. A stored one is not kept expanded, since a small study could then fill memory."""
        return zlib.decompressobj().decompress(self.stored_plan, MAX_PLAN) if self.stored_plan else self._fresh_text

    @cached_property
    def _fresh_text(self) -> bytes:
        """A stored table has none, since each query to it is planned when it is asked."""
        if self.protocol.stores or self.compiled is None:
            return b""
        from cipherpool_core.plan import serial

        return serial.dump(self.compiled, self.study.tables)

    @cached_property
    def digest(self) -> bytes:
        """Of all that the roles must agree on: the plan with its decoding, the noise, the parameters and the kinds."""
        plan, noise = hashlib.sha256(self.plan_text).hexdigest(), self.noise and self.noise.description()
        kinds = sorted(kind.name for kind in self.protocol.kinds if kind.used(self))
        return digest(["cipherpool terms 1", self.protocol.name, plan, noise, self.protocol.agreed(self), kinds])

    @cached_property
    def custody(self) -> Custody | None:
        return self.protocol.custody(self.study)

    @cached_property
    def enclave(self) -> Enclave | None:
        return self.protocol.enclave(self)

    @cached_property
    def custodians(self) -> dict[str, str]:
        """By holder, as far as they are known."""
        return {server.name: server.operator for server in self.servers if server.role == HOLDER and server.operator}

    @cached_property
    def series(self) -> Series | None:
        return self.protocol.series(self)

    @cached_property
    def rounds(self) -> int:
        return self.protocol.rounds(self)

    @property
    def grants_rounds(self) -> bool:
        """Whether a round opens to the servers only by its members' signatures."""
        return self.takes_questions or bool(self.rounds)

    @cached_property
    def takes_questions(self) -> bool:
        return self.protocol.standing(self) is not None

    @cached_property
    def noise(self) -> Noise | None:
        return self.protocol.noise(self)

    def decode(self, totals: Sequence[int]) -> Answer:
        return estimate(self.plan, self.noise, totals) if self.noise else self.plan.decode(totals)

    def asking(self, sql: str, source: str = "the question") -> "Terms":
        """The same terms with another query, which today's planner compiles."""
        study = Study.from_data(self.study.to_data() | {"query": sql}, Source(source))
        return Terms(study, self.protocol, self.servers, b"")


def protocol_of(study: Study) -> Protocol:
    from cipherpool_core.protocols import PROTOCOLS

    if study.protocol not in PROTOCOLS:
        raise study.error(("protocol",), f"{study.protocol} is unknown", suggestion(study.protocol, PROTOCOLS))
    return PROTOCOLS[study.protocol]


def server_counts(study: Study) -> dict[str, range]:
    return {GATEWAY: range(1, 2), **protocol_of(study).servers}


def named_servers(study: Study) -> dict[str, str]:
    """The servers that take part because the study names them, each with its role."""
    custody = protocol_of(study).custody(study)
    holders = dict.fromkeys(custody.holders if custody else (), HOLDER)
    return holders | dict.fromkeys(protocol_of(study).hosts(study), HOST)


def numbered(role: str, count: int) -> list[str]:
    return [f"{role}-{number}" for number in range(1, count + 1)]


def declared_servers(study: Study, count: int | None = None) -> list[ServerRef]:
    """The servers as far as the study file alone describes them. A role that has several gets `count`."""
    from cipherpool_core.protocols import ROLES

    servers, counts = [], server_counts(study)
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
            servers.append(ServerRef(name, role, declared.operator if declared else None))
    for name, role in named_servers(study).items():
        servers.append(ServerRef(name, role, pin.operator if (pin := study.servers.get(name)) else None))
    return servers


def _check_custodians(terms: Terms) -> None:
    taken = {server.name.casefold(): f"{server.name} is the name of a server" for server in terms.servers}
    if len(taken) < len(terms.servers):
        raise terms.study.error(("custody", "holders"), "a holder has the name of another server")
    for holder, custodian in terms.custodians.items():
        if problem := taken.get(custodian.casefold()):
            raise terms.study.error(("custody", "holders"), f"{holder} needs a custodian of its own, and {problem}")
        taken[custodian.casefold()] = f"{custodian} has {holder} too"


def _check_noise(terms: Terms) -> None:
    """Whoever draws a server's noise could take it out again."""
    study, computing = terms.study, [server for server in terms.servers if server.role not in (GATEWAY, HOLDER)]
    if terms.enclave and terms.enclave.takes_over:
        return
    if terms.compiled and terms.plan.budget and all(server.operated_by(study.recipients) for server in computing):
        raise study.error(
            ("servers",),
            "recipients operate every server that adds noise, and so could remove it",
            "Have an organisation that is not a recipient operate one.",
        )


def admit(study: Study, servers: Sequence[ServerRef] | None = None) -> Terms:
    """Plans a study afresh, and raises `StudyError` unless today's rules find that it is exact and safe."""
    protocol = protocol_of(study)
    servers = tuple(servers or declared_servers(study))
    known = dict.fromkeys(name for server in servers for name in (server.role, server.name))
    for key in study.servers:
        if key not in known:
            raise study.error(("servers", key), f"{protocol.name} uses no such server", suggestion(key, known))
    for server in servers:
        if server.name.casefold() in map(str.casefold, study.members):
            raise study.error(("parties",), f"{server.name} is the name of a server")
    terms = Terms(study, protocol, servers, b"")
    _ = terms.compiled, terms.options  # Each refuses what it cannot read.
    protocol.admit(terms)
    _check_noise(terms)
    _check_custodians(terms)
    return terms
