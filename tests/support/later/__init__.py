"""Makes this process, and the servers that it starts, the later release of sitecustomize.py."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from cipherpool_core import registry
from cipherpool_core.runtime import subject
from support.later.sitecustomize import LATER, LONG_NAME, become_later

__all__ = ["LATER", "LONG_NAME", "later_release", "restarted"]


def _forget():
    registry._open.cache_clear()
    subject._compiled.cache_clear()


@contextmanager
def restarted():
    """As in a new process, no study has been opened yet. What is patched within is undone."""
    _forget()
    try:
        with pytest.MonkeyPatch.context() as patch:
            yield patch
    finally:
        _forget()


@contextmanager
def later_release(servers=True, members=True):
    with restarted() as patch:
        if servers:
            patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
        if members:
            become_later(patch.setattr)
        yield
