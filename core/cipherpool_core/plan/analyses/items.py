"""Compiles each type of analysis to its items."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from sqlglot import exp

from cipherpool_core.plan.analyses.checks import guarded
from cipherpool_core.plan.analyses.values import Values, quoted
from cipherpool_core.plan.compiler import about_the_query, compile_table
from cipherpool_core.plan.encode.scalar_sql import Translator
from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.plan.expr.texts import check_characters
from cipherpool_core.plan.lower.subsets import subset
from cipherpool_core.plan.model.analyses import Analyses, Census, Curve, Family, Item, Model, Side, Variable
from cipherpool_core.plan.model.groups import Key
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.sql.syntax import parse
from cipherpool_core.study import Study

MAX_TERMS = 50
MAX_TIMES = 20_000
MAX_MERGED_TIMES = 500
"""The release step decides on one time after another, so it takes fewer of them where it merges."""
MAX_COUNTS = 200_000

_NUMBER = "COUNT(*), AVG({0}), STDDEV({0}), QUANTILE_CONT({0}, 0.25), MEDIAN({0}), QUANTILE_CONT({0}, 0.75)"


def viewers_of(study: Study) -> tuple[str, ...]:
    """Returns those who must not see a small group. Every party sees the rounds of a model."""
    seeing = study.parties if study.has_models else study.insiders
    viewers = (*seeing, *[""] * (len(study.recipients) > len(study.insiders)))
    alone = len(study.parties) == 1 and viewers == study.parties
    return () if study.reveal != "safe" or study.has_single_rows or alone else viewers


def _table(values: Values, select: exp.Select) -> Plan:
    if values.where and values.given.where:
        select = select.where(values.syntax(values.given.where), copy=False)
    plan = compile_table(values.study, select)
    assert plan.policy is not None
    return replace(plan, policy=replace(plan.policy, viewers=viewers_of(values.study) or plan.policy.viewers))


def _omitted(values: Values, variables: Sequence[Variable]) -> Census | None:
    tests = [ops.null_test(x.value) for x in variables if x.value.nullable]
    if not tests:
        return None
    return Census((), Side((), subset([*values.where, ops.logic("or", *tests) if tests[1:] else tests[0]])))


def _sql(values: Values) -> Iterator[Item]:
    with values.about("query"):
        plan = _table(values, parse(str(values.given.query)))
    yield Item(values.name, plan)


def _summary(values: Values) -> Iterator[Item]:
    """Yields the count of each group, and then a table for each variable."""
    by = values.groups()

    def table(keys: Sequence[Variable], shown: str, *valued: Variable) -> Plan:
        names = [values.sql(x.name) for x in keys]
        tests = " AND ".join(f"{values.sql(x.name)} IS NOT NULL" for x in (*keys, *valued))
        clauses = [f"SELECT {', '.join([*names, shown])} FROM {quoted(values.table)}"]
        clauses += [f"WHERE {tests}"] * bool(tests) + [f"GROUP BY {', '.join(names)}"] * bool(names)
        with values.about("columns"):
            return _table(values, parse(" ".join(clauses)))

    yield Item(values.name, table(by, "COUNT(*)"), by[0] if by else None, _omitted(values, by))
    for text in values.given.columns or ():
        x = values.variable("columns", text)
        if by and x.value == by[0].value:
            raise values.study.error(("analyses", values.name, "columns"), f"{text} is what the summary is grouped by")
        x = x._replace(key=Key(x.value, (0, 1))) if x.value.kind == "boolean" else x
        plan = table((*by, x), "COUNT(*)") if x.key else table(by, _NUMBER.format(values.sql(text)), x)
        yield Item(values.name, plan, x)


def _model(values: Values) -> Iterator[Item]:
    given = values.given
    predictors = values.groups() or tuple(values.variable("predictors", text) for text in given.predictors or ())
    if given.family:
        outcome = values.flag("outcome") if given.family == "binomial" else values.number("outcome")
        model = Model(
            values.where, outcome, predictors, values.number("exposure") if given.exposure else None, given.family
        )
    else:
        family: Family = "cox" if given.type == "cox" else "log_rank"
        model = Model(values.where, values.flag("event"), predictors, values.number("time"), family)
    with values.about():
        if model.family == "poisson" and (model.outcome.value.denominator != 1 or model.outcome.value.low < 0):
            hint = "Declare it as an integer with min: 0."
            raise Refusal(f"the outcome of a Poisson model is a count, and {model.outcome.name} may not be one", hint)
        for x in (x for x in predictors if len(x.levels) == 1):
            raise Refusal(f"{x.name} has only one value, so there is nothing to compare it with")
        if len(model.terms) > MAX_TERMS:
            hint = "Each value of a category but its first is one term. Merge some with CASE."
            raise Refusal(f"the model has {len(model.terms):,} terms, and the limit is {MAX_TERMS}", hint)
    yield Item(values.name, model, omitted=_omitted(values, model.variables))


def _curve(values: Values) -> Iterator[Item]:
    time, merges = values.number("time"), bool(viewers_of(values.study))
    high, unit = time.value.bounds.high, time.value.denominator
    with values.about("every"):
        step = Fraction(ops.number(values.given.every).low) * unit if values.given.every else Fraction(1)
        if step.denominator != 1 or not 1 <= step <= high:
            raise Refusal(f"must be a multiple of {Decimal(1) / unit}, and no more than the longest {time.name}")
        if high > (most := MAX_MERGED_TIMES if merges else MAX_TIMES) * step:
            hint = f"Set every: {Decimal(math.ceil(Fraction(high, most))) / unit} or more, or narrow the bounds."
            raise Refusal(f"{time.name} would have more than {most:,} steps", hint)
    curve = Curve(values.where, values.flag("event"), values.groups(), time, int(step), merges)
    yield Item(values.name, curve, omitted=_omitted(values, curve.variables))


_TYPES: dict[str, Callable[[Values], Iterator[Item]]] = {"sql": _sql, "summary": _summary, "kaplan_meier": _curve}


def compile_analyses(study: Study) -> Analyses:
    name, *others = study.tables
    if others or set(study.owners(name)) != set(study.parties):
        raise study.error(("tables",), "analyses take one table, of which every party holds rows")
    for key in study.privacy.keys() & {"epsilon", "min_group"}:
        hint = "Leave it out. By default, privacy.reveal: safe withholds small groups."
        raise study.error(("privacy", key), "cannot be enforced for analyses", hint)
    items = [x for own, given in study.analyses.items() for x in _TYPES.get(given.type, _model)(Values(study, own))]
    with about_the_query(study, ("analyses",)):
        viewers = viewers_of(study)
        found = Analyses(name, study.tables[name].max_rows, guarded(study, items) if viewers else tuple(items), viewers)
        if sum(math.prod(census.shape) for census in found.censuses) > MAX_COUNTS:
            problem = f"to see that none can be subtracted from another takes more than {MAX_COUNTS:,} counts"
            raise Refusal(problem, "Use fewer groups, or fewer analyses.")
        check_characters(found.row_expressions)
        for value in found.row_expressions:
            Translator.check([value], study.parties[0], found.ranks)
    return found
