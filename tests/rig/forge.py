"""A repository on a real Gitea, as its people use it, and a proxy that sees each call of the worker's."""

import asyncio
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from tests.rig.repo import Repo
from tests.rig.waiting import until

LABEL = "agent"
USERS = {"bot": "write", "reviewer": "write", "stranger": "read"}
"""`dev` owns the repository, and the worker has the token of `bot`."""


class Project:
    """The rig's repository, pushed to Gitea. The rig's checkout is that of `dev`."""

    def __init__(self, gitea, tokens, repo: Repo):
        self.gitea, self.repo, self.tokens = gitea, repo, {"dev": gitea.token, **tokens}
        self.name = f"shop-{uuid.uuid4().hex[:8]}"
        self.url = gitea.url(self.name)
        self._http = httpx2.Client(trust_env=False, verify=False, timeout=60)
        repo.git("remote", "add", "origin", self.url)
        self.git("push", "-qu", "origin", "main")
        for user, permission in USERS.items():
            self.call("PUT", f"collaborators/{user}", {"permission": permission})
        self._label = self.call("POST", "labels", {"name": LABEL, "color": "00aa00"})["id"]

    def table(self, **keys):
        return {"url": self.url, "token_env": "FORGE_TOKEN", **keys}

    @property
    def environment(self):
        return {"FORGE_TOKEN": self.tokens["bot"]}

    def git(self, *arguments):
        return self.gitea.git(self.repo.path, *arguments)

    def request(self, method, path, body=None, *, by="dev"):
        url = f"{self.gitea.api_url}/repos/dev/{self.name}/{path}".rstrip("/")
        return self._http.request(
            method, url, json=body, headers={"Authorization": f"token {self.tokens[by]}"}
        )

    def call(self, method, path, body=None, *, by="dev"):
        response = self.request(method, path, body, by=by)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def issue(self, title="Fix add", body="It subtracts.", *, by="dev"):
        return self.call("POST", "issues", {"title": title, "body": body}, by=by)["number"]

    def label(self, number):
        self.request("DELETE", f"issues/{number}/labels/{self._label}")
        self.call("POST", f"issues/{number}/labels", {"labels": [LABEL]})

    def comment(self, number, body, *, by="reviewer"):
        return self.call("POST", f"issues/{number}/comments", {"body": body}, by=by)

    def review(self, number, body, lines=(), *, event="COMMENT", by="reviewer"):
        comments = [{"path": path, "new_position": line, "body": text} for path, line, text in lines]
        self.call(
            "POST", f"pulls/{number}/reviews", {"event": event, "body": body, "comments": comments}, by=by
        )

    def said(self, number):
        """All that the worker has written there."""
        comments = self.call("GET", f"issues/{number}/comments")
        return [each["body"] for each in comments if each["user"]["login"] == "bot"]

    def pulls(self):
        return self.call("GET", "pulls?state=all")

    def tip(self, branch):
        self.git("fetch", "-q", "origin")
        return self.git("rev-parse", f"origin/{branch}").strip()

    def show(self, branch, path):
        return self.repo.show(self.tip(branch), path)

    def status(self, branch, state, description=""):
        status = {"state": state, "context": "tests", "description": description}
        self.call("POST", f"statuses/{self.tip(branch)}", status)

    def push(self, branch, files, *, amend=False):
        """A person's commit."""
        self.repo.git("checkout", "-q", "--detach", self.tip(branch))
        if amend:
            self.repo.git("reset", "-q", "--soft", "HEAD~")
        commit = self.repo.commit(files, "A person's change")
        self.git("push", "-qf", "origin", f"HEAD:refs/heads/{branch}")
        self.repo.git("checkout", "-q", "main")
        return commit

    async def merge(self, number, how="merge"):
        """Gitea refuses until it has checked the latest push."""
        merge = {"Do": how, "delete_branch_after_merge": how == "squash"}
        await self.until(lambda: self.request("POST", f"pulls/{number}/merge", merge).is_success)

    @staticmethod
    async def until(condition, timeout_s=120):
        """Like `waiting.until`, for a condition that asks Gitea."""

        async def asked():
            return await asyncio.to_thread(condition) or await asyncio.sleep(0.2)

        return await until(asked, timeout_s)


class _Forwarder(BaseHTTPRequestHandler):
    def _forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {
            name: self.headers[name] for name in ("authorization", "content-type") if name in self.headers
        }
        answer = self.server.http.request(
            self.command, self.server.target + self.path, content=body, headers=headers
        )
        if self.server.after(self.command, self.path, body) == "drop":
            return
        self.send_response(answer.status_code)
        for name in ("link", "location"):
            if name in answer.headers:
                self.send_header(name, answer.headers[name])
        self.send_header("Content-Length", str(len(answer.content)))
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_POST = do_PATCH = _forward

    def log_message(self, *_):
        pass


@contextmanager
def api_proxy(gitea, after):
    """Yields an `api_url`. `after(method, path, body)` is called once Gitea has acted, and may "drop" the reply."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forwarder) as server:
        server.target, server.after = gitea.api_url, after
        server.http = httpx2.Client(trust_env=False, verify=False, timeout=60)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
