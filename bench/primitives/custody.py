"""Splitting and recovering a 1 kB secret, beside Gupta and Kochanke's plain Shamir on Python's integers."""

import secrets
from functools import partial

from bench.measure import medians
from cipherpool_core.crypto import shamir
from harness.report import figure, report

PRIME = 2**127 - 1
CONTENT = secrets.token_bytes(1000)


def plain_split(secret: int, threshold: int, count: int) -> list[tuple[int, int]]:
    f = [secret, *(secrets.randbelow(PRIME) for _ in range(threshold - 1))]
    return [(x, sum(a * pow(x, at, PRIME) for at, a in enumerate(f)) % PRIME) for x in range(1, count + 1)]


def plain_recover(shares: list[tuple[int, int]]) -> None:
    total = 0
    for x, y in shares:
        above = below = 1
        for other in (other for other, _ in shares if other != x):
            above, below = above * other % PRIME, below * (other - x) % PRIME
        total += y * above * pow(below, -1, PRIME)
    assert total % PRIME == 7


def row(threshold: int, count: int) -> list[object]:
    locked, shares = shamir.split(CONTENT, threshold, count)
    chosen = shares[-threshold:]

    def recover() -> None:
        assert locked.open(chosen) == CONTENT

    def check() -> None:
        assert all(map(locked.commitments.fits, chosen))

    split, plain, opened, plainly, checked = medians(
        partial(shamir.split, CONTENT, threshold, count),
        partial(plain_split, 7, threshold, count),
        recover,
        partial(plain_recover, plain_split(7, threshold, count)[-threshold:]),
        check,
        repeat=3,
    )
    times = [f"{figure(x * 1e3)} ms" for x in (split, opened, checked)]
    return [threshold, count, times[0], figure(split / plain), times[1], figure(opened / plainly), times[2]]


def main() -> None:
    header = ("k", "n", "Split", "÷ plain", "Recover", "÷ plain", "Check k shares")
    sizes = [*((3, n) for n in (5, 10, 30)), *((k, 100) for k in (3, 10, 30, 100))]
    report("custody", header, [row(*size) for size in sizes])
