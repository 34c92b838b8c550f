"""The context that every page gets: the client, the templates, and the console's in-memory state."""

import re
import secrets
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jinja2
from fastapi import Body, Depends, Query, Request
from fastapi.responses import HTMLResponse, Response
from markupsafe import Markup, escape

from cipherpool import Client, Home, Result, Results
from cipherpool._internal.home.folder import Passphrase
from cipherpool._internal.results.output import short_text, shown_text
from cipherpool_core import text
from cipherpool_core.errors import InputError, LimitError
from cipherpool_core.plan.expr.expression import NUMBERS
from cipherpool_core.subjects.secret.messages import MAX_BYTES as MAX_SECRET

MAX_UPLOAD = 20 * 10**9
MOST_ROWS = 1000
PATIENCE = 2
"""How many seconds a page waits for a gateway that does not answer."""

_RESULTS = 20


class NotJoinedError(InputError):
    """The page needs an identity that has logged in."""


@dataclass(frozen=True)
class Shown:
    """A result, kept in memory so that it can be exported without asking again."""

    title: str
    result: Result | Results
    query: str = ""
    study_id: str = ""


class Grid(NamedTuple):
    """A result's first rows, as the text of a page's table."""

    columns: Sequence[str]
    numbers: Sequence[bool]
    rows: Sequence[Sequence[str]]
    length: int


def grid_of(result: Result) -> Grid:
    result = result.with_intervals()
    rows = [[shown_text(cell) for cell in row] for row in result.rows[:MOST_ROWS]]
    return Grid(result.columns, [kind in NUMBERS for kind in result.kinds], rows, len(result.rows))


def _visible(value: object) -> object:
    """Escapes characters that could reorder or hide text. Jinja's autoescaping deals only with markup."""
    return text.printable(value.expandtabs()) if isinstance(value, str) and not isinstance(value, Markup) else value


def _exact(value: object) -> Markup:
    """Escapes only markup, for a field's value, which must come back as it was."""
    return escape("" if value is None else value)


def _when(moment: datetime | float) -> str:
    moment = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, timezone.utc)
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


class PageContext:
    def __init__(self, home: Home, root: str) -> None:
        self.home, self.root = home, root
        self._client: Client | None = None
        self.results: dict[str, Shown] = {}
        self.activity: dict[str, str] = {}
        """The progress of this machine's contribution, by study id."""

        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("cipherpool_console"),
            autoescape=True,
            finalize=_visible,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals.update(root=root, me="", new_id=lambda: secrets.token_hex(4))
        self._templates.filters.update(size=text.size, counted=text.counted, listing=text.listing, when=_when)
        self._templates.filters.update(short=short_text, exact=_exact)

    @property
    def has_joined(self) -> bool:
        return self._client is not None

    @property
    def client(self) -> Client:
        if self._client is None:
            raise NotJoinedError("This folder has not joined a gateway.")
        return self._client

    def connect(self, passphrase: Passphrase) -> None:
        """Acts as the folder's identity from now on, if that has logged in."""
        if self.home.profile():
            self._client = Client(self.home, passphrase=passphrase, patience=PATIENCE)
            self._templates.globals.update(me=self._client.name)

    def page(self, template: str, code: int = 200, /, **values: object) -> HTMLResponse:
        return HTMLResponse(self._templates.get_template(f"{template}.html").render(values), code)

    def go(self, path: str) -> dict[str, str]:
        return {"go": f"{self.root}{path}"}

    def remember(self, shown: Shown) -> str:
        self.results = {**dict(list(self.results.items())[1 - _RESULTS :]), (key := secrets.token_hex(8)): shown}
        return key


def _context(request: Request) -> PageContext:
    ctx: PageContext = request.app.state.ctx
    return ctx


def _file_name(name: str) -> str:
    return re.sub(r"[^\w .()-]", "_", name)[-60:].strip(". ") or "table"


@asynccontextmanager
async def _copied(request: Request, filename: str) -> AsyncIterator[Path]:
    """Yields the path of a copy of the request's body, in a private folder that lasts as long as the request."""
    if int(request.headers.get("content-length", MAX_UPLOAD + 1)) > MAX_UPLOAD:
        raise LimitError(f"The console takes files of up to {text.size(MAX_UPLOAD)}.", "Use the command line.")
    with tempfile.TemporaryDirectory(prefix="cipherpool-") as folder:
        request.state.folder, path = folder, Path(folder) / _file_name(filename)
        try:
            with path.open("wb") as file:
                async for piece in request.stream():
                    file.write(piece)
        except OSError as error:
            raise InputError(f"Cannot keep a temporary copy of the file: {error.strerror}.") from None
        yield path


async def _upload(request: Request, filename: str = "") -> AsyncIterator[Path]:
    async with _copied(request, filename) as path:
        yield path


async def _uploads(
    request: Request,
    filename: str = "",
    table: Annotated[list[str] | None, Query()] = None,
    size: Annotated[list[int] | None, Query()] = None,
) -> AsyncIterator[Path | dict[str, Path]]:
    """Yields the one file of the body or, by table, each of the files that it has end to end."""
    async with _copied(request, filename) as path:
        if not table:
            yield path
            return
        if not size or len(size) != len(table) or min(size) < 0 or sum(size) != path.stat().st_size:
            raise InputError("The files did not arrive whole.", "Choose them again.")
        parts = {name: path.with_name(f"{at + 1} {_file_name(name)}") for at, name in enumerate(table)}
        with path.open("rb") as whole:
            for part, length in zip(parts.values(), size, strict=False):
                with part.open("wb") as file:
                    file.writelines(whole.read(min(2**20, left)) for left in range(length, 0, -(2**20)))
        yield parts


async def _content(request: Request) -> bytes:
    """Returns a small file that must not touch the disk."""
    if int(request.headers.get("content-length", MAX_SECRET + 1)) > MAX_SECRET:
        raise LimitError(f"A secret may have at most {text.size(MAX_SECRET)}.")
    return await request.body()


def download(content: bytes, name: str, suffix: str) -> Response:
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60] or "cipherpool"
    headers = {"Content-Disposition": f'attachment; filename="{plain}.{suffix}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


Context = Annotated[PageContext, Depends(_context)]
Upload = Annotated[Path, Depends(_upload, scope="function")]
Uploads = Annotated[Path | dict[str, Path], Depends(_uploads, scope="function")]
Content = Annotated[bytes, Depends(_content)]
Text = Annotated[str, Body(embed=True)]
Reply = dict[str, Any]
"""The reply to a form: a `notice` to show, or the address to `go` to."""
