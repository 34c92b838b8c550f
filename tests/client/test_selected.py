"""The files of a selected sum: the owner's tables, the client's picks, and its precomputed stock."""

import json
import shutil
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from cipherpool import Home, TableHost
from cipherpool._internal.hosted import picks, pool
from cipherpool._internal.hosted.pool import Pool
from cipherpool.errors import DataError, InputError
from cipherpool_core.subjects.hosted.facts import NULL
from cipherpool_core.subjects.hosted.folder import Folder


def read(tmp_path, content, by_id=False, weighted=False):
    (path := tmp_path / "rows.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return picks.read_picks(path, by_id, weighted)


@pytest.mark.parametrize(
    "content",
    ["3\n10", "\ufeffrow\r\n3\r\n\r\n10\r\n", '"3"\r"10"\r', " 3.0 \n10,\n,\n", "3\r\n10\r\n".encode("utf-16")],
)
def test_rows_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == [3, 10]


@pytest.mark.parametrize("content", ["3,-2\n10,5", "row;weight\n3;\u22122\n10;5.0", "3\t-2\n10\t+5", "3  -2\n10 5"])
def test_weights_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content, weighted=True) == {3: -2, 10: 5}


@pytest.mark.parametrize(
    ("content", "weighted", "words"),
    [
        ("1\n1,234", False, "line 2: '1,234' looks like a number with a thousands"),
        ("1,001", True, "thousands"),
        ("l2\n13", False, "line 1"),
        ("7,NA\n2,3", True, "line 1"),
        ("row\n", False, "picks no rows"),
        ("1.000", False, "not a row number"),
        ("1\nrow", False, "line 2"),
        ("4\n\n4", False, "line 3: 4 is picked twice"),
        ("4", True, "a row and its weight"),
        ("4;1,5", True, "not a whole number"),
    ],
)
def test_a_doubtful_line_is_refused(tmp_path, content, weighted, words):
    with pytest.raises(DataError, match=words):
        read(tmp_path, content, weighted=weighted)


def test_picks_become_places():
    tables = [("account", ["a", "b"]), ("account", ["c", "a"])]
    chosen = picks.by_id({" a": -4, "c": 2}, [2, 2], tables.__getitem__)
    assert (chosen.rows.tolist(), chosen.weights.tolist()) == ([0, 2, 3], [-4, 2, -4])
    assert picks.by_id(picks.parse_picks("Account\nb", "", True, False), [2, 2], tables.__getitem__).rows == [1]
    with pytest.raises(InputError, match="header, or an id"):
        picks.by_id(picks.parse_picks("ID\nFR", "", True, False), [2], lambda at: ("country", ["FR", "ID"]))
    with pytest.raises(InputError, match="as a list"):
        picks.by_id(pd.DataFrame({"account": ["a"]}), [2, 2], tables.__getitem__)
    with pytest.raises(InputError, match="No table has the id 'z'"):
        picks.by_id(["a", "z"], [2, 2], tables.__getitem__)
    for bad, words in (
        ([0], "no row 0"),
        ([5], "no row 5"),
        ([1, 1], "twice"),
        ([True], "whole"),
        ({1: 2**31}, "weight"),
    ):
        with pytest.raises(InputError, match=words):
            picks.by_number(bad, 4)


def test_a_table_is_stored_exactly_or_not_at_all(tmp_path):
    host, folder = TableHost(tmp_path / "tables"), Folder(tmp_path / "tables")
    (source := tmp_path / "a.csv").write_text('id;Party;x\nk1;7;"-1.234,5"\nk2;70000;NA\nk3;1;0,25\n')
    host.put("a", source, ["x", "Party"], id_column="id")
    (facts,) = host.tables()
    assert [(x.places, x.bits) for x in facts.columns.values()] == [(2, 32), (0, 32)]
    assert folder.values("a", facts.version, "x", range(3)).tolist() == [-123450, NULL, 25]
    assert folder.ids(facts) == ["k1", "k2", "k3"]
    for rows, words in (
        ([{"id": "a", "x": 1}, {"id": "a", "x": 2}], "same id"),
        ([{"id": "a", "x": "1.234"}, {"id": "b", "x": "750"}], "two ways"),
        ([{"id": None, "x": 1}], "no id"),
        ([{"id": "a", "x": "soon"}], "soon"),
        ([{"id": "a", "x": Decimal(1) / 3}], "decimal places"),
    ):
        with pytest.raises(DataError, match=words):
            host.put("a", rows, ["x"], id_column="id", replace=True)
    with pytest.raises(InputError, match="already"):
        host.put("A", source, ["x"])
    assert (host.tables(), len(list(folder.path.iterdir()))) == ([facts], 1)
    folder.table_file("a").write_bytes(folder.table_file("a").read_bytes()[8:])
    with pytest.raises(InputError, match="damaged"):
        host.tables()


