"""The user's stored tables, and others' hosted ones."""

from fastapi import APIRouter, Request, Response

from cipherpool._internal.hosted.picks import parse_picks
from cipherpool_console.context import Context, Reply, Shown, Text, Upload
from cipherpool_console.editor.fields import tables_of
from cipherpool_console.pages.studies import settings_from
from cipherpool_core.subjects.hosted.admission import HostedQuery

router = APIRouter(prefix="/tables")


@router.get("")
def listing(ctx: Context) -> Response:
    client = ctx.client
    asked = [x for x in client.studies() if x.subject == HostedQuery.name][:10]
    return ctx.page("tables", stored=client.tables.list(), hosts=client.hosted.hosts(), asked=asked)


@router.post("/put")
def put(ctx: Context, request: Request, file: Upload, mapping: str = "", replace: str = "") -> Reply:
    name, columns = next(iter(tables_of(request.query_params).items()))
    report = ctx.client.tables.put(name, file, columns, replace=bool(replace), mapping=settings_from(mapping))
    return {
        "notice": f"Stored {report} Nothing but your key opens the table, so keep a backup of it, and the file too."
    }


@router.post("/query")
def query(ctx: Context, sql: Text) -> Reply:
    return ctx.go(f"/results/{ctx.remember(Shown('A stored table', ctx.client.tables.query(sql), sql))}")


@router.post("/drop")
def drop(ctx: Context, name: Text) -> Reply:
    ctx.client.tables.drop(name)
    return {"notice": "The table is deleted."}


@router.post("/hosts/{host}")
def catalogue(ctx: Context, host: str) -> Response:
    return ctx.page("catalogue", found=ctx.client.hosted.catalogue(host))


@router.post("/select")
def select(ctx: Context, table: Text, column: Text, picks: Text, by: Text, scheme: Text) -> Reply:
    picked = {"ids" if by == "ids" else "rows": parse_picks(picks, "Your list", by == "ids", weighted=False)}
    result = ctx.client.hosted.select(table, column, scheme=scheme, **picked)
    return ctx.go(f"/results/{ctx.remember(Shown(f'{column} of {table}', result))}")
