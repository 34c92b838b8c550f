"""Which studies PREFHE takes, and what it tells those who are asked to sign one."""

from collections.abc import Sequence

from cipherpool_core import bfv
from cipherpool_core.plan.plan import Plan
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.protocols.prefhe.messages import KEYSERVER, Parameters, Release, ciphertext_bytes
from cipherpool_core.runtime.protocol import Account
from cipherpool_core.runtime.terms import Seat, Terms
from cipherpool_core.study import Section, Study
from cipherpool_core.text import size

MAX_MESSAGE = 500_000_000
MAX_STEP_BYTES = 2_000_000_000


class Options(Section):
    release: Release = "masked"


def _sides(seats: Sequence[Seat]) -> tuple[Seat, list[Seat]]:
    """The key server, and the others: the gateway orders what the evaluator adds, so they count as one."""
    (keyserver,) = (seat for seat in seats if seat.role == KEYSERVER)
    return keyserver, [seat for seat in seats if seat is not keyserver]


def admit(study: Study, plan: Plan, seats: Sequence[Seat]) -> Parameters:
    release = study.options(Options).release
    keyserver, others = _sides(seats)
    for seat in others:
        if seat.operated_by([keyserver.operator]):
            raise study.error(
                ("servers",),
                f"{seat.operator} operates both {keyserver.name} and {seat.name}, and could decrypt every input",
                "Have another organisation operate the key server.",
            )
        if release == "reencrypt" and seat.operated_by(study.recipients):
            raise study.error(
                ("release",),
                f"the recipient {seat.operator} operates {seat.name}. With its own key it could open its "
                "re-encryption key, and so every input",
                "Use release: masked.",
            )

    layout = Layout(plan.circuit, len(study.parties))
    if layout.lanes > len(bfv.PRIMES):
        raise study.error(("query",), f"a total could need more than {30 * len(bfv.PRIMES)} bits")
    upload = len(layout.pages) * bfv.CIPHERTEXT_BYTES
    inputs = upload * len(study.parties)
    if upload > MAX_MESSAGE or inputs > MAX_STEP_BYTES:
        raise study.error(
            ("query",),
            f"each party would upload {size(upload)}. The limit is {size(MAX_MESSAGE)} for one party and "
            f"{size(MAX_STEP_BYTES)} for all",
            "Use fewer groups or aggregates.",
        )
    rekeys = layout.lanes * bfv.REKEY_BYTES
    each = rekeys + upload if release == "reencrypt" else 8 * sum(page.used for page in layout.pages)
    if each * len(study.recipients) > MAX_MESSAGE:
        raise study.error(
            ("recipients",),
            f"release would take {size(each)} for each recipient, and the limit for all is {size(MAX_MESSAGE)}",
            "Name fewer recipients" + (", or use release: masked." if release == "reencrypt" else "."),
        )
    return Parameters(release, layout)


def must_approve(terms: Terms) -> Sequence[str]:
    """A recipient sends its key when it approves."""
    return terms.study.named_recipients or () if terms.parameters.release == "reencrypt" else ()


def explain(terms: Terms) -> Account:
    keyserver, others = _sides(terms.seats)
    masked = terms.parameters.release == "masked"
    conditions = [
        "The operator of the key server must not collude with that of the evaluator or the gateway: "
        "together they could decrypt every party's totals.",
        "The evaluator must follow the plan. If it departs from it in league with a recipient, that "
        "recipient can learn any party's totals: the key server cannot tell what it decrypts."
        if masked
        else "No recipient may collude with the evaluator, or read its memory: a re-encryption key and the "
        "recipient's own key together open every party's totals.",
        "No party that is a recipient, or in league with one, may read the evaluator's key and the gateway's "
        "files: it could send the negative of another's contribution, and so single out the rest.",
        "The answer is right if the servers follow the protocol and no party lies about its rows.",
    ]
    warnings = [
        f"{seat.operator} is a recipient and operates {seat.name}. By altering the software"
        + (", or only its own contribution," if seat.operated_by(terms.study.parties) else "")
        + " it could learn another party's totals, unnoticed."
        for seat in others
        if seat.operated_by(terms.study.recipients)
    ]
    if any(seat.operator is None for seat in (keyserver, *others)):
        warnings.append("The file does not say who operates every server. Approval shows the operators.")
    summary = "each party encrypts its own totals (BFV, 128-bit security), and the evaluator adds them up unread. " + (
        "The key server decrypts the sum once, under a mask that only the recipients can remove."
        if masked
        else "The sum is then re-encrypted to each recipient."
    )
    return Account(summary, ciphertext_bytes(terms), conditions, warnings)
