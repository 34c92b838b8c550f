"""A file in the custody of share holders (the bank paper's section V). One scope is one sharing of it.

A refresh moves the secret to a new scope, which repeats the old one. The old one ends once the new one is whole.
"""

from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.subjects.secret import holder, messages
from cipherpool_core.subjects.secret.admission import Options, admit, explain

SECRET = Protocol(
    name=messages.NAME,
    servers={},
    kinds=messages.KINDS,
    steps=(holder.check_share, holder.answer_request),
    admit=admit,
    explain=explain,
    options=Options,
    compile=lambda study: None,
    stores=True,
    custody=lambda study: study.options(Options).custody,
)
