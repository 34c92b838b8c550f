"""The operations over gRPC, with the standard health and reflection services.

Every method is served as if its request were a stream, which looks the same on the wire. gRPC would otherwise read the
whole request, for as long as that takes, before a handler could look at its caller.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from cipherpool_auth.admission import Call
from cipherpool_auth.gateway import Gateway
from cipherpool_auth.limits import check_size
from cipherpool_core.api.messages import MAX_REQUEST
from cipherpool_core.api.operations import OPERATIONS, Operation
from cipherpool_core.api.over_grpc import KEEPALIVE, PROBLEM_TRAILER, SERVICE, decode, encode
from cipherpool_core.api.problems import Problem
from cipherpool_core.api.tracing import HEADER, traced
from cipherpool_core.errors import CipherpoolError, InputError
from cipherpool_service.monitor import HEALTH

_MAX_DETAIL = 1000  # Trailers over 8 KiB are dropped by default.
_OPTIONS = (
    *KEEPALIVE,
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),  # By default gRPC hangs up on pings this frequent.
    ("grpc.max_receive_message_length", MAX_REQUEST),
    ("grpc.max_concurrent_streams", 256),
    ("grpc.so_reuseport", 0),  # Otherwise a second gateway would silently share the port of the first.
    # Connections are renewed, because each stays with the certificates and the replica that it began with.
    ("grpc.max_connection_age_ms", 300_000),
    ("grpc.max_connection_age_grace_ms", 120_000),
)


def server(gateway: Gateway) -> Any:
    rpc = grpc.aio.server(options=_OPTIONS)
    methods = {operation.name: _method(gateway, operation) for operation in OPERATIONS}

    async def health(requests: object, context: Any) -> bytes:
        wire = await _public(gateway, context)
        return await asyncio.to_thread(gateway.monitor.check, wire, context, SERVICE)

    class Reflection(reflection.aio.ReflectionServicer):  # type: ignore[misc]
        async def ServerReflectionInfo(self, requests: object, context: Any) -> AsyncIterator[Any]:
            async def guarded() -> AsyncIterator[Any]:
                while (request := await _public(gateway, context)) is not grpc.aio.EOF:
                    yield request

            async for reply in super().ServerReflectionInfo(guarded(), context):
                yield reply

    served = {SERVICE: methods, HEALTH: {"Check": grpc.stream_unary_rpc_method_handler(health)}}
    rpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*service) for service in served.items()])
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(Reflection([*served, reflection.SERVICE_NAME]), rpc)
    return rpc


def _call(context: Any, metadata: Mapping[str, str]) -> Call:
    address, _, port = unquote(context.peer()).partition(":")[2].rpartition(":")
    certificate = context.auth_context().get("x509_pem_cert", [])[:1]
    authorization, forwarded = metadata.get("authorization", ""), metadata.get("x-forwarded-for", "")
    return Call(authorization, address.strip("[]"), int(port or 0), forwarded, *certificate)


async def _refuse(context: Any, error: CipherpoolError) -> None:
    problem = Problem.of(error).model_copy(update={"detail": error.message[:_MAX_DETAIL]})
    trailers = ((PROBLEM_TRAILER, problem.model_dump_json().encode()),)
    await context.abort(grpc.StatusCode[problem.grpc_status], problem.detail[:200], trailers)


async def _public(gateway: Gateway, context: Any) -> Any:
    """Returns the next request to the health or reflection service, neither of which needs a login."""
    try:
        return await gateway.public_bodies.read(_call(context, {}).address, context.read())
    except CipherpoolError as error:
        await _refuse(context, error)


async def _body(context: Any, limit: int) -> bytes:
    if (wire := await context.read()) is grpc.aio.EOF:
        raise InputError("The request was cut short.")
    check_size(len(wire), limit)
    return bytes(wire)


def _method(gateway: Gateway, operation: Operation[Any, Any]) -> Any:
    async def answer(requests: object, context: Any) -> bytes | None:
        metadata = dict(context.invocation_metadata())
        with traced(metadata.get(HEADER, "")):
            try:
                read, parse = partial(_body, context), partial(decode, operation.request)
                return encode(await gateway.handle(operation, _call(context, metadata), read, parse))
            except CipherpoolError as error:
                await _refuse(context, error)
        return None

    return grpc.stream_unary_rpc_method_handler(answer)
