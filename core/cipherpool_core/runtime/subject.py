"""What a log is about. Most are about a query; the other subjects are in `cipherpool_core.subjects`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, Literal

from cipherpool_core.errors import StudyError
from cipherpool_core.plan.model.analyses import Analyses
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.study import Study
from cipherpool_core.study.model import Agreement
from cipherpool_core.study.privacy import Reveal
from cipherpool_core.text import listing

RowForm = Literal["totals", "each", "whole"]
"""What a party hands to its protocol: its own totals, each row in the circuit's terms, or the table as it was read."""

SUMS = frozenset({"moments", "bins", "zero_test", "policy"})
"""The plan features that need nothing but the sum of the parties' vectors."""

_OPERATIONS = {"input", "secret", "sum", "product", "total", "stack", "rows", "spread", "shuffle"}
PROGRAMS = frozenset({"program", "join", "listed", "entry", *_OPERATIONS})
"""The plan features that need products of the parties' values."""
_UNENFORCED = {"minimum": "min_group", "budget": "epsilon"}
_UNANSWERED = {
    "view": "a subquery that aggregates, or a join of a party's own tables",
    "labels": "GROUP BY text that nobody declared",
    "outer": "an outer join, EXISTS or IN across parties, or a count of distinct keys",
    "sets": "ROLLUP, CUBE or GROUPING SETS",
    "hides_finest": "GROUPING SETS",
    "sample": "a quantile of so wide a column, or an extreme of one over a join",
    "join_bins": "MIN, MAX, a quantile or a set over a join",
    "noisy_join": "a join under epsilon",
    "join": "a join",
    "entry": "ARG_MAX, or an extreme over so wide a range",
    "shift": "min_group over a join that compares rows whose keys repeat",
}
OF_SHARES = frozenset(_UNANSWERED) - PROGRAMS
"""The further plan features that need the matching of keys or the release step, or have only been built for those."""


class Subject:
    """A subject that has no tables and no query. Its client writes its terms, and a user does not."""

    name: ClassVar[str]
    """The name for a log of this subject in the gateway's list."""

    command: ClassVar[str]
    """The CLI command that handles this subject."""

    label: ClassVar[str] = ""
    """The prefix of a log's title, in a list that people read."""

    form: ClassVar[type[Study]] = Agreement
    has_owner: ClassVar[bool] = False
    """Whether its proposer must be its only party."""

    def compile(self, study: Study) -> Plan | Analyses | None:
        return None

    def row_form(self, study: Study) -> RowForm:
        return "whole"

    def check(self, study: Study, plan: Plan | Analyses | None) -> None:
        if study.tables or study.query:
            raise study.error(("protocol",), f"{study.protocol} is not for studies")

    def written(self, data: dict[str, Any]) -> dict[str, Any]:
        """Returns the study as the signed format has it. `read` is the inverse."""
        return data

    def read(self, data: dict[str, Any]) -> dict[str, Any]:
        return data

    def plan_digest(self, study: Study, plan: Plan | Analyses | None) -> bytes:
        """Returns the manifest's `plan`, which the signed format requires even where there is none."""
        return plan.digest if plan else bytes(32)


def compile_query(study: Study, per_slot: bool = False, garbles: bool = False) -> Plan:
    from cipherpool_core.plan.compiler import compile_plan

    return compile_plan(study, per_slot=per_slot, garbles=garbles)


def compile_analyses(study: Study) -> Analyses:
    from cipherpool_core.plan.analyses import items

    return items.compile_analyses(study)


@dataclass(frozen=True)
class Query(Subject):
    """An SQL question, or a set of analyses, over the parties' tables."""

    name, command, form = "study", "study", Study

    features: Collection[str]
    """The `Plan.features` that the protocol supports. A plan with any other is refused."""

    rows: Callable[[Study], RowForm] = lambda study: "totals"
    planner: Callable[[Study], Plan | Analyses] = compile_query

    def compile(self, study: Study) -> Plan | Analyses:
        return _compiled(self.planner, _Same(repr([study.model_dump(), study.has_first_minimum]), study))

    def row_form(self, study: Study) -> RowForm:
        return self.rows(study)

    def check(self, study: Study, plan: Plan | Analyses | None) -> None:
        assert plan is not None
        for own in plan.plans if isinstance(plan, Analyses) else [plan]:
            check_features(study, own, self.features)
            _check_trust(study, own)


@dataclass(frozen=True)
class _Same:
    text: str
    study: Study = field(compare=False)


@lru_cache(maxsize=4)
def _compiled(planner: Callable[[Study], Plan | Analyses], same: _Same) -> Plan | Analyses:
    """Compiles a study once, though it is admitted when it is checked, when it is proposed and at each approval."""
    return planner(same.study)


def check_features(study: Study, plan: Plan, supported: Collection[str]) -> None:
    lacking, hint = plan.features.difference(supported), "Use protocol: shares."
    for feature in lacking & _UNENFORCED.keys():
        raise study.error(("privacy", _UNENFORCED[feature]), f"{study.protocol} cannot enforce this", hint)
    if lacking == {"garbling"}:
        if beyond := plan.policy and plan.policy.beyond:
            raise cannot_withhold(study, f"under {study.protocol} the recipients would open {beyond}", "totals")
        raise cannot_withhold(study, f"{study.protocol} cannot withhold the small groups of a join", "answer")
    if lacking := lacking - {"garbling"}:
        unnamed = f"a query whose plan has: {', '.join(sorted(lacking))}"
        what = next((words for feature, words in _UNANSWERED.items() if feature in lacking), unnamed)
        why = " only adds, and so" * ("program" not in supported and "program" in lacking and what != unnamed)
        raise study.error(("query",), f"{study.protocol}{why} cannot answer {what}", hint)


def cannot_withhold(study: Study, problem: str, weaker: Reveal) -> StudyError:
    """Returns the refusal of a study whose protocol would reveal more than `privacy.reveal` allows."""
    return study.error(
        ("privacy", "reveal"),
        f"{problem}, which privacy.reveal: {study.reveal} does not allow",
        f"Use protocol: shares. Or, if every party accepts that, add privacy: {{reveal: {weaker}}}.",
    )


def _check_trust(study: Study, plan: Plan) -> None:
    """No threshold stops a party that crafts its own side of a join, and then reads the answer."""
    untrusted = [party for party in study.insiders if party not in study.privacy.get("trust", ())]
    if plan.joins_tables and untrusted and not study.has_single_rows:
        who = listing(untrusted, "or", most=10)
        raise study.error(
            ("privacy", "trust"),
            f"{who} would both contribute to this join and read its answer. With crafted values, such as 1, 1000 and "
            "1000000, it could read another party's column out of one sum",
            f"If the other parties trust it not to, add privacy: {{trust: [{', '.join(study.insiders)}]}}. "
            "Or name only organisations that hold no table under recipients.",
        )
