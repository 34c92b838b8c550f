"""PREFHE: computation on two servers, from BFV and proxy re-encryption (the paper's section 3.1).

The key server is the paper's S2 and the evaluator its S1. Step numbers in this folder are the paper's.
"""

from cipherpool_core.crypto import bfv
from cipherpool_core.protocols.prefhe import (
    custody,
    evaluator,
    keys,
    keyserver,
    matching,
    messages,
    party,
    recipient,
    stages,
)
from cipherpool_core.protocols.prefhe.admission import Options, admit, agreed, derive, explain, implied, must_approve
from cipherpool_core.runtime.protocol import Protocol

PREFHE = Protocol(
    name="prefhe",
    servers={messages.KEYSERVER: range(1, 2), messages.EVALUATOR: range(1, 2)},
    kinds=(*messages.KINDS, *custody.KINDS),
    steps=(
        keys.make_common_key,
        # Text keys
        matching.share_secret,
        matching.send_pseudonyms,
        matching.order_slots,
        matching.assign_slots,
        party.encrypt,
        evaluator.add_slice,
        evaluator.draw_noise,
        # Custody
        custody.check_key_share,
        custody.request_key,
        custody.return_key_share,
        custody.recover_key,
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
    custody=lambda study: study.options(Options).custody,
    check_party=lambda: bfv.context(bfv.PRIMES[0]),
)
