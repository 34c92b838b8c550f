"""The table that describes a protocol. Permissions, scheduling and `explain` all read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from cipherpool_core.errors import ParkedError
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime import admission
from cipherpool_core.runtime.extensions.base import Extension
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles.base import Lifecycle
from cipherpool_core.runtime.lifecycles.single import Single
from cipherpool_core.runtime.roles import Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.step import Step
from cipherpool_core.runtime.terms import ProtocolSpec, Terms, remembered

Form = TypeVar("Form", bound=Lifecycle | Extension)


@dataclass(frozen=True)
class Disclosure:
    """A protocol's own part of `explain`."""

    summary: str
    upload_bytes: int
    conditions: Sequence[str]
    """Who must not collude, and whatever else privacy and the answer rest on."""

    warnings: Sequence[str]
    upload_unit: str = ""
    """The unit that `upload_bytes` is counted for, if it is not a party's whole table."""

    also_revealed: Sequence[str] = ()
    sections: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Further sections of the explanation. Where there is no plan to derive it from, one says who learns what."""

    views: Mapping[str, str] = field(default_factory=dict)
    """What a server sees, by role, where the kinds that it reads do not tell."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Protocol(ProtocolSpec):
    """A protocol's kinds of message, steps and rules.

    `lifecycle` and `extensions` shape the log, and must not look at the plan or the parameters: a release that cannot
    open those still has to follow the log.
    """

    kinds: tuple[Kind[Any], ...]
    steps: tuple[Step, ...]
    admit: Callable[[Terms], None]
    """Raises `StudyError` unless this release takes the study. It runs when a study is proposed or approved, and never
    when one is loaded, so a release may tighten it."""

    explain: Callable[[Terms], Disclosure]
    lifecycle: Callable[[Terms], Lifecycle] = lambda terms: Single()
    extensions: Callable[[Terms], Sequence[Extension]] = lambda terms: ()

    @staticmethod
    def of(terms: Terms) -> "Protocol":
        return cast(Protocol, terms.protocol)

    def check(self, terms: Terms, signing: bool = False) -> None:
        admission.check_servers(terms, signing)
        plan, _ = terms.compiled, terms.options  # Reading either one raises if the study is invalid.
        self.subject.check(terms.study, plan)
        self.admit(terms)
        admission.check_noise(terms)
        admission.check_custodians(terms)
        for extension in extensions_of(terms) if signing else ():
            extension.check_signable(terms)

    def kind_names(self, terms: Terms) -> list[str]:
        return [kind.name for kind in self.kinds if kind.used(terms)]

    def sealed_to(self) -> set[str]:
        return {role for kind in self.kinds if kind.sealed for role in kind.readers}

    def delegates(self, terms: Terms) -> Mapping[str, str]:
        return {role: name for extension in extensions_of(terms) for role, name in extension.delegates().items()}


@remembered
def lifecycle_of(terms: Terms) -> Lifecycle:
    return Protocol.of(terms).lifecycle(terms)


@remembered
def extensions_of(terms: Terms) -> Sequence[Extension]:
    return Protocol.of(terms).extensions(terms)


def having(terms: Terms, form: type[Form]) -> Form | None:
    """Returns the study's lifecycle or extension of this type, if it has one."""
    return next((x for x in (lifecycle_of(terms), *extensions_of(terms)) if isinstance(x, form)), None)


def steps_of(scope: Scope, name: str, status: Status | None = None) -> list[Step]:
    steps = (step for step in Protocol.of(scope).steps if status in (None, step.status))
    return [step for step in steps if scope.holds(name, step.role) and step.used(scope)]


def step_named(scope: Scope, name: str) -> Step:
    for step in Protocol.of(scope).steps:
        if step.name == name:
            return step
    raise ParkedError(f"Release {RELEASE} has no step {name}.")
