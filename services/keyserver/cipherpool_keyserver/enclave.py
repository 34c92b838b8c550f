"""The key server under Gramine. All the state that it acts on is in its memory, which the host cannot roll back."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import SecretStr

from cipherpool_core.crypto.attestation import SIMULATED, Policy
from cipherpool_core.errors import StudyFailedError
from cipherpool_core.runtime.extensions.enclave import Platform
from cipherpool_service import hosting
from cipherpool_service.jobs.worker import Worker
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.settings import NodeSettings
from cipherpool_service.storage.database import MEMORY
from cipherpool_service.telemetry.logs import log

_quoting = threading.Lock()  # The whole process shares one user_report_data file.


@dataclass(frozen=True)
class Quoter:
    simulate: bool
    device: Path = Path("/dev/attestation")

    def __call__(self, policy: Policy, report_data: bytes) -> bytes:
        """Returns a DCAP quote. A simulated enclave returns none, so nothing that it sends can pass for a quote."""
        if policy.simulated and self.simulate:
            log.warning(SIMULATED)
            return b""
        if policy.simulated:
            raise StudyFailedError("This key server gives no simulated attestation.")
        try:
            with _quoting:
                if (self.device / "attestation_type").read_bytes().rstrip(b"\0\n") != b"dcap":
                    raise FileNotFoundError
                with (self.device / "user_report_data").open("r+b", buffering=0) as file:
                    file.write(report_data)
                return (self.device / "quote").read_bytes()
        except OSError:
            raise StudyFailedError("The key server has no DCAP attestation: it needs SGX, and AESM.") from None


def running(settings: NodeSettings, own: Credentials) -> AbstractContextManager[Mapping[str, str]]:
    """Runs the server with in-memory databases. Steps run in a thread: a child process would be another enclave."""
    platform, memory = Platform(Quoter(settings.simulate_enclave)), SecretStr(MEMORY)
    return hosting.running(
        settings.model_copy(update={"database": memory, "key_database": memory, "redis": None, "workers": 1}),
        own,
        new_worker=partial(Worker, platform),
        tidy=lambda store: platform.keep_only(store.open_scopes),
    )
