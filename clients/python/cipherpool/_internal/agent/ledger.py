"""The agent's log of its decisions: a file for each study, in the owner's folder. It holds no row and no result."""

import threading
from datetime import datetime, timedelta, timezone
from typing import Any, Literal

from pydantic import AwareDatetime

from cipherpool._internal.agent.policy import Policy
from cipherpool._internal.datasets.judging import Miss
from cipherpool._internal.datasets.publishing import stated
from cipherpool._internal.home.folder import Home
from cipherpool._internal.home.store import File, Store
from cipherpool_core.record import Record
from cipherpool_core.runtime.scope import Scope

Outcome = Literal["allowed", "referred", "contributed"]


class Decision(Record):
    """One thing that the agent did about a study."""

    time: AwareDatetime
    outcome: Outcome
    study: str
    name: str
    proposer: str
    question: str
    datasets: tuple[str, ...]
    misses: tuple[Miss, ...] = ()
    """The rules for which the study was referred to a person."""

    policy: str
    """A digest of the policy that the agent had."""

    def __repr__(self) -> str:
        return f"Decision({self.study[:12]}, {self.outcome})"


class _History(File):
    decisions: tuple[Decision, ...]


class InForce(File):
    """The rules with which the agent last started, for the console. They say nothing of where the rows are."""

    started: AwareDatetime
    datasets: dict[str, dict[str, Any]]
    published: tuple[str, ...]


def note_policy(home: Home, policy: Policy) -> None:
    rules = {name: stated(dataset) for name, dataset in policy.datasets.items()}
    shown = tuple(name for name, dataset in policy.datasets.items() if dataset.publish)
    Store(home.path).write("agent.json", InForce(started=datetime.now(timezone.utc), datasets=rules, published=shown))


def policy_in_force(home: Home) -> InForce | None:
    return Store(home.path).read("agent.json", InForce)


class Ledger:
    def __init__(self, home: Home) -> None:
        self._store, self._lock = Store(home.path), threading.Lock()
        found = {name: self._store.read(f"decisions/{name}.json", _History) for name in self._store.names("decisions")}
        self._studies = {name: history.decisions for name, history in found.items() if history}

    def all(self) -> list[Decision]:
        """Returns every decision, oldest first."""
        with self._lock:
            return sorted((x for own in self._studies.values() for x in own), key=lambda decision: decision.time)

    def last(self, study_id: str) -> Decision | None:
        return next(reversed(self._studies.get(study_id, ())), None)

    def has(self, study_id: str, outcome: Outcome) -> bool:
        return any(decision.outcome == outcome for decision in self._studies.get(study_id, ()))

    def allowed_today(self, dataset: str) -> set[str]:
        """Returns the studies of a dataset that were allowed in the last 24 hours."""
        since = datetime.now(timezone.utc) - timedelta(days=1)
        return {x.study for x in self.all() if x.outcome == "allowed" and x.time > since and dataset in x.datasets}

    def record(
        self, scope: Scope, outcome: Outcome, policy: str, datasets: list[str], misses: list[Miss]
    ) -> Decision | None:
        """Stores a decision durably, and returns it. Returns None if it only repeats the last one."""
        decision = Decision(
            time=datetime.now(timezone.utc),
            outcome=outcome,
            study=scope.id,
            name=scope.study.name,
            proposer=scope.proposer,
            question=scope.study.question,
            datasets=tuple(datasets),
            misses=tuple(misses),
            policy=policy,
        )
        with self._lock:
            if (last := self.last(scope.id)) and last.model_copy(update={"time": decision.time}) == decision:
                return None
            history = (*self._studies.get(scope.id, ()), decision)
            self._store.write(f"decisions/{scope.id}.json", _History(decisions=history))
            self._studies[scope.id] = history
        return decision
