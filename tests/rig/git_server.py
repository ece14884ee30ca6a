"""Git's own HTTP backend on loopback, behind a token."""

import base64
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "git-token-0123456789"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path, _, query = self.path.partition("?")
        credentials = base64.b64decode(self.headers.get("authorization", "").removeprefix("Basic ")).decode()
        if credentials.partition(":")[2] != self.server.token:
            return self._answer(401, ["WWW-Authenticate: Basic"], b"")
        if self.server.read_only and "receive-pack" in self.path:
            return self._answer(403, [], b"")
        if status := self.server.fault(self.command, self.path):
            return self._answer(status, [], b"")
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
        }
        output = subprocess.run(
            ["git", "http-backend"], input=body, env=environment, capture_output=True
        ).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        return self._answer(404 if b"Status: 404" in head else 200, head.decode().split("\r\n"), content)

    do_POST = do_GET

    def _answer(self, status, headers, content):
        self.send_response(status)
        for header in [*headers, f"Content-Length: {len(content)}"]:
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def git_server(root):
    """Serves the bare repositories under `root` at `url`. Pushes are refused while `read_only` is set.

    `fault` is called with each request's method and path. It may block, and may return a status to answer with.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.root, server.read_only, server.url = root, False, f"http://127.0.0.1:{server.server_port}"
        server.token = TOKEN
        server.fault = lambda method, path: None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
