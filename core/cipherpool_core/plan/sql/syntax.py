"""Parsing, and the allow-list of syntax. The query comes from another organisation."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from sqlglot import exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from cipherpool_core.plan.expr.aggregates import AGGREGATES, LEAST_SQUARES
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.plan.expr.functions import FUNCTIONS
from cipherpool_core.plan.expr.windows import RANKINGS
from cipherpool_core.text import printable, suggestion

MAX_NESTING = 20
INTERVAL_PART = "(-?[0-9]{1,13}) *(year|month|mon|week|day|hour|minute|min|second|sec)s?"
_NODES, _NODES_PER_TOKEN = 30_000, 3
"""The parser's limit on nodes. It counts those that are built and discarded too, so it bounds backtracking."""

_WITH_SYNTAX = ("CAST", "CEIL", "DATE_PART", "EXTRACT", "FLOOR", "GROUPING", "SUBSTRING", "TRIM")
_FUNCTIONS = sorted((*AGGREGATES, LEAST_SQUARES, *FUNCTIONS, *_WITH_SYNTAX, *map(str.upper, RANKINGS), "LAG", "LEAD"))
_BEFORE_A_BRACKET = {
    *("SELECT", "FROM", "WHERE", "BY", "CASE", "WHEN", "THEN", "ELSE", "AND", "OR", "NOT", "IN", "BETWEEN"),
    *("NUMERIC", "DECIMAL", "DISTINCT", "HAVING", "FILTER", "OVER", "AS", "ON", "ALL", "ANY", "EXISTS"),
    *("GROUP", "LIMIT", "OFFSET", "USING", "JOIN", "UNION", "INTERSECT", "EXCEPT", "MATERIALIZED", "LIKE", "ILIKE"),
    *("ROLLUP", "CUBE", "SETS", "FOR"),
}
_REFUSED_TOKENS = {
    TokenType.TABLE_SAMPLE: "TABLESAMPLE",
    TokenType.L_BRACKET: "an array",
    TokenType.AT_SIGN: "the operator @",
    TokenType.L_BRACE: "a brace",
    TokenType.SEMICOLON: "a second statement",
}
# sqlglot reads an empty item or clause as if it were not there.
_OPENERS = {TokenType[name] for name in ("COMMA", "SELECT", "GROUP_BY", "ORDER_BY", "ELSE", "ALIAS", "HAVING")}
_CLOSERS = {TokenType[name] for name in ("COMMA", "FROM", "WHERE", "ORDER_BY", "R_PAREN", "END")}
_NAMES = {
    "joins": "a nested JOIN",
    "recursive": "WITH RECURSIVE",
    "escape": "ESCAPE, in place of the backslash,",
    "any": "ANY, in place of IN or EXISTS,",
    "locks": "FOR UPDATE",
    "db": "a schema name",
    "columns": "a list of column aliases",
    "expressions": "a further argument",
    "decimals": "a further argument",
    "truncate": "a further argument",
    "fractions_supported": "a further argument",
    "field": "IN without a list in brackets",
    "kind": "this type",
    "rawstring": "a dollar-quoted string",
    "all": "GROUP BY ALL",
    "star": "*",
    "pow": "the operator ^",
    "concat": "text that follows other text with no ||",
    "tuple": "a row of values",
    "nullsafeeq": "IS NOT DISTINCT FROM",
    "nullsafeneq": "IS DISTINCT FROM",
    "bytestring": "an E'...' string",
    "interval": "an INTERVAL that is not added to a date or a timestamp, or taken from one",
    "distinct": "DISTINCT, except in COUNT and ARRAY_AGG,",
    "order": "ORDER BY inside an aggregate",
}


def unsupported(what: str, line: int | None = None, hint: str | None = None) -> Refusal:
    return Refusal(f"{what} is not supported", hint, line)


def odd_interval(line: int | None = None) -> Refusal:
    what = "an INTERVAL other than whole years, months, weeks, days, hours, minutes and seconds"
    return unsupported(what, line, "Write INTERVAL '30 days', or INTERVAL '1 year 6 months'.")


def line_of(node: exp.Expr) -> int | None:
    return next((int(part.meta["line"]) for part in node.dfs() if "line" in part.meta), None)


def _named(key: str) -> str:
    return _NAMES.get(key.lower()) or re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", key).strip().upper()


def unknown(node: exp.Expr) -> Refusal:
    return unsupported(_named(type(node).__name__), line_of(node))


def only(node: exp.Expr, allowed: Collection[str]) -> None:
    """Refuses any part of the node that its reader would ignore."""
    for key, part in node.args.items():
        if key not in allowed and part is not None and part is not False and part != []:
            first = part[0] if isinstance(part, list) else part
            line = line_of(first) if isinstance(first, exp.Expr) else None
            raise unsupported(_named(key), line or line_of(node))


