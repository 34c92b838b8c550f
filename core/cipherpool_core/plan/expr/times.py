"""The typing rules of timestamps. Each function is worked out as whole-number arithmetic on seconds."""

from collections.abc import Callable

from cipherpool_core.plan.expr import dates
from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import Expr, Kind, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.study import clock

SECONDS = {"second": 1, "minute": 60, "hour": 3600}
FIELDS = (*SECONDS, "epoch")
"""The fields that EXTRACT takes from a timestamp, besides those of its date."""

_REPEATS_AFTER = {"second": 60, "minute": 60, "hour": 24}

OnDates = Callable[[str, Expr], Expr]


def _zone(moment: Expr) -> str:
    return ops.zone_of(moment.zones, moment)


def _wall(moment: Expr) -> Expr:
    return ops.zone_shift(moment, _zone(moment), "integer")


def _whole(seconds: Expr, size: int, kind: Kind = "integer") -> Expr:
    return ops.rounding("floor", ops.divide(ops.cast(seconds, "decimal"), ops.number(str(size))), kind=kind)


def _moved(node: Expr, seconds: int, kind: Kind) -> Expr:
    return ops.build("shift", kind, (node,), value=((), (seconds,)), low=node.low + seconds, high=node.high + seconds)


def date_of(moment: Expr) -> Expr:
    return ops.written("{}::date", _whole(_wall(moment), clock.DAY, "date"), moment, "date")


def part(field: str, moment: Expr, of_a_date: OnDates) -> Expr:
    bounds = {}
    if field == "epoch":
        computed = _moved(moment, 0, "integer")
    elif field in SECONDS:
        wall, size, period = _wall(moment), SECONDS[field], _REPEATS_AFTER[field]
        computed = ops.subtract(_whole(wall, size), ops.multiply(_whole(wall, size * period), ops.number(str(period))))
        bounds = {"low": 0, "high": period - 1}
    else:
        computed = of_a_date(field, date_of(moment))
    return ops.written(f"DATE_PART('{field}', {{}})", computed, moment, "decimal", **bounds)


def truncated(unit: str, moment: Expr, of_a_date: OnDates) -> Expr:
    zone = _zone(moment)
    if unit in SECONDS:
        size = SECONDS[unit]
        ahead, *others = {by % size for by in clock.offsets(int(moment.low), int(moment.high), zone)[1]}
        if others:
            raise Refusal(
                f"the clocks of {zone} change by a part of the {unit} within the bounds of {describe(moment)}"
            )
        start = ops.multiply(_whole(_moved(moment, ahead, "integer"), size), ops.number(str(size)))
        computed = _moved(start, -ahead, "timestamp")
    else:
        computed = ops.midnight(of_a_date(unit, date_of(moment)), zone)
    return ops.written(f"DATE_TRUNC('{unit}', {{}})", computed, moment, "timestamp")


def plus(moment: Expr, op: str, count: int, unit: str) -> Expr:
    """As in PostgreSQL, whole days keep the time on the clock, and shorter units are time elapsed."""
    seconds = (count if op == "+" else -count) * SECONDS.get(unit, clock.DAY)
    if not clock.FIRST <= moment.low + seconds <= moment.high + seconds <= clock.LAST:
        raise Refusal(f"{describe(moment)} {op} an INTERVAL could fall outside the years 1 to 9999")
    if unit in SECONDS:
        computed = _moved(moment, seconds, "timestamp")
    else:
        computed = ops.zone_shift(_moved(_wall(moment), seconds, "integer"), _zone(moment), "timestamp")
    return ops.written(f"({{}} {op} INTERVAL '{count} {unit}s')", computed, moment, "timestamp")


def plus_months(moment: Expr, op: str, count: int) -> Expr:
    """Moves a date or a timestamp. As in PostgreSQL, it keeps the time on the clock."""
    day, months = date_of(moment) if moment.kind == "timestamp" else moment, count if op == "+" else -count
    try:
        low, high = (dates.months_later(months, int(end)) for end in (day.low, day.high))
    except (ValueError, OverflowError):
        raise Refusal(f"{describe(moment)} {op} an INTERVAL could fall outside the years 1 to 9999") from None
    computed = ops.build("add_months", "date", (day,), value=months, low=low, high=high)
    if moment.kind == "timestamp":
        spans = {"low": 28 * months - 3, "high": 31 * months + 3} if months > 0 else {}
        days = ops.build(
            "-", "integer", (computed, day), **(spans or {"low": 31 * months - 3, "high": 28 * months + 3})
        )
        wall = ops.add(_wall(moment), ops.multiply(days, ops.number(str(clock.DAY))))
        computed = ops.zone_shift(wall, _zone(moment), "timestamp")
    return ops.written(f"({{}} {op} INTERVAL '{count} months')", computed, moment, moment.kind)
