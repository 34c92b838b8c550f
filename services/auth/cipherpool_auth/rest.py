"""The operations over REST. Bytes are URL-safe base64 in JSON, and refusals follow RFC 9457."""

import math
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, get_origin

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from cipherpool_auth.admission import Call
from cipherpool_auth.gateway import Gateway
from cipherpool_auth.index_page import index_page
from cipherpool_auth.limits import check_size
from cipherpool_core.api.operations import OPERATIONS, Access, Operation
from cipherpool_core.api.problems import Problem, malformed
from cipherpool_core.api.tracing import HEADER, NO_TELEMETRY, traced
from cipherpool_core.errors import CipherpoolError, ForbiddenError, InputError, NotFoundError
from cipherpool_core.record import Record
from cipherpool_core.release import RELEASE

PROBLEM_JSON = "application/problem+json"
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_ALLOW_ORIGIN = "access-control-allow-origin"
_PREFLIGHT = {"access-control-allow-headers": "authorization, content-type", "access-control-max-age": "7200"}


class _Schemas(GenerateJsonSchema):
    def bytes_schema(self, schema: Any) -> dict[str, Any]:
        """Converts Pydantic's lengths in bytes to base64 characters, as JSON Schema counts. Padding is optional."""
        described = {**super().bytes_schema(schema), "pattern": "^[A-Za-z0-9_-]*={0,2}$"}
        if "minLength" in described:
            described["minLength"] = math.ceil(described["minLength"] * 4 / 3)
        if "maxLength" in described:
            described["maxLength"] = math.ceil(described["maxLength"] / 3) * 4
        return described


def application(gateway: Gateway) -> FastAPI:
    # The interactive pages are off because they load scripts from another host.
    app = FastAPI(title="Cipherpool gateway", version=RELEASE, docs_url=None, redoc_url=None, telemetry=NO_TELEMETRY)
    # Routes are tried in order, and devices make the most calls.
    for operation in sorted(OPERATIONS, key=lambda operation: operation.access is not Access.TOKEN):
        app.add_api_route(
            operation.path,
            _endpoint(gateway, operation),
            methods=[operation.method],
            operation_id=operation.name,
            summary=operation.summary,
            description=f"Open to {operation.access.value}.",
            openapi_extra=_description(operation),
        )
        if operation.access is Access.TOKEN:
            app.add_api_route(operation.path, _preflight(gateway), methods=["OPTIONS"], include_in_schema=False)

    app.add_api_route("/", lambda: index_page(gateway.card), include_in_schema=False)

    @app.exception_handler(HTTPException)
    def no_such_route(request: Request, error: HTTPException) -> Response:
        problem = Problem.of(NotFoundError(error.detail, "The routes are in /openapi.json."))
        return _refusal(problem.model_copy(update={"status": error.status_code}), dict(error.headers or {}))

    generate = app.openapi

    @cache
    def openapi() -> dict[str, Any]:
        models: set[type[Record]] = {
            Problem,
            *(form for operation in OPERATIONS for form in (operation.request, operation.reply)),
        }
        _, schemas = models_json_schema(
            [(m, "validation") for m in models], ref_template="#/components/schemas/{model}", schema_generator=_Schemas
        )
        formats = {"session": "JWT", "submission": "cptoken1-..."}
        bearers = {name: {"type": "http", "scheme": "bearer", "bearerFormat": form} for name, form in formats.items()}
        return {**generate(), "components": {"schemas": schemas["$defs"], "securitySchemes": bearers}}

    app.openapi = openapi  # type: ignore[method-assign]
    return app


def _endpoint(gateway: Gateway, operation: Operation[Any, Any]) -> Callable[[Request], Awaitable[Response]]:
    """Returns an operation's endpoint. It leaves reading and parsing to the handler, which checks the caller first."""

    async def endpoint(request: Request) -> Response:
        def parse(body: bytes) -> Record:
            form: type[Record] = operation.request
            try:
                if operation.method == "GET":
                    query, fields = request.query_params, form.model_fields
                    lists = {x: query.getlist(x) for x in fields if get_origin(fields[x].annotation) is list}
                    return form.model_validate({**query, **lists, **request.path_params})
                return form.model_validate_json(body)
            except ValidationError as error:
                raise malformed(error) from None

        read = None if operation.method == "GET" else partial(_body, request)
        call = _call(request)
        headers = await _cross_origin(gateway, request, call) if operation.access is Access.TOKEN else {}
        with traced(request.headers.get(HEADER, "")) as request_id:
            headers[HEADER] = request_id
            try:
                reply = await gateway.handle(operation, call, read, parse)
            except CipherpoolError as error:
                problem = Problem.of(error)
                return _refusal(problem, headers | _ADVICE.get(problem.status, {}))
        return Response(reply.model_dump_json(), headers=headers, media_type="application/json")

    return endpoint


def _call(request: Request) -> Call:
    (address, port), forwarded = request.client or ("", 0), ",".join(request.headers.getlist("x-forwarded-for"))
    study = request.query_params.get("study", "")
    return Call(request.headers.get("authorization", ""), address, port, forwarded, study=study)


async def _cross_origin(gateway: Gateway, request: Request, call: Call) -> dict[str, str]:
    """Returns the headers by which a browser lets a page read the reply, if the study lists the page's origin."""
    origin = request.headers.get("origin", "")
    allowed = origin and await gateway.allows_origin(call, origin)
    return {"vary": "origin"} | ({_ALLOW_ORIGIN: origin} if allowed else {})


def _preflight(gateway: Gateway) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        if _ALLOW_ORIGIN not in (headers := await _cross_origin(gateway, request, _call(request))):
            refusal = ForbiddenError("The study does not list this origin.", "Add it to the study's open.origins.")
            return _refusal(Problem.of(refusal), headers)
        return Response(status_code=204, headers=headers | _PREFLIGHT)

    return endpoint


async def _body(request: Request, limit: int) -> bytes:
    body = bytearray()
    check_size(int(request.headers.get("content-length", 0)), limit)
    try:
        async for piece in request.stream():
            body.extend(piece)
            check_size(len(body), limit)
    except ClientDisconnect:
        raise InputError("The request was cut short.") from None
    return bytes(body)


def _refusal(problem: Problem, headers: dict[str, str]) -> Response:
    return Response(problem.model_dump_json(), problem.status, headers, PROBLEM_JSON)


def _description(operation: Operation[Any, Any]) -> dict[str, Any]:
    def content(form: type[Record], media: str = "application/json") -> dict[str, Any]:
        return {"content": {media: {"schema": {"$ref": f"#/components/schemas/{form.__name__}"}}}}

    refusal = {"description": "A refusal", **content(Problem, PROBLEM_JSON)}
    described: dict[str, Any] = {"responses": {"200": content(operation.reply), "default": refusal}}
    if operation.access is not Access.PUBLIC:
        described["security"] = [{"submission" if operation.access is Access.TOKEN else "session": []}]
    if operation.method != "GET":
        return {**described, "requestBody": {"required": True, **content(operation.request)}}
    fields = operation.request.model_json_schema()["properties"]
    in_path = {name: f"{{{name}}}" in operation.path for name in fields}
    parameters = [
        {"name": name, "in": "path" if in_path[name] else "query", "required": in_path[name], "schema": schema}
        for name, schema in fields.items()
    ]
    return {**described, "parameters": parameters}
