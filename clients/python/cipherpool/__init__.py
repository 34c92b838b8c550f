"""The Cipherpool SDK. `Client` takes part in real studies; `run` rehearses one on this machine."""

import ast
from importlib import import_module
from pathlib import Path

# The exports are listed in __init__.pyi, and loaded on first use, which keeps the command line quick to start.
_MODULES = {
    alias.name: str(line.module)
    for line in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(line, ast.ImportFrom)
    for alias in line.names
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'cipherpool' has no attribute {name!r}")
    return import_module("cipherpool.errors") if name == "errors" else getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
