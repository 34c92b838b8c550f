"""A compiled question: what the vector means, what it reveals, and how totals become the answer."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.expr.answer import Answer, CellKind, cell, kind_of
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import ARGUED, PARTY, Datum, Expr, digest, ranks_of, walk
from cipherpool_core.plan.expr.windows import Ordering, fill_in, in_order
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.budget import Budget
from cipherpool_core.plan.model.circuit import Circuit
from cipherpool_core.plan.model.groups import Key, Place, count_of, is_rolled_up, places
from cipherpool_core.plan.model.join import Join
from cipherpool_core.plan.model.labels import Labels
from cipherpool_core.plan.model.layout import Layout, Sums
from cipherpool_core.plan.model.listing import Listing
from cipherpool_core.plan.model.policy import Policy, Subset
from cipherpool_core.plan.model.program import Program
from cipherpool_core.plan.model.ranked import Ranked
from cipherpool_core.plan.model.views import View
from cipherpool_core.text import counted, listing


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

    view: View | None = None
    """In a pooled study, what each party works out from its tables, if its rows are not simply those of `table`."""

    sets: tuple[tuple[int, ...], ...] = ()
    """The further grouping sets, by the positions of their keys. Their groups follow those of all the keys."""

    hides_finest: bool = False
    """Whether the groups of all the keys are not in the answer, and serve only to tell what must be withheld."""

    labels: Labels | None = None

    @property
    def garbled(self) -> Policy | None:
        """The policy, if it is the release step that enforces it."""
        return self.policy if self.policy and self.policy.enforcer == "circuit" else None

    @property
    def joins_tables(self) -> bool:
        """Whether several tables meet. `join` is also set where only the parties' keys of one pooled table do."""
        return bool(self.join and self.join.sources[1:])

    @property
    def samples(self) -> list[Ranked]:
        return [layout for layout in self.layouts if isinstance(layout, Ranked)]

    def with_labels(self, count: int) -> "Plan":
        """Returns the plan of a pooled study's release step, once it is known how many slots its labels take."""
        assert self.labels is not None
        labels, groups = replace(self.labels, count=count), self.circuit.groups // self.labels.count * count
        return replace(
            self, labels=labels, keys=(labels.key, *self.keys[1:]), circuit=replace(self.circuit, groups=groups)
        )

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

    @cached_property
    def places(self) -> list[Place]:
        return places(self.keys, self.sets)

    @cached_property
    def rollups(self) -> list[list[int]]:
        """For each further grouping set, the number of the group in it of each group of all the keys."""
        finest = self.places[: self.finest]
        found, start = [], self.finest
        for kept in self.sets:
            size = count_of(self.keys[at] for at in kept)
            numbers = {place: start + at for at, place in enumerate(self.places[start : start + size])}
            found.append([numbers[tuple(x if at in kept else None for at, x in enumerate(own))] for own in finest])
            start += size
        return found

    @property
    def finest(self) -> int:
        """The number of groups of all the keys."""
        return count_of(self.keys)

    def needs_rows(self, group: int) -> bool:
        """Returns whether the group is left out if it is empty, as all are but that of an empty grouping set."""
        return any(at is not None for at in self.places[group]) if self.sets else bool(self.keys)

    def keys_of(self, group: int) -> dict[Expr, Datum]:
        found: dict[Expr, Datum] = {}
        if self.sets:
            for key, at in zip(self.keys, self.places[group], strict=True):
                found[key.expression] = None if at is None else key.value(at)
                found[is_rolled_up(key.expression)] = int(at is None)
            return found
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
        if join := self.join:
            found.update(["view"] * any(source.view for source in join.sources), ["outer"] * (not join.is_inner))
            found.update(["noisy_join"] * bool(self.budget), ["join_bins"] * ("bins" in found))
        return frozenset(found.union(node.op for node in (self.program.nodes if self.program else ())))

    @property
    def kinds(self) -> tuple[CellKind, ...]:
        return tuple(map(kind_of, self.outputs))

    @property
    def key_columns(self) -> tuple[str, ...]:
        return tuple(name for name, output in zip(self.columns, self.outputs, strict=True) if not output.pooled)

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
        counted = [x for subset in self.policy.subsets for x in subset] if self.policy and self.join else []
        views = [source.view for source in self.join.sources] if self.join else [self.view]
        return ranks_of([*self.row_expressions, *counted, *(x for view in views if view for x in view.expressions)])

    @cached_property
    def listing(self) -> Listing | None:
        return None if self.listed is None else Listing(self.listed, tuple(self.ranks))

    def table_of(self, party: str) -> str:
        return self.join.source_of(party).table if self.join else self.table

    def view_of(self, party: str) -> View | None:
        return self.join.source_of(party).view if self.join else self.view

    def tables_of(self, party: str) -> list[str]:
        """Returns the tables that a party must give."""
        view = self.view_of(party)
        return list(dict.fromkeys(scan.table for scan in view.scans)) if view else [self.table_of(party)]

    def max_rows_of(self, party: str) -> int:
        return self.join.source_of(party).max_rows if self.join else self.circuit.max_rows

    def texts_of(self, party: str, table: str) -> list[str]:
        """Returns the columns of one of its tables that a party must read as text."""
        view, names = self.view_of(party), self.join.source_of(party).names if self.join else None
        if view:
            names = frozenset(scan.name for scan in view.scans if scan.table == table)
        nodes = walk([*self.row_expressions, *(view.expressions if view else ())])
        texts = (x for x in nodes if x.op == "column" and x.opaque and (names is None or x.table in names))
        return [*self.undeclared, *(str(column.value) for column in texts)]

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
        if self.undeclared or self.labels:
            return f"for each {each} of {names} that occurs"
        nulls = ", NULL included" if any(key.expression.nullable for key in self.keys) else ""
        each += " and each grouping set" * bool(self.sets)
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
        if self.policy and self.policy.tests and any(node.op == "window" for node in nodes):
            notes.append("A window function sees only what is not withheld, so a share is one of the shown total.")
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
        fill_in(self.formulas, groups)
        return in_order(groups, [*self.order, *(Ordering(x, False, False) for x in ties)])[self.offset :][: self.limit]

    def tabulate(self, groups: Iterable[dict[Expr, Datum]]) -> Answer:
        rows = tuple(tuple(cell(x, evaluate(x, known)) for x in self.outputs) for known in groups)
        return Answer(self.columns, self.kinds, rows, keys=self.key_columns)

    def fits(self, vector: Sequence[int], parties: int = 1) -> bool:
        """Returns whether the vector is within the bounds of a sum over this many parties."""
        return len(vector) == len(self.circuit) and all(
            slot.bounds.low * parties <= entry <= slot.bounds.high * parties
            for entry, slot in zip(vector, itertools.cycle(self.circuit.group_slots))
        )

    def _groups(self, totals: Sequence[int]) -> Iterator[dict[Expr, Datum]]:
        for group in range(self.finest * self.hides_finest, self.circuit.groups):
            start = group * len(self.circuit.group_slots)
            if (self.needs_rows(group) or self.minimum) and not totals[start]:
                continue
            known = self.keys_of(group)
            for layout, span in zip(self.layouts, self.circuit.spans, strict=True):
                known |= layout.read(totals[start + span.start : start + span.stop])
            yield known
