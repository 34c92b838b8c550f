"""One owner's table, stored under its own BFV key and queried by the evaluator (the bank paper's section IV)."""

from functools import partial

from cipherpool_core.crypto import bfv
from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.subjects.table import evaluator, messages, owner
from cipherpool_core.subjects.table.admission import Options, admit, agreed, derive, explain

OUTSOURCED = Protocol(
    name="outsourced",
    servers={messages.EVALUATOR: range(1, 2)},
    kinds=messages.KINDS,
    steps=(owner.make_table_key, evaluator.accept_table, owner.encrypt_rows, evaluator.answer_query),
    admit=admit,
    explain=explain,
    options=Options,
    derive=derive,
    agreed=agreed,
    check_party=lambda: bfv.context(bfv.PRIMES[0], bfv.STORED),
    compile=partial(compile_plan, own_rows=True),
    by_row=True,
    stores=True,
)
