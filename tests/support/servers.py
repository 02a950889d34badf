"""A small HTTP server on loopback, for mocks."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        length = int(self.headers.get("content-length", 0))
        self.body = self.rfile.read(length) or None
        if self.body and self.headers.get_content_maintype() != "multipart":
            self.body = json.loads(self.body)
        self.server.seen.append(self)
        with suppress(ConnectionError):
            self.server.respond(self)

    do_POST = do_HEAD = do_GET

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def event(self, value):
        self.wfile.write(b"data:" + json.dumps(value, ensure_ascii=False).encode() + b"\n\n")

    def log_message(self, *_):
        pass


@contextmanager
def serving(respond):
    """`server.seen` lists the requests."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.respond, server.seen, server.url = respond, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
