"""Operations as gRPC calls. It is here, the one exception to a core without network, because members and
servers share it and may not import each other. Nothing else in core imports it.
"""

import grpc
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from cipherpool_core.api import gateway_pb2
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.operations import Operation, Reply, Request
from cipherpool_core.api.problems import Problem, malformed
from cipherpool_core.errors import InputError, LimitError, UnavailableError
from cipherpool_core.record import Record

SERVICE = gateway_pb2.DESCRIPTOR.services_by_name["Gateway"].full_name
PROBLEM_TRAILER = "cipherpool-problem-bin"
_OPTIONS = (
    # By default a channel waits up to two minutes before it looks again for a gateway that was down.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.max_receive_message_length", 64 << 20),
)


def encode(record: Record) -> bytes:
    return bytes(getattr(gateway_pb2, type(record).__name__)(**record.model_dump()).SerializeToString())


def decode(form: type[Reply], wire: bytes) -> Reply:
    try:
        return form.model_validate(getattr(gateway_pb2, form.__name__).FromString(wire), from_attributes=True)
    except DecodeError:
        raise InputError(f"This is not a {form.__name__} message.") from None
    except ValidationError as error:
        raise malformed(error) from None


class GrpcTransport:
    def __init__(self, url: GatewayUrl) -> None:
        if url.secure:
            self._channel = grpc.secure_channel(url.target, grpc.ssl_channel_credentials(), _OPTIONS)
        else:
            # Plain text is for loopback, and must not be routed through a proxy named in the environment.
            self._channel = grpc.insecure_channel(url.target, (*_OPTIONS, ("grpc.enable_http_proxy", 0)))

    def call(self, operation: Operation[Request, Reply], request: Request, token: str, timeout: float) -> Reply:
        method = self._channel.unary_unary(f"/{SERVICE}/{operation.name}")
        metadata = [("authorization", f"Bearer {token}")] if token else []
        try:
            return decode(operation.reply, method(encode(request), metadata=metadata, timeout=timeout))
        except grpc.RpcError as error:
            if problem := dict(error.trailing_metadata() or ()).get(PROBLEM_TRAILER):
                raise Problem.model_validate_json(problem).error() from None
            if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise LimitError(str(error.details())) from None
            raise UnavailableError(f"gRPC status {error.code().name}") from None

    def close(self) -> None:
        self._channel.close()
