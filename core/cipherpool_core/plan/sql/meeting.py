"""How the parties' rows meet, once the whole query has been read: who takes part, and by which key."""

from collections.abc import Iterator, Sequence

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.labels import DEFAULT_VALUES, Labels
from cipherpool_core.plan.model.views import Grouped, Paired, View
from cipherpool_core.plan.sql.sides import Rows
from cipherpool_core.study import Study
from cipherpool_core.text import listing

MAX_JOINED = 32
"""The most parties whose rows may meet by key."""

_DECLARE = "Declare the column as a category, or make one with CASE."


def check_parties(rows: Rows, study: Study) -> None:
    if idle := [party for party in study.parties if not any(party in side.owners for side in rows.sides)]:
        tables = list(dict.fromkeys(scan.table for side in rows.sides for scan in side.view.scans))
        raise Refusal(
            f"every party must hold rows of {listing(tables, 'or')}, but {'their' if tables[1:] else 'its'} from "
            f"leaves out {listing(idle, most=5)}",
            "List those who only read the answer under recipients, not under parties.",
        )


def labels_of(rows: Rows, keys: Sequence[Expr], has_sets: bool, noisy: bool) -> Labels | None:
    """Returns the keys of GROUP BY that are free text. In a pooled study, they become the key by which rows meet."""
    if not (texts := tuple(key for key in keys if key.opaque)):
        return None
    ops.computable(*texts)
    what = f"GROUP BY {listing(map(describe, texts))}, which is text that nobody declared,"
    if noisy or has_sets:
        raise Refusal(f"{what} does not go with {'epsilon' if noisy else 'ROLLUP, CUBE or GROUPING SETS'}", _DECLARE)
    side = rows.side_of(texts[0])
    if not (side and all(map(side.holds, texts))):
        raise Refusal(f"{what} must come from one party's table", _DECLARE)
    if rows.sides[1:]:
        if side.owners[1:]:
            raise Refusal(f"in a join, {what} must come from a table that has one party", _DECLARE)
        declared = (rows.catalogue.declared.get(column) for text in texts for column in text.columns)
        most = max((column.max_values for column in declared if column and column.max_values), default=DEFAULT_VALUES)
        return Labels(texts, side.owners[0], most + (side.role == "optional"))
    if side.key:
        raise Refusal(f"in a pooled study, {what} does not go with COUNT(DISTINCT {describe(side.key[0])})", _DECLARE)
    side.key, rows.null_is_a_key = list(texts), True
    return Labels(texts)


def count_people(rows: Rows, study: Study, labels: Labels | None) -> None:
    """A party's own join repeats a person's row for each match. Its thresholds then count keys, as any join's do."""
    side = rows.sides[0]
    if (side.key or rows.sides[1:]) and len(study.parties) > MAX_JOINED:
        raise Refusal(f"a join, a count of distinct keys or a group of free text takes at most {MAX_JOINED} parties")
    asks_alone = study.members == study.parties[:1]
    if rows.sides[1:] or study.reveal != "safe" or study.has_single_rows or asks_alone:
        return
    if not (keys := [x for x in _matched(side.view) if rows.is_key(x)]):
        return
    if labels or len(study.parties) > MAX_JOINED or (side.key and side.key[0] not in keys):
        raise Refusal(
            f"privacy.reveal: safe must count the distinct {describe(keys[0])} of each group, which this query cannot",
            "If that key is not a person, declare it with type: integer or text. Or, if every party accepts that small "
            "groups are shown, add privacy: {reveal: answer}.",
        )
    side.key = side.key or keys[:1]


def _matched(view: View) -> Iterator[Expr]:
    """Yields the values on which the joins that make a view's rows are matched, those of the kept rows first."""
    if isinstance(view, Paired):
        yield from _matched(view.left)
        if not view.mark:
            yield from (x for test in view.equalities for x in test.args[:: -1 if view.kind == "RIGHT" else 1])
            yield from _matched(view.right)
    elif view.inputs and not isinstance(view, Grouped):
        yield from _matched(view.inputs[0])
