"""What a fuzz target is. It needs no fuzzer, so the tests run each one too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cipherpool_core.errors import CipherpoolError


@dataclass(frozen=True)
class Target:
    read: Callable[[bytes], object]
    """Gives the input to the product, and asserts whatever must hold of one that is accepted."""

    seeds: Sequence[bytes]
    """Inputs that the product accepts."""

    words: str = ""
    """For text: more tokens to try than the seeds have, with spaces between them."""

    def accepts(self, data: bytes) -> bool:
        """Any error but the product's own is a finding."""
        try:
            self.read(data)
        except CipherpoolError:
            return False
        return True


def split(data: bytes, choices: int) -> tuple[int, bytes]:
    """The first byte picks one of some choices."""
    return (data[0] % choices if data else 0), data[1:]
