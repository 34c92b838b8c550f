"""The registry. A new protocol is one folder here and one entry below."""

from cipherpool_core.protocols.prefhe import PREFHE
from cipherpool_core.protocols.prefhe_aes import PREFHE_AES
from cipherpool_core.protocols.prefhe_sgx import PREFHE_SGX
from cipherpool_core.protocols.prio import PRIO
from cipherpool_core.protocols.unlynx import UNLYNX
from cipherpool_core.runtime.protocol import HOLDER, HOST
from cipherpool_core.subjects.hosted import CATALOGUE, SELECT
from cipherpool_core.subjects.secret import SECRET
from cipherpool_core.subjects.table import OUTSOURCED

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (PREFHE, PREFHE_AES, PREFHE_SGX, PRIO, UNLYNX, OUTSOURCED, SECRET, CATALOGUE, SELECT)
}

COUNTED = {role: counts for protocol in PROTOCOLS.values() for role, counts in protocol.servers.items()}
"""The roles of the servers that compute, and how many of each a study takes."""

ROLES = (*COUNTED, HOLDER, HOST)
"""With those that take part only where they are named."""

HEAVY_STEPS = {step.name: step.role for protocol in PROTOCOLS.values() for step in protocol.steps if step.heavy}


def module_of(role: str) -> str:
    return f"cipherpool_{role.replace('-', '_')}"
