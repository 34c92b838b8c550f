"""The parameters of a study under `shares`, and the rules by which one is admitted."""

from collections.abc import Callable

from cipherpool_core.crypto.products import WIDE
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.layout import Staged, Sums, Unopened
from cipherpool_core.protocols.shares.release.rehearsal import BY_ROUNDING, check_circuit
from cipherpool_core.protocols.shares.sharding import Sharding
from cipherpool_core.protocols.two_servers import MAX_STEP_BYTES, THIRD_PARTY, check_apart, check_threshold
from cipherpool_core.runtime.envelope import MAX_MESSAGE
from cipherpool_core.runtime.kind import MAX_STAGES
from cipherpool_core.runtime.lifecycles.sharded import MAX_SHARDS
from cipherpool_core.runtime.roles import HOLDER, KEYSERVER
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Section
from cipherpool_core.study.custody import Custody
from cipherpool_core.text import size

MAX_ENTRIES = 2**25
"""The most values that a server holds in one job. The flooding is sized for products of this many."""
_FEWER = "Use fewer groups or aggregates"


class Options(Section):
    custody: Custody | None = None


def derive(terms: Terms) -> m.Parameters:
    plan = terms.plan
    noise = Noise(plan.budget, plan.budget.scales, draws=2) if plan.budget else None
    if not plan.program:
        return m.Parameters(Unopened(plan, plan.garbled) if plan.garbled else Sums(plan, noise), None, noise)
    layout = Staged(plan, plan.program, noise)
    return m.Parameters(layout, Sharding.of(plan.join, layout) if plan.join else None, noise)


def agreed(terms: Terms) -> list[object]:
    return [m.layout_of(terms).description(), m.sharding_of(terms).room if m.is_join(terms) else None]


def admit(terms: Terms) -> None:
    check_apart(terms.study, terms.servers)
    check_threshold(terms.study, terms.options.custody)
    _check_operators(terms)
    check_samples(terms, bool(terms.plan.samples))
    if max(m.layout_of(terms).widths) > len(WIDE):
        raise terms.study.error(("query",), f"a total could need more than {47 * len(WIDE)} bits")
    if terms.plan.program:
        _check_products(terms)
    (_check_join if m.is_join(terms) else _check_pooled)(terms)
    layout = m.layout_of(terms)
    if terms.plan.garbled:
        check_circuit(terms)
    elif (each := layout.bytes_of(layout.released)) * len(terms.study.recipients) > MAX_MESSAGE:
        problem = f"release would take {size(each)} for each recipient, and the limit for all is {size(MAX_MESSAGE)}"
        raise terms.study.error(("recipients",), problem, "Name fewer recipients.")


def _check_operators(terms: Terms) -> None:
    study, program = terms.study, terms.plan.program
    for server in (server for server in terms.servers if server.role != HOLDER):
        harm, operates = "", f"{server.operator} operates {server.name}"
        if program and program.quotas and server.operated_by(study.parties):
            harm = f"the party {operates}, and so could see which of its keys the others have"
        elif m.shuffles(terms) and server.operated_by(study.recipients):
            seen = "the labels of groups that are not shown" if terms.plan.labels else "which key each row has"
            harm = f"the recipient {operates}, and so could see {seen}"
        if harm:
            raise study.error(("servers",), harm, THIRD_PARTY)


def check_samples(terms: Terms, sampled: bool) -> None:
    """Refuses a circuit that takes in single values, if a recipient garbles it."""
    for server in terms.servers:
        if sampled and server.role == KEYSERVER and server.operated_by(terms.study.recipients):
            harm = "and by altering it could read the values behind a quantile"
            problem = f"the recipient {server.operator} operates {server.name}, {harm}"
            raise terms.study.error(("servers",), problem, f"{THIRD_PARTY} {BY_ROUNDING}")


def _check_pooled(terms: Terms) -> None:
    each = m.row_bytes(terms)
    if (total := each * len(terms.study.parties)) > MAX_STEP_BYTES or each > MAX_MESSAGE:
        raise terms.study.error(
            ("query",),
            f"a party would upload {size(each)}, and all of them {size(total)}. The limit is "
            f"{size(MAX_MESSAGE)} for one party and {size(MAX_STEP_BYTES)} for all",
            f"{_FEWER}.",
        )


def _check_products(terms: Terms) -> None:
    layout = m.staged(terms)
    if (
        sum(lane.overall.entries for lane in layout.lanes) > MAX_ENTRIES
        or max(layout.depth, layout.slot_depth) >= MAX_STAGES
    ):
        raise terms.study.error(("query",), f"the servers would hold more than {MAX_ENTRIES:,} values", f"{_FEWER}.")
    _check_turn(terms, layout.traffic(None), f"{_FEWER}.")


def _check_join(terms: Terms) -> None:
    study, layout, sharding = terms.study, m.staged(terms), m.sharding_of(terms)
    join, hint = sharding.join, f"{_FEWER}, or lower max_per_key or the key's range."
    keys = sharding.most_keys
    if keys * layout.pairings * max(lane.by_slot.entries for lane in layout.lanes) > MAX_ENTRIES:
        raise study.error(("query",), f"the servers would hold more than {MAX_ENTRIES:,} values for a few keys", hint)
    _check_turn(terms, layout.traffic(keys), hint)
    if not join.quotas:
        if join.slots > MAX_SHARDS * sharding.room:
            raise study.error(("query",), f"the work would need more than {MAX_SHARDS:,} shards", hint)
        check_listing_fits(terms, join.slots * layout.pairings, lambda why, hint: study.error(("query",), why, hint))


def check_listing_fits(terms: Terms, slots: int, error: Callable[[str, str], Exception]) -> None:
    layout = m.layout_of(terms)
    if (
        terms.plan.listing
        and (total := layout.bytes_of(layout.released) * slots * len(terms.study.recipients)) > MAX_MESSAGE
    ):
        raise error(
            f"The rows would take {size(total)} or more for all recipients, and the limit is {size(MAX_MESSAGE)}.",
            "List fewer columns, lower max_per_key, or name fewer recipients.",
        )


def _check_turn(terms: Terms, traffic: int, hint: str) -> None:
    if traffic > MAX_MESSAGE * 0.9:
        problem = f"the servers would exchange {size(traffic)} at once, and the limit is {size(int(MAX_MESSAGE * 0.9))}"
        raise terms.study.error(("query",), problem, hint)
