"""The protocols that can answer a query. A new protocol is one folder here and one entry below."""

from cipherpool_core.protocols.prefhe import PREFHE
from cipherpool_core.protocols.prefhe_aes import PREFHE_AES
from cipherpool_core.protocols.prefhe_sgx import PREFHE_SGX
from cipherpool_core.protocols.prio import PRIO
from cipherpool_core.protocols.shares import SHARES
from cipherpool_core.protocols.unlynx import UNLYNX

QUERY_PROTOCOLS = (SHARES, PREFHE, PREFHE_AES, PREFHE_SGX, PRIO, UNLYNX)
