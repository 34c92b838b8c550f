"""The operations over gRPC, with the standard health and reflection services."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote

import grpc
from grpc_reflection.v1alpha import reflection

from cipherpool_auth.gateway import Call, Gateway
from cipherpool_core.api.messages import MAX_REQUEST
from cipherpool_core.api.operations import OPERATIONS, Operation
from cipherpool_core.api.over_grpc import PROBLEM_TRAILER, SERVICE, decode, encode
from cipherpool_core.api.problems import Problem
from cipherpool_core.api.tracing import HEADER, traced
from cipherpool_core.errors import CipherpoolError
from cipherpool_service.monitor import HEALTH

_MAX_DETAIL = 1000  # Trailers over 8 KiB are dropped by default.
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST),
    ("grpc.so_reuseport", 0),  # Or a second gateway would silently share the port of the first.
    # A connection keeps the certificates that it began with, and the replica too.
    ("grpc.max_connection_age_ms", 300_000),
    ("grpc.max_connection_age_grace_ms", 120_000),
)


def server(gateway: Gateway) -> Any:
    rpc = grpc.aio.server(ThreadPoolExecutor(2), options=_OPTIONS)
    methods = {operation.name: _method(gateway, operation) for operation in OPERATIONS}
    handlers = [grpc.method_handlers_generic_handler(SERVICE, methods), gateway.monitor.grpc_handler(SERVICE)]
    rpc.add_generic_rpc_handlers(handlers)
    reflection.enable_server_reflection([SERVICE, HEALTH, reflection.SERVICE_NAME], rpc)
    return rpc


def _method(gateway: Gateway, operation: Operation[Any, Any]) -> Any:
    async def answer(wire: bytes, context: Any) -> bytes | None:
        metadata = dict(context.invocation_metadata())
        address = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        call = Call(
            metadata.get("authorization", ""),
            address,
            metadata.get("x-forwarded-for", ""),
            *context.auth_context().get("x509_pem_cert", [])[:1],
        )
        with traced(metadata.get(HEADER, "")):
            try:
                return encode(await gateway.handle(operation, call, lambda: decode(operation.request, wire)))
            except CipherpoolError as error:
                problem = Problem.of(error).model_copy(update={"detail": error.message[:_MAX_DETAIL]})
        trailers = ((PROBLEM_TRAILER, problem.model_dump_json().encode()),)
        await context.abort(grpc.StatusCode[problem.grpc_status], problem.detail[:200], trailers)
        return None

    return grpc.unary_unary_rpc_method_handler(answer)
