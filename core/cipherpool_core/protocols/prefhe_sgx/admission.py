"""The admission rules of PREFHE-SGX, and the trust assumptions that it discloses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from cipherpool_core.crypto.attestation import SIMULATED, Policy
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.protocols import two_servers
from cipherpool_core.protocols.prefhe import admission
from cipherpool_core.protocols.prefhe_sgx.keyserver import VOUCHED
from cipherpool_core.runtime.extensions.enclave import Enclave
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.roles import EVALUATOR, HOLDER, KEYSERVER
from cipherpool_core.runtime.terms import ServerRef, Terms
from cipherpool_core.study import Study
from cipherpool_core.study.custody import Custody
from cipherpool_core.study.document import Path
from cipherpool_core.text import counted, listing


class Options(admission.Options):
    enclave: Policy = Policy()
    evaluate: Literal["enclave", "evaluator"] | None = None


def implied(study: Study) -> dict[Path, object]:
    return admission.implied(study) | {("enclave", "tcb"): ["UpToDate"], ("enclave", "simulated"): False}


def _evaluates_inside(terms: Terms) -> bool:
    """Returns whether the enclave evaluates. The meaning of an omitted `evaluate` is part of the signed format."""
    keyserver, others = two_servers.sides(terms.servers)
    interested = any(server.operated_by(terms.study.members) for server in (keyserver, *others))
    return bool(terms.options.evaluate == "enclave" if terms.options.evaluate else interested)


def enclave(terms: Terms) -> Enclave:
    keyserver = two_servers.sides(terms.servers)[0]
    return Enclave(keyserver.name, terms.options.enclave, (EVALUATOR,) * _evaluates_inside(terms), VOUCHED)


def agreed(terms: Terms) -> list[object]:
    return [*admission.agreed(terms), _evaluates_inside(terms)]


def _overlap(custody: Custody) -> int:
    """Returns the fewest holders that two quorums share. Two releases need that many to answer twice."""
    return 2 * custody.threshold - len(custody.holders)


def _check_custody(study: Study, plan: Plan, custody: Custody, servers: Sequence[ServerRef], inside: bool) -> None:
    if inside and plan.program and plan.program.quotas:
        raise study.error(
            ("custody",),
            "a restarted enclave would match the text keys afresh, and get another answer",
            "Give the keys a range, or leave custody out.",
        )
    operators = [server.operator for server in servers if server.role != HOLDER]
    theirs = [server.name for server in servers if server.role == HOLDER and server.operated_by(operators)]
    if theirs and len(theirs) >= _overlap(custody):
        raise study.error(
            ("custody", "holders"),
            f"the servers' operator also runs {listing(theirs)}, and so could have two enclaves each get the key",
            "Raise the threshold, or choose other holders.",
        )


def admit(terms: Terms) -> None:
    study, options, inside = terms.study, terms.options, _evaluates_inside(terms)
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
    if study.quorum < len(study.parties) and not options.custody:
        raise study.error(
            ("min_parties",),
            "the operator could start an enclave for each set of parties, and get an answer from each",
            "Leave it out, or add custody.",
        )
    if options.custody:
        _check_custody(study, terms.plan, options.custody, terms.servers, inside)
    admission.admit_exposed(terms, [] if inside else two_servers.sides(terms.servers)[1])


def explain(terms: Terms) -> Disclosure:
    policy, inside = terms.options.enclave, _evaluates_inside(terms)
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
    if not terms.options.custody:
        warnings.append("The key is only in the enclave's memory. If that restarts, the study must be repeated.")
    else:
        warnings.append("If the enclave restarts after it has asked for the shares, the study must be repeated.")
        overlap = counted(_overlap(terms.options.custody), "holder")
        conditions.append(f"With {overlap} on its side, the operator could get two answers, and subtract them.")
    where = "Both run inside an SGX enclave." if inside else "The key server runs inside an SGX enclave."
    views = {KEYSERVER: "works inside the enclave. Its operator sees the sizes and times of its messages."}
    views |= {EVALUATOR: "does nothing: the enclave does its work."} if inside else {}
    return replace(admission.disclosure(terms, conditions, warnings, where), views=views)
