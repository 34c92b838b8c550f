"""The gateway's settings."""

from pydantic import Field, field_validator

from cipherpool_core.api.address import is_loopback
from cipherpool_service.settings import Settings


class GatewaySettings(Settings):
    bind: str = "127.0.0.1"
    http_port: int = Field(8470, ge=0, le=65535)
    grpc_port: int = Field(8471, ge=0, le=65535)
    hosts: str = "localhost,127.0.0.1,::1"
    """The names under which clients reach this gateway. A login proof made for another is refused."""

    @field_validator("bind")
    @classmethod
    def _on_loopback(cls, host: str) -> str:
        if not is_loopback(host):
            raise ValueError("the gateway speaks plain text, so it binds to loopback; put a TLS proxy in front")
        return host
