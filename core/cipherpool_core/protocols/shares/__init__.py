"""`shares` computes on two servers that each hold an additive share of every value. It is the default protocol.

Sums are those of Prio without its proofs: section 3 of Corrigan-Gibbs and Boneh, "Prio: Private, Robust, and Scalable
Computation of Aggregate Statistics". Products follow the two-party exchange of Keller, Pastro and Rotaru, "Overdrive:
Making SPDZ Great Again", section 3, without its proofs either, and so are private only against servers that run it.
"""

from functools import partial

from cipherpool_core.protocols import custody
from cipherpool_core.protocols.pseudonyms import share_secret
from cipherpool_core.protocols.shares import keys, matching, messages, party, recipient, releasing, shards, totals
from cipherpool_core.protocols.shares.admission import Options, admit, agreed, derive
from cipherpool_core.protocols.shares.analyses import ANALYSES
from cipherpool_core.protocols.shares.explanation import explain
from cipherpool_core.protocols.shares.release.rehearsal import check_rows
from cipherpool_core.runtime.extensions.custody import Custodians, holders_of
from cipherpool_core.runtime.lifecycles.sharded import Sharded
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER
from cipherpool_core.runtime.subject import OF_SHARES, PROGRAMS, SUMS, Query, compile_query

SHARES = Protocol(
    name="shares",
    subject=Query(
        SUMS | PROGRAMS | OF_SHARES | {"minimum", "budget", "garbling"},
        planner=partial(compile_query, per_slot=True, garbles=True),
    ),
    servers={KEYSERVER: range(1, 2), EVALUATOR: range(1, 2)},
    kinds=(*messages.KINDS, *custody.kinds(lambda terms: 0)),
    steps=(
        keys.make_study_key,
        keys.draw_common_seed,
        share_secret,
        party.pad_values,
        *custody.STEPS,
        # Joins
        shards.open_shards,
        matching.match_keys,
        shards.lead_shard,
        shards.follow_shard,
        # Totals
        *totals.AT_KEYSERVER.steps,
        *totals.AT_EVALUATOR.steps,
        recipient.add_halves,
        # The release step
        *releasing.STEPS,
        recipient.open_answer,
    ),
    admit=admit,
    explain=explain,
    options=Options,
    check_rows=check_rows,
    derive=derive,
    agreed=agreed,
    noise=lambda terms: terms.parameters.noise,
    named_servers=lambda study: holders_of(study.options(Options).custody),
    lifecycle=lambda terms: Sharded((messages.VALUES, messages.NAMES)),
    extensions=lambda terms: [Custodians(terms.options.custody)] if terms.options.custody else [],
    for_analyses=ANALYSES,
)
