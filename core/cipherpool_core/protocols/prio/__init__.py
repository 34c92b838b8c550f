"""Prio sums reports that are secret-shared among aggregators, each with a proof that it is valid.

See section 5 of Premi, "Decentralized Data Sharing System based on Secure Multi-Party Computation".
Section numbers in this folder are that report's. The proofs are in core/native.
"""

from cipherpool_core.protocols.aggregators import AGGREGATOR, HOW_MANY
from cipherpool_core.protocols.prio import aggregator, client, messages, minimum, recipient
from cipherpool_core.protocols.prio.admission import Options, admit, agreed, derive, explain, implied, lifecycle
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.subject import SUMS, Query

PRIO = Protocol(
    name="prio",
    subject=Query(SUMS | {"budget"}, rows=lambda study: "each"),
    servers={AGGREGATOR: HOW_MANY},
    kinds=messages.KINDS,
    steps=(
        aggregator.make_keys,
        aggregator.agree_secret,
        client.upload,
        # For each batch
        aggregator.query,
        aggregator.respond,
        aggregator.aggregate,
        # For each round
        aggregator.tally,
        minimum.compare,
        aggregator.draw_noise,
        aggregator.release,
        recipient.combine,
        aggregator.finish,
    ),
    admit=admit,
    explain=explain,
    options=Options,
    implied=implied,
    derive=derive,
    agreed=agreed,
    lifecycle=lifecycle,
    noise=lambda terms: messages.parameters_of(terms).noise,
)
