"""UnLynx's options, parameters and admission rules."""

from dataclasses import astuple, replace
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field

from cipherpool_core.errors import StudyError
from cipherpool_core.plan.model.budget import Budget
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.protocols.aggregators import admit_aggregators, aggregator_names
from cipherpool_core.protocols.unlynx.cells import TOTAL_BITS, Cells, Selection
from cipherpool_core.protocols.unlynx.limbs import Limbs
from cipherpool_core.protocols.unlynx.messages import SMALL_SET, Parameters, RangeProof, parameters_of
from cipherpool_core.protocols.unlynx.obfuscation import lists_for
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.subject import RowForm, cannot_withhold
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Section, Study
from cipherpool_core.study.document import Path
from cipherpool_core.study.fields import MAX_QUERY, Flag
from cipherpool_core.text import size

MAX_CIPHERTEXTS = 20_000
MAX_UPLOADS = 2_000_000_000
MAX_NOISE_VALUES = 500_000
DELTA = "0.00001"
"""The value of `delta` in a signed study that omits it. It must never change."""

_NOISY_BITS = 48
_FEW = 64
"""The number of totals above which each is kept 4 bits narrower, so that the worst logarithm search stays short."""


class Options(Section):
    range_proof: RangeProof = "bulletproofs"
    verifiers: Literal["all", "trusted"] = "all"
    records: Flag = False
    queries: Annotated[tuple[Annotated[str, Field(max_length=MAX_QUERY)], ...], Field(max_length=50)] = ()
    text_bytes: int = Field(60, ge=1, le=1000)


def compile(study: Study) -> Plan:
    from cipherpool_core.plan.compiler import compile_plan
    from cipherpool_core.plan.equalities import compile_with_text

    return compile_with_text(study) if study.options(Options).records else compile_plan(study)


def row_form(study: Study) -> RowForm:
    return "whole" if study.options(Options).records else "totals"


def implied(study: Study) -> dict[Path, object]:
    keys: dict[Path, object] = {("range_proof",): "bulletproofs", ("verifiers",): "all", ("records",): False}
    return keys | ({("text_bytes",): 60} if study.options(Options).records else {})


def standing(terms: Terms) -> list[str]:
    queries = [terms.study.query, *terms.options.queries]
    return list(dict.fromkeys(sql.strip() for sql in queries))


def selection_for(terms: Terms, sql: str) -> Selection:
    """Returns a question's selection. The study's own query uses the signed plan, and others are planned on demand."""
    selection = parameters_of(terms if sql == terms.study.query.strip() else terms.asking(sql)).selection
    assert selection is not None
    return selection


def _records(terms: Terms) -> Selection:
    from cipherpool_core.plan.compiler import about_the_query
    from cipherpool_core.plan.equalities import Equalities

    table = terms.study.tables[terms.plan.table]
    cells = Cells(table, min(table.max_rows * len(terms.study.parties), MAX_MESSAGE), terms.options.text_bytes)
    with about_the_query(terms.study):
        return Selection(cells, Equalities(terms.plan))


def _limbs(plan: Plan) -> tuple[Limbs, ...]:
    """Returns the limbs of each slot of a group."""
    circuit = plan.circuit
    bits = _NOISY_BITS if plan.budget else TOTAL_BITS - 4 * (len(circuit) > _FEW)
    by_bounds = {x: Limbs.within(x, len(plan.parties), bits) for x in {slot.bounds for slot in circuit.group_slots}}
    return tuple(by_bounds[slot.bounds] for slot in circuit.group_slots)


def derive(terms: Terms) -> Parameters:
    options, plan = terms.options, terms.plan
    common = Parameters(options.range_proof, options.verifiers == "trusted", aggregator_names(terms))
    if options.records:
        return replace(common, selection=_records(terms), max_rows=plan.circuit.max_rows)
    delta = Fraction(terms.study.privacy.get("delta", DELTA))
    noise, coins = lists_for(plan.budget, delta) if plan.budget else (None, ())
    return replace(common, limbs=_limbs(plan) * plan.circuit.groups, noise=noise, coins=coins * plan.circuit.groups)


