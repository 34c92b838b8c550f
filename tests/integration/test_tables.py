"""Stored tables through real servers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from cipherpool import Client, verify_audit
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool._internal.stored import session
from cipherpool._internal.stored.session import StoredTableSession
from cipherpool.errors import (
    CipherpoolError,
    DataError,
    InputError,
    LimitError,
    NotFoundError,
    StateError,
    StudyFailedError,
    VerificationError,
)
from cipherpool_core.subjects.table import inquiry
from cipherpool_core.subjects.table import messages as kinds
from support import ROWS, cli, expected, study, write_csv
from support.inside import back_up, down, everything, restore, sql

COLUMNS = {"max_rows": 100, "columns": study()["tables"]["t"]["columns"]}
QUERY = study()["query"]


def records(party):
    return [{"g": g, "x": x} for g, x in ROWS[party]]


def answer(*parties):
    return expected({party: ROWS[party] for party in parties})


def bodies(stack, table):
    counts = sql(stack, "auth", "SELECT kind, COUNT(*) FROM chunks WHERE scope = :id GROUP BY kind", id=table.id)
    return dict(counts)


@pytest.fixture
def owner(stack, new_name):
    (client,) = stack.enrol([new_name()]).values()
    return client


def test_an_owner_stores_appends_asks_and_drops_at_the_command_line(stack, owner, files, tmp_path):
    def table(*arguments, status=0):
        return cli("--home", owner.home.path, "table", *arguments, status=status)

    declared = tmp_path / "columns.yaml"
    declared.write_text(
        "columns:\n  g: {type: category, values: [a, b]}\n  x: {type: integer, min: -99, max: 999999}\n"
    )
    table("put", "ledger", "--data", files["north"], "--columns", declared)
    assert "--replace" in table("put", "ledger", "--data", files["north"], "--columns", declared, status=2)
    table("append", "ledger", "--data", files["west"])
    assert "x" in table("append", "ledger", "--data", write_csv(tmp_path / "bad.csv", [("a", -100)]), status=2)
    for path in files.values():
        path.unlink()
    assert table("list").splitlines()[-1].split()[:2] == ["ledger", "4"]
    asked = "SELECT g, SUM(2 * x + 1) AS y FROM ledger WHERE g IN ('a', 'b') GROUP BY g ORDER BY g"
    assert table("query", asked, "--format", "csv").split() == ["g,y", "a,14003", "b,1111138"]
    assert "evaluator" in table("query", asked, "--explain")
    assert "ledger" in table("query", "SELECT COUNT(*) FROM legder", status=2)
    assert "category" in table("query", "SELECT COUNT(*) FROM ledger WHERE x > 0", status=2)
    table("drop", "ledger")
    assert "no table" in table("query", asked, status=2)


def test_the_servers_keep_ciphertexts_only_and_nothing_of_a_query_or_a_dropped_table(stack, owner, members, tmp_path):
    owner.tables.put("t", records("west"), study())
    (table,) = owner.tables.list()
    before = bodies(stack, table)
    assert owner.tables.query("SELECT x, x / 5.0, g FROM t").rows == ((555_555, 111_111, "b"),)
    assert bodies(stack, table) == before
    assert not any(event.kind in ("query", "answer") for event in owner.show(table.id).events)
    assert owner.export_audit(table.id, tmp_path / "log") == verify_audit(tmp_path / "log")
    holding = owner.tables._find("t")
    key = holding.log.read(holding.log.of_kind(kinds.TABLE_KEY)[0], kinds.TABLE_KEY).lanes[0]
    assert not any(key[-4000:-3900] in everything(stack, name) for name in ("auth", "evaluator"))

    assert members["stranger"].tables.list() == []
    for misuse in (owner.cancel, owner.result, owner.repeat, lambda name: owner.contribute(name, records("west"))):
        with pytest.raises(InputError, match="stored table"):
            misuse(table.id)
    owner.tables.drop("t")
    assert bodies(stack, table).keys() <= {"approval", "cancel"}
    with pytest.raises(NotFoundError):
        owner.tables.drop("t")


def test_a_failed_put_or_append_changes_nothing(stack, owner):
    owner.tables.put("t", records("north"), COLUMNS)
    (table,) = owner.tables.list()
    pieces = bodies(stack, table)["piece"]

    def interrupt(stage, fraction):
        if stage == "Storing" and fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(DataError):
        owner.tables.put("t", [{"g": "c", "x": 1}], COLUMNS, replace=True)
    with pytest.raises(KeyboardInterrupt):
        owner.tables.put("t", records("west"), COLUMNS, replace=True, progress=interrupt)
    with pytest.raises(LimitError, match="max_rows"):
        owner.tables.append("t", records("west") * 98)
    with pytest.raises(KeyboardInterrupt):
        owner.tables.append("t", records("west"), progress=interrupt)
    assert owner.tables.list()[0].id == table.id
    assert owner.tables.query(QUERY).rows == answer("north")

    assert bodies(stack, table)["piece"] > pieces
    owner.tables.append("t", records("south"))
    assert bodies(stack, table)["piece"] == 2 * pieces
    assert owner.tables.query(QUERY).rows == answer("north", "south")
    owner.tables.put("t", records("west"), COLUMNS, replace=True)
    assert owner.tables.query(QUERY).rows == answer("west")
    assert "piece" not in bodies(stack, table)


def test_of_two_appends_at_once_each_is_whole_or_refused(owner):
    owner.tables.put("t", records("north"), COLUMNS)
    other, pending = Client(owner.home), ["south"]

    def overtake(stage, fraction):
        if stage == "Storing" and fraction > 0.5 and pending:
            other.tables.append("t", records(pending.pop()))

    with pytest.raises(StateError, match="no rows were added"):
        owner.tables.append("t", records("west"), progress=overtake)
    with ThreadPoolExecutor() as pool:
        assert {x.rows for x in pool.map(lambda client: client.tables.query(QUERY), [owner, other])} == {
            answer("north", "south")
        }


def test_a_query_that_the_evaluator_refuses_leaves_the_table(owner):
    owner.tables.put("t", records("north"), COLUMNS)
    holding = owner.tables._find("t")
    query = kinds.Query(lane=0, pages=[[3_000_000]], factors=[((0, 1),)], outputs=[((1, (0,)),)], totalled=True)
    with pytest.raises(StudyFailedError, match="no piece"):
        holding._answer(holding._send(query, set()))
    assert owner.tables.query(QUERY).rows == answer("north")


def test_a_table_outlives_restarts_quotas_and_restores_and_a_lost_append_is_noticed(tmp_path, settings, backends):
    servers = [server for server in every_server() if server.role in ("auth", "evaluator")]
    with Stack(tmp_path / "stack", servers, settings=settings(gateway={"storage_bytes": 16_000_000})) as stack:
        stack.connect()
        owner = stack.enrol(["north"])["north"]
        with down(stack, "evaluator"):
            back_up(stack, backends, "evaluator", tmp_path)
        owner.tables.put("t", records("north"), COLUMNS)
        (table,) = owner.tables.list()
        assert sql(stack, "auth", "SELECT expires FROM scopes")[0][0] > time.time() + 1e10
        with down(stack, "auth"):
            back_up(stack, backends, "auth", tmp_path)
        owner.tables.append("t", records("south"))
        held = bodies(stack, table)["piece"]
        with pytest.raises(LimitError, match="stored at the gateway"):
            owner.tables.append("t", records("west"))
        assert bodies(stack, table)["piece"] == held

        with down(stack, "evaluator"):
            restore(stack, backends, "evaluator", tmp_path)
        assert owner.tables.query(QUERY).rows == answer("north", "south")
        with down(stack, "auth"):
            restore(stack, backends, "auth", tmp_path)
        with pytest.raises(VerificationError, match="older state"):
            owner.tables.query(QUERY)
        (owner.home.path / "tables" / f"{table.id}.json").unlink()
        assert owner.tables.query(QUERY).rows == answer("north")


def test_after_a_failed_check_the_servers_see_no_change_and_the_key_is_not_used_again(stack, owner, monkeypatch):
    def ask():
        before = sql(stack, "auth", "SELECT MAX(sequence) FROM messages WHERE scope = :id", id=table.id)[0][0]
        with suppress(CipherpoolError):
            owner.tables.query(QUERY)
        sent = "SELECT kind FROM messages WHERE scope = :id AND sequence > :before AND sender = :me ORDER BY sequence"
        return [kind for (kind,) in sql(stack, "auth", sent, id=table.id, before=before, me=owner.name)]

    def crafted(session, part):
        found = honest(session, part)
        spoilt.append(part)
        return found.model_copy(update={"ciphertexts": found.ciphertexts * 2}) if len(spoilt) == 1 else found

    owner.tables.put("t", records("north"), COLUMNS)
    (table,), honest, spoilt = owner.tables.list(), StoredTableSession._answer, []
    monkeypatch.setattr(inquiry, "_PRODUCTS", 1)
    monkeypatch.setattr(session, "_AHEAD", 1)
    usual = ask()
    monkeypatch.setattr(StoredTableSession, "_answer", crafted)
    assert ask() == usual
    assert usual.index("receipt") < len(usual) - 2
    assert ask() == []
    for refused in (lambda: owner.tables.query(QUERY), lambda: owner.tables.append("t", records("west"))):
        with pytest.raises(StateError, match=r"(?s)failed its checks.*table put t --replace"):
            refused()
    owner.tables.put("t", records("north"), COLUMNS, replace=True)
    assert owner.tables.query(QUERY).rows == answer("north")
