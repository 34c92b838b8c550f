"""Finding a study by its id, the start of that, or its name."""

import re

from cipherpool._internal.connection.study_log import StudyLog
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.session import Session
from cipherpool_core.errors import InputError, NotFoundError
from cipherpool_core.runtime.protocol import HOST
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.text import listing


def summaries(session: Session, prefix: str = "") -> list[m.StudySummary]:
    found: list[m.StudySummary] = []
    while True:
        page = session.call(op.LIST_STUDIES, m.ListRequest(prefix=prefix, offset=len(found)))
        found += page.studies
        if not (page.more and page.studies):
            return found


def scope(session: Session, reference: str) -> Scope:
    """The signed study alone, which spares reading and verifying its log."""
    found = session.scope(_id_of(session, reference))
    found.check_names(session.card, session.identity)
    _check_is_named(found, reference)
    return found


def log(session: Session, reference: str) -> StudyLog:
    found = StudyLog(session, _id_of(session, reference))
    _check_is_named(found.scope, reference)
    return found


def check_is_study(found: Scope, reference: str, or_query: bool = False) -> None:
    if found.protocol.stores:
        what, command = ("secret", "secret") if found.custody else ("stored table", "table")
        raise InputError(f"{reference} is a {what}, and not a study.", f"See: cipherpool {command} --help")
    if found.names(HOST) and not or_query:
        raise InputError(f"{reference} is a query to a table host, and not a study.", "See: cipherpool select --help")


def _id_of(session: Session, reference: str) -> str:
    if re.fullmatch("[0-9a-f]{64}", reference):
        return reference
    found = summaries(session, reference) if re.fullmatch("[0-9a-f]{6,63}", reference) else []
    found = found or [summary for summary in summaries(session) if summary.name == reference]
    if not found:
        raise NotFoundError(f"You are in no study called {reference}.", "See: cipherpool study list")
    if len(found) > 1:
        ids = listing((summary.id[:12] for summary in found), "or", most=5)
        raise InputError(f"{len(found)} studies go by {reference}.", f"Name one by its id: {ids}.")
    return found[0].id


def _check_is_named(found: Scope, reference: str) -> None:
    if not found.id.startswith(reference) and found.study.name != reference:
        raise NotFoundError(f"The gateway offered another study than {reference}.")
