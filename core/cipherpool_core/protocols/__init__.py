"""The registry. A new protocol is one folder here and one entry below."""

from cipherpool_core.protocols.prefhe import PREFHE

PROTOCOLS = {protocol.name: protocol for protocol in (PREFHE,)}
