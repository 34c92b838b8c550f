"""The user's stored tables, and others' hosted ones."""

from fastapi import APIRouter, Response

from cipherpool._internal.selected.picks import parse_picks
from cipherpool_console.desk import AtDesk, Reply, Shown, Text
from cipherpool_console.pages.studies import protocol_of

router = APIRouter(prefix="/tables")


@router.get("")
def listing(desk: AtDesk) -> Response:
    client = desk.client
    queries = [x for x in client.studies() if x.name.startswith("select ")][:10]
    asked = [x for x in queries if protocol_of(desk, x)]
    return desk.page("tables", stored=client.tables.list(), hosts=client.hosted.hosts(), asked=asked)


@router.post("/query")
def query(desk: AtDesk, sql: Text) -> Reply:
    return desk.go(f"/results/{desk.remember(Shown('A stored table', desk.client.tables.query(sql), sql))}")


@router.post("/drop")
def drop(desk: AtDesk, name: Text) -> Reply:
    desk.client.tables.drop(name)
    return {"notice": "The table is deleted."}


@router.post("/hosts/{host}")
def catalogue(desk: AtDesk, host: str) -> Response:
    return desk.page("catalogue", found=desk.client.hosted.catalogue(host))


@router.post("/select")
def select(desk: AtDesk, table: Text, column: Text, picks: Text, by: Text, scheme: Text) -> Reply:
    picked = {"ids" if by == "ids" else "rows": parse_picks(picks, "Your list", by == "ids", weighted=False)}
    result = desk.client.hosted.select(table, column, scheme=scheme, **picked)
    return desk.go(f"/results/{desk.remember(Shown(f'{column} of {table}', result))}")
