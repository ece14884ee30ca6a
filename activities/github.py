"""Pull requests through GitHub's REST API, with the worker's GITHUB_TOKEN and GITHUB_API_URL."""

import os
import re
from dataclasses import dataclass
from typing import Any

import httpx2
from temporalio import activity
from temporalio.exceptions import ApplicationError

_MAX_BODY = 65_536


@dataclass(frozen=True)
class PullRequest:
    repository: str
    branch: str
    title: str
    body: str
    draft: bool


@activity.defn
async def open_pull_request(pull: PullRequest) -> str:
    """The address of the branch's pull request. A retry finds the one that an earlier attempt opened."""
    if not (token := os.environ.get("GITHUB_TOKEN")):
        raise ApplicationError("Set GITHUB_TOKEN on the worker.", non_retryable=True)
    if not (named := re.fullmatch(r"([\w-]+)/[\w.-]+", pull.repository)):
        raise ApplicationError(f"Register {pull.repository!r} as GitHub's owner/name.", non_retryable=True)
    async with httpx2.AsyncClient(
        base_url=os.environ.get("GITHUB_API_URL", "https://api.github.com"),
        headers={"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"},
        timeout=30,
    ) as github:
        path, head = f"/repos/{pull.repository}", f"{named[1]}:{pull.branch}"
        if earlier := _read(await github.get(f"{path}/pulls", params={"head": head, "state": "all"})):
            return str(earlier[0]["html_url"])
        base = _read(await github.get(path))["default_branch"]
        text = {"title": pull.title, "body": pull.body[:_MAX_BODY]}
        opened = await github.post(
            f"{path}/pulls", json={"head": head, "base": base, "draft": pull.draft, **text}
        )
        return str(_read(opened)["html_url"])


def _read(response: httpx2.Response) -> Any:
    if response.is_success:
        return response.json()
    # A rate limit may be a 403. "Already exists" means that a slow attempt won, which the next one sees.
    passing = response.status_code in (408, 429) or re.search("rate limit|already exists", response.text)
    raise ApplicationError(
        f"GitHub answered {response.status_code}: {response.text[:500]}",
        non_retryable=not (response.is_server_error or passing),
    )
