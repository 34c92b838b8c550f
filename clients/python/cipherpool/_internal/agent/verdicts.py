"""An agent's verdict on a study: the policy's rules, the owner's ledgers, and then the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from cipherpool._internal.agent.ledger import Ledger
from cipherpool._internal.agent.policy import Dataset, Policy
from cipherpool._internal.datasets.judging import Miss, compiled, is_budgeted, may_propose, misses
from cipherpool._internal.home.budgets import Budgets
from cipherpool._internal.offline import ReadTable, read_rows
from cipherpool._internal.readers import check_table
from cipherpool_core.errors import DataError, LimitError, StudyError
from cipherpool_core.plan.uses import PRESENT, needs_of
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import listing, printable

UNREADABLE = Miss("data", "the rows could not be read, or do not fit the dataset's own declaration")
"""All that a proposer is told of a `DataError`, whose text may quote a cell."""


@dataclass(frozen=True)
class Verdict:
    """What an agent would do with a study, and why. `str` gives it as text."""

    misses: tuple[Miss, ...]
    datasets: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    """What the study does with the datasets, as far as it was looked at."""

    budget: str | None = None
    """The dataset whose budget is debited."""

    @property
    def approves(self) -> bool:
        return not self.misses

    def __str__(self) -> str:
        missed = "".join(f"\n  - {miss}" for miss in self.misses)
        outcome = f"leave this study to a person, for these rules:{missed}" if missed else "approve, and contribute."
        return "\n".join([f"The agent would {outcome}", *map(printable, self.reasons)])


def judge(policy: Policy, terms: Terms, me: str, proposer: str, ledger: Ledger, budgets: Budgets) -> Verdict:
    """Decides by all but the rows. A stranger's query is not even compiled."""
    if not may_propose(policy.datasets.values(), me, proposer):
        return Verdict((Miss("proposers", f"{proposer} may not propose a study"),))
    try:
        if isinstance(terms, Scope):
            terms.admit()  # The plan that is judged is then this machine's own.
    except StudyError as error:
        return Verdict((Miss("study", error.message.rstrip(".")),))
    names, found = compiled(terms).tables_of(me), misses(policy.datasets, terms, me, proposer)
    own = {name: policy.datasets[name] for name in names if name in policy.datasets}
    budget = next((name for name, dataset in own.items() if is_budgeted(terms, me, dataset)), None)
    study_id = terms.id if isinstance(terms, Scope) else ""
    for name, dataset in own.items() if not found and not ledger.has(study_id, "allowed") else ():
        if len(ledger.allowed_today(name)) >= dataset.studies_per_day:
            found.append(Miss("studies_per_day", f"{name} has had its {dataset.studies_per_day:,} in 24 hours"))
    if budget and not found:
        found += _overspending(budget, own[budget], terms, study_id, budgets)
    return Verdict(tuple(found), tuple(own), tuple(_reasons(terms, me, budget)), budget)


def _overspending(name: str, dataset: Dataset, terms: Terms, study_id: str, budgets: Budgets) -> Iterator[Miss]:
    ledger = next((budget for budget in budgets.list() if budget.name.lower() == name.lower()), None)
    left = max((dataset.epsilon_budget or 0) - (ledger.spent if ledger else 0), Decimal(0))
    if (epsilon := Decimal(terms.study.privacy["epsilon"])) > left and not (ledger and study_id in ledger.studies):
        yield Miss("epsilon_budget", f"the study takes {epsilon:f}, and {name} has {left:f} left")


def _reasons(terms: Terms, me: str, budget: str | None) -> Iterator[str]:
    for (table, column), needs in sorted(needs_of(compiled(terms), me).items()):
        uses = sorted(" or ".join(need) for need in needs - {PRESENT})
        yield f"It uses {table}.{column} for: {listing(uses) if uses else 'a count of its values'}."
    if budget:
        yield f"It takes epsilon {terms.study.privacy['epsilon']} from the budget of {budget}."
    else:
        yield "No budget covers it, so it counts as exact."


def read(policy: Policy, terms: Terms, me: str) -> ReadTable:
    """Reads the rows for a study that the policy allows.

    Whether they fit must not depend on the study, or a series of studies could find the largest value by their bounds.
    So rows that fit a wider study must fit the dataset's own declaration too.
    """
    own = {name: policy.datasets[name] for name in compiled(terms).tables_of(me)}
    data = {name: dataset.data.get_secret_value() for name, dataset in own.items()}
    mappings = {name: dataset.reading(terms.study.tables[name].columns) for name, dataset in own.items()}
    for name, dataset in own.items():
        asked, table = terms.study.tables[name], dataset.table
        declared = {key: table.columns[key] for key in asked.columns}
        if (asked.max_rows, asked.columns) != (table.max_rows, declared):
            check_table(data[name], table.model_copy(update={"columns": declared}), mappings[name])
    try:
        return read_rows(terms, me, data, mappings, None)
    except LimitError as error:
        raise DataError(error.message, error.hint) from None
