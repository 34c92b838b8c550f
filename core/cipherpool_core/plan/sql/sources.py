"""What FROM names: the tables, who holds them, and the key on which their rows meet."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.join import Join, Source
from cipherpool_core.plan.sql.binder import Binder, matching
from cipherpool_core.plan.sql.syntax import line_of, only, parse, unsupported
from cipherpool_core.study import Column, Study
from cipherpool_core.text import listing, suggestion

MAX_JOINED = 32
"""The most parties that a join may have."""


def table_named_in(sql: str) -> str:
    """Returns the name of the one table that a query reads."""
    select = parse(sql)
    if select.args.get("joins"):
        raise unsupported("a JOIN of stored tables", hint="Join them before you store them.")
    if not select.args.get("from_"):
        raise Refusal("the query needs FROM and a table's name")
    return _name(select.args["from_"].this)


def _name(node: exp.Expr) -> str:
    if type(node) is not exp.Table or not isinstance(node.this, exp.Identifier):
        raise unsupported("FROM anything but a table's name", line_of(node))
    return node.name


def read_sources(select: exp.Select, study: Study) -> list[Source]:
    if not select.args.get("from_"):
        raise Refusal("the query needs FROM", suggestion("", study.tables))
    nodes = [select.args["from_"].this, *(join.this for join in select.args.get("joins") or ())]
    if len(nodes) > 1 and len(study.parties) > MAX_JOINED:
        raise Refusal(f"a join takes at most {MAX_JOINED} parties", line=line_of(nodes[1]))
    sources: list[Source] = []
    for node in nodes:
        source = _source(node, study)
        for other in sources:
            if shared := [party for party in source.owners if party in other.owners]:
                raise Refusal(
                    f"{listing(shared, most=5)} would hold both {other.name} and {source.name} of the JOIN",
                    "Give each table its own parties, with from. A party joins its own tables before it contributes.",
                    line_of(node),
                )
            if matching(source.name, [other.name]):
                raise Refusal(f"two tables are called {source.name}", line=line_of(node))
        sources.append(source)
    if idle := [party for party in study.parties if not any(party in source.owners for source in sources)]:
        tables = listing((source.table for source in sources), "or")
        raise Refusal(
            f"every party must hold rows of {tables}, but {'their' if sources[1:] else 'its'} from leaves out "
            + listing(idle, most=5),
            "List those who only read the answer under recipients, not under parties.",
            line_of(nodes[0]),
        )
    return sources


def _source(node: exp.Expr, study: Study) -> Source:
    name = _name(node)
    only(node, ("this", "alias"))
    if node.args.get("alias"):
        only(node.args["alias"], ("this",))
    for table in matching(name, study.tables):
        owners = tuple(party for party in study.parties if party in study.owners(table))
        return Source(node.alias or table, table, study.tables[table], owners)
    raise Refusal(f"the study declares no table {name}", suggestion(name, study.tables), line_of(node))


def _conjuncts(node: exp.Expr | None) -> Iterator[exp.Expr]:
    waiting = [node] if node else []
    while waiting:
        if isinstance(part := waiting.pop().unnest(), exp.And):
            waiting += [part.expression, part.this]
        else:
            yield part


def _conditions(select: exp.Select, binder: Binder) -> Iterator[tuple[exp.Expr, bool]]:
    """Yields each condition, and whether it comes from ON or USING rather than from WHERE."""
    for at, join in enumerate(select.args["joins"], 1):
        if join.side or join.method or join.kind not in ("", "INNER", "CROSS"):
            words = " ".join(filter(None, [join.method, join.side, join.kind]))
            raise unsupported(f"{words} JOIN", line_of(join), "Write JOIN ... USING (key), or JOIN ... ON.")
        only(join, ("this", "kind", "on", "using"))
        for name in join.args.get("using") or ():
            if not isinstance(name, exp.Identifier | exp.Column) or name.args.get("table"):
                raise Refusal("USING takes the names of columns", line=line_of(join))
            left, right = (exp.column(name.name, table) for table in binder.share(name.name, at))
            yield exp.EQ(this=left, expression=right), True
        yield from ((part, True) for part in _conjuncts(join.args.get("on")))
    where = select.args.get("where")
    yield from ((part, False) for part in _conjuncts(where and where.this))


def read_join(select: exp.Select, binder: Binder) -> tuple[Join, list[exp.Expr]]:
    """Returns the join, and the conditions of ON and WHERE that are not its key."""
    sources = binder.sources
    single = all(source.declared.max_rows == 1 for source in sources)
    rest: list[exp.Expr] = []
    classes: list[tuple[set[Expr], list[exp.Expr]]] = []
    for condition, joining in list(_conditions(select, binder)):
        ends = [condition.this, condition.expression] if isinstance(condition, exp.EQ) else []
        columns = {binder.bind(end) for end in ends if isinstance(end.unnest(), exp.Column)}
        declared = [binder.declared(x) for x in columns]
        keyed = all(column is not None and (joining or column.type == "key") for column in declared)
        if len({x.table for x in columns}) < 2 or not keyed or (single and not any(x.opaque for x in columns)):
            rest.append(condition)
            continue
        met = [known for known in classes if known[0] & columns]
        classes = [known for known in classes if not known[0] & columns]
        classes.append((columns.union(*(x for x, _ in met)), [condition, *(c for _, own in met for c in own)]))

    keys, names = [], [source.name for source in sources]
    for columns, conditions in classes:
        ordered = sorted(columns, key=lambda x: (names.index(x.table), x.identity))
        if [x.table for x in ordered] == names:
            _check_alike(ordered, [column for x in ordered if (column := binder.declared(x))])
            keys.append(tuple(map(binder.matched, ordered)))
        elif any((column := binder.declared(x)) and column.type == "key" for x in ordered):
            raise Refusal(
                f"all the tables must be joined on the same key, with one column each, and "
                f"{' = '.join(map(describe, ordered))} is not that",
                line=line_of(conditions[0]),
            )
        else:
            rest += conditions
    if not keys and sum(source.declared.max_rows > 1 for source in sources) > 1:
        raise Refusal(
            f"{listing(names)} need a key to be joined on",
            "Write JOIN ... USING (key). Only tables with max_rows: 1 may be listed with no key.",
            line_of(select.args["joins"][0]),
        )
    return Join(tuple(sources), tuple(keys)), rest


def _check_alike(columns: Sequence[Expr], declared: Sequence[Column]) -> None:
    forms = [(x.kind, x.denominator, x.opaque, frozenset(d.normalise)) for x, d in zip(columns, declared, strict=True)]
    if len(set(forms)) > 1:
        raise Refusal(
            f"{listing(map(describe, columns))} cannot be matched, as they are declared differently",
            "Give them the same type, places and normalise. A key has a range in every table, or in none.",
        )
