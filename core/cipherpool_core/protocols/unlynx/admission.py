"""Which studies UnLynx takes."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field

from cipherpool_core.errors import StudyError
from cipherpool_core.plan.plan import Plan
from cipherpool_core.protocols.aggregators import admit_aggregators
from cipherpool_core.protocols.unlynx.cells import TOTAL_BITS, Cells, Selection
from cipherpool_core.protocols.unlynx.limbs import Limbs
from cipherpool_core.protocols.unlynx.messages import Parameters, RangeProof
from cipherpool_core.protocols.unlynx.obfuscation import lists_for
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.terms import Seat
from cipherpool_core.study import Section, Study
from cipherpool_core.study.fields import Flag
from cipherpool_core.study.model import MAX_QUERY
from cipherpool_core.text import size

MAX_CIPHERTEXTS = 20_000
MAX_UPLOADS = 2_000_000_000
MAX_NOISE_VALUES = 500_000
DELTA = "0.00001"
_NOISY_BITS = 48
_FEW = 64
"""With more totals than this, each is kept 4 bits narrower, so that the worst search stays short."""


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


def _selection(study: Study, plan: Plan, cells: Cells) -> Selection:
    from cipherpool_core.plan.compiler import about_the_query
    from cipherpool_core.plan.equalities import Equalities

    with about_the_query(study):
        return Selection(cells, Equalities(plan))


def _for_records(study: Study, plan: Plan, options: Options, common: Parameters) -> Parameters:
    if options.range_proof == "pairing":
        raise study.error(("range_proof",), "records lie on ristretto255, which has no pairing", "Use bulletproofs.")
    table = study.tables[plan.table]
    rows = table.max_rows * len(study.parties)
    cells = Cells(table, min(rows, MAX_MESSAGE), options.text_bytes)
    if (largest := common.group.shuffle_bytes(rows, cells.width)) > MAX_MESSAGE:
        raise study.error(
            ("tables", plan.table, "max_rows"),
            f"a shuffle of {rows:,} records could take {size(largest)}, and the limit is {size(MAX_MESSAGE)}",
            f"Set max_rows to {int(table.max_rows * 0.99 * MAX_MESSAGE / largest):,} or less, or drop some columns.",
        )
    standing = {study.query.strip(): (selection := _selection(study, plan, cells))}
    for number, sql in enumerate(options.queries):
        other = study.model_copy(update={"query": sql})
        try:
            standing[sql.strip()] = _selection(other, compile(other), cells)
        except StudyError as error:
            raise study.error(("queries", number), error.message.partition("query: ")[2], error.hint) from None
    return replace(common, selection=selection, standing=standing, max_rows=table.max_rows)


def _with_noise(study: Study, plan: Plan, parameters: Parameters) -> Parameters:
    if not plan.budget:
        return parameters
    if parameters.trusted:
        problem = "a party whose proof goes unchecked could subtract the encrypted noise, so epsilon needs all"
        raise study.error(("verifiers",), problem)
    if any(limbs.weights[1:] for limbs in parameters.limbs) or max(plan.budget.scales) > 2 ** (_NOISY_BITS - 6):
        raise study.error(
            ("query",),
            f"a noisy total could pass {_NOISY_BITS} bits, and the totals of its limbs would show past the noise",
            "Narrow the bounds or max_rows, or use protocol: prefhe.",
        )
    noise, coins = lists_for(plan.budget, Fraction(study.privacy.get("delta", DELTA)))
    if (length := plan.circuit.groups * sum(x.ones + x.zeros for own in coins for x in own)) > MAX_NOISE_VALUES:
        raise study.error(
            ("privacy",),
            f"each aggregator would shuffle {length:,} values of noise, and the limit is {MAX_NOISE_VALUES:,}",
            "Use fewer groups, a larger delta or epsilon, or protocol: prefhe.",
        )
    return replace(parameters, noise=noise, coins=coins * plan.circuit.groups)


def _for_totals(study: Study, plan: Plan, options: Options, common: Parameters) -> Parameters:
    for key in {"queries", "text_bytes"} & options.model_fields_set:
        raise study.error((key,), "applies only with records: true")
    if options.range_proof == "none":
        raise study.error(("range_proof",), "only records may go without range proofs")
    circuit, hint = plan.circuit, "Use fewer groups or bins, or protocol: prefhe."
    bits = TOTAL_BITS - 4 * (len(circuit) > _FEW)
    bits = _NOISY_BITS if plan.budget else bits
    by_bounds = {x: Limbs.within(x, len(study.parties), bits) for x in {slot.bounds for slot in circuit.group_slots}}
    limbs = tuple(by_bounds[slot.bounds] for slot in circuit.group_slots)
    if (count := circuit.groups * sum(len(x.weights) for x in limbs)) > MAX_CIPHERTEXTS:
        problem = f"each party would prove {count:,} ciphertexts, and the limit is {MAX_CIPHERTEXTS:,}"
        raise study.error(("query",), problem, hint)
    parameters = _with_noise(study, plan, replace(common, limbs=limbs * circuit.groups))
    if parameters.upload_bytes > MAX_MESSAGE or parameters.upload_bytes * len(study.parties) > MAX_UPLOADS:
        raise study.error(
            ("query",),
            f"each party would upload {size(parameters.upload_bytes)}. The limit is {size(MAX_MESSAGE)} for one party "
            f"and {size(MAX_UPLOADS)} for all",
            hint,
        )
    if count * parameters.ciphertext_bytes * (len(study.recipients) + 2) > MAX_MESSAGE:
        raise study.error(("recipients",), f"the release would take over {size(MAX_MESSAGE)}", "Name fewer recipients.")
    return parameters


def admit(study: Study, plan: Plan, seats: Sequence[Seat]) -> Parameters:
    options, names = study.options(Options), tuple(seat.name for seat in admit_aggregators(study, plan, seats))
    common = Parameters(options.range_proof, options.verifiers == "trusted", names)
    return (_for_records if options.records else _for_totals)(study, plan, options, common)
