"""Runs this role's steps of every protocol: see keyserver.py in each folder of cipherpool_core/protocols."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from cipherpool_keyserver import enclave
from cipherpool_service import hosting, process
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.settings import NodeSettings


class KeyserverSettings(NodeSettings):
    enclave: bool = False
    """The manifest fixes this."""


def running(settings: KeyserverSettings, own: Credentials) -> AbstractContextManager[Mapping[str, str]]:
    return (enclave.running if settings.enclave or settings.simulate_enclave else hosting.running)(settings, own)


if __name__ == "__main__":
    process.main("keyserver", KeyserverSettings, running)
