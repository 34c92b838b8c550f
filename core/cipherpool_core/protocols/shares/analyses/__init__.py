"""`shares` for a study with analyses.

Each party uploads once. The release step works out the tables and the curves, and decides which models may be fitted.
The parties then fit those in rounds, in each of which the servers add up their shares.
"""

from cipherpool_core.protocols import custody
from cipherpool_core.protocols.shares import keys
from cipherpool_core.protocols.shares.analyses import messages, recipient, releasing, rounds, uploads
from cipherpool_core.protocols.shares.analyses.admission import Options, admit, check_rows
from cipherpool_core.protocols.shares.analyses.explanation import explain
from cipherpool_core.protocols.shares.analyses.layout import Layout
from cipherpool_core.runtime.extensions.custody import Custodians, holders_of
from cipherpool_core.runtime.lifecycles.iterated import Iterated
from cipherpool_core.runtime.lifecycles.single import Single
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER
from cipherpool_core.runtime.subject import SUMS, Query, compile_analyses

ANALYSES = Protocol(
    name="shares",
    subject=Query(SUMS | {"garbling", "entry", "sample", "sets", "hides_finest"}, planner=compile_analyses),
    servers={KEYSERVER: range(1, 2), EVALUATOR: range(1, 2)},
    kinds=(*messages.KINDS, *custody.kinds(lambda terms: 0)),
    steps=(
        keys.make_study_key,
        rounds.share_check_key,
        uploads.pad_analyses,
        *custody.STEPS,
        *releasing.STEPS,
        *rounds.STEPS,
        recipient.open_analyses,
    ),
    admit=admit,
    explain=explain,
    options=Options,
    implied=lambda study: {("max_rounds",): 40},
    check_rows=check_rows,
    derive=lambda terms: Layout(terms.analyses, terms.study.parties),
    agreed=lambda terms: [terms.parameters.lanes, terms.options.max_rounds],
    named_servers=lambda study: holders_of(study.options(Options).custody),
    lifecycle=lambda terms: (
        Iterated(messages.TURN, terms.options.max_rounds) if messages.has_rounds(terms) else Single()
    ),
    extensions=lambda terms: [Custodians(terms.options.custody)] if terms.options.custody else [],
)
