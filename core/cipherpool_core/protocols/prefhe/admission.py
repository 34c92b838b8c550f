"""PREFHE's admission rules, and the disclosure shown to those who are asked to sign a study."""

from collections.abc import Sequence

from cipherpool_core.crypto import bfv, lanes
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.protocols.prefhe import messages as m
from cipherpool_core.protocols.prefhe.layout import Layout, Pages
from cipherpool_core.protocols.prefhe.messages import layout_of, quotas_of, schedule_of
from cipherpool_core.protocols.prefhe.schedule import Schedule
from cipherpool_core.protocols.two_servers import (
    APART,
    ERASES_KEY,
    HONEST_INPUTS,
    MAX_STEP_BYTES,
    THIRD_PARTY,
    check_apart,
    check_threshold,
    custody_conditions,
    sides,
    unknown_operators,
)
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.kind import MAX_STAGES
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.roles import HOLDER, KEYSERVER
from cipherpool_core.runtime.subject import PROGRAMS, SUMS
from cipherpool_core.runtime.terms import ServerRef, Terms
from cipherpool_core.study import Section, Study
from cipherpool_core.study.custody import Custody
from cipherpool_core.study.document import Path
from cipherpool_core.text import counted, size

FEATURES = SUMS | PROGRAMS | {"minimum", "budget"}
MAX_ENTRIES = 200_000_000

HONEST_KEY = "The key server must make its key and its ciphertexts honestly, or flooding may not hide the inputs."


class Options(Section):
    release: m.Release = "masked"
    custody: Custody | None = None


def check_reencryption(study: Study, release: m.Release, exposed: Sequence[ServerRef]) -> None:
    for server in exposed:
        if release == "reencrypt" and server.role != KEYSERVER and server.operated_by(study.recipients):
            raise study.error(
                ("release",),
                f"the recipient {server.operator} operates {server.name}. With its own key it could open its "
                "re-encryption key, and so every input",
                "Use release: masked.",
            )


def implied(study: Study) -> dict[Path, object]:
    return {("release",): "masked"}


def derive(terms: Terms) -> m.Parameters:
    plan = terms.plan
    noise = Noise(plan.budget, plan.budget.scales, draws=2) if plan.budget else None
    return m.Parameters(
        Schedule(plan.program) if plan.program else Layout(plan.circuit, len(plan.parties), noise), noise
    )


def agreed(terms: Terms) -> list[object]:
    return [terms.options.release, layout_of(terms).description()]


def admit(terms: Terms) -> None:
    check_apart(terms.study, terms.servers)
    admit_exposed(terms, [server for server in terms.servers if server.role != HOLDER])


def admit_exposed(terms: Terms, exposed: Sequence[ServerRef]) -> None:
    """Applies the rules that hold with or without an enclave. Operators can read the memory of `exposed` servers."""
    study, release = terms.study, terms.options.release
    check_reencryption(study, release, exposed)
    _check_operators(study, terms.plan, exposed)
    _check_custody(study, terms.options)
    _check_size(study, terms.plan, layout_of(terms), release)


def _check_custody(study: Study, options: Options) -> None:
    check_threshold(study, options.custody)
    if options.custody and options.release == "reencrypt":
        raise study.error(("release",), "a re-encryption key would escape the custody", "Use release: masked.")


def _check_operators(study: Study, plan: Plan, servers: Sequence[ServerRef]) -> None:
    for server in servers if plan.program else ():
        harm, operates = "", f"{server.operator} operates {server.name}"
        if plan.program and plan.program.quotas and server.role != KEYSERVER and server.operated_by(study.parties):
            harm = f"the party {operates}, and so could see which of its keys the others have"
        elif plan.minimum and server.operated_by(study.recipients):
            harm = f"the recipient {operates}, and so could open the groups below min_group"
        elif plan.program and plan.program.shuffles and server.operated_by(study.recipients):
            harm = f"the recipient {operates}, and so could see which key each row has"
        if harm:
            raise study.error(("servers",), harm, THIRD_PARTY)


def _check_size(study: Study, plan: Plan, layout: Pages, release: m.Release) -> None:
    hint = "Use fewer groups or aggregates" + (
        ", or lower max_rows, max_per_key or the key's range." if plan.join else "."
    )
    if isinstance(layout, Schedule) and sum(node.size for node in layout.program.nodes) > MAX_ENTRIES:
        raise study.error(("query",), f"the servers would compute more than {MAX_ENTRIES:,} values", hint)
    if layout.lanes > len(bfv.PRIMES):
        raise study.error(("query",), f"a total could need more than {lanes.MOST_BITS} bits")
    uploads = list(map(layout.upload_bytes, study.parties))
    if max(uploads) > MAX_MESSAGE or sum(uploads) > MAX_STEP_BYTES:
        raise study.error(
            ("query",),
            f"a party would upload {size(max(uploads))}, and all of them {size(sum(uploads))}. The limit is "
            f"{size(MAX_MESSAGE)} for one party and {size(MAX_STEP_BYTES)} for all",
            hint,
        )
    stages = layout.stage_bytes if isinstance(layout, Schedule) else []
    largest = max(layout.result_bytes, *stages[:1], *(2 * stage for stage in stages[1:]), 0)
    if largest > MAX_MESSAGE or len(stages) > MAX_STAGES:
        problem = f"the servers would exchange {size(largest)} at once, and the limit is {size(MAX_MESSAGE)}"
        raise study.error(("query",), problem, hint)
    rekeys = sum(suite.switching_key_bytes for suite in layout.suites)
    each = rekeys + layout.result_bytes if release == "reencrypt" else 8 * sum(page.used for page in layout.pages)
    if each * len(study.recipients) > MAX_MESSAGE:
        raise study.error(
            ("recipients",),
            f"release would take {size(each)} for each recipient, and the limit for all is {size(MAX_MESSAGE)}",
            "Name fewer recipients" + (", or use release: masked." if release == "reencrypt" else "."),
        )


