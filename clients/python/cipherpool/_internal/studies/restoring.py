"""Brings the budgets of a restored folder up to date. The lost folder may have spent more after the backup was made."""

from cipherpool._internal.connection.connection import Connection
from cipherpool._internal.home.budgets import Budgets
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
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
        scope = connection.scope(summary.id) if summary.subject == Query.name else None
        if scope and "epsilon" in scope.study.privacy and scope.holds(connection.me, PARTY):
            progress = connection.log(summary.id).progress
            if connection.me in (progress.approved if having(scope, Windowed) else progress.revisions):
                count += budgets.make_up(scope, connection.me)
    budgets.mark_restored(None)
    return count