def conjuncts(node: exp.Expr | None) -> Iterator[exp.Expr]:
    waiting = [node] if node else []
    while waiting:
        while isinstance(part := waiting.pop(), exp.Paren):
            waiting.append(part.this)
        if isinstance(part, exp.And):
            waiting += [part.expression, part.this]
        else:
            yield part


def own_nodes(select: exp.Expr) -> Iterator[exp.Expr]:
    """Yields the nodes of a query, less those of its subqueries."""
    return select.dfs(prune=lambda node: node is not select and isinstance(node, exp.Select))


def _screen(tokens: Sequence[Token]) -> None:
    """Functions are allowed by their written name, since sqlglot maps other dialects' names onto ours."""
    if tokens[0].token_type not in (TokenType.SELECT, TokenType.WITH):
        hint = "A query is one SELECT."
        raise unsupported(f"a statement that starts with {printable(tokens[0].text[:30])}", 1, hint)
    for token in tokens[1:]:
        if token.token_type in _REFUSED_TOKENS:
            raise unsupported(_REFUSED_TOKENS[token.token_type], token.line)
    depth = 0
    for at, (before, token) in enumerate(itertools.pairwise(tokens)):
        kind, word = token.token_type, (before.text.upper().split() or [""])[-1]
        depth += (kind in (TokenType.L_PAREN, TokenType.CASE)) - (kind in (TokenType.R_PAREN, TokenType.END))
        if depth > MAX_NESTING:
            raise Refusal(f"brackets and CASE nest more than {MAX_NESTING} deep", line=token.line)
        is_call = kind == TokenType.L_PAREN and re.match(r"\w", word) and not _names_columns(tokens, at)
        if is_call and word not in (*_FUNCTIONS, *_BEFORE_A_BRACKET):
            raise unsupported(f"the function {printable(before.text[:50])}", before.line, suggestion(word, _FUNCTIONS))
        # sqlglot reads '1 day ago' as one day.
        interval = (before.token_type, kind) == (TokenType.INTERVAL, TokenType.STRING)
        if interval and not re.fullmatch(rf"-?[0-9]+|({INTERVAL_PART} ?)+", token.text.lower()):
            raise odd_interval(token.line)
        if (before.token_type, kind) == (TokenType.ASC, TokenType.DESC):
            raise Refusal("not valid SQL: an order is either ASC or DESC", line=token.line)
        if before.token_type in _OPENERS and kind in _CLOSERS:
            raise Refusal(f"not valid SQL: something is missing before {token.text}", line=token.line)
    if tokens[-1].token_type in _OPENERS:
        raise Refusal("not valid SQL: the query ends too soon", line=tokens[-1].line)


def _names_columns(tokens: Sequence[Token], at: int) -> bool:
    """Returns whether a word before a bracket is a subquery's name. If it is not, the binder refuses the function."""
    return tokens[at - 1].token_type in (TokenType.WITH, TokenType.ALIAS, TokenType.R_PAREN) or (
        at > 1 and (tokens[at - 2].token_type, tokens[at - 1].token_type) == (TokenType.R_PAREN, TokenType.COMMA)
    )


def parse(sql: str) -> exp.Select:
    dialect = Postgres()
    try:
        tokens = dialect.tokenize(sql)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        if not tokens:
            raise Refusal("the query is empty")
        _screen(tokens)
        for token in tokens:
            if token.token_type == TokenType.R_PAREN:
                # Keeps each call as it is written. sqlglot's own builders drop the third argument of MOD(a, b, c).
                token.comments = [exp.SQLGLOT_ANONYMOUS]
        select = dialect.parser(max_nodes=_NODES + _NODES_PER_TOKEN * len(tokens)).parse(tokens, sql)[0]
    except TokenError:
        raise Refusal("not valid SQL: a quote or a comment is left open, or a literal is malformed") from None
    except ParseError as error:
        found = error.errors[0] if error.errors else {}
        if str(found.get("description")).startswith("Maximum"):  # The limit on nodes, or on recursion.
            raise Refusal("the query nests too deeply to parse") from None
        near = f" near {printable(found['highlight'][:50])}" if found.get("highlight") else ""
        hint = "Put a name in double quotes if it has spaces or is a word of SQL."
        raise Refusal(f"not valid SQL{near}", hint, found.get("line")) from None
    except (AttributeError, IndexError, TypeError, ValueError):
        # sqlglot's builders raise these on some malformed calls.
        raise Refusal("not valid SQL") from None
    if isinstance(select, exp.SetOperation):
        hint = "Count a set of keys: SELECT COUNT(*) FROM (SELECT key FROM a INTERSECT SELECT key FROM b) AS keys."
        raise unsupported(f"{select.key.upper()} of whole answers", hint=hint)
    if not isinstance(select, exp.Select):
        raise unknown(select) if select else Refusal("the query is empty")
    for call in reversed(list(select.find_all(exp.ArgMax, exp.ArgMin))):  # These have a parser of their own.
        only(call, ("this", "expression"))
        call.replace(exp.Anonymous(this=call.sql_name(), expressions=[call.this, call.expression]))
    return select
