"""One of everything that a release stores, and a spread of studies whose digests are pinned.

Run this file with a release's own Python to write that release's fixtures. All the data and keys in them are synthetic.

    /path/to/that/release/bin/python tests/support/released.py [--digests]
"""

import json
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from cipherpool import Budgets, TableHost
from cipherpool._internal.local.stack import Stack, every_server, holder_servers, host_servers
from cipherpool_core.registry import PROTOCOLS, admit
from cipherpool_core.study import Study

FIXTURES = Path(__file__).parents[1] / "upgrade" / "released"
HOLDERS = ["ethics", "legal"]
SERVERS = [*every_server(), *holder_servers(HOLDERS), *host_servers(["host"])]
SECRET = bytes(range(256))

ROWS = {
    "north": [{"g": "a", "x": 7, "y": 100}, {"g": "b", "x": 13, "y": None}, {"g": "a", "x": 20, "y": 300}],
    "south": [{"g": "a", "x": 9, "y": 500}, {"g": "b", "x": 40, "y": 600}],
}
COLUMNS = {
    "g": {"type": "category", "values": ["a", "b"]},
    "x": {"type": "integer", "min": 0, "max": 50},
    "y": {"type": "integer", "min": 0, "max": 1000},
}
QUERY = "SELECT g, SUM(x) AS sum_x, SUM(y) AS sum_y FROM t GROUP BY g"
ANSWER = (("a", 36, 900), ("b", 53, 600))
QUESTION, ITS_ANSWER = "SELECT SUM(y), SUM(x) FROM t", ((1500, 89),)
RELEASED = ["prefhe", "prio", "unlynx"]


def study(**changes):
    """Its deadline keeps a server from giving it up when the fixtures have grown old."""
    tables = {"t": {"max_rows": 10, "columns": COLUMNS}}
    data = {"name": "s", "parties": list(ROWS), "tables": tables, "query": QUERY, "deadline": "2999-01-01", **changes}
    if hasattr(Study, "reveal") and data.get("protocol") == "prio":
        data = {"max_rejected": "any", "min_batch_counts": "reports", **data}
    if hasattr(Study, "reveal") and "privacy" not in data and data.get("protocol") != "outsourced":
        data["privacy"] = {"reveal": "totals", "trust": data["parties"]}  # As under release 0.1.0, which lacks these.
    return data


def begin(members, contributors, **changes):
    study_id = members["north"].propose(study(**changes))
    for name in ROWS:
        members[name].approve(study_id)
    for name in contributors:
        members[name].contribute(study_id, ROWS[name], dataset=False)
    return study_id


def store_studies(members, folder):
    """Returns their ids. Only north reads the results, so south has nothing of them but what the servers keep."""
    north, ids = (
        members["north"],
        {"prefhe": begin(members, ROWS, protocol="prefhe"), "open": begin(members, ["north"])},
    )
    ids |= {protocol: begin(members, ROWS, protocol=protocol) for protocol in RELEASED[1:]}
    for name in RELEASED:
        assert north.result(ids[name], wait=120).rows == ANSWER
    ids["records"] = begin(members, ROWS, protocol="unlynx", records=True, queries=[QUESTION])
    assert north.result(ids["records"], question=north.ask(ids["records"], QUESTION), wait=120).rows == ITS_ANSWER
    folder.mkdir()
    north.export_audit(ids["prefhe"], folder / "audit.jsonl")
    north.verify(ids["unlynx"], folder / "transcript.zip")
    return ids


def store_everything(folder):
    with Stack(folder, SERVERS) as stack:
        stack.connect()
        members = stack.enrol([*ROWS, *stack.custodians])
        north, exports = members["north"], folder / "exports"
        (folder / "ids.json").write_text(json.dumps(store_studies(members, exports)))
        north.tables.put("t", ROWS["north"], {"max_rows": 10, "columns": {"x": COLUMNS["x"]}})
        north.secrets.split("vault", SECRET, HOLDERS, 2)
        for name in stack.custodians:
            share = members[name].secrets.export("vault")
            (exports / f"{name}.share").write_text(share.text)
            (exports / "vault.locked").write_bytes(share.locked)
        host = TableHost(stack.tables_of("host"))
        host.put("t", ROWS["south"], ["x"])
        host.allow("north", north.home.fingerprint, 5, **({"paillier": True} if hasattr(Study, "reveal") else {}))
        assert north.hosted.select("host/t", "x", [2], statistics="sum", scheme="paillier").rows == ((40,),)
        Budgets(members["south"].home).set("visits", 3)


