"""Under PREFHE-AES, parties upload plain AES, which the evaluator decrypts under encryption.

See section 3.2 of Yakupoglu and Rohloff, "PREFHE, PREFHE-AES and PREFHE-SGX".
"""

from cipherpool_core.protocols.prefhe import PREFHE
from cipherpool_core.protocols.prefhe_aes import evaluator, keyserver, members, messages
from cipherpool_core.protocols.prefhe_aes.admission import Options, admit, agreed, derive, explain, implied
from cipherpool_core.protocols.prefhe_aes.characters import ROUNDS
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.subject import PROGRAMS, SUMS, Query

PREFHE_AES = Protocol(
    name="prefhe-aes",
    subject=Query(SUMS | PROGRAMS),
    servers=PREFHE.servers,
    kinds=messages.KINDS,
    steps=(
        *(keyserver.make_deep_key, keyserver.make_evaluation_key, members.enrol, members.encrypt_with_aes),
        *(*evaluator.AES_ROUNDS, evaluator.aes_round_10),
        *(keyserver.decrypt_round, members.unmask),
        *(members.make_recipient_key, keyserver.make_reencryption_key, members.decrypt),
        *(keyserver.destroy_key, evaluator.end_series),
    ),
    admit=admit,
    explain=explain,
    options=Options,
    implied=implied,
    derive=derive,
    agreed=agreed,
    must_approve=lambda terms: terms.study.recipients if messages.RESULT.used(terms) else (),
    check_party=PREFHE.check_party,
    lifecycle=lambda terms: Rounds(terms.options.rounds, stages=ROUNDS),
)
