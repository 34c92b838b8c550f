"""A role's settings, from CIPHERPOOL_* variables or from the process that supervises it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

from cipherpool_core.api.address import is_loopback
from cipherpool_core.errors import InputError
from cipherpool_core.study.fields import NAME_PATTERN

Self = TypeVar("Self", bound="Settings")
Port = Annotated[int, Field(ge=0, le=65535)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    directory: Path
    secret_file: Path
    """The file whose first line encrypts the server's keys. Later lines are older secrets, which still decrypt."""

    peers: Path | None = None
    database: SecretStr | None = None
    redis: SecretStr | None = None
    plain_backends: bool = False
    """Whether to allow PostgreSQL and Redis on other machines without TLS."""

    bind: str = "127.0.0.1"
    tls: bool = False
    """Whether to use TLS on loopback too."""

    hosts: str = ""
    """The server's host names, separated by commas. They override those given to `cipherpool server init`."""

    installed_with: str = Field("", pattern=f"^({NAME_PATTERN}(,{NAME_PATTERN})*)?$")
    """The names of the servers of this one's install, separated by commas. One administrator can read them all."""

    tls_certificate: Path | None = None
    tls_key: Path | None = None
    certificate_seconds: float = Field(86400, ge=2, le=365 * 86400)
    monitor_port: Port = 9470
    drain_seconds: float = Field(25, ge=0)

    @property
    def secure(self) -> bool:
        return self.tls or not is_loopback(self.bind)

    @property
    def install(self) -> list[str]:
        return self.installed_with.split(",") if self.installed_with else []

    @property
    def peer_folder(self) -> Path:
        return self.peers or self.directory / "peers"

    @property
    def database_url(self) -> str:
        return self.database.get_secret_value() if self.database else f"sqlite:///{self.directory}/data/cipherpool.db"

    @classmethod
    def variables(cls) -> list[str]:
        """Returns the settings that an operator can give. Only a supervisor can give one that is marked `exclude`."""
        return [name for name, field in cls.model_fields.items() if not field.exclude]

    @classmethod
    def load(cls: type[Self], values: Mapping[str, object] | None = None) -> Self:
        if values is None:
            values = {name: value for name in cls.variables() if (value := _variable(f"CIPHERPOOL_{name.upper()}"))}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = (f"CIPHERPOOL_{str(item['loc'][0]).upper()}: {item['msg']}" for item in error.errors())
            raise InputError("; ".join(faults)) from None


def _variable(name: str) -> str | None:
    """Returns an environment variable, or the contents of the file that NAME_FILE names if that is set."""
    if path := os.environ.get(f"{name}_FILE"):
        return read_file(Path(path)).decode(errors="replace").strip()
    return os.environ.get(name)


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


class NodeSettings(Settings):
    gateway: str
    invite: SecretStr | None = None
    """The invite with which the server enrols at its first start, if the gateway is in plain text on loopback."""

    key_database: SecretStr | None = None
    dumps_only: bool = False
    """Whether both databases may share a server. The operator promises that no backup or snapshot takes all of it."""

    serve: Literal["peers", "anyone"] = "peers"
    simulate_enclave: bool = False
    """Whether to take part in studies whose enclave is simulated, which are only rehearsals."""

    grpc_port: Port = 9471
    workers: int = Field(1, ge=0, le=256)
    child_workers: bool = Field(True, exclude=True)
    """Whether each light worker is a process. A rehearsal does without, unless its protocol loads OpenFHE."""

    heavy_workers: int = Field(1, ge=0, le=64)
    takes_heavy: bool = True
    """Whether to take studies that have heavy steps for this server. Turn it off if no replica has heavy workers."""

    lease_seconds: float = Field(15, gt=0)
    step_seconds: float = Field(3600, gt=0)

    @property
    def key_database_url(self) -> str:
        if self.key_database:
            return self.key_database.get_secret_value()
        if not self.database_url.startswith("sqlite:"):
            raise InputError(
                "CIPHERPOOL_KEY_DATABASE is not set.",
                "Study keys need a second database, which all replicas share and no backup holds.",
            )
        return f"sqlite:///{self.directory}/keys/studies.db"
