"""The operations over gRPC, with the standard health and reflection services."""

from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from cipherpool_auth.gateway import Gateway
from cipherpool_core.api.messages import MAX_REQUEST
from cipherpool_core.api.operations import OPERATIONS, Operation
from cipherpool_core.api.over_grpc import PROBLEM_TRAILER, SERVICE, decode, encode
from cipherpool_core.api.problems import Problem
from cipherpool_core.errors import CipherpoolError

_MAX_DETAIL = 1000  # Trailers over 8 KiB are dropped by default.


async def server(gateway: Gateway) -> Any:
    # With SO_REUSEPORT, a second gateway would silently share the port of the first.
    rpc = grpc.aio.server(options=[("grpc.max_receive_message_length", MAX_REQUEST), ("grpc.so_reuseport", 0)])
    methods = {operation.name: _method(gateway, operation) for operation in OPERATIONS}
    rpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, methods)])
    status = health.aio.HealthServicer()
    await status.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, rpc)
    reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], rpc)
    return rpc


def _method(gateway: Gateway, operation: Operation[Any, Any]) -> Any:
    async def call(wire: bytes, context: Any) -> bytes | None:
        authorization = dict(context.invocation_metadata()).get("authorization", "")
        try:
            return encode(await gateway.handle(operation, authorization, lambda: decode(operation.request, wire)))
        except CipherpoolError as error:
            problem = Problem.of(error).model_copy(update={"detail": error.message[:_MAX_DETAIL]})
            trailers = ((PROBLEM_TRAILER, problem.model_dump_json().encode()),)
            await context.abort(grpc.StatusCode[problem.grpc_status], problem.detail[:200], trailers)
            return None

    return grpc.unary_unary_rpc_method_handler(call)
