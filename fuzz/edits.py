"""The fuzzer's input, read as edits to an honest value, which the target then packs and signs as its sender could.

Random bytes would not get past a checksum or a signature. And as keys differ in every process, only an edit can be
replayed.
"""

import copy
import struct
from collections.abc import Iterator
from typing import Any

_EDIT = struct.Struct("<HBHB")
_VALUES: tuple[object, ...] = (
    *(None, True, False, [], {}, [[]], {"": {}}, b"", bytes(32), b"\xff" * 32, bytes(64)),
    *(0, 1, -1, 2, 3, 18, 64, 255, 1000, 2**16, 2**31 - 1, 2**31, 10**12, 2**63 - 1, -(2**63), 2**64 - 1),
    *(0.5, 1e308, float("inf"), float("nan"), "NaN", "sNaN", "1e999999", "1e-999999", "9" * 5000, "0001-01-01"),
    *("9999-12-31", "", " ", "\0", "\u00b2", "\u0130", "a.b", "party", "north", "gateway", "aggregator-1"),
)


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Every container within a value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _spliced(old: bytes, action: int, at: int, byte: int) -> bytes:
    at %= len(old) + 1
    start = at // 32 * 32  # Of a point or a scalar.
    flipped = bytes(x ^ byte for x in old[at : at + 1])
    return (
        old[:at] + flipped + old[at + 1 :],
        old[:at],
        old[:at] + bytes([byte]) + old[at:],
        old[:start] + bytes([byte]) * 32 + old[start + 32 :],
        old[:start] + old[start + 32 :],
        old + old[start:],
    )[action % 6]


def edited(honest: Any, edits: bytes) -> Any:
    """A changed copy of bytes, or of nested lists and dicts."""
    root = [copy.deepcopy(honest)]
    for place, action, number, byte in _EDIT.iter_unpack(edits[: min(len(edits) // _EDIT.size, 8) * _EDIT.size]):
        places = list(_places(root))
        (parent, key), (source, other) = places[place % len(places)], places[number % len(places)]
        action, detail = action % 8, action // 8
        if isinstance(parent[key], bytes) and (action > 4 or parent is root):
            parent[key] = _spliced(parent[key], detail, number, byte)
        elif parent is root:
            continue
        elif action == 0:
            del parent[key]
        elif action == 1:
            parent[key] = copy.deepcopy(source[other])
        elif action == 2 and isinstance(parent, list):
            parent.append(copy.deepcopy(parent[key]))
        elif action == 2 and isinstance(name := _VALUES[byte % len(_VALUES)], str):
            parent[name] = parent.pop(key)
        elif action == 3 and isinstance(parent, dict) and isinstance(source, dict):
            parent[other] = copy.deepcopy(source[other])
        else:
            parent[key] = copy.deepcopy(_VALUES[byte % len(_VALUES)])
    return root[0]


NONE = bytes([0, 0, 5, 0, 0, 0])
"""An edit that changes nothing, for a seed to have one that the fuzzer can vary."""
