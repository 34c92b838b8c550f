"""The gateway's settings."""

from pydantic import Field

from cipherpool_service.settings import Port, Settings


class GatewaySettings(Settings):
    rest: bool = Field(True, exclude=True)
    """Whether to serve REST. A rehearsal speaks only gRPC."""

    http_port: Port = 8470
    grpc_port: Port = 8471
    peer_port: Port = 8472
    """The port that the other servers call with their client certificates. It is open only under TLS."""

    behind_proxy: bool = False
    """Whether to take a caller's address from the last entry of X-Forwarded-For."""

    rate: int = Field(200, ge=1)
    """The most requests per second from one member, or from one address that has not logged in."""

    bulk_rate: int = Field(5000, ge=1)
    """The most requests per second from one server, or with one submission token."""

    connections: int = Field(2048, ge=16)
    """The most connections open at one replica, over all its ports but the monitor's."""

    waiting_calls: int = Field(512, ge=1)
    """The most calls that may wait for messages at one replica, which polls for each of them every two seconds."""

    storage_bytes: int = Field(20 * 10**9, ge=1)
    open_studies: int = Field(1000, ge=1)
