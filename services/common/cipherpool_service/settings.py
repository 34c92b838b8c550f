"""A role's settings, from CIPHERPOOL_* variables or from the process that supervises it."""

import json
import os
import sys
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

from cipherpool_core.errors import InputError
from cipherpool_core.identity import WireName

Self = TypeVar("Self", bound="Settings")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    directory: Path
    """Holds `data/`, which may be backed up, and `keys/`, of which only the identity may."""

    operator: WireName
    """The organisation that runs this server. Studies are admitted or refused by it."""

    @property
    def database(self) -> Path:
        return self.directory / "data" / "cipherpool.db"

    @property
    def keys(self) -> Path:
        return self.directory / "keys"

    @classmethod
    def load(cls: type[Self], supervised: bool) -> Self:
        if supervised:
            values = json.loads(sys.stdin.readline() or "{}")
        else:
            variables = {name: os.environ.get(f"CIPHERPOOL_{name.upper()}") for name in cls.model_fields}
            values = {name: value for name, value in variables.items() if value}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = (f"CIPHERPOOL_{str(item['loc'][0]).upper()}: {item['msg']}" for item in error.errors())
            raise InputError("; ".join(faults)) from None


class NodeSettings(Settings):
    gateway: str
    invite: SecretStr | None = None
    """Needed at the first start only."""

    workers: int = Field(1, ge=1, le=256)
    lease_seconds: float = Field(15, gt=0)
    step_seconds: float = Field(3600, gt=0)
