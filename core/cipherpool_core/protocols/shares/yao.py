"""Yao's protocol between the two servers, for any circuit: the key server garbles it, and the evaluator runs it.

The key server's offset serves one study, whose log takes one message of choices and one of tables. A step's randomness
is committed together with what it sends, so a server that restarts sends the same bytes again.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from cipherpool_core import _native
from cipherpool_core.crypto.garbling import Bits, Gates, Wired
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.pads import Secret
from cipherpool_core.errors import VerificationError
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.step import StepContext

Built = TypeVar("Built")
Build = Callable[[Gates, bool], Built]
"""A circuit on one server's inputs. It is given the gates, and whether this server garbles."""


class Chosen(Record):
    """What the evaluator keeps. Its shares are no longer needed, since they are in the labels that it has chosen."""

    secret: Bytes32
    count: int
    circuit: Bytes32


def _transfer(ctx: StepContext, secret: bytes) -> _native.Transfer:
    return _native.Transfer(secret, digest("shares-transfer", ctx.scope.id))


def _rehearse(build: Build[object], inputs: bytes) -> tuple[Bits, bytes]:
    """Returns the evaluator's input bits, and a digest of the circuit and of the contributions that it is for."""
    build(gates := Gates(), False)
    return np.concatenate(gates.choices), digest("shares-circuit", gates.shape.digest(), inputs)


@contextmanager
def _from(sender: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise VerificationError(f"The {sender} did not follow the release step: {error}.") from None


def offer(ctx: StepContext) -> tuple[m.TransferOffer, Secret]:
    secret = Secret(value=secrets.token_bytes(32))
    return m.TransferOffer(keys=_transfer(ctx, secret.value).offer()), secret


def choose(ctx: StepContext, build: Build[object], inputs: bytes) -> tuple[m.Choices, Chosen]:
    """`inputs` is a digest of the contributions, on which the two servers must agree."""
    (bits, shape), secret = _rehearse(build, inputs), secrets.token_bytes(32)
    with _from("key server"):
        packed = np.packbits(bits, bitorder="little").tobytes()
        columns = _transfer(ctx, secret).choose(ctx.one(m.TRANSFER_OFFER).keys, packed, len(bits))
    return m.Choices(circuit=shape, columns=columns), Chosen(secret=secret, count=len(bits), circuit=shape)


def garble(ctx: StepContext, secret: Secret, build: Build[Built], inputs: bytes) -> tuple[m.Tables, Gates, Built]:
    (bits, shape), choices, transfer = _rehearse(build, inputs), ctx.one(m.CHOICES), _transfer(ctx, secret.value)
    if choices.circuit != shape:
        raise VerificationError(
            "The two servers have built different circuits, or for different contributions.",
            "Have them run the same release, and propose the study again.",
        )
    with _from("evaluator"):
        labels = transfer.labels(choices.columns, len(bits))
    salt = digest("shares-salt", secret.value)[:16]
    outputs = build(gates := Wired(_native.Gates.garbler(salt, transfer.offset()), labels, transfer.offset()), True)
    return m.Tables(salt=salt, tables=gates.native.tables()), gates, outputs


def evaluate(ctx: StepContext, kept: Chosen, build: Build[Built], inputs: bytes) -> tuple[Gates, Built]:
    """Runs the garbled circuit. `build` may have zeros for inputs, in the shape that they had."""
    if _rehearse(build, inputs)[1] != kept.circuit:
        raise VerificationError(
            "The evaluator changed its release within the release step.", "Propose the study again."
        )
    with _from("key server"):
        labels, garbled = (
            _transfer(ctx, kept.secret).chosen(ctx.one(m.TRANSFER_OFFER).keys, kept.count),
            ctx.one(m.TABLES),
        )
        outputs = build(gates := Wired(_native.Gates.evaluator(garbled.salt, garbled.tables), labels), False)
        if gates.native.tables():
            raise ValueError("too many tables")
    return gates, outputs
