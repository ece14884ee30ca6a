"""Gitea, and Forgejo, which has the same API."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.remarks import Comment, FailedCheck
from outpost_temporal.forge.api import MAX_PAGES, Api, Query, Refused
from outpost_temporal.forge.protocol import Issue, Labelling, Pull

_PAGE: Query = {"limit": 50}


class Gitea:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._root = f"repos/{name}"

    async def default_branch(self) -> str:
        return str((await self._api.get(self._root))["default_branch"])

    async def may_write(self, user: str) -> bool:
        try:
            answer = await self._api.get(f"{self._root}/collaborators/{quote(user, safe='')}/permission")
        except Refused as refusal:
            if refusal.status == 403:  # Only the repository's admins may ask about others.
                return await self._may_write_by_assignees(user)
            if refusal.status == 404:
                return False
            raise
        return answer["permission"] in ("write", "admin", "owner")

    async def _may_write_by_assignees(self, user: str) -> bool:
        """Those who may be assigned are those who may write, and in an organisation also some who may only read."""
        if user not in [each["login"] for each in await self._api.get(f"{self._root}/assignees")]:
            return False
        try:
            await self._api.get(f"{self._root}/teams")
        except Refused as refusal:
            if refusal.status == 405:  # A user owns the repository.
                return True
        raise OutpostError(
            "configuration",
            f"Gitea does not say whether {user} may write. Make the token's user an admin of the repository.",
        )

    async def pulls_from(self, branch: str) -> Sequence[Pull]:
        """Gitea has no filter for the branch."""
        path = f"{self._root}/pulls"
        found = await self._api.pages(path, {**_PAGE, "state": "open"})
        found += await self._api.get(path, {**_PAGE, "state": "closed", "sort": "recentupdate"})
        return [
            _pull(each)
            for each in found
            if each["head"]["label"] == branch and each["head"]["repo_id"] == each["base"]["repo_id"]
        ]

    async def pull(self, number: int) -> Pull:
        return _pull(await self._api.get(f"{self._root}/pulls/{number}"))

    async def open_pull(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> Pull:
        """Gitea knows a draft by its title."""
        pull = {"head": branch, "base": base, "title": f"WIP: {title}" if draft else title, "body": body}
        try:
            return _pull(await self._api.send("POST", f"{self._root}/pulls", pull))
        except Refused as refusal:
            if refusal.status == 409:
                raise Retry(refusal.message) from None
            raise

    async def describe(self, number: int, body: str) -> None:
        await self._api.send("PATCH", f"{self._root}/pulls/{number}", {"body": body})

    async def comments(self, number: int) -> Sequence[Comment]:
        found = await self._api.get(f"{self._root}/issues/{number}/comments")  # This list has no pages.
        return [_comment(each, "comment", each["created_at"]) for each in found]

    async def review_comments(self, number: int) -> Sequence[Comment]:
        path, comments = f"{self._root}/pulls/{number}/reviews", []
        for review in await self._until_empty(path):
            if review["state"] in ("PENDING", "REQUEST_REVIEW"):
                continue
            if review["body"].strip() and review["state"] != "APPROVED":
                comments.append(_comment(review, "review", review["submitted_at"]))
            for each in (
                await self._api.get(f"{path}/{review['id']}/comments") if review["comments_count"] else ()
            ):
                place = f"{each['path']}:{each['position'] or each['original_position']}"
                comments.append(
                    _comment(each, "line", each["created_at"], place=place, hunk=each["diff_hunk"])
                )
        return comments

    async def comment(self, number: int, body: str, thread: str | None = None) -> None:
        """Gitea's API has no reply in a thread, so none of its comments names one."""
        await self._api.send("POST", f"{self._root}/issues/{number}/comments", {"body": body})

    async def failed_checks(self, commit: str, wanted: Callable[[str], bool]) -> Sequence[FailedCheck]:
        statuses = await self._until_empty(f"{self._root}/commits/{commit}/statuses")
        latest = {each["context"]: each for each in sorted(statuses, key=lambda each: each["id"])}
        return [
            FailedCheck(name=name, url=each["target_url"] or None, output=each["description"])
            for name, each in latest.items()
            if each["status"] in ("failure", "error") and wanted(name)
        ]

    async def labelled(self, label: str) -> Sequence[Issue]:
        """Gitea ignores a label that it does not know, and then lists every issue."""
        query = {**_PAGE, "state": "open", "type": "issues", "labels": label}
        return [
            Issue(
                number=each["number"],
                url=each["html_url"],
                title=each["title"],
                body=each["body"],
                author=_login(each),
                updated=each["updated_at"],
            )
            for each in await self._api.pages(f"{self._root}/issues", query)
            if any(given["name"] == label for given in each["labels"])
        ]

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """Gitea's API does not say when the text was edited, but only when anything last happened to the issue.

        A later event explains that time, and may also hide an edit. That is good enough only if all who can edit
        the text may write.
        """
        events = await self._until_empty(f"{self._root}/issues/{issue.number}/timeline")
        labels = [
            each for each in events if each["type"] == "label" and (each["label"] or {}).get("name") == label
        ]
        if not labels or labels[-1]["body"] != "1":  # A removal has an empty body.
            return None
        event = labels[-1]
        at, later = (
            datetime.fromisoformat(event["created_at"]),
            [it for it in events if it["id"] > event["id"]],
        )
        edited = any(each["type"] == "change_title" for each in later)
        if issue.updated > at and not edited:
            explained = any(datetime.fromisoformat(each["updated_at"]) >= issue.updated for each in later)
            edited = not (explained and await self.may_write(issue.author))
        return Labelling(id=event["id"], by=_login(event), at=at, edited_since=edited)

    async def _until_empty(self, path: str) -> list[Any]:
        """All of a list that has pages and no `Link` header. A short page need not be the last."""
        items: list[Any] = []
        for number in range(1, MAX_PAGES + 1):
            if not (page := await self._api.get(path, {**_PAGE, "page": number})):
                return items
            items += page
        raise OutpostError("limit", f"The forge's list at {path} has more than {MAX_PAGES} pages.")


def _pull(data: Any) -> Pull:
    return Pull(
        number=data["number"],
        url=data["html_url"],
        state="merged" if data["merged"] else data["state"],
        base=data["base"]["ref"],
        head=data["head"]["sha"],
        body=data["body"],
    )


def _comment(data: Any, kind: str, created: datetime, **line: Any) -> Comment:
    key = f"{kind}-{data['id']}"
    return Comment(
        key=key, author=_login(data), body=data["body"], url=data["html_url"], created=created, **line
    )


def _login(data: Any) -> str:
    """What was migrated from another forge is listed under the user who migrated it, and is not theirs."""
    return "" if data.get("original_author") else str((data["user"] or {}).get("login", ""))
