"""UnLynx uses ElGamal under a key that the aggregators hold together, with a public proof of every step.

See section 4 of Premi, "Decentralized Data Sharing System based on Secure Multi-Party Computation".
Section numbers in this folder are that report's. The proofs are in core/native.
"""

from cipherpool_core.protocols.aggregators import AGGREGATOR, HOW_MANY
from cipherpool_core.protocols.unlynx import admission, aggregator, messages, party, recipient
from cipherpool_core.protocols.unlynx.explanation import explain
from cipherpool_core.protocols.unlynx.verifier import verify
from cipherpool_core.runtime.extensions.transcript import Transcript
from cipherpool_core.runtime.lifecycles.questions import Questions
from cipherpool_core.runtime.lifecycles.single import Single
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.subject import SUMS, Query

UNLYNX = Protocol(
    name="unlynx",
    subject=Query(SUMS | {"budget", "undeclared"}, admission.row_form, admission.compile),
    servers={AGGREGATOR: HOW_MANY},
    kinds=messages.KINDS,
    steps=(
        recipient.make_recipient_key,
        aggregator.make_key,
        party.encrypt,
        # Each party's totals (section 6.2)
        aggregator.shuffle_noise,
        aggregator.check_and_add,
        aggregator.blind_counts,
        aggregator.switch_totals,
        # Records (section 4.3): once, and then for each question
        aggregator.check_records,
        aggregator.confirm_records,
        aggregator.shuffle,
        aggregator.tag,
        aggregator.open_tags,
        aggregator.switch_groups,
        aggregator.finish,
        recipient.decrypt,
    ),
    admit=admission.admit,
    explain=explain,
    options=admission.Options,
    implied=admission.implied,
    derive=admission.derive,
    agreed=admission.agreed,
    must_approve=lambda terms: terms.study.named_recipients or (),  # A recipient sends its key when it approves.
    lifecycle=lambda terms: Questions(admission.standing(terms)) if terms.options.records else Single(),
    extensions=lambda terms: [Transcript(verify, messages.EVIDENCE)],
    noise=lambda terms: messages.parameters_of(terms).noise,
)
