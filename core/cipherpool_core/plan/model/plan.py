"""A compiled question: what the vector means, what it reveals, and how totals become the answer."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.expr.answer import Answer, CellKind, cell, kind_of
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import ARGUED, PARTY, Datum, Expr, digest, ranks_of, walk
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.budget import Budget
from cipherpool_core.plan.model.circuit import Circuit
from cipherpool_core.plan.model.groups import Key
from cipherpool_core.plan.model.join import Join
from cipherpool_core.plan.model.layout import Layout, Sums
from cipherpool_core.plan.model.listing import Listing
from cipherpool_core.plan.model.policy import Policy, Subset
from cipherpool_core.plan.model.program import Program
from cipherpool_core.text import counted, listing


@dataclass(frozen=True)
class Ordering:
    expression: Expr
    descending: bool
    nulls_first: bool


@dataclass(frozen=True)
class Plan:
    table: str
    parties: tuple[str, ...]
    circuit: Circuit
    filter: Expr | None
    keys: tuple[Key, ...]
    """Groups lie in the vector in the order of their keys' codes, with the last key changing fastest."""

    layouts: tuple[Layout, ...]
    """The meaning of each block of the circuit."""

    columns: tuple[str, ...]
    outputs: tuple[Expr, ...]
    order: tuple[Ordering, ...]
    having: Expr | None
    offset: int
    limit: int | None
    join: Join | None = None
    """The join, if there are several tables. `table` is then the first, and the circuit only describes the totals."""

    listed: tuple[Expr, ...] | None = None
    """If the query asks for rows, the expressions that are revealed of each row."""

    minimum: int = 0
    program: Program | None = None
    """The program that computes the totals, if adding up the parties' vectors does not give them."""

    budget: Budget | None = None
    """The privacy budget, if the totals get noise."""

    undeclared: tuple[str, ...] = ()
    """Text columns that were compiled as categories, and may have any value. Their keys' codes mean nothing."""

    policy: Policy | None = None
    """What is withheld. Without one, the recipients open every total."""

    @property
    def garbled(self) -> Policy | None:
        """The policy, if it is the release step that enforces it."""
        return self.policy if self.policy and self.policy.enforcer == "circuit" else None

    @property
    def checked_by_parties(self) -> bool:
        """Whether each party must refuse to contribute a table that has a small group."""
        return bool(self.policy and self.policy.enforcer == "parties")

    @cached_property
    def counting(self) -> "Plan":
        """The plan by which a party encodes its rows: this one with no zero tests of rows, and with a block at the end
        for each further subset that the policy counts.
        """
        if not self.policy:
            return self
        own = [replace(x, gated=True) if isinstance(x, Sums) else x for x in self.layouts]
        taken = {x.conditions for x in own if isinstance(x, Sums)}
        layouts = (*own, *(Sums(subset, (), True) for subset in self.policy.subsets if subset not in taken))
        circuit = replace(self.circuit, blocks=tuple(layout.block for layout in layouts))
        return replace(self, layouts=layouts, circuit=circuit, policy=None)

    @cached_property
    def count_slots(self) -> dict[Subset, int]:
        """The slot of `counting` that counts each subset's rows."""
        placed = zip(self.counting.layouts, self.counting.circuit.spans, strict=True)
        return {layout.conditions: span.start for layout, span in placed if isinstance(layout, Sums)}

    def keys_of(self, group: int) -> dict[Expr, Datum]:
        found = {}
        for key in reversed(self.keys):
            group, position = divmod(group, len(key.codes))
            found[key.expression] = key.value(position)
        return found

    @cached_property
    def digest(self) -> bytes:
        """A digest of what each slot means, and no more. It is all that release 0.1.0 signs or checks of a plan."""
        return digest(
            [
                "cipherpool plan 1",
                self.table,
                self.circuit.max_rows,
                self.filter and self.filter.identity,
                [[key.expression.identity, key.codes] for key in self.keys],
                [layout.description() for layout in self.layouts],
                *([self.program.digest] if self.program else []),
            ]
        )

    @cached_property
    def features(self) -> frozenset[str]:
        """What a protocol must support to run the plan: its optional fields that are set, the types of its blocks, and
        the operations of its program. They are read off the plan, so a new one is refused until a protocol lists it.
        """
        found = {x.name for x in fields(self) if x.default is not MISSING and getattr(self, x.name) != x.default}
        found.update(type(block).__name__.lower() for block in self.circuit.blocks)
        found.update("zero_test" for slot in self.circuit.group_slots if slot.zero_test)
        found.update(["garbling"] if self.garbled else [])
        return frozenset(found.union(node.op for node in (self.program.nodes if self.program else ())))

    @property
    def kinds(self) -> tuple[CellKind, ...]:
        return tuple(map(kind_of, self.outputs))

    @property
    def filter_text(self) -> str | None:
        return describe(self.filter) if self.filter else None

    @property
    def formulas(self) -> list[Expr]:
        return [*self.outputs, *(ordering.expression for ordering in self.order), *filter(None, [self.having])]

    @property
    def cuts(self) -> list[str]:
        """The clauses that drop rows from the answer."""
        clauses = {"HAVING": self.having is not None, "LIMIT": self.limit is not None, "OFFSET": self.offset > 0}
        return [clause for clause, used in clauses.items() if used]

    @property
    def row_expressions(self) -> list[Expr]:
        """The expressions that a party computes from a row."""
        blocks = [x for layout in self.layouts for x in layout.expressions]
        matched = [x for columns in (self.join.keys if self.join else ()) for x in columns]
        keys = [key.expression for key in self.keys]
        return [*filter(None, [self.filter]), *keys, *blocks, *(self.listed or ()), *matched]

    @cached_property
    def ranks(self) -> dict[int | str, int]:
        return ranks_of(self.row_expressions)

    @cached_property
    def listing(self) -> Listing | None:
        return None if self.listed is None else Listing(self.listed, tuple(self.ranks))

    def table_of(self, party: str) -> str:
        return self.join.source_of(party).table if self.join else self.table

    def max_rows_of(self, party: str) -> int:
        return self.join.source_of(party).declared.max_rows if self.join else self.circuit.max_rows

    def text_keys(self, party: str) -> list[str]:
        """Returns the columns that a party must read as text."""
        key = self.join.key_of(self.join.source_of(party)) if self.join else []
        return [*self.undeclared, *(str(column.value) for column in key if column.opaque)]

    @property
    def reads_party(self) -> bool:
        return any((node.op, node.value) == ("column", PARTY) for node in walk(self.row_expressions))

    def revealed(self) -> list[str]:
        """Returns what a recipient decrypts for each group, as a phrase for each total or whole run of bins."""
        if self.listed is not None:
            return ["that the row exists", *map(describe, self.listed)]
        return [phrase for layout in self.layouts for phrase in layout.revealed()]

    def grouping(self) -> str | None:
        if not self.keys:
            return None
        names = listing(describe(key.expression) for key in self.keys)
        each = "value" if len(self.keys) == 1 else "combination"
        if self.undeclared:
            return f"for each {each} of {names} that occurs"
        nulls = ", NULL included" if any(key.expression.nullable for key in self.keys) else ""
        return f"for each {each} of {names} ({counted(self.circuit.groups, 'group')}{nulls})"

    def notes(self) -> list[str]:
        """Returns the caveats that a member should know before signing."""
        nodes = list(walk(self.row_expressions + self.formulas))
        notes = [
            f"{describe(node)} divides whole numbers, so it drops the remainder: 7 / 2 is 3. "
            "To keep it, cast one side with ::numeric."
            for node in nodes
            if node.op == "quotient"
        ]
        if self.reads_party:
            notes.append("The query uses the column party, so it can show a single party's own totals.")
        if (hiding := self.cuts) and not self.garbled:
            what, still = ("rows", "row") if self.listing else ("groups", "group's totals")
            verb = "hide" if hiding[1:] else "hides"
            notes.append(f"{listing(hiding)} only {verb} {what} from view: recipients still decrypt every {still}.")
        if any(node.op in ARGUED for node in nodes):
            notes.append("Where rows tie in ARG_MAX or ARG_MIN, the least of their values is shown.")
        return notes

    def decode(self, totals: Sequence[int]) -> Answer:
        """Returns the answer. `totals` is the sum of the parties' vectors, with 0 or 1 in each zero-test slot."""
        if self.listing:
            # Joined rows come in a random order, and two recipients should see one table.
            return self.present(self.listing.read(totals), self.listing.columns if self.join else ())
        if not self.fits(totals, len(self.parties)):
            raise VerificationError("The totals do not fit the study's bounds, so they are not its answer.")
        return self.present(self._groups(totals))

    def present(self, found: Iterable[dict[Expr, Datum]], ties: Sequence[Expr] = ()) -> Answer:
        """Builds the answer from each group's keys and totals. `ties` order the groups where the query does not."""
        return self.tabulate(self.shown(found, ties))

    def shown(self, found: Iterable[dict[Expr, Datum]], ties: Sequence[Expr] = ()) -> list[dict[Expr, Datum]]:
        groups = [known for known in found if not self.having or evaluate(self.having, known)]
        for ordering in reversed([*self.order, *(Ordering(x, False, False) for x in ties)]):
            groups = _sorted(groups, ordering)
        return groups[self.offset :][: self.limit]

    def tabulate(self, groups: Iterable[dict[Expr, Datum]]) -> Answer:
        rows = tuple(tuple(cell(x, evaluate(x, known)) for x in self.outputs) for known in groups)
        return Answer(self.columns, self.kinds, rows)

    def fits(self, vector: Sequence[int], parties: int = 1) -> bool:
        """Returns whether the vector is within the bounds of a sum over this many parties."""
        return len(vector) == len(self.circuit) and all(
            slot.bounds.low * parties <= entry <= slot.bounds.high * parties
            for entry, slot in zip(vector, itertools.cycle(self.circuit.group_slots))
        )

    def _groups(self, totals: Sequence[int]) -> Iterator[dict[Expr, Datum]]:
        for group in range(self.circuit.groups):
            start = group * len(self.circuit.group_slots)
            if (self.keys or self.minimum) and not totals[start]:
                continue
            known = self.keys_of(group)
            for layout, span in zip(self.layouts, self.circuit.spans, strict=True):
                known |= layout.read(totals[start + span.start : start + span.stop])
            yield known


def _sorted(groups: list[dict[Expr, Datum]], ordering: Ordering) -> list[dict[Expr, Datum]]:
    """Sorts stably, so that sorting by each key from the last to the first sorts by them all."""
    null_is_largest = ordering.nulls_first == ordering.descending

    def rank(known: dict[Expr, Datum]) -> tuple[bool, Datum]:
        value = evaluate(ordering.expression, known)
        return (value is None) == null_is_largest, value

    return sorted(groups, key=rank, reverse=ordering.descending)
