"""A throwaway PostgreSQL server, reachable only through a socket in its own folder."""

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

PASSWORD = "s3cret-for-tests"


def _programs() -> Path:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*os.get_exec_path(), *debian, Path(__file__).parents[2] / ".tools/postgres/bin"]
    initdb = shutil.which("initdb", path=os.pathsep.join(map(str, folders)))
    if not initdb:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("PostgreSQL is not installed. Run scripts/postgres.")
    return Path(initdb).resolve().parent


@contextmanager
def postgres() -> Iterator[str]:
    """Yields the URL, with its password, of an empty database."""
    programs = _programs()
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        identity = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "-D", "data", *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, **identity)
            log = Path(folder, "log")
            assert not done.returncode, done.stderr + (log.read_text() if log.exists() else "")

        secret = Path(folder, "password")
        secret.write_text(PASSWORD)
        secret.chmod(0o644)
        run("initdb", "-U", "tester", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-locale", "-N")
        options = f"-c listen_addresses= -p 5432 -k '{folder}' -c fsync=off -c timezone=UTC"
        run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        try:
            yield f"postgresql://tester:{PASSWORD}@{quote(folder, safe='')}:5432/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "-m", "immediate")
