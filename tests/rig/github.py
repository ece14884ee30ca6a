"""A stand-in for GitHub on loopback, which keeps what it is told.

Each request and each reply is checked against GitHub's published schemas, and a mismatch fails the test when the
server is closed. What the schemas do not say, such as the text of an error, follows GitHub's documentation and
what its users report.
"""

import json
import re
import threading
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.rig.github_repository import Answer, HostedRepository, refusal
from tests.rig.github_schemas import Mismatch, execute_graphql, rest_schema

TOKEN = "github-token-0123456789"


class GitHubServer:
    """`api_url` is that of github.com's API, or with `enterprise` of an Enterprise Server's.

    `requests` has the id of each operation that was asked for. `downloads` has the headers of each request to the
    second server, which holds the logs of jobs.
    """

    def __init__(self, *, enterprise):
        self.schema = rest_schema(enterprise=enterprise)
        self.prefix = "/api/v3" if enterprise else ""
        self.url = self.api_url = self.logs_url = None
        self.page_size = 100
        self.requests, self.downloads, self.mismatches = [], [], []
        self._repositories, self._old_names, self._faults = [], {}, {}
        self._lock = threading.Lock()

    def add(self, name, **options):
        self._repositories.append(HostedRepository(self, len(self._repositories) + 1, name, **options))
        return self._repositories[-1]

    def rename(self, repository, name):
        self._old_names[repository.name], repository.name = repository, name

    def fail_next(self, operation, answer=None, *, done=False):
        """Give `answer`, by default a 502, to the next such request. If `done`, it has taken effect all the same."""
        self._faults[operation] = (answer or refusal(502, "Server Error"), done)

    def serve_api(self, method, target, headers, body):
        with self._lock:
            try:
                return self._answer(method, urlsplit(target), headers, json.loads(body) if body else None)
            except Exception:
                self.mismatches.append(traceback.format_exc())
                return refusal(400, self.mismatches[-1][-300:])

    def serve_log(self, method, target, headers, body):
        self.downloads.append(headers)
        repository, job = map(int, urlsplit(target).path.split("/")[1:])
        log = self._repositories[repository - 1].logs.get(job)
        return Answer(404, b"The blob does not exist.") if log is None else Answer(200, log)

    def _answer(self, method, url, headers, body):
        if (method, url.path) == ("POST", "/api/graphql" if self.prefix else "/graphql"):
            return self._unless_refused("graphql", headers, lambda: self._graphql(body))
        if not url.path.startswith(self.prefix):
            raise Mismatch(f"{url.path} is outside the API")
        path, query = url.path.removeprefix(self.prefix), dict(parse_qsl(url.query))
        if by_id := re.match(r"/repositories/(\d+)", path):  # Where redirects and links lead.
            path = f"/repos/{self._repositories[int(by_id[1]) - 1].name}{path[by_id.end() :]}"
        operation = self.schema.operation(method, path)
        self.schema.check_request(operation, query, body)
        answer = self._unless_refused(
            operation.id, headers, lambda: self._rest(operation, method, path, query, body)
        )
        data = self.schema.complete(operation, answer.status, answer.data)
        self.schema.check_reply(operation, answer.status, data)
        return answer._replace(data=data)

    def _unless_refused(self, operation, headers, perform):
        self.requests.append(operation)
        if headers.get("authorization") != f"Bearer {TOKEN}":
            return refusal(401, "Bad credentials")
        if headers.get("x-github-api-version") != "2022-11-28" or not headers.get("user-agent"):
            raise Mismatch("The request names no API version, or no user agent")
        if operation not in self._faults:
            return perform()
        answer, done = self._faults.pop(operation)
        if done:
            perform()
        return answer

    def _graphql(self, body):
        return Answer(200, execute_graphql(body, {each.name: each.texts() for each in self._repositories}))

    def _rest(self, operation, method, path, query, body):
        owner, name, *arguments = operation.arguments
        name = f"{owner}/{name}"
        repository = next((it for it in self._repositories if it.name == name), self._old_names.get(name))
        if repository is None:
            return refusal(404, "Not Found")
        address = f"{self.api_url}/repositories/{repository.id}{path.removeprefix(f'/repos/{name}')}"
        if repository.name != name:
            location = f"{address}?{urlencode(query)}".removesuffix("?")
            return refusal(301 if method == "GET" else 307, "Moved Permanently", {"Location": location})
        filters = {key: value for key, value in query.items() if key not in ("page", "per_page")}
        perform = getattr(repository, re.sub("[/-]", "_", operation.id))
        answer = perform(*arguments, **filters, **body or {})
        return self._page(answer, address, query) if answer.items is not None else answer

    def _page(self, answer, address, query):
        size, number = min(int(query.get("per_page", 30)), self.page_size), int(query.get("page", 1))
        items, headers = answer.items[(number - 1) * size : number * size], {}
        if answer.items[number * size :]:
            last = -(-len(answer.items) // size)
            headers["Link"] = ", ".join(
                f'<{address}?{urlencode({**query, "page": page})}>; rel="{relation}"'
                for relation, page in [("next", number + 1), ("last", last)]
            )
        data = {"total_count": len(answer.items), answer.key: items} if answer.key else items
        return Answer(200, data, headers)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = self.server.serve(self.command, self.path, self.headers, body)
        content = answer.data if isinstance(answer.data, bytes) else json.dumps(answer.data).encode()
        self.send_response(answer.status)
        for name, value in {**(answer.headers or {}), "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def _listening(serve):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.serve = serve
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def github_server(*, enterprise=False):
    github = GitHubServer(enterprise=enterprise)
    with _listening(github.serve_api) as github.url, _listening(github.serve_log) as github.logs_url:
        github.api_url = github.url + github.prefix
        yield github
    if github.mismatches:
        raise Mismatch("\n".join(github.mismatches))
