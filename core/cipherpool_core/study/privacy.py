"""The settings under `privacy`, each checked and in the form in which it is signed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, get_args

from cipherpool_core.study.document import Misplaced, Path
from cipherpool_core.text import listing

MAX_MIN_GROUP = 1000
Reveal = Literal["safe", "answer", "totals"]
EPSILONS = ("0.001", "100")
_RANGES = {"epsilon": EPSILONS, "delta": ("0.000000001", "0.01")}


def within(value: object, low: str, high: str, path: Path = ()) -> str:
    """Checks a number against its range, and returns it as text, which stays exact in the signed study."""
    with suppress(InvalidOperation):
        if Decimal(low) <= (number := Decimal(str(value))) <= Decimal(high) and number == round(number, 9):
            return f"{number.normalize():f}"
    raise Misplaced(path, f"must be a number from {low} to {high}, with at most 9 decimal places")


def _setting(key: str, value: object) -> object:
    if key in _RANGES:
        return within(value, *_RANGES[key], (key,))
    if key == "min_group":
        if re.fullmatch("[0-9]{1,4}", str(value)) and 1 <= int(str(value)) <= MAX_MIN_GROUP:
            return int(str(value))
        raise Misplaced((key,), f"must be a whole number from 1 to {MAX_MIN_GROUP:,}")
    if key == "reveal":
        if value in get_args(Reveal):
            return value
        raise Misplaced((key,), f"must be {listing(get_args(Reveal), 'or')}")
    if key == "trust":
        if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
            return list(dict.fromkeys(value))
        raise Misplaced((key,), "must be a list of parties, such as [bank, shop]")
    raise Misplaced((key,), "no protocol of this release can enforce this, so the study is refused")


def checked(settings: Mapping[str, object]) -> dict[str, Any]:
    found = {key: _setting(key, value) for key, value in settings.items()}
    if "delta" in found and "epsilon" not in found:
        raise Misplaced(("delta",), "applies only with epsilon")
    if found.keys() >= {"epsilon", "min_group"}:
        raise Misplaced(("min_group",), "cannot go with epsilon: it would decide by a group's exact count")
    return found
