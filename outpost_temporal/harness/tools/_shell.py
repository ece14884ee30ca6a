"""The tool that runs commands, and looks after those that run in the background."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.terminal_text import as_shown
from outpost_temporal.domain.text import digest
from outpost_temporal.harness.tool import ToolContext, Traits
from outpost_temporal.harness.tools._builtin import PAGE, BuiltinTool, ending, stdout_of
from outpost_temporal.sandbox.output import since
from outpost_temporal.sandbox.process import Process

_GLANCE_S = 1
"""How long a call waits for a job by default: enough to see one that fails at once."""


async def _shell(
    context: ToolContext,
    command: str = "",
    timeout_s: Annotated[
        float | None,
        Field(gt=0, description="Stop the command after this many seconds. For a job: wait this long"),
    ] = None,
    background: Annotated[bool, Field(description="Run the command as a job, and return its id")] = False,
    job: Annotated[str, Field(description="In place of a command: the id of a job, to read its output")] = "",
    offset: Annotated[int, Field(ge=0, description="With job: the byte to read from")] = 0,
    stop: Annotated[bool, Field(description="With job: stop it")] = False,
) -> str:
    """Run a command at the top of the repository, with no input and no terminal.

    Each call gets a new shell, so `cd` and variables do not last. You get stdout and stderr together, and the exit
    status if it is not 0. Run a server or a long build with `background`. Jobs do not outlast your work, so before you
    answer, wait for each or stop it.
    """
    if bool(command) == bool(job):
        raise ToolError("Give either a command, or the id of a job.")
    if job:
        return await _look_at(context, job, offset, timeout_s, stop=stop)
    if background:
        await context.sandbox.start_job(job := digest(context.key)[:6], command)
        return await _report(context, job, 0, timeout_s)
    done = await context.sandbox.run_in_shell(command, timeout_s)
    done = replace(done, stdout=await asyncio.to_thread(as_shown, done.stdout))
    if done.stopped == "deadline" and timeout_s and timeout_s < context.sandbox.deadline_s:
        raise ToolError(
            f"{done.output}\nThe command was stopped after its timeout_s of {timeout_s:g}.".lstrip("\n")
        )
    stdout_of(done)
    return done.output


async def _look_at(context: ToolContext, job: str, offset: int, wait_s: float | None, *, stop: bool) -> str:
    if not (job.isascii() and job.isalnum() and (process := context.sandbox.job(job)).started):
        raise ToolError(f"There is no job {job} in this sandbox.")
    if stop:
        await process.stop()
    elif process.exit is None:
        await process.probe()
    return await _report(context, job, offset, wait_s)


async def _report(context: ToolContext, job: str, offset: int, wait_s: float | None) -> str:
    """Wait for a job, and give its output from `offset`. Raises `ToolError` if it has failed."""
    process = context.sandbox.job(job)
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), min(wait_s or _GLANCE_S, 0.9 * context.sandbox.deadline_s))
    exit, offset = process.exit, min(offset, process.size("out"))
    text, end = await asyncio.to_thread(since, process, offset, PAGE, context.sandbox.mask)
    output = (await asyncio.to_thread(as_shown, text)).rstrip("\n")
    if exit is None:
        state = "is running."
    elif exit.reason == "stopped":
        state = "was stopped."
    else:
        state = f"has ended. {ending(exit.code, exit.reason)}"
    report = f"{output}\n[Job {job} {state}{_how_to_go_on(process, job, end, exit is None)}]".lstrip("\n")
    if exit and exit.reason != "stopped" and (exit.code or exit.reason):
        raise ToolError(report)
    return report


def _how_to_go_on(process: Process, job: str, end: int, is_running: bool) -> str:
    if unread := process.size("out") - end:
        return f' {unread} more bytes; go on with job="{job}", offset={end}'
    return f' For what it prints next, call with job="{job}", offset={end}' if is_running else ""


class _Shell(BuiltinTool):
    def needs_permission(self, inputs: Mapping[str, Any], context: ToolContext) -> bool:
        return bool(inputs["command"])


shell = _Shell(_shell, Traits(attaches=True, command="command"))
