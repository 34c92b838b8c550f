"""Each shipped example, through real servers, against DuckDB on the same files in the clear."""

from pathlib import Path

import duckdb
import pytest

from cipherpool import load_study
from support import cli

EXAMPLES = Path(__file__).parents[2] / "examples"


def in_the_clear(study, files):
    with duckdb.connect() as database:
        for name, table in study.tables.items():
            decimals = {name: "DECIMAL(18, 2)" for name, column in table.columns.items() if column.type == "decimal"}
            types = f", types = {decimals}" if decimals else ""
            parts = [
                f"SELECT *, '{party}' AS party FROM read_csv('{x}'{types})"
                for party in study.owners(name)
                for x in files[party]
            ]
            lowered = " REPLACE (lower(email) AS email)" * ("email" in table.columns)
            database.sql(f"CREATE TABLE {name} AS SELECT *{lowered} FROM ({' UNION ALL '.join(parts)})")
        least = f" HAVING COUNT(*) >= {study.privacy['min_group']}" if "min_group" in study.privacy else ""
        return database.sql(f"{study.query}{least} ORDER BY 1").fetchall()


def plain(rows):
    return [[cell if isinstance(cell, str | bool) else float(cell) for cell in row] for row in rows]


@pytest.fixture(scope="module")
def everyone(stack, members):
    cast = {**members, **stack.enrol(["first", "second", "seller", "clinic", "insurer", "bank"])}
    for name, client in cast.items():
        for other in cast.values():
            other.home.trust(name, client.home.fingerprint)
    return cast


@pytest.mark.parametrize("name", ["millionaires", "auction", "vote", "claims", "registry"])
def test_an_example_between_parties(everyone, name):
    study = load_study(EXAMPLES / name / "study.yaml")
    files = {party: [EXAMPLES / name / f"{party}.csv"] for party in study.parties}
    recipient = everyone[study.recipients[0]]
    study_id = recipient.propose(study)
    for party in study.parties:
        everyone[party].approve(study_id)
    for party, (file,) in files.items():
        everyone[party].contribute(study_id, file)
    if name == "registry":
        recipient.ask(study_id)
    result = recipient.result(study_id)
    assert plain(result.rows) == plain(in_the_clear(study, files))
    assert any("withheld" in note for note in result.notes) == (name == "claims")


def test_the_bank_example(everyone):
    study, tables = load_study(EXAMPLES / "bank/study.yaml"), everyone["bank"].tables
    files = [EXAMPLES / f"bank/{month}.csv" for month in ("january", "february")]
    tables.put("transactions", files[0], EXAMPLES / "bank/study.yaml")
    tables.append("transactions", files[1])
    assert plain(tables.query(study.query).rows) == plain(in_the_clear(study, {"bank": files}))


def test_the_campaign_example_with_a_party_that_holds_two_tables(monkeypatch, tmp_path):
    monkeypatch.chdir(EXAMPLES / "campaign")
    (mapping := tmp_path / "stores.yaml").write_text("columns: {name: {missing: [Station]}}")
    own = ["--data", "purchases=purchases.csv", "--data", "stores=stores.csv"]
    assert "stores.name" in cli("check", "study.yaml", *own, "--mapping", f"stores={mapping}")
    assert "no data for stores" in cli("check", "study.yaml", "--party", "retailer", *own[:2], status=2)
    files = ["publisher=impressions.csv", "retailer.purchases=purchases.csv", "retailer.stores=stores.csv"]
    printed = cli("run", "study.yaml", *(x for file in files for x in ("--data", file)), "--format", "csv")
    with duckdb.connect() as database:
        for table in ("impressions", "purchases", "stores"):
            database.sql(f"CREATE TABLE {table} AS FROM '{table}.csv'")
        expected = database.sql(load_study("study.yaml").query).fetchall()
    assert printed.splitlines()[1:] == [f"{name},{buyers},{basket:.2f}" for name, buyers, basket in expected]
