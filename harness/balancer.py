"""What a load balancer does for the gateway's replicas: one port, and each connection to the next that answers."""

import itertools
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress


class Balancer:
    def __init__(self, ports: Callable[[], Sequence[int]]) -> None:
        self._ports = ports
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            for turn in itertools.count():
                threading.Thread(target=self._serve, args=(self._listener.accept()[0], turn), daemon=True).start()

    def _serve(self, client: socket.socket, turn: int) -> None:
        ports = self._ports()
        with client:
            for at in range(len(ports)):
                with (
                    suppress(OSError),
                    socket.create_connection(("127.0.0.1", ports[(turn + at) % len(ports)])) as server,
                ):
                    back = threading.Thread(target=_pump, args=(server, client), daemon=True)
                    back.start()
                    _pump(client, server)
                    back.join()
                    return


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
