"""Who learns what, in plain words. All of it is derived from the plan and the protocol's tables."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from cipherpool_core.explain import analyses, release
from cipherpool_core.explain.local_work import local_work
from cipherpool_core.explain.noise import consequences, expected_errors
from cipherpool_core.explain.operators import Operators
from cipherpool_core.plan.model.circuit import Entry, Moments
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.protocol import Disclosure, Protocol, having, lifecycle_of
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import ServerRef, Terms
from cipherpool_core.text import listing, printable, size

CHANGES = "What differs from the study that it repeats"


@dataclass(frozen=True)
class Explanation:
    """Who learns what, as headed lists of sentences. `str` gives them as text."""

    sections: dict[str, Sequence[str]]
    upload_bytes: int

    def __str__(self) -> str:
        lines = []
        for heading, items in self.sections.items():
            lines.append(heading)
            for item in items:
                for number, line in enumerate(printable(item.expandtabs()).splitlines()):
                    first = "    " if number else "  - "
                    lines += textwrap.wrap(line, 100, initial_indent=first, subsequent_indent="    ")
            lines.append("")
        return "\n".join(lines).rstrip()


def explain(terms: Terms, operators: Operators | None = None, changes: Sequence[str] = ()) -> Explanation:
    """Explains a study. Given what is known of its real servers' `operators`, it says if they may be only one.

    `changes` are its differences from the study that it repeats.
    """
    study, disclosure, lifecycle = terms.study, Protocol.of(terms).explain(terms), lifecycle_of(terms)
    if not study.tables:
        own = {printable(study.name): [disclosure.summary], **disclosure.sections}
        own |= {"What this rests on": disclosure.conditions, "Warnings": disclosure.warnings}
        return Explanation({heading: items for heading, items in own.items() if items}, disclosure.upload_bytes)
    sections: dict[str, Sequence[str]] = {
        f"The study {printable(study.name)}": [
            *([study.question] if study.question else []),
            *(terms.plan.notes() if study.query else []),
            *([release.opens(terms)] if terms.is_query else []),
            f"Protocol {terms.protocol.name}: {disclosure.summary}",
            f"Parties: {listing(study.parties)}. Recipients: {listing(study.recipients)}.",
            lifecycle.closing(terms),
        ],
        CHANGES: changes,
        **(_learned(terms, disclosure) if terms.is_query else {}),
        "What the servers see": [_server_view(terms, server, disclosure) for server in terms.servers],
        "What this rests on": [
            *disclosure.conditions,
            *["At least one server must draw its noise honestly, and keep it from the recipients."] * bool(terms.noise),
            lifecycle.gateway_power(),
        ],
        **disclosure.sections,
        "Warnings": [
            *(operators.warnings(terms) if operators else []),
            *(release.warnings(terms) if terms.is_query else []),
            *_repetition(terms),
            *disclosure.warnings,
        ],
        "What leaves a party's machine": [
            f"About {size(disclosure.upload_bytes)}{disclosure.upload_unit}, encrypted. Columns that the study "
            "does not declare are not read.",
            "The study itself, with its bounds and categories, is known to every participant and server.",
        ],
    }
    return Explanation({heading: items for heading, items in sections.items() if items}, disclosure.upload_bytes)


def _learned(terms: Terms, disclosure: Disclosure) -> dict[str, Sequence[str]]:
    if terms.study.analyses:
        return {
            "What the recipients learn": [*analyses.revealed(terms), *disclosure.also_revealed],
            "What the rounds open": analyses.rounds(terms),
            "What can be worked out from that": analyses.subtraction(terms),
        }
    return {
        "What each party works out on its own machine": local_work(terms.plan),
        "What the recipients learn": [*_revealed(terms), *disclosure.also_revealed],
        "What can be worked out from that": _subtraction(terms),
    }


def _repetition(terms: Terms) -> list[str]:
    if not (isinstance(terms, Scope) and terms.repeats):
        return []
    if terms.noise:
        return [f"This repeats the study {terms.repeats[:12]}. For a row that is in both, their budgets add up."]
    return [
        f"This repeats the study {terms.repeats[:12]}. A recipient of both can subtract the answers, and so learns "
        "the totals of the rows that were added, removed or changed in between, however few they are."
    ]


def _revealed(terms: Terms) -> list[str]:
    plan = terms.plan
    rows = f"the rows of {plan.join.text()}" if plan.join and plan.joins_tables else "the pooled rows"
    rows = f"{rows}{',' * plan.joins_tables} where {plan.filter_text}" if plan.filter_text else f"all {rows}"
    scope = ", ".join(filter(None, [f"over {rows}", plan.grouping()]))
    totals = "".join(
        f"\n* {phrase}" for phrase in (expected_errors(plan, terms.noise) if terms.noise else plan.revealed())
    )
    who = [] if having(terms, Windowed) else ["Which parties contributed."]
    if plan.listing:
        return [f"For each of {rows.removeprefix('all ')}:{totals}"]
    if plan.garbled:
        return [*release.opened(plan, plan.garbled, scope), *release.withheld(terms), *who]
    return [f"These totals, from which the answer is worked out, {scope}:{totals}", *release.withheld(terms), *who]


def _between_parties(terms: Terms) -> list[str]:
    plan, study = terms.plan, terms.study
    assert plan.join is not None
    lines = []
    if plan.listing and plan.join.keys:
        lines.append(
            "The answer shows the key, so recipients learn which keys match."
            if plan.join.shown_by(plan.listing.columns)
            else "The rows come in a secret order, so their places do not show which keys match. Their values may."
        )
    elif plan.join.keys and not any(
        x in part for key in plan.keys for x in key.expression.columns for part in plan.join.keys
    ):
        lines.append("No party is told which of its rows matched.")
    if insiders := study.insiders:
        lines.append(
            f"{listing(insiders, 'or', most=10)} can set the answer against its own rows. A party that crafts its "
            "table, as by giving one row a huge value or a group of its own, can learn what the others hold for that "
            + ("row, and no threshold prevents that." if plan.minimum or plan.policy else "row.")
        )
        if plan.join.keys:
            lines.append(
                "A party can also make up as many keys as its max_rows, and so ask about any that it can guess."
                if plan.join.quotas
                else "A party can also claim every key in the range, whatever its max_rows, and so match all rows."
            )
    return [*lines, "The answer is exact, and those to two similar studies can be subtracted."]


def _subtraction(terms: Terms) -> list[str]:
    study = terms.study
    if terms.noise:
        return consequences(terms.plan, terms.noise)
    if terms.plan.joins_tables:
        return _between_parties(terms)
    policy = terms.plan.policy
    small = "A group with one row gives that row's values away"
    if terms.plan.minimum or (policy and policy.tests):
        small = "Rows that have the same values still show them, an extreme or a quantile is one row's value"
        small = small.partition(", ")[0] if terms.plan.minimum else small
    if terms.plan.minimum and not policy and len(terms.plan.circuit.group_slots) > 2:
        small += ", a total can be set against another that lacks a few rows, as for a NULL or a factor of zero"
    exact = f"The numbers are exact. {small}, and the answers to two similar studies can be subtracted."
    if having(terms, Windowed):
        own = "A recipient can subtract the reports that it knows, and learns the totals of the rest."
        return [own, exact.replace("studies", "studies or windows")]
    lines = []
    if terms.plan.join and not terms.plan.labels and study.insiders:
        lines.append(
            "A party that chooses its own keys, and knows enough of the others', can test whether they have one."
        )
    blocks = terms.plan.circuit.blocks
    if blocks[1:] and all(
        isinstance(x, Entry) or (isinstance(x, Moments) and not (x.counted or x.terms)) for x in blocks
    ):
        winner = "Each party learns how its own rows stand against the winner. Of those who lose, nothing more shows."
        return [*lines, *release.only_contributor(study), winner]
    return [*lines, *release.own_parts(study, study.insiders), exact]


def _server_view(terms: Terms, server: ServerRef, disclosure: Disclosure) -> str:
    who = server.name + (f" (operated by {server.operator})" if server.operator else "")
    relays = "relays sealed messages and public keys. It sees who sends what to whom, when, and the sizes."
    if view := {GATEWAY: relays, **disclosure.views}.get(server.role):
        return f"{who} {view}"
    kinds = [kind for kind in Protocol.of(terms).kinds if server.role in kind.readers and kind.used(terms)]
    return f"{who} receives {'; '.join(kind.reveals for kind in kinds)}."
