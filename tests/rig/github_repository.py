"""One repository of the stand-in for GitHub: what people do on it, and the API's operations."""

import itertools
import subprocess
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

ME = "outpost"
"""The token's user."""

_PERMISSIONS = {"admin": "admin", "maintain": "write", "write": "write", "triage": "read", "read": "read"}


class Answer(NamedTuple):
    """A reply. One with `items` is yet to be cut into pages, each a list or an object that has it as `key`."""

    status: int
    data: Any = None
    headers: dict | None = None
    items: list | None = None
    key: str | None = None


def refusal(status, message, headers=None):
    return Answer(status, {"message": message}, headers)


def _invalid(message):
    errors = [{"resource": "PullRequest", "code": "custom", "message": message}]
    return Answer(422, {"message": "Validation Failed", "errors": errors})


def _listed(items, key=None):
    return Answer(200, items=list(items), key=key)


def _user(login):
    """None stands for a deleted user."""
    return login and {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


class HostedRepository:
    """`git` is the bare repository that has the branches, if a test needs their commits.

    `roles` has each collaborator's role. `drafts` is whether the owner's plan has draft pull requests, and
    `checks_readable` is false for a fine-grained token.
    """

    def __init__(self, server, id, name, *, git=None, default_branch="main"):
        self.id, self.name, self.default_branch = id, name, default_branch
        self.roles = {ME: "write"}
        self.drafts = self.checks_readable = True
        self.pulls, self.issues, self.logs = {}, {}, {}
        self.comments, self.reviews, self.line_comments = (defaultdict(list) for _ in range(3))
        self._events, self._statuses, self._runs = defaultdict(list), defaultdict(dict), defaultdict(list)
        self._edited = {}
        self._server, self._git = server, git
        self._numbers, self._ids = itertools.count(1), itertools.count(5_000_000_000)
        self._clock = datetime.now(UTC)
        self.tick_s = 1

    # What people and machines do.

    def open_issue(self, title, body, by):
        number = next(self._numbers)
        self.issues[number] = self._written(f"issues/{number}", by, body) | {
            "number": number,
            "title": title,
            "state": "open",
            "labels": [],
        }
        return number

    def label(self, number, name, by):
        self.issues[number]["labels"].append({"name": name})
        self._event(number, "labeled", by, label={"name": name})

    def unlabel(self, number, name, by):
        self.issues[number]["labels"].remove({"name": name})
        self._event(number, "unlabeled", by, label={"name": name})

    def retitle(self, number, title, by):
        self._event(number, "renamed", by, rename={"from": self.issues[number]["title"], "to": title})
        self.issues[number]["title"] = title

    def edit(self, number, body):
        self._edited[number] = self._now()
        self.issues[number].update(body=body, updated_at=self._edited[number])

    def open_pull(self, branch, by, *, title="A change", body=None, base=None, draft=False, source=None):
        """`source` is the fork that has the branch."""
        number, source = self.open_issue(title, body, by), source or self
        self.issues[number]["pull_request"] = {}
        self.pulls[number] = self._written(f"pull/{number}", by, body) | {
            "number": number,
            "title": title,
            "state": "open",
            "draft": draft,
            "merged_at": None,
            "head": {"ref": branch, "label": f"{source.owner}:{branch}", "repo": {"id": source.id}},
            "base": {"ref": base or self.default_branch, "repo": {"id": self.id}},
        }
        return number

    def close(self, number, *, merged=False):
        self.issues[number]["state"] = "closed"
        if number in self.pulls:
            self.pulls[number].update(state="closed", merged_at=self._now() if merged else None)

    def say(self, number, body, by):
        self.comments[number].append(self._written(f"issues/{number}#comment", by, body))
        return self.comments[number][-1]

    def review(self, number, state, by, body=""):
        review = {"id": next(self._ids), "user": _user(by), "body": body, "state": "PENDING"}
        self.reviews[number].append(review | {"html_url": self._page(f"pull/{number}#review")})
        if state != "PENDING":
            self.submit(self.reviews[number][-1], state)
        return self.reviews[number][-1]

    def submit(self, review, state):
        review.update(state=state, submitted_at=self._now())

    def say_on_line(self, number, body, by, *, review=None, **fields):
        """A comment that is in no review gets one of its own, with no text."""
        review = review or self.review(number, "COMMENTED", by)
        place = {"path": "calc.py", "line": 2, "diff_hunk": "@@ -1,2 +1,2 @@\n+    return a + b"} | fields
        self.line_comments[number].append(
            self._written(f"pull/{number}#discussion", by, body)
            | {"pull_request_review_id": review["id"]}
            | {key: value for key, value in place.items() if value is not None}
        )
        return self.line_comments[number][-1]

    def set_status(self, commit, context, state, **fields):
        self._statuses[commit][context] = {"context": context, "state": state, **fields}

    def run_check(self, commit, name, conclusion, *, app="github-actions", log=None, **output):
        """A `conclusion` of None is a run that has not ended. A second run of one name is a re-run."""
        id = next(self._ids)
        self.logs[id] = log
        self._runs[commit].append(
            {
                "id": id,
                "name": name,
                "status": "completed" if conclusion else "in_progress",
                "conclusion": conclusion,
                "html_url": self._page(f"runs/{id}"),
                "app": app and {"slug": app},
                "output": output,
            }
        )

    def head_of(self, branch):
        """None if there is no such branch. With no git repository, every branch is at one made-up commit."""
        if self._git is None:
            return "c0ffee" + "0" * 34
        command = ["git", "-C", self._git, "rev-parse", "--verify", "--quiet", f"refs/heads/{branch}"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None

    @property
    def owner(self):
        return self.name.partition("/")[0]

    # The API. Each method is named after an operation's id.

    def texts(self):
        """The issues as GraphQL has them."""
        return {
            number: {"title": it["title"], "body": it["body"] or "", "lastEditedAt": self._edited.get(number)}
            for number, it in self.issues.items()
        }

    def repos_get(self):
        names = {"name": self.name.partition("/")[2], "full_name": self.name, "owner": _user(self.owner)}
        return Answer(200, {"id": self.id, "default_branch": self.default_branch, **names})

    def repos_get_collaborator_permission_level(self, login):
        if (role := self.roles.get(login)) is None:
            return refusal(404, f"{login} is not a user")
        return Answer(200, {"permission": _PERMISSIONS.get(role, "none"), "role_name": role})

    def pulls_list(self, state="open", head=None):
        pulls = map(self._pull, reversed(self.pulls))
        return _listed(
            it for it in pulls if state in ("all", it["state"]) and head in (None, it["head"]["label"])
        )

    def pulls_get(self, number):
        return Answer(200, self._pull(number)) if number in self.pulls else refusal(404, "Not Found")

    def pulls_create(self, head, base, title, body=None, draft=False):
        if not (self.head_of(head) and self.head_of(base)):
            return _invalid("The head or the base is invalid.")
        if draft and not self.drafts:
            return _invalid("Draft pull requests are not supported in this repository.")
        if any(
            it["head"]["repo"] == {"id": self.id} for it in self.pulls_list(head=f"{self.owner}:{head}").items
        ):
            return _invalid(f"A pull request already exists for {self.owner}:{head}.")
        return Answer(
            201, self._pull(self.open_pull(head, ME, title=title, body=body, base=base, draft=draft))
        )

    def pulls_update(self, number, body):
        self.pulls[number]["body"] = body
        return self.pulls_get(number)

    def pulls_list_reviews(self, number):
        return _listed(filter(_is_visible, self.reviews[number]))

    def pulls_list_review_comments(self, number):
        visible = [review["id"] for review in self.reviews[number] if _is_visible(review)]
        return _listed(it for it in self.line_comments[number] if it["pull_request_review_id"] in visible)

    def pulls_create_reply_for_review_comment(self, number, comment_id, body):
        top = next((it for it in self.line_comments[number] if it["id"] == comment_id), None)
        if top is None or "in_reply_to_id" in top:
            return refusal(404, "Parent comment not found")
        if any(it["state"] == "PENDING" for it in self.pulls_list_reviews(number).items):
            return _invalid("user_id can only have one pending review per pull request")
        return Answer(201, self.say_on_line(number, body, ME, path=top["path"], in_reply_to_id=comment_id))

    def issues_list_for_repo(self, state="open", labels=None):
        wanted = set(labels.lower().split(",") if labels else ())
        return _listed(
            issue
            for issue in reversed(self.issues.values())
            if state in ("all", issue["state"]) and wanted <= {it["name"].lower() for it in issue["labels"]}
        )

    def issues_list_events(self, number):
        return _listed(self._events[number])

    def issues_list_comments(self, number):
        return _listed(self.comments[number])

    def issues_create_comment(self, number, body):
        return Answer(201, self.say(number, body, ME))

    def repos_get_combined_status_for_ref(self, commit):
        return _listed(self._statuses[commit].values(), "statuses")

    def checks_list_for_ref(self, commit, filter="latest"):
        if not self.checks_readable:
            needed = {"X-Accepted-GitHub-Permissions": "checks=read"}
            return refusal(403, "Resource not accessible by personal access token", needed)
        return _listed(self._checks(commit, filter), "check_runs")

    def actions_list_workflow_runs_for_repo(self, head_sha):
        """A commit's jobs are all in one run, whose id is the first job's. It is still in progress."""
        jobs = self._jobs(head_sha, "all")
        return _listed([{"id": job["id"], "status": "in_progress"} for job in jobs[:1]], "workflow_runs")

    def actions_list_jobs_for_workflow_run(self, run_id, filter="latest"):
        commit = next(commit for commit, runs in self._runs.items() if run_id in [it["id"] for it in runs])
        return _listed([job | {"run_id": run_id} for job in self._jobs(commit, filter)], "jobs")

    def actions_download_job_logs_for_workflow_run(self, job):
        return Answer(302, b"", {"Location": f"{self._server.logs_url}/{self.id}/{job}?signature=abc"})

    def _checks(self, commit, filter):
        runs = self._runs[commit]
        return runs if filter == "all" else list({run["name"]: run for run in runs}.values())

    def _jobs(self, commit, filter):
        runs = [run for run in self._checks(commit, filter) if run["app"] == {"slug": "github-actions"}]
        return [{key: value for key, value in run.items() if key not in ("app", "output")} for run in runs]

    def _pull(self, number):
        """A closed pull request keeps the head that it last had."""
        pull = self.pulls[number]
        head = pull["head"]
        if head["repo"] == {"id": self.id}:
            head["label"] = f"{self.owner}:{head['ref']}"
        if pull["state"] == "open" or "sha" not in head:
            head["sha"] = self.head_of(head["ref"]) or head["sha"]
        return pull

    def _written(self, page, by, body):
        now = self._now()
        times = {"created_at": now, "updated_at": now}
        return {"id": next(self._ids), "html_url": self._page(page), "user": _user(by), "body": body, **times}

    def _event(self, number, event, by, **fields):
        self.issues[number]["updated_at"] = now = self._now()
        self._events[number].append(
            {"id": next(self._ids), "event": event, "actor": _user(by), "created_at": now, **fields}
        )

    def _page(self, path):
        return f"{self._server.url}/{self.name}/{path}"

    def _now(self):
        """GitHub's times are whole seconds. Here each thing happens `tick_s` after the one before."""
        self._clock += timedelta(seconds=self.tick_s)
        return self._clock.strftime("%Y-%m-%dT%H:%M:%SZ")


def _is_visible(review):
    return review["state"] != "PENDING" or review["user"] == _user(ME)
