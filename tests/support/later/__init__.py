"""Makes this process, and the servers that it starts, the later release of sitecustomize.py."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from cipherpool_core.runtime import scope
from support.later.sitecustomize import LATER, LONG_NAME, become_later

__all__ = ["LATER", "LONG_NAME", "later_release", "restarted"]


@contextmanager
def restarted():
    """As in a new process, no study has been opened yet. What is patched within is undone."""
    scope._open.cache_clear()
    try:
        with pytest.MonkeyPatch.context() as patch:
            yield patch
    finally:
        scope._open.cache_clear()


@contextmanager
def later_release(servers=True, members=True):
    with restarted() as patch:
        if servers:
            patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
        if members:
            become_later(patch.setattr)
        yield
