"""PREFHE-SGX needs only one operator, whose key server runs in an SGX enclave.

See section 3.3 of Yakupoglu and Rohloff, "PREFHE, PREFHE-AES and PREFHE-SGX". The steps are those of `prefhe`.
"""

from dataclasses import replace

from cipherpool_core.protocols.prefhe import PREFHE
from cipherpool_core.protocols.prefhe_sgx.admission import Options, admit, agreed, enclave, explain, implied
from cipherpool_core.protocols.prefhe_sgx.keyserver import adapt
from cipherpool_core.runtime.extensions.custody import holders_of

PREFHE_SGX = replace(
    PREFHE,
    name="prefhe-sgx",
    steps=tuple(map(adapt, PREFHE.steps)),
    admit=admit,
    explain=explain,
    options=Options,
    implied=implied,
    agreed=agreed,
    named_servers=lambda study: holders_of(study.options(Options).custody),
    extensions=lambda terms: [*PREFHE.extensions(terms), enclave(terms)],
)
