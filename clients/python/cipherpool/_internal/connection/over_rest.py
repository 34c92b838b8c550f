"""The REST transport for the gateway's operations."""

import ssl

import httpx
from pydantic import ValidationError

from cipherpool_core.api import tracing
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.network import proxy_for, public_roots, unreachable
from cipherpool_core.api.operations import Operation, Reply, Request
from cipherpool_core.api.problems import Problem
from cipherpool_core.errors import InputError, UnavailableError


class RestTransport:
    def __init__(self, url: GatewayUrl, root: str) -> None:
        trusted = url.secure and ssl.create_default_context(cadata=root or public_roots())
        self._proxy, through = proxy_for(url), None
        if self._proxy:
            own = ssl.create_default_context(cadata=public_roots()) if self._proxy.url.startswith("https:") else None
            through = httpx.Proxy(self._proxy.url, ssl_context=own, headers=self._proxy.headers)
        self._http = httpx.Client(base_url=str(url), verify=trusted, proxy=through, trust_env=False)

    def call(self, operation: Operation[Request, Reply], request: Request, token: str, timeout: float) -> Reply:
        headers = tracing.headers(token)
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
            raise unreachable(str(error) or type(error).__name__, self._proxy, "CERTIFICATE" in str(error)) from None
        try:
            if response.is_success:
                return operation.reply.model_validate_json(response.content)
            raise Problem.model_validate_json(response.content).error()
        except ValidationError:
            if response.status_code >= 500 or response.status_code == 429:
                raise UnavailableError(f"HTTP status {response.status_code}") from None
            raise InputError(
                f"{self._http.base_url} does not answer as a Cipherpool gateway (HTTP status {response.status_code})."
            ) from None

    def close(self) -> None:
        self._http.close()
