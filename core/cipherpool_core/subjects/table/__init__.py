"""One owner's table is stored under its own BFV key, and the evaluator answers queries to it.

See section IV of Gupta and Kochanke, "Implementation of Privacy-Preserving Computation Techniques".
"""

from cipherpool_core.crypto import bfv
from cipherpool_core.runtime.lifecycles.persistent import Persistent
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.roles import EVALUATOR
from cipherpool_core.subjects.table import evaluator, messages, owner
from cipherpool_core.subjects.table.admission import Options, StoredTable, admit, agreed, derive, explain

OUTSOURCED = Protocol(
    name="outsourced",
    subject=StoredTable(),
    servers={EVALUATOR: range(1, 2)},
    kinds=messages.KINDS,
    steps=(owner.make_table_key, evaluator.accept_table, owner.encrypt_rows, evaluator.answer_query),
    admit=admit,
    explain=explain,
    options=Options,
    derive=derive,
    agreed=agreed,
    check_party=lambda: bfv.context(bfv.PRIMES[0], bfv.STORED),
    lifecycle=lambda terms: Persistent(messages.DISCARDS),
)
