"""Publishes an owner's rules at the gateway, and reads the other owners'."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from cipherpool._internal.connection.connection import Connection
from cipherpool._internal.datasets.rules import Rules
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.errors import LimitError, StudyError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.study.document import Source
from cipherpool_core.study.fields import Name
from cipherpool_core.text import printable, size

_PRIVATE = {"columns": {"__all__": {"source", "missing"}}}


class _Text(Record):
    issued: int
    datasets: dict[Name, dict[str, Any]]


@dataclass(frozen=True, repr=False)
class PublishedDataset:
    """One owner's dataset, as the owner signed it."""

    name: str
    owner: str
    published: datetime
    stated: Mapping[str, Any]
    """The columns and the rules, with the keys of a policy file."""

    confirmed: bool
    """Whether you have confirmed the owner's key. If not, all of this is only the gateway's word."""

    @property
    def rules(self) -> Rules:
        """Raises `StudyError` if this release does not know all the rules."""
        try:
            return Source(f"{self.owner}'s dataset {self.name}").validate(Rules, self.stated)
        except StudyError as error:
            raise StudyError(printable(error.message), "Upgrade Cipherpool, or leave that party out.") from None

    def __repr__(self) -> str:
        return f"PublishedDataset({self.name} of {self.owner})"


def stated(rules: Rules) -> dict[str, Any]:
    """Returns the fields of `Rules` as the policy gave them, less all that only their owner should see."""
    return rules.model_dump(mode="json", include=set(Rules.model_fields), exclude=_PRIVATE, exclude_unset=True)


def publish(connection: Connection, datasets: Mapping[str, Rules]) -> None:
    """Replaces all that this member has published."""
    shown = {name: stated(rules) for name, rules in datasets.items()}
    text = json.dumps({"issued": int(time.time()), "datasets": shown}).encode()
    if len(text) > m.MAX_PUBLICATION:
        raise LimitError(f"The published datasets take {size(len(text))}, and the limit is {size(m.MAX_PUBLICATION)}.")
    connection.session.call(op.PUBLISH, m.Publication.signed(connection.session.identity, connection.me, text))


def published(connection: Connection) -> Iterator[PublishedDataset]:
    """Yields every dataset. A text that its owner signed, but that is malformed, hides nobody else's."""
    publications: list[m.Publication] = []
    more = True
    while more:
        page = connection.session.call(op.LIST_PUBLICATIONS, m.PublicationsRequest(offset=len(publications)))
        publications += page.publications
        more = page.more and bool(page.publications)
    cards, confirmed = {card.name: card for card in connection.identities()}, connection.confirmed()
    for publication in publications:
        if not ((card := cards.get(publication.owner)) and publication.is_from(card)):
            raise VerificationError(f"The gateway gave datasets that {publication.owner} did not sign.")
        try:
            text = _Text.model_validate_json(publication.text)
            moment = datetime.fromtimestamp(text.issued, timezone.utc)
        except (ValueError, OverflowError, OSError):
            continue
        known = confirmed.get(card.name.lower()) == card.fingerprint
        yield from (PublishedDataset(name, card.name, moment, rules, known) for name, rules in text.datasets.items())
