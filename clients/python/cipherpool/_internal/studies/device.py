"""A sender of reports to an open collection. It has no identity, only the study's submission token."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Union

from pydantic import ValidationError

from cipherpool._internal.connection import transport
from cipherpool._internal.connection.transport import CaLike
from cipherpool._internal.offline import MappingLike, OnProgress, read_rows
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.operations import Operation, Reply, Request
from cipherpool_core.api.problems import malformed
from cipherpool_core.api.session import CALL_TIMEOUT, persist
from cipherpool_core.errors import CipherpoolError, VerificationError
from cipherpool_core.explain.study import Explanation, explain
from cipherpool_core.registry import open_scope
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.reports import SubmissionToken
from cipherpool_core.runtime.sealing import unwrap
from cipherpool_core.text import counted

if TYPE_CHECKING:
    from cipherpool._internal.readers import Data

RowsLike = Union["Data", Mapping[str, object]]


class Device:
    """A sender of reports. It fetches the token's study and its servers' keys, and checks both against the token."""

    def __init__(self, url: str, token: str, *, patience: float = 30, ca: CaLike = None) -> None:
        """A call is retried for `patience` seconds while the gateway is unreachable."""
        self._url, self._token, self._patience = GatewayUrl.parse(url), SubmissionToken.parse(token), patience
        self._transport = transport.connect(self._url, transport.read_root(ca))
        try:
            self._load(self._call(op.GET_COLLECTION, m.Empty()))
        except BaseException:
            self.disconnect()
            raise

    def explain(self) -> Explanation:
        return explain(self._scope)

    def submit(self, data: RowsLike, *, mapping: MappingLike | None = None, progress: OnProgress | None = None) -> int:
        """Sends a report for each row of a table, or for one row as a dict, and returns how many.

        Each call makes new reports. To retry across calls and count once, keep the bodies that `seal` returns.
        """
        sent = 0
        for request in self._requests(data, mapping, progress):
            try:
                self._call(op.SUBMIT, request)
            except CipherpoolError as error:
                if not sent:
                    raise
                earlier = (
                    f"{counted(sent, 'report')} had been stored by then, and sending those again would count twice."
                )
                raise type(error)(f"{error.message} {earlier}", error.hint) from None
            sent += len(request.reports)
        return sent

    def seal(self, data: RowsLike, *, mapping: MappingLike | None = None) -> Iterator[str]:
        """Returns reports as JSON bodies, unsent. Pass each to `send`, or to `POST /v1/reports` by any other means."""
        return (request.model_dump_json() for request in self._requests(data, mapping, None))

    def send(self, body: str | bytes) -> int:
        """Sends a body from `seal`, and returns how many reports were new. A body that is sent again counts once."""
        try:
            return self._call(op.SUBMIT, m.SubmitRequest.model_validate_json(body)).accepted
        except ValidationError as error:
            raise malformed(error) from None

    def disconnect(self) -> None:
        self._transport.close()

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *error: object) -> None:
        self.disconnect()

    def __repr__(self) -> str:
        return f"Device({self._token.scope[:12]} at {self._url})"

    def _load(self, collection: m.Collection) -> None:
        self._scope = scope = open_scope(collection.study, self._token.scope)
        if (windowed := having(scope, Windowed)) is None:
            raise VerificationError("The token's study is not an open collection.")
        progress = Progress()
        for approval in collection.approvals:
            progress = fold.advance(scope, progress, approval, datetime.now(timezone.utc))
        if not set(scope.study.parties) <= set(progress.replanned):  # The token's giver may not have checked it.
            scope.admit()
        self._windowed, kind = windowed, windowed.keys
        postings = (posting for posting in collection.keys if posting.envelope.kind == kind.name)
        self._keys: dict[str, Any] = {x.envelope.sender: unwrap(scope, None, (x.envelope, x.body)) for x in postings}
        if set(self._keys) != set(scope.names(*kind.senders)):
            raise VerificationError("The gateway did not give the key of every server in the study.")

    def _requests(
        self, data: RowsLike, mapping: MappingLike | None, progress: OnProgress | None
    ) -> Iterator[m.SubmitRequest]:
        table = [data] if isinstance(data, Mapping) else data
        # Any party's name will do: a query that reads the column party is refused in open collection.
        rows, report = read_rows(self._scope, self._scope.study.parties[0], table, mapping, progress)
        batches = self._windowed.report(self._scope, self._keys, rows) if report.rows else ()
        return (m.SubmitRequest(reports=reports) for reports in batches)

    def _call(self, operation: Operation[Request, Reply], request: Request) -> Reply:
        code = self._token.code
        return persist(lambda: self._transport.call(operation, request, code, CALL_TIMEOUT), self._url, self._patience)


def submit(url: str, token: str, data: RowsLike, *, mapping: MappingLike | None = None, ca: CaLike = None) -> int:
    """Reports one row, given as a dict, or each row of a table. Returns the number of reports."""
    with Device(url, token, ca=ca) as device:
        return device.submit(data, mapping=mapping)
