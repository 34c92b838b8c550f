"""Share holders keep a file in custody. A refresh moves it to a new scope, and the old one ends once that is complete.

See section V of Gupta and Kochanke, "Implementation of Privacy-Preserving Computation Techniques".
"""

from cipherpool_core.runtime.extensions.custody import holders_of
from cipherpool_core.runtime.lifecycles.persistent import Persistent
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.subjects.secret import holder, messages
from cipherpool_core.subjects.secret.admission import Options, SecretSubject, admit, explain

SECRET = Protocol(
    name=messages.NAME,
    subject=SecretSubject(),
    servers={},
    kinds=messages.KINDS,
    steps=(holder.check_share, holder.answer_request),
    admit=admit,
    explain=explain,
    options=Options,
    named_servers=lambda study: holders_of(study.options(Options).custody),
    lifecycle=lambda terms: Persistent(),
)
