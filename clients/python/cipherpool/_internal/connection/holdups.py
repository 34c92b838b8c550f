"""Finds what blocks a study, other than people who have yet to act, and says what to do about it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from cipherpool_core.api import messages as m
from cipherpool_core.crypto.identity import MEMBER
from cipherpool_core.errors import ParkedError
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.extensions.custody import CustodyState
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import lifecycle_of
from cipherpool_core.runtime.roles import OPEN
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.text import counted, listing, printable, stamp


@dataclass(frozen=True)
class Holdup:
    """A problem with one participant that blocks a study. The gateway reports it, and no signature backs it."""

    name: str
    cause: str
    """The kind of problem: silent, disk-full, revoked, parked, or referred by an owner's agent."""

    since: datetime | None
    problem: str
    advice: str

    def __str__(self) -> str:
        return f"{self.problem}. {self.advice}"


def releases_text(releases: Mapping[str, str]) -> str:
    """Returns a text that says who runs which release."""
    names: dict[str, list[str]] = {}
    for name, release in releases.items():
        names.setdefault(release, []).append(name)
    return "; ".join(f"{listing(own, most=10)} run{'s' * (len(own) == 1)} {release}" for release, own in names.items())


def _needed(scope: Scope, progress: Progress) -> Collection[str]:
    """Returns the participants who may still have something to do."""
    custody = CustodyState.of(progress)
    done = (*progress.finished, *custody.cleared, *custody.lost)
    needed = {name for name, card in scope.cards.items() if card.role != MEMBER and name not in done}
    needed.update(custodian for holder, custodian in scope.custodians.items() if holder not in done)
    if progress.status in OPEN:
        needed.update(set(scope.study.parties).difference(lifecycle_of(scope).done_parties(progress)))
        needed.update(set(scope.protocol.must_approve(scope)).difference(progress.approved))
    return needed


def spare_holders(scope: Scope, standings: Sequence[m.Standing]) -> set[str]:
    """Returns the share holders that may be unable to take part, provided that enough others can."""
    holders = (x for x in standings if x.name in scope.custodians)
    doubtful = {x.name for x in holders if x.trouble == m.PARKED or (x.behind and x.release != RELEASE)}
    return doubtful if doubtful and len(scope.custodians) - len(doubtful) >= scope.options.custody.threshold else set()


def _without_key(scope: Scope, name: str) -> str:
    undo = (
        f"If that was a mistake, an administrator can run: cipherpool reinstate {name} {scope.cards[name].fingerprint}"
    )
    if scope.protocol.subject.has_owner or name in scope.custodians.values():
        return undo
    if name in scope.study.parties and scope.study.quorum < len(scope.study.parties):
        return f"{scope.proposer} can close the study without it, once enough others have contributed. {undo}"
    return f"Once {name} has enrolled a new key, cancel the study and repeat it. {undo}"


def _holdup(scope: Scope, standing: m.Standing, releases: Mapping[str, str]) -> Holdup:
    name, operator = standing.name, scope.cards[standing.name].operator
    moment = datetime.fromtimestamp(standing.since, timezone.utc) if standing.since else None
    since, ask = f" since {stamp(moment)}" if moment else "", f"Ask its operator, {operator}, to"
    then = "and the study goes on"
    problem, advice = {
        m.SILENT: (f"{name} has been silent{since}", f"{ask} start it or mend its network, {then}"),
        m.DISK_FULL: (f"{name}'s disk has been full{since}", f"{ask} free some space, {then}"),
        m.REVOKED: (f"{name}'s key has been revoked{since}", _without_key(scope, name)),
        m.REFERRED: (
            f"{name}'s agent has left the study to a person ({printable(' '.join(standing.detail.split()))})",
            f"Ask {name} to look at it, or propose one that keeps to its rules",
        ),
        m.PARKED: (
            f"{name} has had the study parked{since} ({printable(standing.detail).rstrip('.')})",
            f"{ask} run a release that can open it, {then}: {releases_text(releases)}",
        ),
    }.get(standing.trouble, (printable(f"{name} is {standing.trouble}{since}"), f"{ask} look into it"))
    return Holdup(name, standing.trouble, moment, problem, advice)


def find(
    scope: Scope, progress: Progress, me: str, standings: Sequence[m.Standing], releases: Mapping[str, str]
) -> Iterator[Holdup]:
    if progress.status.ended:
        return
    try:
        fold.check_opens(scope, progress)
    except ParkedError as error:
        yield Holdup(me, m.PARKED, None, error.message.rstrip("."), str(error.hint).rstrip("."))
    needed = _needed(scope, progress)
    yield from (_holdup(scope, x, releases) for x in standings if x.trouble and x.name in needed)


def trouble_of(server: m.ServerStatus) -> str:
    """Returns a server's trouble, if any. A 0.1.0 gateway reports none, but hears from each server twice a minute."""
    return server.trouble or (m.SILENT if not server.release and server.silent_seconds > 90 else "")


def server_faults(status: m.GatewayStatus) -> list[str]:
    """Returns a sentence for each thing that is wrong with the gateway or one of its servers."""
    faults, words = [], {m.SILENT: " is silent.", m.DISK_FULL: "'s disk is full."}
    servers = [(x.name, trouble_of(x), x.parked) for x in status.servers]
    for name, trouble, parked in [("The gateway", status.trouble, status.parked), *servers]:
        faults += [name + words.get(trouble, " is not well.")] * bool(trouble)
        faults += [f"{name} has parked {counted(parked, 'study', 'studies')}: its log says why."] * bool(parked)
    return faults