def _spread():
    number = {"type": "integer", "min": -5, "max": 99}
    columns = COLUMNS | {
        "cost": {"type": "decimal", "min": 0, "max": 10**9, "places": 2},
        "day": {"type": "date", "min": "2020-01-01", "max": "2022-12-31"},
        "ok": {"type": "boolean"},
    }
    plain = {"deadline": None, "tables": {"t": {"max_rows": 1000, "columns": columns}}}

    def joined(key):
        left = {"from": ["north"], "max_rows": 50, "columns": {"id": key, **COLUMNS}}
        return {"tables": {"t": left, "u": {"from": ["south"], "max_rows": 50, "columns": {"id": key, "z": number}}}}

    pooled = [
        QUERY,
        "SELECT COUNT(*), AVG(cost), STDDEV(x), CORR(x, y) FROM t WHERE ok AND g IN ('a')",
        "SELECT DATE_TRUNC('month', day), x / 10, COUNT(y) FILTER (WHERE x > 3) FROM t GROUP BY 1, 2",
        "SELECT g, MIN(x), MAX(x), MEDIAN(y), COUNT(DISTINCT x), BOOL_OR(ok) FROM t GROUP BY g",
        "SELECT g, ROUND(SUM(cost) / COUNT(*), 1) AS r FROM t GROUP BY g HAVING COUNT(*) > 2 ORDER BY r DESC LIMIT 1",
        "SELECT CASE WHEN x < 5 THEN 'low' ELSE 'high' END, SUM(COALESCE(y, 0) * x) FROM t GROUP BY 1",
        "SELECT LEAST_SQUARES(cost, x, y) FROM t",
        "SELECT MAX(cost), ARG_MIN(party, cost) FROM t",
    ]
    found = {f"pooled {number}": plain | {"query": query} for number, query in enumerate(pooled, 1)}
    joins = {
        "sum": "SELECT g, SUM(x * z) FROM t JOIN u USING (id) GROUP BY g",
        "comparison": "SELECT COUNT(*) FROM t JOIN u USING (id) WHERE x < z",
        "listing": "SELECT x + z FROM t JOIN u USING (id)",
    }
    for kind, key in {"ranged": {"type": "key", "min": 1, "max": 40}, "text": {"type": "key"}}.items():
        found |= {f"{kind} join, {name}": joined(key) | {"query": query} for name, query in joins.items()}
    noisy = {"privacy": {"epsilon": 1}, "query": "SELECT g, AVG(x) FROM t GROUP BY g"}
    found |= {f"{protocol}, epsilon": noisy | {"protocol": protocol} for protocol in RELEASED}
    found |= {
        "default max_rows": {"tables": {"t": {"columns": COLUMNS}}},
        "min_group": {"privacy": {"min_group": 3}},
        "reencrypt": {"release": "reencrypt"},
        "custody": {"custody": {"holders": HOLDERS, "threshold": 2}},
        "prefhe-sgx": {"protocol": "prefhe-sgx", "enclave": {"simulated": True}},
        "prefhe-aes": {"protocol": "prefhe-aes", "rounds": 2},
        "prio": {"protocol": "prio"},
        "prio, open": plain | {"protocol": "prio", "proof": "snip", "open": {"window": "1 hour"}},
        "unlynx": plain | {"protocol": "unlynx", "query": "SELECT SUM(cost), MAX(x) FROM t"},
        "unlynx, pairing": {"protocol": "unlynx", "range_proof": "pairing"},
        "unlynx, records": {"protocol": "unlynx", "records": True, "query": QUESTION + " WHERE g = 'a' OR x = 9"},
        "stored table": plain | {"protocol": "outsourced", "parties": ["north"]},
    }
    found = {name: {"protocol": "prefhe", **changes} for name, changes in found.items()}
    if "shares" in PROTOCOLS:  # Release 0.1.0 lacks it.
        alike = {name: x for name, x in found.items() if x["protocol"] == "prefhe" and "release" not in x}
        found |= {f"shares: {name}": changes | {"protocol": "shares"} for name, changes in alike.items()}
        safe = {"protocol": "shares", "privacy": {"trust": list(ROWS)}}
        found |= {f"safe: {name}": changes | safe for name, changes in alike.items() if "listing" not in name}
        found["safe: min_group"] |= {"privacy": {"min_group": 3}}
    return {name: study(**changes) for name, changes in found.items()}


SPREAD = _spread()


def digests(data):
    """Release 0.1.0 has no digest of the terms. The size of a contribution shows much of what it would cover."""
    study = Study.from_data(data)
    if hasattr(Study, "reveal") and study.protocol != "shares" and "min_group" in study.privacy:
        study = study.changed({"privacy.reveal": "totals"}).with_first_minimum()  # As release 0.1.0 signed it.
    terms = admit(study)
    sizes = [kind.max_bytes(terms) for kind in terms.protocol.kinds if kind.contribution]
    found = {"plan": terms.plan.digest.hex(), "contribution": max(sizes)}
    return found | ({"terms": terms.digest.hex()} if hasattr(terms, "digest") else {})


def main():
    release = version("cipherpool")
    pins = {name: digests(data) for name, data in SPREAD.items()}
    (FIXTURES / f"{release}.json").write_text(json.dumps(pins, indent=1) + "\n")
    if sys.argv[1:] == ["--digests"]:
        return
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(FIXTURES / f"{release}.tar.xz", "w:xz") as archive:
        store_everything(folder := Path(scratch))
        for path in folder.rglob("*.db"):
            with closing(sqlite3.connect(path)) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for path in sorted(path for path in folder.rglob("*") if path.is_file() and path.name != "log.jsonl"):
            archive.add(path, path.relative_to(folder))


if __name__ == "__main__":
    main()
