"""Trying a configured agent on scratch repositories, with a Temporal server and a worker of the trial's own."""

import logging
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from temporalio.worker import Worker

from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.embedded.server import Server
from outpost_temporal.client import Outpost
from outpost_temporal.config import Config
from outpost_temporal.domain import events
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.policy import Policy
from outpost_temporal.domain.result import Result
from outpost_temporal.files import remove_tree
from outpost_temporal.plugin import OutpostPlugin
from outpost_temporal.serve import connect, set_up_logs
from outpost_temporal.workspace.git import git


@dataclass(frozen=True)
class Trial:
    result: Result[Any]
    tool_calls: int
    steps: int | None
    """Model requests. None for a CLI, which does not report them."""


class Trials:
    """Each dispatch is approved and has no pool, since the user has asked for just this spend."""

    def __init__(self, outpost: Outpost, repositories: Mapping[str, Path], ceiling: Budget) -> None:
        self.repositories = repositories
        self._outpost = outpost
        self._ceiling = ceiling

    async def run(self, repository: str, brief: str, *, tokens: int, deadline_s: float) -> Trial:
        """One dispatch, however it ends. `tokens` only narrows the agent's own budget."""
        run = await self._outpost.start(
            brief,
            repository=repository,
            budget=Budget(total=min(tokens, self._ceiling.total or tokens), on_exhausted="fail"),
            deadline_s=deadline_s,
            on_quota="fail",
        )
        try:
            seen = [event async for event in run.events()]
        except BaseException:
            await run.cancel()
            raise
        finally:
            with suppress(OutpostError):
                await run.result()
        result = (await run.status()).result
        assert result is not None
        steps = sum(isinstance(event, events.Step) for event in seen)
        return Trial(result, sum(isinstance(event, events.Tool) for event in seen), steps or None)


async def create_repository(path: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(text.encode())
    author = ("-c", "user.name=Outpost", "-c", "user.email=outpost@localhost", "-c", "commit.gpgSign=false")
    await git(path, "init", "--quiet", "--initial-branch=main")
    await git(path, "-c", "core.autocrlf=false", "add", "--all", "--force")
    await git(path, *author, "commit", "--quiet", "--no-verify", "--message=Begin")
    return path


@asynccontextmanager
async def trials(
    config: Config, agent: str, repositories: Mapping[str, Mapping[str, str]]
) -> AsyncIterator[Trials]:
    """`repositories` has the files of each. All is inside the state folder, which a container engine can see."""
    set_up_logs(logging.WARNING)
    built = config.build_agents()[agent]
    built.policy, built.evaluators = Policy(requires_approval=False), ()
    built.budget = built.budget.model_copy(update={"pool": None})
    folder = Folder(config.settings.state_dir / f"trial-{uuid.uuid4().hex[:6]}")
    server = Server(folder, None)
    try:
        with await folder.lock():
            await server.start()
            paths = {
                name: await create_repository(folder.state / "repositories" / name, files)
                for name, files in repositories.items()
            }
            plugin = OutpostPlugin(
                agents={agent: built}, repositories=paths, sandbox=config.sandbox, state_dir=folder.state
            )
            client = await connect({"target_host": server.address}, plugins=[plugin])
            async with Worker(client, task_queue=plugin.task_queue):
                yield Trials(Outpost(client, task_queue=plugin.task_queue), paths, built.budget)
    finally:
        await server.stop()
        await remove_tree(folder.state)
