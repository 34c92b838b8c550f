"""Reads the SQL expressions of one analysis, and checks that each suits its use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from sqlglot import exp

from cipherpool_core.plan.compiler import about_the_query
from cipherpool_core.plan.encode.scalar_sql import Translator
from cipherpool_core.plan.expr.aggregates import conjuncts
from cipherpool_core.plan.expr.expression import NUMBERS, Expr, Refusal, ranks_of
from cipherpool_core.plan.lower.subsets import subset
from cipherpool_core.plan.model.analyses import Variable
from cipherpool_core.plan.model.groups import Key, Search
from cipherpool_core.plan.model.policy import Subset
from cipherpool_core.plan.sql.binder import Binder
from cipherpool_core.plan.sql.sources import Reader
from cipherpool_core.plan.sql.syntax import only, parse
from cipherpool_core.study import Study

MAX_GROUPS = 50


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Values:
    def __init__(self, study: Study, name: str) -> None:
        self.study, self.name, self.given = study, name, study.analyses[name]
        ((self.table, self._declared),) = study.tables.items()
        select = parse(f"SELECT 1 FROM {quoted(self.table)}")
        self._binder = Binder(Reader(study, select, False).read(select)[0])

    @contextmanager
    def about(self, *key: str) -> Iterator[None]:
        """Turns a refusal into an error that points at the analysis, or at one of its keys."""
        with about_the_query(self.study, ("analyses", self.name, *key)):
            yield

    def sql(self, text: str) -> str:
        """Returns a value as it can stand inside a query. A column's own name needs no quotes in an analysis."""
        return quoted(text) if text in self._declared.columns else f"({text}\n)"

    def syntax(self, text: str) -> exp.Expr:
        select = parse(f"SELECT {quoted(text) if text in self._declared.columns else text}")
        only(select, ("expressions",))
        if len(select.expressions) != 1 or isinstance(select.expressions[0], exp.Alias):
            raise Refusal(f"{text[:80]} is not one SQL expression", "Put a name in double quotes if it has spaces.")
        found: exp.Expr = select.expressions[0]
        return found

    def _read(self, text: str) -> Expr:
        value = self._binder.bind_row(self.syntax(text), "an analysis")
        if value.opaque:
            raise Refusal(f"{text} is a key, or text that nobody declared", "Make it a category with CASE.")
        if value.constant:
            raise Refusal(f"{text} is the same in every row", "Name a column. Single quotes make a text of a name.")
        Translator.check([value], self.study.parties[0], ranks_of([value]))
        return value

    @cached_property
    def where(self) -> Subset:
        if not self.given.where:
            return ()
        with self.about("where"):
            return subset(conjuncts(self._binder.bind_condition(self.syntax(self.given.where), "where")))

    def variable(self, key: str, text: str) -> Variable:
        """Reads a number, a condition or a category."""
        with self.about(key):
            value = self._read(text)
            if value.labels:
                return Variable(text, value, Key(value, value.labels))
            if value.kind not in (*NUMBERS, "boolean"):
                raise Refusal(f"{text} is a {value.kind}", "Use a number, such as the days since a fixed date.")
            return Variable(text, value)

    def number(self, key: str) -> Variable:
        text = getattr(self.given, key)
        found = self.variable(key, text)
        if found.value.kind == "text":
            with self.about(key):
                raise Refusal(f"{text} is not a number", f"Write a condition, such as {text} = '{found.levels[-1]}'.")
        return found._replace(key=None)

    def flag(self, key: str) -> Variable:
        """Reads a condition, or a number that is 0 or 1."""
        found = self.number(key)
        if found.value.denominator != 1 or found.value.low < 0 or found.value.high > 1:
            with self.about(key):
                hint = f"Write a condition, such as {found.name} > 0."
                raise Refusal(f"{found.name} can be other than 0 or 1", hint)
        return found

    def groups(self) -> tuple[Variable, ...]:
        """Reads `by`, if there is one."""
        if not (text := self.given.by):
            return ()
        with self.about("by"):
            value = self._read(text)
            key = Key(value, value.labels) if value.labels else Search().key(value, MAX_GROUPS, "group by")
            if not key or len(key.codes) > MAX_GROUPS:
                hint = "Make it a category with CASE."
                raise Refusal(f"{text} has more than {MAX_GROUPS} possible values", hint)
            return (Variable(text, value, key),)
