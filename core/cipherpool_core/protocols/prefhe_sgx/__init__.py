"""PREFHE with one operator, whose key server runs in an SGX enclave (the paper's section 3.3).

The steps are those of `prefhe`. The runtime seals to the enclave's attested keys, and checks their signatures.
"""

from dataclasses import replace

from cipherpool_core.protocols.prefhe import PREFHE
from cipherpool_core.protocols.prefhe_sgx.admission import Options, admit, agreed, enclave, explain, implied
from cipherpool_core.protocols.prefhe_sgx.keyserver import adapt

PREFHE_SGX = replace(
    PREFHE,
    name="prefhe-sgx",
    steps=tuple(map(adapt, PREFHE.steps)),
    admit=admit,
    explain=explain,
    options=Options,
    implied=implied,
    agreed=agreed,
    custody=lambda study: study.options(Options).custody,
    enclave=enclave,
)
