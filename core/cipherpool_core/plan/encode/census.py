"""Counts the sets of a `Census` in some of a party's rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cipherpool_core.plan.model.analyses import Census
from cipherpool_core.plan.model.groups import count_of

Counts = NDArray[np.int64]


def by_bit(census: Census, codes: NDArray[Any]) -> Counts:
    """Counts a census of a number, given its code in each row that the census takes."""
    assert census.number is not None
    low, high = census.number.bounds.low, census.number.bounds.high
    above = (codes if high - low < 2**63 and abs(low) < 2**63 else codes.astype(object)) - low
    ones = np.array([np.count_nonzero(above >> at & 1) for at in range(census.shape[1])], np.int64)
    return np.stack([len(codes) - ones, ones], -1)[None]


def by_group(census: Census, common: Counts, sides: Sequence[Counts]) -> Counts:
    """Counts any other, given each row's group of the common keys, and its group on each side or a negative number."""
    shape = (count_of(census.common), *(1 + count_of(side.keys) for side in reversed(census.sides)))
    cells = np.ravel_multi_index([common, *(np.maximum(own, -1) + 1 for own in reversed(sides))], shape)
    joint = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
    if not census.second:
        return joint[:, 1:, None]
    lines = joint[:, 1:]
    if census.second.keys:
        lines = np.concatenate([lines, lines.sum(1, keepdims=True)], 1)
    both, first = lines[..., 1:], joint.sum(1, keepdims=True)[..., 1:]
    return np.concatenate([both, first - both, lines[..., :1], lines.sum(2, keepdims=True)], 2)


def is_settled(census: Census, sizes: Counts) -> bool:
    """Returns whether further rows could not change any test of the census."""
    return bool((sizes.min(axis=2).max() if census.number else sizes.min()) >= census.least)
