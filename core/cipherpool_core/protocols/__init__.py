"""The registry. A new protocol is one folder here and one entry below."""

from cipherpool_core.protocols.outsourced import OUTSOURCED
from cipherpool_core.protocols.prefhe import PREFHE
from cipherpool_core.protocols.prio import PRIO
from cipherpool_core.protocols.unlynx import UNLYNX

PROTOCOLS = {protocol.name: protocol for protocol in (PREFHE, PRIO, UNLYNX, OUTSOURCED)}

ROLES = {role: counts for protocol in PROTOCOLS.values() for role, counts in protocol.servers.items()}
"""The roles of the servers that compute, and how many of each a study takes."""