def agreed(terms: Terms) -> list[object]:
    own, width = parameters_of(terms), len(terms.plan.circuit.group_slots)
    sent = own.selection.description() if own.selection else list(map(astuple, own.limbs[:width]))
    return [own.range_proof, own.trusted, SMALL_SET, sent, own.coins[:width]]


def _admit_records(terms: Terms) -> None:
    study, name = terms.study, terms.plan.table
    if study.reveal != "totals":
        raise cannot_withhold(study, "the answer to a question to records opens the size of every group", "totals")
    if terms.options.range_proof == "pairing":
        raise study.error(("range_proof",), "records lie on ristretto255, which has no pairing", "Use bulletproofs.")
    own = parameters_of(terms)
    rows = own.max_rows * len(study.parties)
    if (largest := own.group.shuffle_bytes(rows, own.cells.width)) > MAX_MESSAGE:
        raise study.error(
            ("tables", name, "max_rows"),
            f"a shuffle of {rows:,} records could take {size(largest)}, and the limit is {size(MAX_MESSAGE)}",
            f"Set max_rows to {int(own.max_rows * 0.99 * MAX_MESSAGE / largest):,} or less, or drop some columns.",
        )
    for number, sql in enumerate(terms.options.queries):
        try:
            selection_for(terms, sql)
        except StudyError as error:
            raise study.error(("queries", number), error.message.partition("query: ")[2], error.hint) from None


def _admit_noise(terms: Terms, budget: Budget) -> None:
    study = terms.study
    if terms.options.verifiers == "trusted":
        problem = "a party whose proof goes unchecked could subtract the encrypted noise, so epsilon needs all"
        raise study.error(("verifiers",), problem)
    if any(limbs.weights[1:] for limbs in _limbs(terms.plan)) or max(budget.scales) > 2 ** (_NOISY_BITS - 6):
        raise study.error(
            ("query",),
            f"a noisy total could pass {_NOISY_BITS} bits, and the totals of its limbs would show past the noise",
            "Narrow the bounds or max_rows, or use protocol: shares.",
        )
    if (length := sum(x.ones + x.zeros for own in parameters_of(terms).coins for x in own)) > MAX_NOISE_VALUES:
        raise study.error(
            ("privacy",),
            f"each aggregator would shuffle {length:,} values of noise, and the limit is {MAX_NOISE_VALUES:,}",
            "Use fewer groups, a larger delta or epsilon, or protocol: shares.",
        )


def _admit_totals(terms: Terms) -> None:
    study, plan, hint = terms.study, terms.plan, "Use fewer groups or bins, or protocol: shares."
    for key in {"queries", "text_bytes"} & terms.options.model_fields_set:
        raise study.error((key,), "applies only with records: true")
    if terms.options.range_proof == "none":
        raise study.error(("range_proof",), "only records may go without range proofs")
    if (count := plan.circuit.groups * sum(len(x.weights) for x in _limbs(plan))) > MAX_CIPHERTEXTS:
        problem = f"each party would prove {count:,} ciphertexts, and the limit is {MAX_CIPHERTEXTS:,}"
        raise study.error(("query",), problem, hint)
    if plan.budget:
        _admit_noise(terms, plan.budget)
    parameters = parameters_of(terms)
    if parameters.upload_bytes > MAX_MESSAGE or parameters.upload_bytes * len(study.parties) > MAX_UPLOADS:
        raise study.error(
            ("query",),
            f"each party would upload {size(parameters.upload_bytes)}. The limit is {size(MAX_MESSAGE)} for one party "
            f"and {size(MAX_UPLOADS)} for all",
            hint,
        )
    if count * parameters.ciphertext_bytes * (len(study.recipients) + 2) > MAX_MESSAGE:
        raise study.error(("recipients",), f"the release would take over {size(MAX_MESSAGE)}", "Name fewer recipients.")


def admit(terms: Terms) -> None:
    admit_aggregators(terms.study, terms.servers)
    (_admit_records if terms.options.records else _admit_totals)(terms)
