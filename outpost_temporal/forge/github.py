"""GitHub: github.com, Enterprise Cloud and Enterprise Server.

No call asks who the token's user is, so an app's installation token works as a person's does.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.remarks import Comment, FailedCheck
from outpost_temporal.domain.terminal_text import as_shown
from outpost_temporal.domain.text import cut, keep_tail, line
from outpost_temporal.forge.api import Api, Query, Refused, json_of, rate_limit_s
from outpost_temporal.forge.protocol import Issue, Labelling, Pull

HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

_PAGE: Query = {"per_page": 100}
_FAILED = ("failure", "timed_out")
_MAX_LOGS = 5
"""A matrix of jobs tends to fail for one reason, and each log is a download."""
_LOG_WINDOW = 1_000_000
_MAX_OUTPUT = 4000
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_ISSUE_TEXT = """
query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { title body lastEditedAt } }
}"""


class GitHub:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._root = f"repos/{name}"
        self._known: Any = None

    async def _repository(self) -> Any:
        """After a rename or a transfer only paths are redirected, so filters need the present names from here."""
        self._known = self._known or await self._api.get(self._root)
        return self._known

    async def default_branch(self) -> str:
        return str((await self._repository())["default_branch"])

    async def may_write(self, user: str) -> bool:
        """GitHub reports the maintain role as `write`, triage as `read`, and a custom role as its base."""
        if not user or user.endswith("[bot]"):
            return False
        try:
            answer = await self._api.get(f"{self._root}/collaborators/{quote(user, safe='')}/permission")
        except Refused as refusal:
            if refusal.status == 404:
                return False
            raise
        return answer["permission"] in ("write", "admin")

    async def pulls_from(self, branch: str) -> Sequence[Pull]:
        """The filter names only an owner, who may also own a fork."""
        repository = await self._repository()
        query = {**_PAGE, "state": "all", "head": f"{repository['owner']['login']}:{branch}"}
        return [
            _pull(each)
            for each in await self._api.pages(f"{self._root}/pulls", query)
            if each["head"]["ref"] == branch and (each["head"]["repo"] or {}).get("id") == repository["id"]
        ]

    async def pull(self, number: int) -> Pull:
        return _pull(await self._api.get(f"{self._root}/pulls/{number}"))

    async def open_pull(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> Pull:
        """Where the owner's plan has no drafts, the title says that it is one."""
        pull = {"head": branch, "base": base, "title": title, "body": body, "draft": draft}
        try:
            return _pull(await self._api.send("POST", f"{self._root}/pulls", pull))
        except Refused as refusal:
            # Both have the error code `custom`, so only the message tells them apart.
            if refusal.status == 422 and "A pull request already exists" in refusal.message:
                raise Retry(refusal.message) from None
            if refusal.status == 422 and draft and "Draft pull requests are not supported" in refusal.message:
                return await self.open_pull(branch, base, f"WIP: {title}", body, draft=False)
            raise

    async def describe(self, number: int, body: str) -> None:
        await self._api.send("PATCH", f"{self._root}/pulls/{number}", {"body": body})

    async def comments(self, number: int) -> Sequence[Comment]:
        found = await self._api.pages(f"{self._root}/issues/{number}/comments", _PAGE)
        return [_comment(each, "comment", each["created_at"]) for each in found]

    async def review_comments(self, number: int) -> Sequence[Comment]:
        """The token's user also sees their own pending review. A dismissed review's text is withdrawn."""
        path = f"{self._root}/pulls/{number}"
        reviews = [it for it in await self._api.pages(f"{path}/reviews", _PAGE) if it["state"] != "PENDING"]
        submitted = {review["id"]: review["submitted_at"] for review in reviews}
        comments = [
            _comment(review, "review", review["submitted_at"])
            for review in reviews
            if review["body"].strip() and review["state"] not in ("APPROVED", "DISMISSED")
        ]
        for each in await self._api.pages(f"{path}/comments", _PAGE):
            review_id = each["pull_request_review_id"]
            if review_id is None or review_id in submitted:
                created = max(each["created_at"], submitted.get(review_id, ""))
                top = str(each.get("in_reply_to_id") or each["id"])  # GitHub takes no reply to a reply.
                comments.append(
                    _comment(each, "line", created, place=_place(each), hunk=each["diff_hunk"], thread=top)
                )
        return comments

    async def comment(self, number: int, body: str, thread: str | None = None) -> None:
        """A reply that its thread refuses goes to the conversation.

        The thread may be deleted, and GitHub takes no reply from a user who has a review pending.
        """
        if thread:
            try:
                path = f"{self._root}/pulls/{number}/comments/{thread}/replies"
                await self._api.send("POST", path, {"body": body})
                return
            except Refused as refusal:
                if refusal.status not in (403, 404, 422):
                    raise
        await self._api.send("POST", f"{self._root}/issues/{number}/comments", {"body": body})

    async def failed_checks(self, commit: str, wanted: Callable[[str], bool]) -> Sequence[FailedCheck]:
        statuses = await self._api.pages(f"{self._root}/commits/{commit}/status", _PAGE, key="statuses")
        failed = [
            FailedCheck(name=it["context"], url=it["target_url"] or None, output=it["description"] or "")
            for it in statuses
            if it["state"] in ("failure", "error") and wanted(it["context"])
        ]
        runs = [
            run
            for run in await self._check_runs(commit)
            if run["conclusion"] in _FAILED and wanted(run["name"])
        ]
        jobs = [run["id"] for run in runs if _is_job(run)][:_MAX_LOGS]
        for run in runs:
            log = await self._end_of_log(run["id"]) if run["id"] in jobs else ""
            output = "\n\n".join(filter(None, [_report(run), log]))
            failed.append(FailedCheck(name=run["name"], url=run["html_url"], output=output))
        return failed

    async def _check_runs(self, commit: str) -> list[Any]:
        """A fine-grained token cannot be allowed to read check runs. It can read the jobs of Actions."""
        latest = {**_PAGE, "filter": "latest"}
        try:
            return await self._api.pages(
                f"{self._root}/commits/{commit}/check-runs", latest, key="check_runs"
            )
        except Refused as refusal:
            if refusal.status != 403:
                raise
        path, jobs = f"{self._root}/actions/runs", []
        for run in await self._api.pages(path, {**_PAGE, "head_sha": commit}, key="workflow_runs"):
            if run["conclusion"] != "success":
                jobs += await self._api.pages(f"{path}/{run['id']}/jobs", latest, key="jobs")
        return jobs

    async def _end_of_log(self, job: int) -> str:
        """Up to the last error, since the runner's cleaning up follows that. A job has its check run's id."""
        data = await self._api.end_of_download(f"{self._root}/actions/jobs/{job}/logs", _LOG_WINDOW)
        log = _TIMESTAMP.sub("", data.decode(errors="replace"))
        if errors := list(re.finditer(r"^##\[error\].*", log, re.MULTILINE)):
            log = log[: errors[-1].end()]
        return keep_tail(as_shown(log).strip(), _MAX_OUTPUT)

    async def labelled(self, label: str) -> Sequence[Issue]:
        """The filter is a list, so it cannot name a label that has a comma."""
        query = {**_PAGE, "state": "open", **({} if "," in label else {"labels": label})}
        return [
            Issue(
                number=each["number"],
                url=each["html_url"],
                title=each["title"],
                body=each.get("body") or "",
                author=_login(each["user"]),
                updated=each["updated_at"],
            )
            for each in await self._api.pages(f"{self._root}/issues", query)
            if "pull_request" not in each and any(_is_label(given, label) for given in each["labels"])
        ]

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """Times are whole seconds, so an edit in the label's own second counts as after it."""
        events = await self._api.pages(f"{self._root}/issues/{issue.number}/events", _PAGE)
        changes = [
            it for it in events if it["event"] in ("labeled", "unlabeled") and _is_label(it["label"], label)
        ]
        event = max(changes, key=lambda each: (each["created_at"], each["id"]), default=None)
        if event is None or event["event"] == "unlabeled":
            return None
        at, now = datetime.fromisoformat(event["created_at"]), await self._text_of(issue.number)
        edits = [now["lastEditedAt"], *(it["created_at"] for it in events if it["event"] == "renamed")]
        edited = any(datetime.fromisoformat(edit) >= at for edit in edits if edit)
        # `issue` may have been read before an edit that this label came after.
        stale = (now["title"], now["body"].split()) != (issue.title, issue.body.split())
        return Labelling(id=event["id"], by=_login(event["actor"]), at=at, edited_since=edited or stale)

    async def _text_of(self, number: int) -> Any:
        """Only GraphQL says when an issue's text was edited. It reports its errors with status 200."""
        repository, root = await self._repository(), self._api.client.base_url
        url = root.join("../graphql" if root.path.endswith("/api/v3/") else "graphql")
        variables = {"owner": repository["owner"]["login"], "name": repository["name"], "number": number}
        response = await self._api.request("POST", str(url), {"query": _ISSUE_TEXT, "variables": variables})
        answer = json_of(response)
        if not (errors := answer.get("errors")):
            return answer["data"]["repository"]["issue"]
        problem = f"GitHub does not say whether issue {number} was edited: {line(errors[0]['message'], 400)}"
        if errors[0].get("type") in ("NOT_FOUND", "FORBIDDEN", "INSUFFICIENT_SCOPES"):
            raise OutpostError("configuration", f"{problem} Check that the token may read issues.")
        raise Retry(problem, rate_limit_s(response))


