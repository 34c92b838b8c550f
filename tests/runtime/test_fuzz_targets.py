"""The fuzz targets, without a fuzzer: their seeds still pass, and a few fixed changes to them find nothing."""

import random

import pytest

from fuzz.targets import NAMES, load

MOST_ACCEPTED = {
    # An edit may change nothing, or only a part that the reader ignores. The target itself asserts the same result.
    "audit": 3,
    "envelopes": 5,
    "shamir": 3,
    "signed": 4,
    "codes": 7,
    # An edit may give another valid value: a number, a setting, a cell, or a message that its sender could send.
    "records": 8,
    "settings": 7,
    "xlsx": 4,
    "steps": 10,
    "paillier": 13,
}
"""How many of the 20 changed inputs each target may accept. The others must refuse them all."""


@pytest.mark.parametrize("name", NAMES)
def test_a_target_accepts_its_seeds_and_refuses_changed_ones_with_our_own_errors(name):
    target, chance = load(name), random.Random(0)
    for seed in target.seeds:
        target.read(seed)
    verdicts = []
    for seed in chance.choices(target.seeds, k=20):
        at = max(0, len(seed) - 6) if len(seed) < 16 else chance.randrange(len(seed))
        verdicts.append(target.accepts(seed[:at] + chance.randbytes(6) + seed[at + 6 :]))
    assert sum(verdicts) <= MOST_ACCEPTED.get(name, 0)
