"""A study whose messages are all public, so that anyone can check the servers' work."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from cipherpool_core.errors import VerificationError
from cipherpool_core.runtime.extensions.base import Extension
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.step import StepContext


@dataclass(frozen=True)
class Finding:
    """A finding that someone signed a message that breaks the protocol."""

    name: str
    what: str
    certain: bool = True
    """Whether the blame is certain. If not, the gateway may have shown the signer other messages than the log has."""

    def __str__(self) -> str:
        return f"{self.name}{'' if self.certain else ', or else the gateway,'} cheated: {self.what}."


class CheatError(VerificationError):
    finding: Finding

    @classmethod
    def by(cls, name: str, what: str, certain: bool = True) -> "CheatError":
        finding = Finding(name, what, certain)
        error = cls(str(finding), "Anyone in the study can confirm it with: cipherpool study verify")
        error.finding = finding
        return error


@dataclass(frozen=True)
class Transcript(Extension):
    verify: Callable[[Callable[[int], StepContext]], Iterable[str | Finding]]
    """Yields each check that passed and each finding, given a function that returns a round's messages."""

    kinds: Collection[Kind[Any]]
    """The kinds that only a verifier needs once the study is over."""

    def evidence(self) -> Collection[Kind[Any]]:
        return self.kinds
