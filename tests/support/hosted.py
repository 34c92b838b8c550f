"""Hosted tables in memory, and their statistics worked out in the clear."""

import statistics
from fractions import Fraction

import numpy as np

from cipherpool_core.subjects.hosted.facts import NULL


class TableReader:
    def __init__(self, tables):
        self._tables = tables

    def values(self, table, version, column, rows):
        return np.array([NULL if x is None else x for x in self._tables[int(table)][3][rows.start : rows.stop]])


def agreement(tables, clients=1, **changes):
    """A table is its host, places, bits and codes."""
    hosted = [
        {"host": host, "table": str(at), "version": "0" * 16, "rows": len(codes), "places": places, "bits": bits}
        for at, (host, places, bits, codes) in enumerate(tables)
    ]
    parties = [f"c{at}" for at in range(clients)]
    query = {"hosted": hosted, "column": "x", "statistics": ["sum"], "key_bits": 2048}
    return {"name": "q", "protocol": "select", "parties": parties, **query, **changes}


def plainly(tables, weights):
    values = [None if x is None else Fraction(x, 10**places) for _, places, _, codes in tables for x in codes]
    pairs = [(weight, values[row]) for row, weight in weights.items() if values[row] is not None]
    xs, weighed, weight = [x for _, x in pairs], sum(w * x for w, x in pairs), sum(w for w, _ in pairs)
    return {
        "count": len(xs),
        "sum": sum(xs) if xs else None,
        "weighted_sum": weighed if xs else None,
        "mean": statistics.mean(xs) if xs else None,
        "weighted_mean": weighed / weight if weight else None,
        "variance": statistics.variance(xs) if len(xs) > 1 else None,
    }
