"""The SDK's `Agent`, and the two things that need no gateway: trying a policy on a study file, and reading the log."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from cipherpool._internal.agent import verdicts
from cipherpool._internal.agent.attending import Attendant, judge, publish_policy
from cipherpool._internal.agent.ledger import Decision, Ledger
from cipherpool._internal.agent.policy import Policy, PolicyLike, load_policy
from cipherpool._internal.agent.verdicts import UNREADABLE, Verdict
from cipherpool._internal.client import Client
from cipherpool._internal.home.budgets import Budgets
from cipherpool._internal.home.folder import Home
from cipherpool._internal.offline import StudyLike, load_study
from cipherpool_core.errors import DataError, InputError
from cipherpool_core.registry import admit, protocol_of
from cipherpool_core.runtime.subject import Query
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from cipherpool_core.text import counted, listing


class Agent:
    """Approves studies and contributes to them as `client`, by a policy. Any other study is left to a person."""

    def __init__(self, client: Client, policy: PolicyLike) -> None:
        self._client, self._policy = client, load_policy(policy)

    def run(
        self,
        stop: threading.Event | None = None,
        *,
        monitor_port: int | None = None,
        bind: str = "127.0.0.1",
        listening: Callable[[int], None] = lambda port: None,
    ) -> None:
        """Runs until `stop` is set. With a `monitor_port`, it serves its probes and metrics, and calls `listening`."""
        import cipherpool_core.plan.encode.vectors  # noqa: F401 - loaded now, so that the first study need not wait

        attendant = Attendant(self._client, self._policy)
        with nullcontext() if monitor_port is None else attendant.monitor.serving(bind, monitor_port) as port:
            if port:
                listening(port)
            attendant.run(stop)

    def check(self, study_id: str) -> Verdict:
        """Says what the agent would do with a proposed study, and why. It reads the rows, and sends nothing."""
        connection = self._client._connection
        _check_party((log := connection.log(study_id)).scope.study, log.me)
        verdict = judge(connection, self._policy, Ledger(connection.home), log)
        return _with_rows(verdict, self._policy, log.scope, log.me)

    def publish(self) -> list[str]:
        """Shows the other members the datasets that have `publish`, and returns their names. `run` does so too."""
        return publish_policy(self._client._connection, self._policy)

    def __repr__(self) -> str:
        return f"Agent({self._client.name}: {listing(self._policy.datasets)})"


def check_policy(
    policy: PolicyLike, study: StudyLike, *, party: str, proposer: str | None = None, home: Home | None = None
) -> Verdict:
    """Says what the agent of `party` would do with a study file, by the ledgers in `home`. A file has no keys to check.

    The proposer is by default the first recipient other than `party`.
    """
    loaded, study, home = load_policy(policy), load_study(study), home or Home()
    _check_party(study, party)
    proposer = proposer or next((name for name in study.recipients if name != party), party)
    verdict = verdicts.judge(loaded, terms := admit(study), party, proposer, Ledger(home), Budgets(home))
    return _with_rows(
        replace(verdict, reasons=(f"It is proposed by {proposer}.", *verdict.reasons)), loaded, terms, party
    )


def decisions(home: Home | None = None) -> list[Decision]:
    """Returns the log of the agent that runs in this folder, oldest first."""
    return Ledger(home or Home()).all()


def _check_party(study: Study, party: str) -> None:
    if party not in study.parties or not isinstance(protocol_of(study).subject, Query):
        raise InputError(f"{party} is not a party of this study, so its agent would do nothing.")


def _with_rows(verdict: Verdict, policy: Policy, terms: Terms, party: str) -> Verdict:
    if not verdict.approves:
        return verdict
    try:
        rows = verdicts.read(policy, terms, party).report.rows
    except DataError as error:
        return replace(verdict, misses=(UNREADABLE,), reasons=(*verdict.reasons, f"Only you see this:\n{error}"))
    return replace(verdict, reasons=(*verdict.reasons, f"The {counted(rows, 'row')} fit."))
