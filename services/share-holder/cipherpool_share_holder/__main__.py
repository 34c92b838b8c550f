"""Runs the steps of secret/holder.py and prefhe/custody.py, in cipherpool_core/protocols."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from cipherpool_core.errors import ForbiddenError
from cipherpool_core.identity import fingerprint_bytes
from cipherpool_core.runtime.protocol import HOLDER
from cipherpool_core.runtime.scope import Scope
from cipherpool_service import hosting, process
from cipherpool_service.credentials import Credentials
from cipherpool_service.settings import NodeSettings
from cipherpool_service.worker import Worker


class HolderSettings(NodeSettings):
    custodian: str
    """The fingerprint of the member that it answers to, whose name is its operator's."""


def running(settings: HolderSettings, own: Credentials) -> AbstractContextManager[Mapping[str, str]]:
    custodian = fingerprint_bytes(settings.custodian)

    def check(scope: Scope) -> None:
        if fingerprint_bytes(scope.cards[own.card.operator].fingerprint) != custodian:
            raise ForbiddenError(
                f"The key given for {own.card.operator} is not the one that {own.card.name} answers to."
            )

    return hosting.running(settings, own, check, Worker)


if __name__ == "__main__":
    process.main(HOLDER, HolderSettings, running)
