"""The two ways to a gateway. The address's scheme picks one."""

import httpx
from pydantic import ValidationError

from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.operations import Operation, Reply, Request
from cipherpool_core.api.problems import Problem
from cipherpool_core.api.session import Transport
from cipherpool_core.errors import InputError, UnavailableError


class RestTransport:
    def __init__(self, url: GatewayUrl) -> None:
        # Plain text is for loopback, and must not be routed through a proxy named in the environment.
        self._http = httpx.Client(base_url=str(url), verify=url.secure, trust_env=url.secure)

    def call(self, operation: Operation[Request, Reply], request: Request, token: str, timeout: float) -> Reply:
        headers = {"authorization": f"Bearer {token}"} if token else {}
        try:
            if operation.method == "GET":
                fields = request.model_dump()
                query = {name: value for name, value in fields.items() if f"{{{name}}}" not in operation.path}
                response = self._http.get(
                    operation.path.format(**fields), params=query, headers=headers, timeout=timeout
                )
            else:
                headers["content-type"] = "application/json"
                body = request.model_dump_json()
                response = self._http.request(
                    operation.method, operation.path, content=body, headers=headers, timeout=timeout
                )
        except httpx.RequestError as error:
            raise UnavailableError(str(error) or type(error).__name__) from None
        try:
            if response.is_success:
                return operation.reply.model_validate_json(response.content)
            raise Problem.model_validate_json(response.content).error()
        except ValidationError:
            if response.status_code >= 500:
                raise UnavailableError(f"HTTP status {response.status_code}") from None
            raise InputError(
                f"{self._http.base_url} does not answer as a Cipherpool gateway (HTTP status {response.status_code})."
            ) from None

    def close(self) -> None:
        self._http.close()


def connect(url: GatewayUrl) -> Transport:
    if not url.is_grpc:
        return RestTransport(url)
    from cipherpool_core.api.over_grpc import GrpcTransport

    return GrpcTransport(url)
