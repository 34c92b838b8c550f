"""Brings the budgets of a restored folder up to date. The lost folder may have spent more after the backup was made."""

from cipherpool._internal.connection.connection import Connection
from cipherpool._internal.home.budgets import Budgets
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.errors import ParkedError, VerificationError
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import PARTY
from cipherpool_core.runtime.subject import Query

_CLOCK_SECONDS = 86400
"""How far the clock of the machine that made the backup may have been ahead of the gateway's."""


def catch_up(connection: Connection) -> int:
    """Debits each noisy study that this member has contributed to and no budget knows of. Returns their number."""
    budgets, count = Budgets(connection.home), 0
    if (made := budgets.restored_from()) is None:
        return 0
    request = m.ChangesRequest(since=max(made - _CLOCK_SECONDS, 0))
    for summary in connection.session.call(op.LIST_CHANGES, request).studies:
        try:
            count += summary.subject == Query.name and _make_up(connection, budgets, summary.id)
        except (ParkedError, VerificationError) as error:
            problem = f"The restored budgets cannot take account of the study {summary.id[:12]}. {error.message}"
            raise type(error)(problem, error.hint) from None
    budgets.mark_restored(None)
    return count


def _make_up(connection: Connection, budgets: Budgets, study_id: str) -> bool:
    scope = connection.scope(study_id)
    if "epsilon" not in scope.study.privacy or not scope.holds(connection.me, PARTY):
        return False
    progress = connection.log(study_id).progress
    gave = connection.me in (progress.approved if having(scope, Windowed) else progress.revisions)
    return gave and budgets.make_up(scope, connection.me)
