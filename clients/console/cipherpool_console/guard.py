"""Restricts the console to the browser that its user opened, and shuts out every other origin and local user.

A link works once, since a command line or a history can show it. Opening it sets a cookie. A browser would send that
cookie to any port of loopback, so the cookie is bound to a secret path too.
"""

import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

COOKIE = "cipherpool"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _same(given: str, wanted: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), wanted.encode())


class Guard:
    def __init__(self, port: int, announce: Callable[[str], None]) -> None:
        self._host, self._announce = f"127.0.0.1:{port}", announce
        self._session, self._entrance = secrets.token_urlsafe(32), ""
        self.root = f"/{secrets.token_urlsafe(16)}"

    def new_link(self) -> str:
        self._entrance = f"/open/{secrets.token_urlsafe(32)}"
        self._announce(link := f"http://{self._host}{self._entrance}")
        return link

    def around(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            async def with_headers(message: Message) -> None:
                if message["type"] == "http.response.start":
                    MutableHeaders(scope=message).update(HEADERS)
                await send(message)

            if scope["type"] == "http":
                handler = self._intercept(Request(scope)) or app
                await handler({**scope, "root_path": self.root}, receive, with_headers)

        return guarded

    def _intercept(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        foreign = (
            headers.get("host") != self._host  # As after DNS rebinding.
            or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
            or (request.method != "GET" and headers.get("origin") != f"http://{self._host}")
        )
        if foreign:
            return PlainTextResponse(
                "The console answers only its own pages. Paste its link into the address bar.", 403
            )
        if _same(path, self._entrance):
            self.new_link()
            response = RedirectResponse(f"{self.root}/", 303)
            response.set_cookie(COOKIE, self._session, path=self.root, httponly=True, samesite="strict")
            return response
        if _same(request.cookies.get(COOKIE, ""), self._session) and path.startswith(f"{self.root}/"):
            return None
        return PlainTextResponse("Open the last link that `cipherpool console` printed. Each works once.", 403)
