"""The disclosure that UnLynx shows to those who are asked to sign a study."""

from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.protocols.unlynx.admission import selection_for, standing
from cipherpool_core.protocols.unlynx.cells import Selection
from cipherpool_core.protocols.unlynx.limbs import Limbs
from cipherpool_core.protocols.unlynx.messages import parameters_of
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import listing

_PROOFS = {
    "bulletproofs": "on ristretto255, with Bulletproofs that it is within its bounds",
    "pairing": "on BLS12-381, with proofs by signed digits that it is within its bounds",
    "none": "on ristretto255, with a proof that it is the party's own",
}


def _in_limbs(what: str, limbs: Limbs, addend: str) -> str:
    weights = listing(f"2^{x.bit_length() - 1}" if x > 1 == x.bit_count() else f"{x:,}" for x in limbs.weights)
    shifted = f", plus {-limbs.offset:,}," if limbs.offset else ""
    return (
        f"The total of each limb of {what}. Each {addend}{shifted} is cut into limbs of weight {weights}, and their "
        "totals show a little more than the whole. Tighter bounds and max_rows avoid that."
    )


def _of_totals(terms: Terms) -> list[str]:
    plan, lines = terms.plan, []
    for layout, span in zip(plan.layouts, plan.circuit.spans, strict=True):
        phrases = layout.revealed()
        split = zip(phrases, parameters_of(terms).limbs[span.start : span.stop], strict=isinstance(layout, Sums))
        lines += [_in_limbs(phrase, limbs, "party's part") for phrase, limbs in split if limbs.weights[1:]]
    return lines


def _of_records(selection: Selection) -> list[str]:
    fields = (selection.field(x) for block, x in selection.question.blocks if x and block.summands)
    split = [_in_limbs(x.name, x.limbs, "value") for x in fields if x.limbs and x.limbs.weights[1:]]
    return ["For each group, its number of rows, and how many have a value in each column that is added.", *split]


def _tags(selection: Selection) -> str:
    question = selection.question
    if not question.tagged:
        return "This query compares no column, so it shows only the number of rows."
    text = (
        "The aggregators, and everyone else in the study, learn the sizes of unlabelled groups: which shuffled rows "
        f"agree in {listing(map(describe, question.tagged), 'and in')}, whether or not they pass the filter. "
    )
    text += "They also learn which of them equal each constant of the filter. " * bool(question.tests)
    return text + "Whoever knows how common a value is, or sends rows of its own with it, can put a label to its group."


def explain(terms: Terms) -> Disclosure:
    parameters, study = parameters_of(terms), terms.study
    selection = parameters.selection
    conditions = [
        "At least one aggregator must follow the protocol and keep its key to itself. If all collude, they can "
        "decrypt every input.",
        "Every step is proven, so an aggregator that cheats is caught and named, and can only stop the study. Anyone "
        "in it can check that with study verify.",
        "A party whose proof fails is named. "
        + (
            "It is left out, as far as min_parties allows."
            if study.min_parties
            else "The study then fails, as it sets no min_parties."
        ),
        "A party may lie without limit, because the study has no range proofs."
        if parameters.range_proof == "none"
        else "Each row of a party that lies adds no more to a sum than its column's bounds, and to a count 0 or 1."
        if selection
        else "A party that lies is held to the declared bounds of each total.",
    ]
    warnings = []
    if parameters.trusted:
        warnings.append(
            "With verifiers: trusted, each party's proof is checked by one aggregator, whose word the others take. "
            "That one can let any value in or shut a good party out, and with a party and a recipient it can cancel "
            "the others' inputs and so read one. Only study verify would show it, afterwards."
        )
    if selection:
        warnings += [_tags(selection), "Everyone in the study can tell how many rows each party has."]
        warnings += [
            "\n".join([f"Approving the study approves this query too: {sql}", _tags(other), *_of_records(other)[1:]])
            for sql, other in ((sql, selection_for(terms, sql)) for sql in standing(terms)[1:])
        ]
    summary = (
        f"each party encrypts {'each of its rows' if selection else 'its own totals'} under a key that the "
        f"{len(parameters.aggregators)} aggregators hold together (ElGamal {_PROOFS[parameters.range_proof]}). They "
        + "shuffle the rows, tag the values that the query compares, " * bool(selection)
        + "each shuffle public lists of noise, of which one value each goes into the totals, " * bool(terms.noise)
        + "add the ciphertexts up, and switch the result to each recipient's key."
    )
    also = _of_records(selection) if selection else _of_totals(terms)
    views = {GATEWAY: "relays and keeps the transcript, and so sees all that the aggregators receive."}
    unit = " at most" * bool(selection)
    return Disclosure(summary, parameters.upload_bytes, conditions, warnings, unit, also, views=views)
