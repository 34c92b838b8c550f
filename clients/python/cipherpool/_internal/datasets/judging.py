"""Which of a dataset's rules a study misses. It needs neither the rows nor the owner's ledgers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal

from cipherpool._internal.datasets.rules import REVEALS, OfferedColumn, Rules
from cipherpool_core.errors import StudyError
from cipherpool_core.plan import serial
from cipherpool_core.plan.expr.expression import PARTY
from cipherpool_core.plan.model.analyses import Analyses
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.uses import JOIN, PRESENT, Needs, needs_of
from cipherpool_core.runtime.lifecycles.questions import Questions
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.protocol import lifecycle_of
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Column, Study, Table
from cipherpool_core.text import listing, printable

MAX_DELTA = 0.00001
_EQUAL = ("type", "places", "clip", "round", "currency", "zone", "has_code")


@dataclass(frozen=True)
class Miss:
    """A rule that a study misses. Its proposer is told, so `problem` never rests on a row."""

    rule: str
    """The key of the policy, or `data`, `fingerprints` or `study` where the cause is not in the policy."""

    problem: str

    def __str__(self) -> str:
        return printable(f"{self.rule}: {self.problem}")


def compiled(terms: Terms) -> Plan | Analyses:
    assert terms.compiled is not None
    return terms.compiled


def outside(names: Iterable[str], allowed: Iterable[str]) -> str:
    known = set(map(str.lower, allowed))
    return listing((name for name in names if name.lower() not in known), most=5)


def may_propose(datasets: Iterable[Rules], owner: str, proposer: str) -> bool:
    return not outside([proposer], [owner, *(name for rules in datasets for name in rules.proposers)])


def is_noisy(terms: Terms, owner: str) -> bool:
    """Returns whether the study's noise protects the owner's rows.

    It does not if the owner first works out a subquery or a join. A table that is only looked up gets no noise, and the
    number of rows that a subquery leaves shows in the size of the upload.
    """
    return terms.noise is not None and not compiled(terms).view_of(owner)


def is_budgeted(terms: Terms, owner: str, rules: Rules) -> bool:
    return rules.epsilon_budget is not None and is_noisy(terms, owner)


def misses(datasets: Mapping[str, Rules], terms: Terms, owner: str, proposer: str) -> list[Miss]:
    """Returns every rule that the study misses, of the datasets whose rows the owner would give."""
    if isinstance(lifecycle_of(terms), Windowed | Questions | Rounds):
        return [Miss("protocols", "an agent takes only a study that has one upload and one release")]
    plan, found = compiled(terms), list[Miss]()
    needs = needs_of(plan, owner)
    for name in plan.tables_of(owner):
        if (rules := datasets.get(name)) is None:
            found.append(Miss("datasets", f"there is no dataset called {name}"))
        elif strangers := [*_people(rules, terms, owner, proposer)]:
            found += strangers  # They learn nothing of the other rules.
        else:
            found += [*_table(name, rules, terms.study.tables[name]), *_uses(name, rules, needs)]
            found += _noise(rules, terms) if is_budgeted(terms, owner, rules) else _exact(name, rules, terms, owner)
    return list(dict.fromkeys(found))


def _people(rules: Rules, terms: Terms, owner: str, proposer: str) -> Iterator[Miss]:
    study, servers = terms.study, [server.name for server in terms.servers if server.role != GATEWAY]
    for rule, names, allowed, verb in (
        ("proposers", [proposer], rules.proposers, "propose a study"),
        ("recipients", study.recipients, rules.recipients, "receive an answer"),
        ("parties", study.parties, rules.parties, "be a party"),
        ("servers", servers, rules.servers, "serve"),
        ("trust", study.privacy.get("trust", ()), rules.trust, "be named under privacy.trust"),
    ):
        if strangers := outside(names, [owner, *allowed]):
            yield Miss(rule, f"{strangers} may not {verb}")
    if study.protocol not in rules.protocols:
        yield Miss("protocols", f"{study.protocol} is not allowed")
    if study.quorum < rules.min_parties:
        yield Miss("min_parties", f"the study could close with fewer than {rules.min_parties} parties")


def difference(asked: Column, own: Column) -> str:
    """Returns the key by which a study's column would read the owner's cells otherwise, or fail on some of them.

    Wider bounds and further categories change nothing, unless the bounds clip.
    """
    if key := next((key for key in _EQUAL if getattr(asked, key) != getattr(own, key)), None):
        return {"zone": "timezone", "has_code": "min"}.get(key, key)
    if set(asked.normalise) != set(own.normalise) or asked.max_values != own.max_values:
        return "normalise" if asked.max_values == own.max_values else "max_values"
    if own.type == "category":
        return "" if set(own.categories) <= set(asked.categories) else "values"
    if not own.has_code or (asked.low, asked.high) == (own.low, own.high):
        return ""
    return "" if asked.low <= own.low <= own.high <= asked.high and not own.clip else "min or max"


def _declaration(name: str, asked: Column, own: OfferedColumn) -> str:
    if asked.source not in (None, name, own.source):
        return "source"
    return difference(asked, own) or ("" if {*map(str, asked.missing)} <= {*map(str, own.missing)} else "missing")


def _table(name: str, rules: Rules, asked: Table) -> Iterator[Miss]:
    """The rows are checked against every declared column, so a study could learn from one that it does not use."""
    for key, column in asked.columns.items():
        if key not in rules.columns:
            yield Miss("columns", f"{name} offers no column {key}")
        elif differs := _declaration(key, column, rules.columns[key]):
            yield Miss("columns", f"the study declares {name}.{key} with another {differs}")
    if asked.max_rows < rules.max_rows:
        yield Miss("max_rows", f"the study must allow {name} {rules.max_rows:,} rows")
    if asked.max_per_key != rules.max_per_key:
        yield Miss("max_per_key", f"the study declares another for {name}")


def _uses(name: str, rules: Rules, needs: Needs) -> Iterator[Miss]:
    for (table, key), own in sorted(needs.items()):
        if table == name and key == PARTY and not rules.by_party and own - {JOIN, PRESENT}:
            yield Miss("by_party", "the column party would single out one owner's totals")
        if table == name and key in rules.columns:
            for need in sorted(need for need in own if set(need).isdisjoint(rules.columns[key].use)):
                yield Miss("use", f"{name}.{key} is not allowed for {listing(need, 'or')}")


def _noise(rules: Rules, terms: Terms) -> Iterator[Miss]:
    assert terms.noise is not None
    if (epsilon := Decimal(terms.study.privacy["epsilon"])) > rules.epsilon_per_study:
        yield Miss("epsilon_per_study", f"the study takes {epsilon:f}, and the most is {rules.epsilon_per_study:f}")
    if terms.noise.delta > MAX_DELTA:
        yield Miss("epsilon_per_study", f"the study's delta is above {MAX_DELTA:f}")


def _exact(name: str, rules: Rules, terms: Terms, owner: str) -> Iterator[Miss]:
    """Noise that no budget accounts for could be averaged away, so such a study counts as exact."""
    study = terms.study
    if rules.exact != "any" and not _is_listed(rules, terms):
        what = "these analyses" if study.analyses else "this query"
        if not terms.noise:
            yield Miss("exact", f"the answer is exact, and {name} does not list {what}")
        elif is_noisy(terms, owner):
            yield Miss("epsilon_budget", f"{name} has none")
        else:
            yield Miss(
                "exact", f"noise does not cover a subquery or join of {owner}'s own, and {name} does not list it"
            )
        return
    reveal = "totals" if terms.noise else study.reveal  # Noise turns the rule on small groups off, whatever is asked.
    if REVEALS.index(reveal) > REVEALS.index(rules.reveal):
        yield Miss("reveal", f"the study amounts to {reveal}, and the weakest that is allowed is {rules.reveal}")
    if rules.min_group > (0 if study.has_first_minimum else study.privacy.get("min_group", 0)):
        yield Miss("min_group", f"the study needs min_group: {rules.min_group} or more")


def _meaning(study: Study, terms: Terms, changes: dict[str, object]) -> bytes | None:
    """Returns the plan of another question over the study's tables, less the names of its columns."""
    with suppress(StudyError):
        plan = compiled(Terms(study.changed(changes), terms.protocol, terms.servers))
        return serial.dump(replace(plan, columns=()) if isinstance(plan, Plan) else plan)
    return None


def _is_listed(rules: Rules, terms: Terms) -> bool:
    def among(key: str, asked: object, listed: list[object]) -> bool:
        if asked in listed:
            return True
        wanted = _meaning(study, terms, {key: asked}) if listed else None
        return bool(wanted) and any(_meaning(study, terms, {key: own}) == wanted for own in listed)

    if not (study := terms.study).analyses:
        return among("query", study.query, list(rules.queries))
    return all(
        among(
            "analyses",
            {name: asked.model_dump(exclude_none=True)},
            [{name: own.model_dump(exclude_none=True)} for own in rules.analyses if own.type == asked.type],
        )
        for name, asked in study.analyses.items()
    )
