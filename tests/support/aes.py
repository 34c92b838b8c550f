"""A stand-in for BFV on clear vectors, and parameters that are too small to be secure."""

import numpy as np

from cipherpool_core.crypto import bfv, deep_bfv

TOY = deep_bfv.DeepSuite(8192, 23, 58, 39, floods=False, prime=65537, digits=3, special_towers=8)


class Clear:
    def __init__(self, grid):
        self._grid = grid

    def rotate(self, vector, steps):
        assert set(steps) <= set(self._grid.steps)
        return [np.roll(vector.reshape(2, -1), -step, 1).ravel() for step in steps]

    def swap(self, vector):
        return vector.reshape(2, -1)[::-1].ravel()

    def add(self, left, right):
        return (left + right) % self._grid.prime

    add_plain = add

    def accumulate(self, total, term):
        return term if total is None else total + term

    def multiply_plain(self, vector, slots):
        return vector % self._grid.prime * slots

    def sum_of_products(self, pairs):
        return sum(left % self._grid.prime * (right % self._grid.prime) for left, right in pairs) % self._grid.prime

    def lower(self, vector, noise_bits):
        return vector % self._grid.prime


def use_toy(monkeypatch, choose=deep_bfv.DeepContext._choose):

    def insecure(context, wanted):
        choose(context, wanted)
        wanted.SetSecurityLevel(bfv.library().HEStd_NotSet)

    monkeypatch.setattr(deep_bfv, "DEEP", TOY)
    monkeypatch.setattr(deep_bfv.DeepContext, "_choose", insecure)
    with monkeypatch.context() as briefly:
        briefly.setattr(bfv, "check_security", lambda ring, bits: None)
        return deep_bfv.context(TOY)
