"""The three calls of GitHub's REST API that open a pull request, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "github-token-0123456789"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        repository = url.path.removeprefix("/repos/").removesuffix("/pulls")
        if self.headers.get("authorization") != f"Bearer {TOKEN}":
            return self._answer(401, {"message": "Bad credentials"})
        if (pulls := server.pulls.get(repository)) is None:
            return self._answer(404, {"message": "Not Found"})
        if not url.path.endswith("/pulls"):
            return self._answer(200, {"default_branch": "trunk"})
        if self.command == "GET":
            return self._answer(
                200, [pull for pull in pulls if [pull["head"]] == parse_qs(url.query)["head"]]
            )
        pulls.append(json.loads(body) | {"html_url": f"{server.url}/{repository}/pull/{len(pulls) + 1}"})
        if repository in server.flaky:
            return self._answer(502, {"message": "Server Error"})
        return self._answer(201, pulls[-1])

    do_POST = do_GET

    def _answer(self, status, data):
        content = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def github_server(repositories, *, flaky=()):
    """`pulls` has each repository's. In those that are `flaky`, opening one works but is answered with a 502."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.pulls, server.flaky = {name: [] for name in repositories}, flaky
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
