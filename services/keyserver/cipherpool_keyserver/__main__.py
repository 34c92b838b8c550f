"""Runs the key server's steps, which are in the keyserver.py files under cipherpool_core/protocols."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from cipherpool_keyserver import enclave
from cipherpool_service import hosting, process
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.settings import NodeSettings


class KeyserverSettings(NodeSettings):
    enclave: bool = False
    """Whether the server runs in an SGX enclave. The Gramine manifest fixes this setting."""


def running(settings: KeyserverSettings, own: Credentials) -> AbstractContextManager[Mapping[str, str]]:
    return (enclave.running if settings.enclave or settings.simulate_enclave else hosting.running)(settings, own)


if __name__ == "__main__":
    process.main("keyserver", KeyserverSettings, running)
