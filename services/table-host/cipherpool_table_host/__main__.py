"""Runs the steps of host.py and catalogue.py, in cipherpool_core/subjects/hosted."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.registry import open_scope
from cipherpool_core.runner import Done, Task
from cipherpool_core.runtime.protocol import step_named
from cipherpool_core.runtime.roles import HOST
from cipherpool_core.subjects.hosted.folder import Folder, HostedFolder
from cipherpool_service import hosting, process
from cipherpool_service.jobs.worker import ChildWorker
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.settings import NodeSettings
from cipherpool_service.storage.database import MAILBOX, Database
from cipherpool_table_host.access import MIGRATIONS, Access


class HostSettings(NodeSettings):
    tables: Path | None = None


def running(settings: HostSettings, own: Credentials) -> AbstractContextManager[Mapping[str, str]]:
    database = Database(settings.database_url, [MAILBOX, MIGRATIONS], settings.plain_backends)
    database.check_owner(own.card.fingerprint)
    access = Access(own.card.name, Folder(settings.tables or settings.directory / "tables"), database)

    class Guarded(ChildWorker):
        """Authorises each step, and debits the client's quota before a reply can leave."""

        def run(self, task: Task, identity: Identity, heartbeat: Callable[[], None], interval: float) -> Done:
            scope = open_scope(task.study, task.study.id)
            reader = HostedFolder(access.folder.path, access.check(scope))
            done = super().run(replace(task, equipment=reader), identity, heartbeat, interval)
            if step_named(scope, task.step).releases:
                access.check(scope, debit=True)
            return done

    # The allow-list takes the place of peers.
    without_peers = settings.model_copy(update={"serve": "anyone"})
    return hosting.running(without_peers, own, access.check, Guarded, database=database)


if __name__ == "__main__":
    process.main(HOST, HostSettings, running)