def must_approve(terms: Terms) -> Sequence[str]:
    """Returns the named recipients under re-encryption, because a recipient sends its key when it approves."""
    return terms.study.named_recipients or () if terms.options.release == "reencrypt" else ()


def evaluator_conditions(terms: Terms) -> list[str]:
    """Returns the trust assumptions about an evaluator that runs outside an enclave."""
    conditions = [
        "The evaluator must follow the plan. If it departs from it in league with a recipient, that "
        "recipient can learn any party's input: the key server cannot tell what it decrypts."
        if terms.options.release == "masked"
        else "No recipient may collude with the evaluator, or read its memory: a re-encryption key and the "
        "recipient's own key together open every party's input.",
        "No party that is a recipient, or in league with one, may read the evaluator's key and the gateway's "
        "files: it could send the negative of another's contribution, and so single out the rest.",
        HONEST_INPUTS,
    ]
    if quotas_of(terms):
        conditions.append(
            "No party may collude with the evaluator: together they could list the others' keys by guessing."
        )
    if terms.noise:
        conditions.append("The evaluator must add both servers' noise. If it left it out, nothing would show that.")
    return conditions


def evaluator_warnings(terms: Terms) -> list[str]:
    return [
        f"{server.operator} is a recipient and operates {server.name}. By altering the software"
        + (", or only its own contribution," if server.operated_by(terms.study.parties) else "")
        + " it could learn another party's input, unnoticed."
        for server in sides(terms.servers)[1]
        if server.operated_by(terms.study.recipients)
    ]


def disclosure(terms: Terms, conditions: Sequence[str], warnings: Sequence[str], more: str = "") -> Disclosure:
    conditions = [*conditions, *custody_conditions(terms.options.custody)]
    warnings = [*warnings, *unknown_operators(terms)]
    ending = (
        "The key server decrypts the result once, under a mask that only the recipients can remove."
        if terms.options.release == "masked"
        else "The result is then re-encrypted to each recipient."
    )
    upload = m.upload_bytes(terms) + m.PSEUDONYM_BYTES * max(quotas_of(terms).values(), default=0)
    summary = " ".join(filter(None, [_computation(terms), ending, more]))
    return Disclosure(summary, upload, conditions, warnings, " at most" if terms.plan.join else "")


def explain(terms: Terms) -> Disclosure:
    keyserver, warnings = sides(terms.servers)[0], evaluator_warnings(terms)
    conditions = [APART, *evaluator_conditions(terms)]
    if m.is_staged(terms):
        conditions.append(
            "The key server must follow the plan too. In league with a recipient, it could alter a value on the way, "
            "and so change what is revealed."
        )
        if keyserver.operated_by(terms.study.recipients):
            warnings.append(
                f"{keyserver.operator} is a recipient and operates {keyserver.name}. By altering the software it "
                "could learn more than the answer, unnoticed."
            )
    if terms.plan.program:
        conditions.append(HONEST_KEY)
    if terms.options.custody:
        conditions.append(ERASES_KEY)
    return disclosure(terms, conditions, warnings)


def _computation(terms: Terms) -> str:
    if not terms.plan.program:
        return "each party encrypts its own totals (BFV, 128-bit security), and the evaluator adds them up unread."
    schedule = schedule_of(terms)
    depth, towers = max(lane.depth for lane in schedule.by_lane), max(suite.towers for suite in schedule.suites)
    text = (
        "each party works out what it can alone, and encrypts that (BFV, 128-bit security, degree "
        f"{bfv.RING}, a modulus of {60 * towers} bits, {counted(schedule.lanes, 'plaintext prime')}). The evaluator "
        + (f"multiplies and adds it unread, to depth {depth}." if depth else "adds it up unread.")
    )
    if not schedule.direct:
        traffic = size(schedule.stage_bytes[0] + 3 * sum(schedule.stage_bytes[1:]))
        text += (
            f" It finishes in {counted(schedule.stages + 1, 'exchange')} with the key server ({traffic}), which sees "
            "only masked values."
        )
    return text
