"""Starting a pull request's workflow for each labelled issue. Every worker polls, so no port is open."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime

import structlog
from temporalio import exceptions
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy

from outpost_temporal import wire
from outpost_temporal.activities.forges import connect
from outpost_temporal.domain.calls.forge import Names
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.pull_request import PullRequest, PullRequestRequest, pull_request_id
from outpost_temporal.domain.text import digest, line, slug
from outpost_temporal.forge.intake import Task, task_for
from outpost_temporal.forge.protocol import Issue
from outpost_temporal.host.host import Host
from outpost_temporal.workspace.repository import Issues

_FRESH_S = 2
_log = structlog.get_logger()


async def keep_taking_issues(client: Client, host: Host) -> None:
    repositories = host.catalog.repositories.items()
    await asyncio.gather(
        *(_Intake(client, host, name, it.issues).run() for name, it in repositories if it.issues)
    )


class _Intake:
    def __init__(self, client: Client, host: Host, repository: str, issues: Issues) -> None:
        self._client = client
        self._host = host
        self._names = Names(agent=issues.agent, repository=repository)
        self._issues = issues
        self._first_seen: dict[tuple[int, datetime], float] = {}
        """When each issue was first seen as it is now."""
        self._settled: set[tuple[int, datetime]] = set()

    async def run(self) -> None:
        while True:
            pause_s = self._issues.every_s
            try:
                await self._poll()
            except Exception as error:
                self._warn(error)
                pause_s = max(pause_s, error.after_s or 0) if isinstance(error, Retry) else pause_s
            await asyncio.sleep(pause_s)

    async def _poll(self) -> None:
        """Judge the issues that have changed. A forge's times are whole seconds, so a fresh one is judged again."""
        async with connect(self._host, self._names) as remote:
            now, issues = time.monotonic(), await remote.forge.labelled(self._issues.label)
            versions = {(issue.number, issue.updated): issue for issue in issues}
            self._first_seen = {version: self._first_seen.get(version, now) for version in versions}
            self._settled &= versions.keys()
            for version in sorted(versions.keys() - self._settled):
                issue = versions[version]
                try:
                    if task := await task_for(remote.forge, issue, self._issues.label):
                        await self._start(remote.mirror.url, issue, task)
                except OutpostError as error:  # One issue must not keep the others from their turn.
                    self._warn(error, issue=issue.number)
                else:
                    if now - self._first_seen[version] > _FRESH_S:
                        self._settled.add(version)

    async def _start(self, url: str, issue: Issue, task: Task) -> None:
        """All workers choose the same id, which covers the time until the workflow has marked the issue."""
        attempt = f"-{task.attempt}" if task.attempt > 1 else ""
        id = f"issue-{issue.number}{attempt}-{slug(self._names.repository or '', 24)}-{digest(url)[:4]}"
        wanted = PullRequest(
            title=line(issue.title, 240), issue=issue.number, dispatch=id, labelling=task.labelling
        )
        request = PullRequestRequest(brief=task.brief, pull_request=wanted, **dict(self._names))
        with suppress(exceptions.WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                wire.PULL_REQUEST_TYPE,
                wire.terse(request),
                id=pull_request_id(id),
                task_queue=self._host.settings.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
            _log.info("issue taken", repository=self._names.repository, issue=issue.number, dispatch=id)

    def _warn(self, error: Exception, **context: int) -> None:
        reason = self._host.catalog.masker()(str(error) or repr(error))
        _log.warning("could not take issues", repository=self._names.repository, error=reason, **context)
