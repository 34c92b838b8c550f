"""PREFHE computes on two servers, from BFV and proxy re-encryption.

See section 3.1 of Yakupoglu and Rohloff, "PREFHE, PREFHE-AES and PREFHE-SGX". The key server is the paper's S2 and
the evaluator its S1. Step numbers in this folder are the paper's.
"""

from cipherpool_core.crypto import bfv
from cipherpool_core.protocols import custody, pseudonyms
from cipherpool_core.protocols.prefhe import (
    evaluator,
    keys,
    keyserver,
    matching,
    messages,
    party,
    recipient,
    stages,
)
from cipherpool_core.protocols.prefhe.admission import (
    FEATURES,
    Options,
    admit,
    agreed,
    derive,
    explain,
    implied,
    must_approve,
)
from cipherpool_core.runtime.extensions.custody import Custodians, holders_of
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER
from cipherpool_core.runtime.subject import Query

PREFHE = Protocol(
    name="prefhe",
    subject=Query(FEATURES),
    servers={KEYSERVER: range(1, 2), EVALUATOR: range(1, 2)},
    kinds=(*messages.KINDS, *custody.kinds(messages.key_bytes)),
    steps=(
        keys.make_common_key,
        # Text keys
        pseudonyms.share_secret,
        matching.send_pseudonyms,
        matching.order_slots,
        matching.assign_slots,
        party.encrypt,
        evaluator.add_slice,
        evaluator.draw_noise,
        *custody.STEPS,
        # Comparisons, group minimums and shuffled rows
        stages.share_inputs,
        stages.decrypt_shares,
        stages.multiply_shares,
        # release: masked
        evaluator.evaluate_and_mask,
        evaluator.rejoin_and_mask,
        keyserver.decrypt_masked,
        recipient.unmask,
        # release: reencrypt
        recipient.make_recipient_key,
        keyserver.make_reencryption_keys,
        evaluator.evaluate_and_reencrypt,
        evaluator.rejoin_and_reencrypt,
        recipient.decrypt,
    ),
    admit=admit,
    explain=explain,
    options=Options,
    implied=implied,
    derive=derive,
    agreed=agreed,
    must_approve=must_approve,
    noise=lambda terms: terms.parameters.noise,
    named_servers=lambda study: holders_of(study.options(Options).custody),
    extensions=lambda terms: [Custodians(terms.options.custody)] if terms.options.custody else [],
    check_party=lambda: bfv.context(bfv.PRIMES[0]),
)
