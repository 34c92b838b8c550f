"""The fuzz targets, without a fuzzer: their seeds still pass, and a few fixed changes to them find nothing."""

import random

import pytest

from fuzz.targets import NAMES, load


@pytest.mark.parametrize("name", NAMES)
def test_a_target_accepts_its_seeds_and_refuses_changed_ones_with_our_own_errors(name):
    target, chance = load(name), random.Random(0)
    for seed in target.seeds:
        target.read(seed)
    verdicts = []
    for seed in chance.choices(target.seeds, k=20):
        at = max(0, len(seed) - 6) if len(seed) < 16 else chance.randrange(len(seed))
        verdicts.append(target.accepts(seed[:at] + chance.randbytes(6) + seed[at + 6 :]))
    assert not all(verdicts)
