"""UnLynx: ElGamal under a key that the aggregators hold together, with a public proof of every step.

Section numbers in this folder are those of the report on Prio and UnLynx. The proofs are in core/native.
"""

from cipherpool_core.protocols.aggregators import AGGREGATOR, HOW_MANY
from cipherpool_core.protocols.unlynx import admission, aggregator, messages, party, recipient
from cipherpool_core.protocols.unlynx.explanation import explain
from cipherpool_core.protocols.unlynx.verifier import verify
from cipherpool_core.runtime.protocol import Protocol

UNLYNX = Protocol(
    name="unlynx",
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
    compile=admission.compile,
    standing=admission.standing,
    verify=verify,
    noise=lambda terms: messages.parameters_of(terms).noise,
)