def _pull(data: Any) -> Pull:
    return Pull(
        number=data["number"],
        url=data["html_url"],
        state="merged" if data["merged_at"] else data["state"],
        base=data["base"]["ref"],
        head=data["head"]["sha"],
        body=data["body"] or "",
    )


def _comment(data: Any, kind: str, created: datetime, **on_line: Any) -> Comment:
    return Comment(
        key=f"{kind}-{data['id']}",
        author=_login(data["user"]),
        body=data.get("body") or "",
        url=data["html_url"],
        created=created,
        by_app=(data["user"] or {}).get("type") == "Bot",
        **on_line,
    )


def _place(comment: Any) -> str:
    """A comment on a whole file has no line, and one on a line that has since changed has only its original one."""
    number = comment.get("line") or comment.get("original_line")
    if number is None or comment.get("subject_type") == "file":
        return str(comment["path"])
    return f"{comment['path']}:{number}"


def _login(user: Any) -> str:
    """A deleted user is null."""
    return str(user["login"]) if user else ""


def _is_label(given: Any, label: str) -> bool:
    """GitHub ignores the case of labels."""
    name: str = given if isinstance(given, str) else given.get("name") or ""
    return name.casefold() == label.casefold()


def _is_job(run: Any) -> bool:
    return "run_id" in run or (run["app"] or {}).get("slug") == "github-actions"


def _report(run: Any) -> str:
    parts = [run.get("output", {}).get(key) for key in ("title", "summary", "text")]
    return cut("\n\n".join(filter(None, parts)), _MAX_OUTPUT)
