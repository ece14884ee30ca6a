"""The tasks of `tasks.toml`, and running their hidden checks."""

import shlex
import tomllib
import uuid
from dataclasses import dataclass
from pathlib import Path

from outpost_temporal.domain.secrets import Masker
from outpost_temporal.files import remove_tree
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.workspace.git import git


@dataclass(frozen=True)
class Task:
    brief: str
    files: dict[str, str]
    check: str
    """Python that raises unless the task is done. No agent sees it."""
    fix: str
    """A shell script that does the task, which shows that the check can pass."""


TASKS = {
    name: Task(**table)
    for name, table in tomllib.loads(Path(__file__).with_name("tasks.toml").read_text()).items()
}


async def passes(task, repository, commit, sandbox):
    """Run the check on a commit, in the agent's kind of sandbox, since it runs the agent's code."""
    site = Site(name := f"check-{uuid.uuid4().hex[:12]}", repository.parent / name)
    site.root.mkdir()
    await git(
        repository, "-c", "core.autocrlf=false", "clone", "--quiet", "--no-checkout", ".", str(site.workspace)
    )
    await git(site.workspace, "-c", "core.autocrlf=false", "checkout", "--quiet", commit)
    processes = Processes(sandbox, site, orphan_s=60)
    try:
        await processes.install()
        # The last line shows that the agent's code has not ended the check early.
        script = shlex.join(["python3", "-B", "-c", f"{task.check}\nprint({name!r})"])
        done = await complete(processes["check"], Launch(script, deadline_s=30), Masker(), 1000)
        return done.exit_code == 0 and name in done.stdout
    finally:
        await processes.stop()
        await processes.uninstall()
        await remove_tree(site.root)
