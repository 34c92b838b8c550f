"""Runs the steps of subjects/secret/holder.py and protocols/custody.py, in cipherpool_core."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from cipherpool_core.api.pccs import Verifier
from cipherpool_core.crypto.identity import fingerprint_bytes
from cipherpool_core.errors import ForbiddenError
from cipherpool_core.registry import open_scope
from cipherpool_core.runner import Done, Task
from cipherpool_core.runtime.extensions.enclave import Enclave
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import HOLDER
from cipherpool_core.runtime.scope import Scope
from cipherpool_service import hosting, process
from cipherpool_service.jobs.worker import Worker
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.settings import NodeSettings


class HolderSettings(NodeSettings):
    custodian: str
    """The fingerprint of this holder's custodian, the member that has the same name as the holder's operator."""

    pccs: str = ""


def running(settings: HolderSettings, own: Credentials) -> AbstractContextManager[Mapping[str, str]]:
    custodian, verifier = fingerprint_bytes(settings.custodian), Verifier(settings.pccs, settings.simulate_enclave)

    def check(scope: Scope) -> None:
        if fingerprint_bytes(scope.cards[own.card.operator].fingerprint) != custodian:
            raise ForbiddenError(
                f"The key given for {own.card.operator} is not the one that {own.card.name} answers to."
            )
        if (enclave := having(scope, Enclave)) and (obstacle := verifier.obstacle(enclave.policy)):
            raise ForbiddenError(obstacle)

    class Checking(Worker):
        """A worker that repeats the check before every step, so that a custodian's replaced key stops counting."""

        def run(self, task: Task, *rest: Any) -> Done:
            check(open_scope(task.study, task.study.id))
            return super().run(task, *rest)

    return hosting.running(settings, own, check, partial(Checking, verifier))


if __name__ == "__main__":
    process.main(HOLDER, HolderSettings, running)
