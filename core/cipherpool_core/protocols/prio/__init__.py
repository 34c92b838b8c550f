"""Prio: sums over reports that are secret-shared among aggregators, each with a proof that it is valid.

Section numbers in this folder are those of the report on Prio and UnLynx. The proofs are in core/native.
"""

from cipherpool_core.protocols.aggregators import AGGREGATOR, HOW_MANY
from cipherpool_core.protocols.prio import aggregator, client, messages, recipient
from cipherpool_core.protocols.prio.admission import Options, admit, agreed, derive, explain, implied, series
from cipherpool_core.runtime.protocol import Protocol

PRIO = Protocol(
    name="prio",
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
    by_row=True,
    series=series,
    noise=lambda terms: messages.parameters_of(terms).noise,
)
