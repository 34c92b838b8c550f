"""The console's routes, and how a failure is shown."""

import mimetypes
import os
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from cipherpool_console.context import NotJoinedError, PageContext
from cipherpool_console.pages import custody, datasets, drafting, health, people, results, studies, tables, welcome
from cipherpool_core.api.tracing import NO_TELEMETRY
from cipherpool_core.errors import CipherpoolError, InputError, NotFoundError
from cipherpool_core.text import printable

_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
"""Windows takes these from its registry, where other programs overwrite them. A browser runs no text/plain script."""

_IN_THE_CONSOLE = {
    "run: cipherpool trust add NAME FINGERPRINT --replace": "confirm it beside its name.",
    "run: cipherpool trust add NAME FINGERPRINT": "confirm it beside its name.",
    " with --party": " with --party on the command line",
    "Compare again: cipherpool roster show": "Compare the digests again.",
    "add: --replace": "tick that you accept its new key:",
    ", or add --replace": ", or tick that it is to be replaced",
    "in a mapping file (--mapping FILE)": "under Reading settings",
}


def application(ctx: PageContext) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=NO_TELEMETRY)
    app.state.ctx = ctx
    for ending, media in _TYPES.items():
        mimetypes.add_type(media, ending)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for pages in (welcome, studies, results, drafting, datasets, custody, tables, people, health):
        app.include_router(pages.router)

    def failed(request: Request, error: Exception) -> Response:
        if isinstance(error, NotJoinedError) and request.method == "GET":
            return RedirectResponse(f"{ctx.root}/welcome", 303)
        if isinstance(error, HTTPException):
            error = NotFoundError("There is no such page.")
        elif isinstance(error, RequestValidationError):
            error = InputError(f"The field {error.errors()[0]['loc'][-1]} is missing, or is not valid.")
        elif not isinstance(error, CipherpoolError):  # Its text could quote a row.
            error = CipherpoolError(f"The console failed, with {type(error).__name__}.", "Try the command line.")
        code = 404 if isinstance(error, NotFoundError) else 400 if isinstance(error, InputError) else 502
        message = error.message.replace(f"{getattr(request.state, 'folder', chr(0))}{os.sep}", "")
        hint = error.hint or ""
        for command, here in _IN_THE_CONSOLE.items():
            hint = hint.replace(command, here)
        if request.method == "GET":
            return ctx.page("failure", code, message=message, hint=hint)
        return JSONResponse({"error": printable(message), "hint": printable(hint)}, code)

    for kind in (CipherpoolError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, failed)
    return app
