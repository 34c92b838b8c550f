"""An owner's ledger of how much privacy each of its datasets has spent. It lives in the owner's folder alone."""

from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from pydantic import Field

from cipherpool._internal.home.folder import Home
from cipherpool._internal.home.store import File, Store
from cipherpool_core.crypto.identity import checked_name
from cipherpool_core.errors import InputError, LimitError
from cipherpool_core.record import Record
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.text import listing, printable, suggestion

_CHOOSE = "Name the dataset with --dataset, or add --no-budget."
RESTORED, UNASSIGNED = "restored.json", "unassigned.json"


class _Debit(Record):
    study: str
    epsilon: Decimal
    delta: float


class _Ledger(File):
    name: str
    total: Decimal
    debits: dict[str, _Debit]


class _Restored(File):
    made: float
    """When the backup was made."""


class _Unassigned(File):
    """What a lost folder spent on tables for which its backup had no budget, by each table's name in lower case."""

    debits: dict[str, dict[str, _Debit]] = Field(default_factory=dict)


class OverspentError(LimitError):
    """A study takes more than its dataset's budget has left."""


@dataclass(frozen=True)
class DatasetBudget:
    name: str
    total: Decimal
    spent: Decimal
    delta: float
    """The sum of delta over the dataset's studies. The budget does not limit it."""

    studies: tuple[str, ...]

    @property
    def left(self) -> Decimal:
        return max(self.total - self.spent, Decimal(0))


def _debit_of(scope: Scope) -> _Debit:
    assert scope.noise is not None
    return _Debit(study=scope.study.name, epsilon=scope.study.privacy["epsilon"], delta=scope.noise.delta)


def _summary(ledger: _Ledger) -> DatasetBudget:
    debits = ledger.debits.values()
    spent = sum((debit.epsilon for debit in debits), Decimal(0))
    return DatasetBudget(ledger.name, ledger.total, spent, sum(x.delta for x in debits), tuple(ledger.debits))


class Budgets:
    def __init__(self, home: Home) -> None:
        self._store = Store(home.path)

    def set(self, dataset: str, epsilon: float | str | Decimal) -> DatasetBudget:
        """Sets the total for all of a dataset's studies. What it has spent stays spent."""
        try:
            total = Decimal(str(epsilon))
            valid = 0 <= total <= 10**6 and total == round(total, 9)
        except InvalidOperation:
            valid = False
        if not valid:
            raise InputError("A budget is a number from 0 to 1,000,000, with at most 9 decimal places.")
        with self._store.locked("budgets"):
            old = self._read(checked_name(dataset))
            debits = old.debits if old else self._unassigned().get(dataset.lower(), {})
            return self._write(_Ledger(name=dataset, total=total, debits=debits))

    def list(self) -> tuple[DatasetBudget, ...]:
        ledgers = map(self._read, self._store.names("budgets"))
        return tuple(_summary(ledger) for ledger in ledgers if ledger)

    def debit(self, scope: Scope, party: str, dataset: str | bool | None) -> None:
        """Debits a study's epsilon from a dataset's budget, on the disk, before anything is sent.

        A study has one release, so it is debited once however often the upload is repeated or replaced. There is no
        refund, as only the gateway could vouch that no release happened.
        """
        if dataset is False or not (dataset or self.list()):
            return
        known = {budget.name.lower(): budget.name for budget in self.list()}
        if not dataset and len(known) > 1:  # The proposer names the table, and must not choose the budget.
            raise InputError(f"You have budgets for {listing(known.values())}.", _CHOOSE)
        name = dataset if isinstance(dataset, str) else (scope.compiled or scope.plan).table_of(party)
        if name.lower() not in known:
            hint = f"{suggestion(name, known.values())} " if known else ""
            raise InputError(printable(f"You have set no budget for {name}."), printable(hint + _CHOOSE))
        if scope.noise is None:
            raise LimitError(
                f"{name} has a privacy budget, and this study's answer is exact.", "Ask for privacy: {epsilon: ...}."
            )
        self._add(name, scope, may_overspend=False)

    def mark_restored(self, made: float | None) -> None:
        """Notes that the ledgers lack whatever was spent after this time, or with None, that they no longer do."""
        if made is None:
            self._store.remove(RESTORED)
        else:
            self._store.write(RESTORED, _Restored(made=min(made, self.restored_from() or made)))

    def restored_from(self) -> float | None:
        return restored.made if (restored := self._store.read(RESTORED, _Restored)) else None

    def make_up(self, scope: Scope, party: str) -> bool:
        """Debits a study that a lost folder contributed to, unless a budget knows of it.

        If no budget has its table's name, there is no telling which paid. So all do, as will a new one of that name.
        """
        budgets, table = self.list(), (scope.compiled or scope.plan).table_of(party).lower()
        if any(scope.id in budget.studies for budget in budgets):
            return False
        if not (named := [budget for budget in budgets if budget.name.lower() == table]):
            with self._store.locked("budgets"):
                owed = self._unassigned()
                owed[table] = owed.get(table, {}) | {scope.id: _debit_of(scope)}
                self._store.write(UNASSIGNED, _Unassigned(debits=owed))
        for budget in named or budgets:
            self._add(budget.name, scope, may_overspend=True)
        return True

    def _unassigned(self) -> dict[str, dict[str, _Debit]]:
        return (self._store.read(UNASSIGNED, _Unassigned) or _Unassigned()).debits

    def _add(self, name: str, scope: Scope, may_overspend: bool) -> None:
        with self._store.locked("budgets"):
            ledger = self._read(name)
            assert ledger is not None
            debit, left = _debit_of(scope), _summary(ledger).left
            if scope.id not in ledger.debits and debit.epsilon > left and not may_overspend:
                raise OverspentError(
                    f"This study takes epsilon {debit.epsilon:f}, and {name} has {left:f} of {ledger.total:f} left.",
                    "Nothing was sent.",
                )
            self._write(ledger.model_copy(update={"debits": ledger.debits | {scope.id: debit}}))

    def _read(self, name: str) -> _Ledger | None:
        return self._store.read(f"budgets/{name.lower()}.json", _Ledger)

    def _write(self, ledger: _Ledger) -> DatasetBudget:
        self._store.write(f"budgets/{ledger.name.lower()}.json", ledger)
        return _summary(ledger)