def test_a_table_has_safe_rules_and_bounds_that_hold_its_values(tmp_path):
    host, rows = TableHost(tmp_path), [{"x": Decimal("-0.75"), "y": 120}, {"x": Decimal("31.20"), "y": 1000}]
    host.put("a", rows, ["x", "y"])
    (facts,) = host.tables()
    assert [(x.places, x.low, x.high) for x in facts.columns.values()] == [(2, -100, 10000), (0, 0, 1000)]
    assert facts.rules.model_dump() == {"min_values": 5, "epsilon": "1", "budget": "10"}
    host.put("a", rows, ["x"], replace=True, bounds={"x": (-1, "31.255")}, min_values=20, epsilon=0.5)
    assert (host.tables()[0].columns["x"].low, host.tables()[0].columns["x"].high) == (-100, 3126)
    host.put("a", rows, ["x"], replace=True, budget=3)
    assert host.tables()[0].columns["x"].high == 3126
    assert host.tables()[0].rules.model_dump() == {"min_values": 20, "epsilon": "0.5", "budget": "3"}
    for words, options in {
        "31": {"bounds": {"x": (-1, 30)}},
        "lower first": {"bounds": {"x": (5, "")}},
        "not one of": {"bounds": {"z": (0, 1)}},
        "epsilon": {"epsilon": 0},
        "min_values": {"min_values": 0},
        "more than the budget": {"epsilon": 4},
    }.items():
        with pytest.raises(InputError, match=words):
            host.put("a", rows, ["x"], replace=True, **options)


def test_a_grant_names_its_tables_and_never_grows_by_itself(tmp_path):
    host, key = TableHost(tmp_path / "tables"), Home(tmp_path / "home").create_identity()
    host.put("a", [{"x": 1}], ["x"])
    assert (host.allow("ann", key, 3).tables, host.clients()[0].greatest) == (["a"], None)
    first = {"version": 1, "name": "old", "fingerprint": key, "queries": 5, "bfv": False}
    (tmp_path / "tables" / "old.client.json").write_text(json.dumps(first))
    host.put("B", [{"x": 1}], ["x"])
    assert [(x.tables, x.allows("exact")) for x in host.clients()] == [(["a"], False)] * 2
    assert host.allow("ann", key, 9, weights=True).tables == ["a"]
    assert [host.clients()[0].allows(right) for right in ("exact", "paillier", "weights", "bfv")] == [1, 1, 1, 0]
    for words, tables in {"has 2 tables": None, "no table c": ["b", "c"]}.items():
        with pytest.raises(InputError, match=words):
            host.allow("bob", key, 1, tables=tables)
    host.drop("a")
    with pytest.raises(InputError, match="named tables"):
        host.allow("ann", key, 9)
    host.put("a", [{"x": 2}], ["x"])
    assert [x.tables for x in host.clients()] == [[], []]


CRASH = """
import os, sys
from cipherpool import Home
from cipherpool._internal.hosted.pool import Pool
os.write(1, Pool(Home(sys.argv[1]), Home(sys.argv[1]).unlock(), 2048).take(3))
os.kill(os.getpid(), 9)
"""


def test_a_precomputed_ciphertext_serves_once_after_a_crash_or_a_restore(tmp_path, monkeypatch):
    def stock():
        return Pool(home, home.unlock(), 2048)

    def noises(packed):
        return {packed[at : at + 512] for at in range(0, len(packed), 512)}

    (home := Home(tmp_path / "home")).create_identity()
    monkeypatch.setattr(pool, "BLOCK", 4)
    filling, made = stock(), []
    draw = filling.key.noises
    monkeypatch.setattr(filling.key, "noises", lambda *counts: made.append(draw(*counts)) or made[-1])
    filling.fill(12)
    stored = noises(b"".join(made))
    assert not any(x in path.read_bytes() for x in stored for path in home.path.rglob("*.block"))
    shutil.copytree(home.path, tmp_path / "backup")

    crashed = subprocess.run([sys.executable, "-c", CRASH, home.path], capture_output=True)
    first = noises(crashed.stdout)
    assert (crashed.returncode, len(first & stored), len(stock())) == (-9, 3, 8)
    second = noises(packed := stock().take(10))
    assert (len(second), len(second & stored), second & first, len(stock())) == (10, 8, set(), 0)
    sealed = filling.key.public.encrypt_many(np.arange(10), packed)
    assert filling.key.decrypt(int.from_bytes(sealed[512:1024], "little")) == 1

    shutil.copytree(tmp_path / "backup", home.path, dirs_exist_ok=True)
    assert not noises(stock().take(12)) & stored
