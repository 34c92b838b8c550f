"""The base of everything that is sent or stored."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import msgpack
from pydantic import BaseModel, ConfigDict, Field

from cipherpool_core.errors import VerificationError

FORMAT = 1

Self = TypeVar("Self", bound="Record")
Count = Annotated[int, Field(ge=0, lt=2**31)]
Bytes32 = Annotated[bytes, Field(min_length=32, max_length=32)]


class Record(BaseModel):
    """A typed, immutable record. Neither its `repr` nor a validation error shows what it holds."""

    model_config = ConfigDict(
        frozen=True,
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        defer_build=True,
    )

    def pack(self) -> bytes:
        """Returns a MessagePack array of the format's version and a map of the fields."""
        return bytes(msgpack.packb((FORMAT, self.model_dump())))

    @classmethod
    def unpack(cls: type[Self], packed: bytes) -> Self:
        try:
            version, fields = msgpack.unpackb(packed)
            if version == FORMAT:
                return cls.model_validate(fields)
        except (ValueError, TypeError):
            raise VerificationError(f"A {cls.__name__} record is malformed.") from None
        raise VerificationError(f"A {cls.__name__} record is in an unknown format.", "Upgrade Cipherpool.")

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        yield from ()
