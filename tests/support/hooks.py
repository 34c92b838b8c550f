"""A webhook on loopback, which keeps the notices that it is sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def webhook():
    """Yields a server with its Apprise `url`, the `bodies` that it took, and the `status` with which it answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            (server.bodies if server.status == 200 else server.refused).append(f"{body['title']}\n{body['message']}")
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *ignored):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.status = f"json://user:hunter2@127.0.0.1:{server.server_port}/hook", 200
        server.bodies, server.refused = [], []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
