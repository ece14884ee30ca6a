"""Pull requests on GitHub, with the worker's GITHUB_TOKEN and GITHUB_API_URL."""

import os
import re
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError

from outpost_temporal import OutpostError
from outpost_temporal.forge import Location, Retry, ensure_pull

_MAX_BODY = 65_000
"""GitHub takes 65,536 characters, and `ensure_pull` adds its marks."""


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
    if not re.fullmatch(r"[\w-]+/[\w.-]+", pull.repository):
        raise ApplicationError(f"Register {pull.repository!r} as GitHub's owner/name.", non_retryable=True)
    location = Location("github", os.environ.get("GITHUB_API_URL", "https://api.github.com"), pull.repository)
    writer = str(activity.info().workflow_run_id).replace("-", "")
    try:
        async with location.connect(token) as forge:
            opened = await ensure_pull(
                forge, writer, pull.branch, pull.title, pull.body[:_MAX_BODY], base=None, draft=pull.draft
            )
    except Retry as fault:
        delay = timedelta(seconds=fault.after_s) if fault.after_s else None
        raise ApplicationError(str(fault), next_retry_delay=delay) from None
    except OutpostError as error:
        raise ApplicationError(error.message, non_retryable=True) from None
    return opened.url
