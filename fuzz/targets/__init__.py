"""The targets. Each is a function of its name, in a module that is imported only once coverage is being taken."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fuzz.target import Target

_MODULES = {
    "records": ("records",),
    "messages": ("envelopes", "signed", "audit", "steps"),
    "secrets": ("codes", "schnorr", "shamir", "paillier"),
    "studies": ("yaml", "settings", "sql", "policy"),
    "tables": ("csv", "mapping", "xlsx", "parquet"),
}
NAMES = {name: module for module, names in _MODULES.items() for name in names}


def load(name: str) -> "Target":
    target: Target = getattr(importlib.import_module(f"{__name__}.{NAMES[name]}"), name)()
    return target
