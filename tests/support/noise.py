"""Noise, measured or worked out with nothing of the product's."""

import numpy as np


def laplace_sum(scale, draws, reach=400):
    single = np.exp(-np.abs(np.arange(-reach, reach + 1)) / scale)
    total = single = single / single.sum()
    for _ in range(draws - 1):
        total = np.convolve(total, single, "same")
    return total


def doubled(context, ciphertext, slots, times=1):
    for _ in range(times):
        ciphertext, slots = context.add(ciphertext, ciphertext), 2 * slots % context.prime
    return ciphertext, slots


def spare_bits(context, key, ciphertext, slots, step=4):
    """How often the noise can be doubled before the ciphertext decrypts wrongly."""
    for bits in range(0, 400, step):
        ciphertext, slots = doubled(context, ciphertext, slots, step)
        if (context.decrypt(key, ciphertext) != slots).any():
            return bits
    raise AssertionError("the noise never showed")
