"""Studies between parties, and tables for them, that the tests of several protocols share."""

from support import study

NUMBER = {"type": "integer", "min": -1000, "max": 1000}
SMALL = {"type": "integer", "min": 0, "max": 3}
RANGED, TEXT = {"type": "key", "min": 0, "max": 199}, {"type": "key"}
PRODUCT = "SELECT SUM(x * y) FROM l JOIN r USING (id)"


def joined(query=PRODUCT, key=RANGED, number=NUMBER, max_rows=200, **changes):
    tables = {
        table: {"from": [party], "max_rows": max_rows, "columns": {"id": key, name: number}}
        for table, party, name in (("l", "north", "x"), ("r", "south", "y"))
    }
    return study(parties=["north", "south"], tables=tables, query=query, **{"recipients": ["north"], **changes})


def rows(name, values):
    return [{"id": key, name: value} for key, value in values.items()]


def sides(left, right):
    return {"north": rows("x", left), "south": rows("y", right)}


def grouped(**groups):
    return [{"g": g, "x": x} for g, values in groups.items() for x in values]


# Each has two inputs with the same answer, in which the recipient's own rows are the same too.
TWINS = {
    "inner product": (
        joined(),
        sides(dict.fromkeys(range(100), 1), {0: 100}),
        sides(dict.fromkeys(range(100), 1), dict.fromkeys(range(200), 1)),
    ),
    "text keys": (
        joined("SELECT x * y FROM l JOIN r USING (id)", TEXT, max_rows=20),
        sides({"ann": 2, "bob": 3}, {"ann": 3}),
        sides({"ann": 2, "bob": 3}, {"bob": 2, "cy": 9, "di": -4}),
    ),
    "millionaires": (
        joined("SELECT x > y FROM l, r", number=SMALL, max_rows=1),
        sides({0: 3}, {0: 2}),
        sides({0: 3}, {0: 0}),
    ),
    "auction": (
        study(query="SELECT ARG_MAX(party, x) FROM t", tables={"t": {"columns": {"x": SMALL}}}, recipients=["analyst"]),
        {"north": grouped(a=[3]), "south": grouped(a=[3]), "west": []},
        {"north": grouped(a=[2, 0]), "south": grouped(a=[0]), "west": grouped(a=[1])},
    ),
    "group minimum": (
        study(
            query="SELECT g, SUM(x) FROM t GROUP BY g",
            privacy={"min_group": 3, "reveal": "totals"},
            recipients=["analyst"],
        ),
        {"north": grouped(a=[1, 2]), "south": grouped(a=[3]), "west": []},
        {"north": grouped(a=[0] * 9, b=[77]), "south": grouped(b=[5000]), "west": grouped(a=[6], b=[None] * 4)},
    ),
}
