"""A member's check of a study's enclave."""

import os

from cipherpool._internal.home.folder import Home
from cipherpool_core.api.pccs import Verifier
from cipherpool_core.crypto.attestation import Policy, refusal
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.runtime.extensions.enclave import Verify

PINNED = "enclave"


def verifier_for(pccs: str | None, simulate: bool) -> Verifier:
    return Verifier(pccs or os.environ.get("CIPHERPOOL_PCCS", ""), simulate)


def pinning(verifier: Verify, home: Home, identity: Identity, scope_id: str, reading: bool) -> Verify:
    """Returns a verifier that pins one enclave per study. With two, the operator could subtract their answers.

    `reading` a result puts nothing at risk, so it needs no new collateral for an enclave that has already passed.
    """

    def verify(policy: Policy, quote: bytes, report_data: bytes) -> None:
        if not (reading and home.kept(identity, scope_id, PINNED)):
            verifier(policy, quote, report_data)
        if home.keep(identity, scope_id, PINNED, report_data) != report_data:
            raise refusal("it is another enclave than the one that this machine has seen in this study")

    return verify
