"""INTERVAL: added to a date or a timestamp, or compared with the time between two timestamps."""

import re
from typing import NamedTuple

from sqlglot import exp

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr import times
from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.functions import additive, extract
from cipherpool_core.plan.sql.syntax import INTERVAL_PART, odd_interval, only
from cipherpool_core.study import clock

_UNITS = {"year": ("month", 12), "mon": ("month", 1), "week": ("day", 7), "min": ("minute", 1), "sec": ("second", 1)}


class Interval(NamedTuple):
    counts: dict[str, int]
    """The count of each unit that is written, in the order in which PostgreSQL applies them."""

    @classmethod
    def read(cls, node: exp.Interval) -> "Interval":
        only(node, ("this", "unit"))
        written = f"{node.name} {node.text('unit')}".strip().lower()
        if not (isinstance(node.this, exp.Literal) and re.fullmatch(f"({INTERVAL_PART} ?)+", written)):
            raise odd_interval()
        counts: dict[str, int] = {}
        for count, word in re.findall(INTERVAL_PART, written):
            unit, size = _UNITS.get(word, (word, 1))
            counts[unit] = counts.get(unit, 0) + int(count) * size
        return cls({unit: counts[unit] for unit in ("month", "day", *times.SECONDS) if unit in counts})

    def applied(self, op: str, moment: Expr, zones: list[str]) -> Expr:
        moment = ops.read_as("date", moment)
        ops.expect(("date", "timestamp"), "INTERVAL", moment)
        if moment.kind != "timestamp":
            moment = ops.cast(moment, "date")
            moment = ops.as_timestamp(moment, zones) if self.counts.keys() & times.SECONDS else moment
        for unit, count in self.counts.items():
            if unit == "month":
                moment = times.plus_months(moment, op, count)
            elif moment.kind == "timestamp":
                moment = times.plus(moment, op, count, unit)
            else:
                moment = additive(op, moment, ops.number(str(count)))
        return moment

    @property
    def seconds(self) -> Expr:
        if "month" in self.counts:
            raise Refusal("months have no fixed length to compare", "Write b < a + INTERVAL '1 month'.")
        return ops.number(str(sum(count * times.SECONDS.get(unit, clock.DAY) for unit, count in self.counts.items())))


def seconds_between(later: Expr, earlier: Expr) -> Expr:
    kind, ends = ops.unified("-", (later, earlier))
    if kind != "timestamp":
        raise Refusal("an INTERVAL can be compared only with one timestamp less another")
    return ops.subtract(*(extract(ops.text("epoch"), end) for end in ends))
