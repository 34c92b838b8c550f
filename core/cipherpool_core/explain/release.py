"""What a study opens to its recipients and what it withholds, in words for `explain` and for a result's notes."""

from collections.abc import Sequence

from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import LEAST_SAFE, Policy
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from cipherpool_core.text import counted, listing

WEAKER = "Weaker than the default"


def opens(terms: Terms) -> str:
    """Returns the one sentence that says what the recipients can open."""
    study = terms.study
    if terms.noise:
        return "The recipients can open every total behind the answer, with noise (privacy.epsilon)."
    if study.analyses:
        if study.reveal == "safe":
            less = ", less their small groups" * bool(terms.analyses.viewers)
            return f"The recipients can open only the results{less} (privacy.reveal: safe)."
        what = "the results with their small groups, even a group of one row"
        return f"{WEAKER}: the recipients can open {what} (privacy.reveal: {study.reveal})."
    if study.reveal == "safe":
        less = ", less its small groups" * bool(terms.plan.policy and terms.plan.policy.tests)
        if terms.plan.checked_by_parties:
            less = ", and a party that has a small group does not contribute"
        return f"The recipients can open only the answer{less} (privacy.reveal: safe)."
    if study.reveal == "answer":
        what = "the answer" if terms.plan.minimum else "the answer with its small groups, even a group of one row"
        what = "the answer, which lists single rows" if terms.plan.listing else what
    else:
        what = "every total behind the answer, even for the groups that it does not show"
        what = (
            "every row that passes the filter, even one that the answer does not show" if terms.plan.listing else what
        )
    return f"{WEAKER}: the recipients can open {what} (privacy.reveal: {study.reveal})."


def warnings(terms: Terms) -> list[str]:
    study, found = terms.study, []
    if opens(terms).startswith(WEAKER):
        found.append(f"{WEAKER}: this study has privacy.reveal: {study.reveal}, and the default is safe.")
    if study.query and terms.plan.joins_tables and study.insiders and not study.has_single_rows:
        found.append(
            f"{WEAKER}: by signing, you trust {listing(study.insiders, most=10)} not to craft a table that reads "
            "your column out of the answer (privacy.trust)."
        )
    return found


def opened(plan: Plan, policy: Policy, scope: str) -> list[str]:
    """Returns what the release step opens. `scope` names the rows and the groups."""
    lines = [f"The answer's {listing(plan.columns, most=20)}, {scope}."]
    totals = dict.fromkeys(total for node in policy.opened for total in policy.totals_behind(node))
    if phrases := dict.fromkeys(Sums(total.args[1:], (total,)).revealed()[-1] for total in totals):
        listed = "".join(f"\n* {phrase}" for phrase in phrases)
        lines.append(f"These totals, wherever a mean, deviation, correlation or fit of them is not withheld:{listed}")
    unseen = [*[f"A row that {listing(plan.cuts, 'or')} drops is never opened."] * bool(plan.cuts)]
    unseen += ["A group's label is opened only with its row."] * bool(plan.labels)
    unshown = [describe(key.expression) for key in plan.keys if policy.sorts and key.expression not in policy.opened]
    unseen += [f"A row's {listing(unshown)} is not opened, but rows that tie come in that order."] * bool(unshown)
    return [*lines, " ".join([*unseen, "The two servers work the answer out between them, and neither learns it."])]


def withheld(terms: Terms) -> list[str]:
    """Returns the rule by which groups and aggregates are withheld, if any are."""
    plan, policy = terms.plan, terms.plan.policy
    if not (plan.minimum or (policy and policy.tests)):
        return []
    if plan.checked_by_parties:
        return [
            "Nothing is withheld, because this protocol cannot do that. Instead, a party's own machine refuses to "
            "contribute if it has only 1 or 2 rows in a group, in an aggregate, or in the difference of two."
        ]
    rule = _rule(plan)
    apart = " The rows of any one recipient do not count towards that." * bool(
        terms.study.insiders and not plan.joins_tables
    )
    repeats = " These are joined rows, so one key that repeats may make up a group." * bool(plan.join and not policy)
    seen = "Such a group looks like an empty one" if plan.minimum else "A recipient may notice that, but gets no value"
    return [f"{rule[0].upper()}{rule[1:]}.{apart}{repeats} {seen}, and no server learns a count."]


def _rule(plan: Plan) -> str:
    policy = plan.policy
    unit = "distinct key" if _counts_keys(plan) and policy else "row"
    if plan.minimum:
        least = counted(policy.thresholds[0].least if policy else plan.minimum, unit)
        subtracted = ", or the difference of two" * bool(policy)
        return f"a group is withheld if it has fewer than {least}, or if an aggregate in it{subtracted} has so few"
    few = f"fewer than {LEAST_SAFE} distinct keys" if _counts_keys(plan) else "only 1 or 2 rows"
    totals = ". A total of ROLLUP, CUBE or GROUPING SETS is NULL if it takes in such a group" * bool(plan.sets)
    rule = f"a group is withheld, and a cell is NULL, if it rests on {few}, or if subtracting it from another would"
    return rule + totals


def _counts_keys(plan: Plan) -> bool:
    return bool(plan.joins_tables or (plan.join and not plan.labels))


def notes(terms: Terms, plan: Plan | None = None) -> list[str]:
    """Returns the note on a result that says what may be missing from it, and how to ask for that."""
    policy = (plan := plan or terms.plan).policy
    if plan.minimum:
        why, ask = f"min_group is {plan.minimum:,}", "a lower privacy.min_group"
    elif policy and policy.tests and not plan.checked_by_parties:
        why, ask = "privacy.reveal is safe", "privacy: {reveal: answer}"
    else:
        return []
    others = ", not counting any one recipient's own rows" * bool(terms.study.insiders and not plan.joins_tables)
    return [
        f"Something may have been withheld, because {why}: {_rule(plan)}{others}. No data was lost. To ask for "
        f"more, propose the study with {ask}."
    ]


def only_contributor(study: Study) -> list[str]:
    alone = study.quorum == 1 and len(study.members) > 1
    return ["One party may be the only contributor. The totals are then that party's own."] * alone


def own_parts(study: Study, seeing: Sequence[str]) -> list[str]:
    """Returns what the parties that see the totals of a pooled study learn by subtracting their own."""
    lines = only_contributor(study)
    if seeing and len(study.parties) > 1:
        who = listing(seeing, "or", most=10)
        lines.append(f"{who} can subtract its own part, and so learns these totals for the other parties together.")
        if len(study.parties) == 2:
            lines.append("With two parties, that is exactly the other party's own totals.")
        elif study.quorum <= 2:
            lines.append("If only two parties contribute, that is exactly the other party's own totals.")
    if len(study.parties) > 2:
        lines.append("Parties that share their parts with a recipient expose the totals of those who remain.")
    return lines
