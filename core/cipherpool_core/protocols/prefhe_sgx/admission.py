"""Which studies an enclave takes, and what then rests on whom."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cipherpool_core.attestation import SIMULATED, Policy
from cipherpool_core.plan.plan import Plan
from cipherpool_core.protocols.prefhe import admission, messages
from cipherpool_core.protocols.prefhe.messages import EVALUATOR
from cipherpool_core.runtime.protocol import Account, Enclave
from cipherpool_core.runtime.terms import Seat, Terms
from cipherpool_core.study import Study
from cipherpool_core.text import listing


class Options(admission.Options):
    enclave: Policy = Policy()
    evaluate: Literal["enclave", "evaluator"] | None = None


@dataclass(frozen=True)
class Parameters(messages.Parameters):
    enclave: Enclave


def admit(study: Study, plan: Plan, seats: Sequence[Seat]) -> Parameters:
    options, (keyserver, others) = study.options(Options), admission.sides(seats)
    interested = any(seat.operated_by(study.members) for seat in (keyserver, *others))
    inside = options.evaluate == "enclave" if options.evaluate else interested
    if options.enclave.simulated and options.enclave.measurement:
        raise study.error(("enclave", "simulated"), "a simulated enclave has no attestation, and so no measurement")
    if inside and options.release == "reencrypt":
        raise study.error(("release",), "nothing is gained by re-encrypting inside the enclave", "Use release: masked.")
    if study.deadline and study.quorum < len(study.parties):
        raise study.error(
            ("deadline",),
            "with min_parties, the operator's clock would decide whose rows count",
            "Leave it out, and have the proposer close the study.",
        )
    derived = admission.derive(study, plan, options, [] if inside else others)
    enclave = Enclave(keyserver.name, options.enclave, (EVALUATOR,) * inside)
    return Parameters(derived.release, derived.layout, derived.noise, enclave)


def explain(terms: Terms) -> Account:
    assert terms.enclave
    policy, inside = terms.enclave.policy, bool(terms.enclave.takes_over)
    conditions = [
        "Intel SGX must hold, against side channels too: whoever breaks the enclave can decrypt every party's input.",
        f"The program whose measurement is {policy.measurement or 'pinned'} must be Cipherpool's key server. Your own "
        f"machine checks its attestation before it encrypts, and accepts the TCB status {listing(policy.tcb, 'or')}.",
        *(
            ["The answer is right if no party lies about its rows."]
            if inside
            else admission.evaluator_conditions(terms)
        ),
    ]
    warnings = [SIMULATED] * policy.simulated + ([] if inside else admission.evaluator_warnings(terms))
    if not (policy.measurement or policy.simulated):
        warnings.append("The file pins no enclave.measurement, and cannot be proposed without one.")
    if set(policy.tcb) != {"UpToDate"}:
        warnings.append("The study accepts a platform for which Intel has published advisories.")
    if not terms.custody:
        warnings.append("The key is only in the enclave's memory. If that restarts, the study must be repeated.")
    where = "Both run inside an SGX enclave." if inside else "The key server runs inside an SGX enclave."
    return admission.account(terms, conditions, warnings, where)
