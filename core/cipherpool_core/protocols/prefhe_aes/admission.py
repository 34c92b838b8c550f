"""The admission rules of PREFHE-AES, and its disclosure, which compares a study's cost with that under PREFHE."""

from dataclasses import astuple

from pydantic import Field

from cipherpool_core.crypto import deep_bfv
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.protocols import two_servers
from cipherpool_core.protocols.prefhe import admission
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.protocols.prefhe.messages import Release
from cipherpool_core.protocols.prefhe.schedule import Schedule
from cipherpool_core.protocols.prefhe_aes.circuit import Grid
from cipherpool_core.protocols.prefhe_aes.encoding import CHECKS, Encoding, Sums
from cipherpool_core.protocols.prefhe_aes.messages import Parameters, enrolment_bytes, parameters_of, upload_bytes
from cipherpool_core.protocols.prefhe_aes.products import Products
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Section, Study
from cipherpool_core.study.document import Path
from cipherpool_core.text import counted, size

MAX_BATCHES = 8
MAX_PARTIES = 64
MAX_REENCRYPTED = 4
MAX_ROUNDS = 500
BATCH_MINUTES, SETUP_MINUTES = 5, 2
"""The approximate times of one batch and of key setup on two cores, from docs/performance.md."""

ENVELOPE_BYTES = 500
"""The approximate overhead that a signature, a seal and a request add to a message."""


class Options(Section):
    release: Release = "masked"
    rounds: int = Field(1, ge=1, le=MAX_ROUNDS)


def implied(study: Study) -> dict[Path, object]:
    return admission.implied(study) | {("rounds",): 1}


def derive(terms: Terms) -> Parameters:
    suite, encoding = deep_bfv.DEEP, Products if terms.plan.program else Sums
    return Parameters(
        terms.options.release, terms.options.rounds, suite, encoding(terms.plan, Grid(suite.ring, suite.prime))
    )


def agreed(terms: Terms) -> list[object]:
    own = parameters_of(terms)
    packing = own.encoding.packing
    return [own.release, own.rounds, astuple(own.suite), CHECKS, own.encoding.outputs, packing.lengths, packing.run]


def _check_size(study: Study, encoding: Encoding) -> None:
    room = 16 * encoding.grid.blocks * MAX_BATCHES
    try:
        if max(encoding.packing.lengths.values()) <= room and len(encoding.packing.batches) <= MAX_BATCHES:
            return
    except Refusal as refusal:
        raise study.error(("query",), refusal.message, refusal.hint) from None
    raise study.error(
        ("query",),
        f"the parties' {sum(encoding.packing.lengths.values()):,} bytes need more than {MAX_BATCHES} batches of AES",
        "Use fewer groups or aggregates, narrower bounds or a lower max_rows, or else protocol: prefhe.",
    )


def admit(terms: Terms) -> None:
    study, options, servers, suite = terms.study, terms.options, terms.servers, deep_bfv.DEEP
    two_servers.check_apart(study, servers)
    admission.check_reencryption(study, options.release, servers)
    if study.quorum < len(study.parties) or len(study.parties) > MAX_PARTIES:
        raise study.error(("parties",), f"prefhe-aes takes up to {MAX_PARTIES} parties, and needs every one")
    if options.release == "reencrypt" and len(study.recipients) > MAX_REENCRYPTED:
        problem = f"each would need a key of {size(suite.switching_key_bytes)}, and the limit is {MAX_REENCRYPTED}"
        raise study.error(("recipients",), problem, "Use release: masked.")
    _check_size(study, parameters_of(terms).encoding)


def _limbs(encoding: Encoding) -> list[str]:
    if not isinstance(encoding, Sums) or not (wide := [x for x in encoding.widths if x > encoding.limb_bits]):
        return []
    bits = encoding.limb_bits
    return [
        f"The total of each limb. {counted(len(wide), 'total')} of each group, of up to {max(wide)} bits, "
        f"{'is' if len(wide) == 1 else 'are'} added in limbs of {bits} bits with no carry. So recipients learn the sum "
        "of the parties' low bits apart from that of their high bits, which hints at how they share the total."
    ]


def explain(terms: Terms) -> Disclosure:
    own, plan = parameters_of(terms), terms.plan
    layout = Schedule(plan.program) if plan.program else Layout(plan.circuit, len(plan.parties))
    plain, each = max(map(layout.upload_bytes, plan.parties)), upload_bytes(terms) + ENVELOPE_BYTES
    once, batches = enrolment_bytes(terms), len(own.encoding.packing.batches)
    pays = once // (plain - each) + 1
    keys = len(own.encoding.grid.keys) * own.suite.switching_key_bytes
    costs = [
        f"A party enrols once: {size(own.suite.public_key_bytes)} down and {size(once)} up. A round is then "
        f"{size(upload_bytes(terms))} of AES, or about {size(each)} as a message. "
        f"Over {counted(own.rounds, 'round')} it uploads {size(once + own.rounds * each)}, against "
        f"{size(own.rounds * plain)} under prefhe.",
        f"The servers exchange {size(keys)} of keys, in about {SETUP_MINUTES} minutes, and the evaluator fetches them "
        "again after a pause. A round takes about "
        f"{BATCH_MINUTES * batches} minutes on two cores ({counted(batches, 'batch', 'batches')}), against seconds "
        "under prefhe.",
    ]
    warnings = [*admission.evaluator_warnings(terms), *two_servers.unknown_operators(terms)]
    if own.rounds < pays:
        warnings.append(
            f"This protocol does not pay here: prefhe uploads less, up to {counted(pays - 1, 'round')}. It helps only "
            "if a party enrols on a good connection and contributes from a poor one."
        )
    if own.rounds > 1:
        warnings.append(f"There are {own.rounds} answers, and any two can be subtracted. The key lasts until the last.")
    summary = (
        f"each party uploads AES-128-CTR. The evaluator runs AES under BFV (128-bit security, degree {own.suite.ring}) "
        "with the party's encrypted key, works out the totals unread, and masks and floods them."
    )
    conditions = [two_servers.APART, *admission.evaluator_conditions(terms), admission.HONEST_KEY]
    conditions.append("So must each party its enrolment, and each recipient its key: their noise goes into the batch.")
    return Disclosure(
        summary, each, conditions, warnings, " in each round", _limbs(own.encoding), {"What it costs": costs}
    )
