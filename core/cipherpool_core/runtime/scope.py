"""The signed study: the only authority. Every role opens and checks it for itself.

Opening a study verifies its signatures and digests, at every load. Admitting it applies this release's planner and
rules, once: when it is proposed, when a member approves it, and when a server first sees it.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from cipherpool_core.caching import cached_property
from cipherpool_core.crypto.identity import MEMBER, Card, Identity, Signature, WireName, digest
from cipherpool_core.errors import ParkedError, StudyError, VerificationError
from cipherpool_core.plan.model.analyses import Analyses
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.release import FIRST_RELEASE, RELEASE, ReleaseName
from cipherpool_core.runtime.roles import CUSTODIAN, GATEWAY, PARTY, PROPOSER, RECIPIENT, SERVER
from cipherpool_core.runtime.terms import ServerRef, Terms

MAX_MANIFEST = 3_000_000

PARKED_HINT = "Nothing of it has been deleted. Use the release that proposed it, or a later one that can open it."


class Manifest(Record):
    version: Annotated[int, Field(ge=1)] = 1
    nonce: Bytes32
    proposer: WireName
    study: dict[str, Any]
    cards: list[Card]
    plan: Bytes32
    """The value of `Plan.digest`, which release 0.1.0 checks. That release wrote no field after `repeats`."""

    repeats: Annotated[str, Field(pattern="^([0-9a-f]{64})?$")] = ""
    release: ReleaseName = FIRST_RELEASE
    compiled: bytes = b""
    """The plan's text, compressed."""

    terms: Bytes32 | None = None
    """The value of `Terms.digest`."""


class SignedStudy(Record):
    manifest: Annotated[bytes, Field(max_length=MAX_MANIFEST)]
    signature: Signature

    @property
    def id(self) -> str:
        return digest("study", self.manifest).hex()


@dataclass(frozen=True, repr=False)
class Scope(Terms):
    """A verified study. Its log can always be followed. Its plan and parameters raise `ParkedError` if this release
    does not find the ones that were signed.
    """

    id: str
    signed: SignedStudy
    manifest: Manifest
    cards: Mapping[str, Card]

    @property
    def proposer(self) -> str:
        return self.manifest.proposer

    @property
    def repeats(self) -> str:
        """The id of the study that this one repeats, if any."""
        return self.manifest.repeats

    @property
    def plan_text(self) -> bytes:
        return super().plan_text if self.stored_plan else b""

    @cached_property
    def compiled(self) -> Plan | Analyses | None:
        return self._checked().compiled

    @cached_property
    def parameters(self) -> Any:
        return self._checked().parameters

    def check_opens(self, replan: bool = False) -> None:
        """Raises `ParkedError` unless the signed terms load. With `replan`, today's planner must make the same plan."""
        self._checked()
        if replan and self.stored_plan and not self._planner_agrees:
            raise self._parked("plans its query differently, and not all who approved it have checked the stored plan")

    def admit(self) -> None:
        """Raises `StudyError` unless this release would have proposed exactly the same terms."""
        _ = self._admitted

    def names(self, *roles: str) -> list[str]:
        """Returns the names of the participants that hold any of these roles."""
        return list(dict.fromkeys(name for role in roles for name in self._holders.get(role, ())))

    def holds(self, name: str, *roles: str) -> bool:
        return any(name in self._holders.get(role, ()) for role in roles)

    def batches(self, sender: str) -> range:
        """Returns the numbers that a sender may give its batches. No two senders share one."""
        return range(list(self.cards).index(sender), 2**31, len(self.cards))

    def name_of(self, identity: Identity) -> str:
        for card in self.cards.values():
            if card.root == identity.root:
                return card.name
        raise VerificationError("The study does not name this identity's key.")

    def check_names(self, card: Card, identity: Identity) -> None:
        """Raises `VerificationError` unless the study holds this participant's current card."""
        theirs = self.cards.get(card.name)
        # A stored table outlives its servers' sealing keys, and seals nothing to them.
        sealed_to = self.holds(card.name, *self.protocol.sealed_to())
        if not (theirs and theirs.same_as(card) and (theirs.seal_key in identity.seal_keys or not sealed_to)):
            raise VerificationError(f"The study does not hold the card that {card.name} has now.")

    def _checked(self) -> Terms:
        if self._signed_terms is None:
            raise self._parked("does not find the plan and parameters that were signed")
        return self._signed_terms

    def _parked(self, why: str) -> ParkedError:
        return ParkedError(
            f"Release {RELEASE} cannot open this study of {self.manifest.release}: it {why}.", PARKED_HINT
        )

    @cached_property
    def _signed_terms(self) -> Terms | None:
        terms = Terms(self.study, self.protocol, self.servers, stored_plan=self.stored_plan)
        try:
            if self.manifest.terms:
                return terms if (terms.digest, terms.plan_text) == (self.manifest.terms, self.plan_text) else None
            return terms if self._has_signed_slots(terms) else None
        except Exception:  # Another release made the plan, or a cheat did, so reading it can fail in any way.
            return None

    @cached_property
    def _planner_agrees(self) -> bool:
        try:
            return self._is_what_was_signed(Terms(self.study, self.protocol, self.servers))
        except StudyError:
            return False

    def _is_what_was_signed(self, today: Terms) -> bool:
        try:
            if self.manifest.terms and (self.manifest.terms, self.plan_text) != (today.digest, today.plan_text):
                return False
        except zlib.error:
            return False
        return self._has_signed_slots(today)

    def _has_signed_slots(self, terms: Terms) -> bool:
        return not (terms.is_query and terms.compiled) or terms.compiled.digest == self.manifest.plan

    @cached_property
    def _admitted(self) -> bool:
        self.protocol.check(today := Terms(self.study, self.protocol, self.servers), signing=True)
        if not self._is_what_was_signed(today):
            raise StudyError(
                f"{self.proposer} proposed this study with release {self.manifest.release}, and release {RELEASE} "
                "plans it differently.",
                "Agree on one release, and propose the study again with it.",
            )
        return True

    @cached_property
    def _holders(self) -> dict[str, Sequence[str]]:
        return {
            **{server.role: [s.name for s in self.servers if s.role == server.role] for server in self.servers},
            **{role: [name] for role, name in self.protocol.delegates(self).items()},
            PARTY: self.study.parties,
            RECIPIENT: self.study.recipients,
            CUSTODIAN: list(self.custodians.values()),
            PROPOSER: [self.proposer],
            SERVER: [server.name for server in self.servers if server.role != GATEWAY],
        }


def server_refs(cards: Sequence[Card]) -> tuple[ServerRef, ...]:
    return tuple(ServerRef(card.name, card.role, card.operator) for card in cards if card.role != MEMBER)
