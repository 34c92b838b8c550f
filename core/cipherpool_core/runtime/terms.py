"""A study with its servers, plan and parameters. It needs no keys, so `explain` works offline."""

import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

from cipherpool_core.caching import cached_property
from cipherpool_core.errors import InputError
from cipherpool_core.plan.decode.estimates import estimate
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.plan.expr.expression import digest
from cipherpool_core.plan.model.analyses import Analyses
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.runtime.roles import GATEWAY, HOLDER
from cipherpool_core.runtime.subject import Query, Subject
from cipherpool_core.study import Section, Study
from cipherpool_core.study.document import Path, Source
from cipherpool_core.text import printable

MAX_PLAN = 64_000_000

Found = TypeVar("Found")


@dataclass(frozen=True)
class ServerRef:
    """A server, as a study names it."""

    name: str
    role: str
    operator: str | None

    def operated_by(self, names: Sequence[str | None]) -> bool:
        return self.operator is not None and self.operator.casefold() in {n.casefold() for n in names if n}


@dataclass(frozen=True, kw_only=True, eq=False)
class ProtocolSpec(ABC):
    """The half of a protocol that gives a study its terms. `Protocol` adds the messages and steps that use them."""

    name: str
    subject: Subject
    servers: Mapping[str, range]
    """How many servers of each role take part, besides the gateway."""

    named_servers: Callable[[Study], Mapping[str, str]] = lambda study: {}
    """Gives the further servers that take part because the study names them, each with its role."""

    options: type[Section] = Section
    """The keys that the protocol adds to a study."""

    implied: Callable[[Study], Mapping[Path, object]] = lambda study: {}
    """Gives what each of those keys means where a signed study leaves it out. A default may change; this never does."""

    derive: Callable[["Terms"], Any] = lambda terms: None
    """Gives the protocol's parameters. It runs at every load, so it holds no rule, and its result for a study that
    has been signed never changes."""

    agreed: Callable[["Terms"], object] = lambda terms: None
    """Gives those parameters on which the roles must agree, as JSON, for the study's digest."""

    noise: Callable[["Terms"], Noise | None] = lambda terms: None
    must_approve: Callable[["Terms"], Sequence[str]] = lambda terms: ()
    """Gives the members without whom collection cannot begin, even if there is a quorum. It must not use the plan."""

    check_party: Callable[[], object] = lambda: None
    """Raises `UnavailableError` if this machine cannot contribute."""

    check_rows: Callable[["Terms", str, Rows], None] = lambda terms, party, rows: None
    """Raises `LimitError` if the protocol cannot take a party's rows, although they fit the study's tables."""

    for_analyses: "ProtocolSpec | None" = None
    """The protocol's form for a study that has analyses in place of a query."""

    @property
    def server_counts(self) -> dict[str, range]:
        return {GATEWAY: range(1, 2), **self.servers}

    @abstractmethod
    def check(self, terms: "Terms", signing: bool = False) -> None:
        """Raises `StudyError` unless today's rules find the study exact and safe. Some apply only when `signing`."""

    @abstractmethod
    def kind_names(self, terms: "Terms") -> list[str]:
        """Returns the names of the protocol's own kinds of message that this study uses."""

    @abstractmethod
    def sealed_to(self) -> set[str]:
        """Returns the roles to which any of its messages is sealed."""

    @abstractmethod
    def delegates(self, terms: "Terms") -> Mapping[str, str]:
        """Returns the roles whose steps another server runs, each with the name of that server."""


@dataclass(frozen=True, repr=False)
class Terms:
    """What follows from a study and its servers. Each part is worked out on first use, and no rule is applied."""

    study: Study
    protocol: ProtocolSpec
    servers: tuple[ServerRef, ...]
    stored_plan: bytes = field(default=b"", kw_only=True)
    """The text of the plan that was signed, compressed. Where it is empty, today's planner makes one."""

    @cached_property
    def options(self) -> Any:
        return self.study.options(self.protocol.options)

    @cached_property
    def compiled(self) -> Plan | Analyses | None:
        if not self.stored_plan:
            return self.protocol.subject.compile(self.study)
        from cipherpool_core.plan import serial

        return serial.load(self.plan_text, self.study.tables)

    @cached_property
    def parameters(self) -> Any:
        return self.protocol.derive(self)

    @property
    def is_query(self) -> bool:
        return isinstance(self.protocol.subject, Query)

    @property
    def plan(self) -> Plan:
        if not isinstance(self.compiled, Plan):
            instead = "has analyses" if self.compiled else "is not a study"
            raise InputError(f"{printable(self.study.name)} asks no SQL question, and {instead}.")
        return self.compiled

    @property
    def analyses(self) -> Analyses:
        assert isinstance(self.compiled, Analyses)
        return self.compiled

    @property
    def plan_text(self) -> bytes:
        """The plan as it is signed. A stored one is not kept expanded, since a small study could then fill memory."""
        return zlib.decompressobj().decompress(self.stored_plan, MAX_PLAN) if self.stored_plan else self._fresh_text

    @cached_property
    def _fresh_text(self) -> bytes:
        if not (self.is_query and self.compiled):
            return b""
        from cipherpool_core.plan import serial

        return serial.dump(self.compiled)

    @cached_property
    def digest(self) -> bytes:
        """The digest of all that the roles must agree on: the plan, the noise, the parameters and the kinds."""
        plan, noise = hashlib.sha256(self.plan_text).hexdigest(), self.noise and self.noise.description()
        kinds = sorted(self.protocol.kind_names(self))
        return digest(["cipherpool terms 1", self.protocol.name, plan, noise, self.protocol.agreed(self), kinds])

    @cached_property
    def custodians(self) -> dict[str, str]:
        """The custodian of each share holder, as far as they are known."""
        return {server.name: server.operator for server in self.servers if server.role == HOLDER and server.operator}

    @cached_property
    def noise(self) -> Noise | None:
        return self.protocol.noise(self)

    def decode(self, totals: Sequence[int]) -> Answer:
        return estimate(self.plan, self.noise, totals) if self.noise else self.plan.decode(totals)

    def asking(self, sql: str, source: str = "the question") -> "Terms":
        """Returns the same terms with another query, which today's planner compiles."""
        study = Study.from_data(self.study.to_data() | {"query": sql}, Source(source))
        return Terms(study, self.protocol, self.servers)


def remembered(work_out: Callable[[Terms], Found]) -> Callable[[Terms], Found]:
    """Caches a function's result on each `Terms`, as a cached property would."""

    @wraps(work_out)
    def recall(terms: Terms) -> Found:
        known: dict[str, Found] = vars(terms)
        return known[key] if (key := work_out.__name__) in known else known.setdefault(key, work_out(terms))

    return recall
