"""Parsing, and the allow-list of syntax. The query comes from another organisation."""

import itertools
import re
from collections.abc import Collection, Sequence

from sqlglot import exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from cipherpool_core.plan.expr.aggregates import AGGREGATES, LEAST_SQUARES
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.plan.expr.functions import FUNCTIONS
from cipherpool_core.text import printable, suggestion

MAX_NESTING = 20
_NODES, _NODES_PER_TOKEN = 30_000, 3
"""The parser's limit on nodes. It counts those that are built and discarded too, so it bounds backtracking."""

_FUNCTIONS = sorted((*AGGREGATES, LEAST_SQUARES, *FUNCTIONS, "CAST", "CEIL", "DATE_PART", "EXTRACT", "FLOOR"))
_BEFORE_A_BRACKET = {
    *("SELECT", "FROM", "WHERE", "BY", "CASE", "WHEN", "THEN", "ELSE", "AND", "OR", "NOT", "IN", "BETWEEN"),
    *("NUMERIC", "DECIMAL", "DISTINCT", "HAVING", "FILTER", "OVER", "AS", "ON", "ALL", "ANY", "EXISTS"),
    *("GROUP", "LIMIT", "OFFSET", "USING"),
}
_REFUSED_TOKENS = {
    TokenType.UNION: "UNION",
    TokenType.INTERSECT: "INTERSECT",
    TokenType.EXCEPT: "EXCEPT",
    TokenType.TABLE_SAMPLE: "TABLESAMPLE",
    TokenType.SELECT: "a subquery",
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
    "windows": "a window",
    "window": "a window function (OVER)",
    "locks": "FOR UPDATE",
    "db": "a schema name",
    "columns": "a list of column aliases",
    "expressions": "a further argument",
    "decimals": "a further argument",
    "truncate": "a further argument",
    "fractions_supported": "a further argument",
    "field": "IN without a list in brackets",
    "kind": "this type",
    "query": "a subquery",
    "rawstring": "a dollar-quoted string",
    "all": "GROUP BY ALL",
    "star": "*",
    "pow": "the operator ^",
    "dpipe": "the operator ||",
    "concat": "joining text",
    "ilike": "ILIKE",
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


def _screen(tokens: Sequence[Token]) -> None:
    """Functions are allowed by their written name, since sqlglot maps other dialects' names onto ours."""
    if tokens[0].token_type != TokenType.SELECT:
        hint = "A query is one SELECT."
        raise unsupported(f"a statement that starts with {printable(tokens[0].text[:30])}", 1, hint)
    for token in tokens[1:]:
        if token.token_type in _REFUSED_TOKENS:
            raise unsupported(_REFUSED_TOKENS[token.token_type], token.line)
    depth = 0
    for before, token in itertools.pairwise(tokens):
        kind, word = token.token_type, (before.text.upper().split() or [""])[-1]
        depth += (kind in (TokenType.L_PAREN, TokenType.CASE)) - (kind in (TokenType.R_PAREN, TokenType.END))
        if depth > MAX_NESTING:
            raise Refusal(f"brackets and CASE nest more than {MAX_NESTING} deep", line=token.line)
        if kind == TokenType.L_PAREN and re.match(r"\w", word) and word not in (*_FUNCTIONS, *_BEFORE_A_BRACKET):
            raise unsupported(f"the function {printable(before.text[:50])}", before.line, suggestion(word, _FUNCTIONS))
        # sqlglot reads '1 day ago' as one day.
        interval = (before.token_type, kind) == (TokenType.INTERVAL, TokenType.STRING)
        if interval and not re.fullmatch(r"-?[0-9]+( *(day|hour|minute|second)s?)?", token.text, re.IGNORECASE):
            hint = "Write INTERVAL '30 days'."
            raise unsupported("an INTERVAL other than whole days, hours, minutes or seconds", token.line, hint)
        if (before.token_type, kind) == (TokenType.ASC, TokenType.DESC):
            raise Refusal("not valid SQL: an order is either ASC or DESC", line=token.line)
        if before.token_type in _OPENERS and kind in _CLOSERS:
            raise Refusal(f"not valid SQL: something is missing before {token.text}", line=token.line)
    if tokens[-1].token_type in _OPENERS:
        raise Refusal("not valid SQL: the query ends too soon", line=tokens[-1].line)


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
    if not isinstance(select, exp.Select):
        raise unknown(select) if select else Refusal("the query is empty")
    for call in reversed(list(select.find_all(exp.ArgMax, exp.ArgMin))):  # These have a parser of their own.
        only(call, ("this", "expression"))
        call.replace(exp.Anonymous(this=call.sql_name(), expressions=[call.this, call.expression]))
    return select
