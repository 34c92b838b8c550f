"""PostgreSQL and Redis, and the settings that put a role on them."""

import subprocess
import tempfile
import time
from contextlib import ExitStack

import redis

from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.terms import ServerRef
from harness.postgres import Postgres
from harness.programs import find


class Backends:
    def __init__(self, fsync: bool = False) -> None:
        self.postgres = Postgres(fsync)

    def __enter__(self) -> "Backends":
        with ExitStack() as stack:
            stack.enter_context(self.postgres)
            self._socket = f"{stack.enter_context(tempfile.TemporaryDirectory(prefix='redis'))}/socket"
            self.redis = redis.Redis(unix_socket_path=self._socket)
            self.start_redis()
            stack.callback(self.kill_redis)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    def start_redis(self) -> None:
        command = [str(find("redis-server")), "--port", "0", "--unixsocket", self._socket, "--save", ""]
        self._redis = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        for _ in range(200):
            try:
                self.redis.ping()
                return
            except redis.ConnectionError:
                time.sleep(0.05)
        raise RuntimeError("Redis did not start")

    def kill_redis(self) -> None:
        self._redis.kill()
        self._redis.wait()

    def settings(self, server: ServerRef) -> dict[str, str]:
        """With new, empty databases."""
        keys = {} if server.role == GATEWAY else {"key_database": self.postgres.new_database(), "dumps_only": "true"}
        return {"database": self.postgres.new_database(), "redis": f"unix://{self._socket}", **keys}
