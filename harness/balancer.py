"""What a load balancer does for the gateway's replicas: one port, and each connection to the next that answers."""

import itertools
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress


class Balancer:
    def __init__(self, ports: Callable[[], Sequence[int]]) -> None:
        self._ports = ports
        self._flowing = threading.Event()
        self._flowing.set()
        self._era = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @contextmanager
    def partitioned(self, forget: bool = False) -> Iterator[None]:
        """Nothing is passed on meanwhile, and no connection is reset.

        With `forget`, the connections from before stay dead for good, as when a firewall has lost its state.
        """
        self._flowing.clear()
        self._era += forget
        try:
            yield
        finally:
            self._flowing.set()

    def _accept(self) -> None:
        with suppress(OSError):
            for turn in itertools.count():
                threading.Thread(target=self._serve, args=(self._listener.accept()[0], turn), daemon=True).start()

    def _serve(self, client: socket.socket, turn: int) -> None:
        ports, era = self._ports(), self._era
        with client:
            for at in range(len(ports)):
                with (
                    suppress(OSError),
                    socket.create_connection(("127.0.0.1", ports[(turn + at) % len(ports)])) as server,
                ):
                    back = threading.Thread(target=self._pump, args=(server, client, era), daemon=True)
                    back.start()
                    self._pump(client, server, era)
                    back.join()
                    return

    def _pump(self, source: socket.socket, sink: socket.socket, era: int) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if self._flowing.wait() and era == self._era:
                    sink.sendall(data)
        with suppress(OSError):
            if self._flowing.wait() and era == self._era:
                sink.shutdown(socket.SHUT_RDWR)
