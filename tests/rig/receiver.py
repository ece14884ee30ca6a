"""A webhook's receiver on loopback. It verifies each request with the code in the manual."""

import base64
import json
import re
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.rig.waiting import until
from tests.rig.worker import ROOT

NOTIFY = {"url_env": "HOOK_URL", "secret_env": "HOOK_SECRET"}
SECRET = "whsec_" + base64.b64encode(b"a dummy key for the tests alone").decode()
PATH = "/services/dummy-token-in-the-path"
HANG = "hang"

_manual = {}
exec(re.search("```python\n(.*?)```", (ROOT / "docs/notify.md").read_text(), re.S)[1], _manual)
is_genuine = _manual["is_genuine"]


class Posted(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def data(self):
        return self.json["data"]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = server.answers.pop(0) if server.answers else server.otherwise
        server.seen.append(Posted(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        if answer == HANG:
            server.closing.wait()
            return
        self.send_response(answer)
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(self.path.encode())

    do_GET = do_POST


class _Server(ThreadingHTTPServer):
    """It gives the statuses in `answers` first, and then `otherwise`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seen, self.answers, self.otherwise, self.closing = [], [], 200, threading.Event()
        self.variables = {"HOOK_URL": f"http://127.0.0.1:{self.server_port}{PATH}", "HOOK_SECRET": SECRET}

    @property
    def types(self):
        return [each.json["type"] for each in self.seen]

    async def request(self, number):
        """That request, counted from 1, once it has come and proved genuine."""
        await until(lambda: len(self.seen) >= number)
        posted = self.seen[number - 1]
        assert is_genuine(SECRET, posted.headers, posted.body)
        return posted


@contextmanager
def receiver(certificate=None):
    with _Server() as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
