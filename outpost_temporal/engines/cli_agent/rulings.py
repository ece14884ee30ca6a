"""Applying an agent's permission rules to a CLI's tool call."""

import posixpath
from pathlib import PurePosixPath

from outpost_temporal.adapters.asking import PermissionRequest
from outpost_temporal.harness.permissions import Permissions, Ruling, strictest
from outpost_temporal.host.dispatch import LocalDispatch

_READING = ("read_file", "list_files", "search")


async def rule_on(
    dispatch: LocalDispatch, permissions: Permissions | None, request: PermissionRequest
) -> Ruling:
    """As for the built-in loop, a path is judged as written and with symlinks resolved, and must be in the workspace.

    A CLI may also read its private home, where it keeps long tool results.
    """
    if permissions is None:
        return Ruling("deny", "the agent has no permissions that allow this call.")
    tools, disk, paths = [request.tool, *request.also_as], dispatch.processes.disk, []
    workspace, home = dispatch.processes.root / "workspace", dispatch.processes.root / "home"
    if request.paths:
        await disk.survey()
    for path in request.paths:
        real = disk.resolve(written := workspace / path.replace("\0", ""))
        if real.is_relative_to(home) and all(tool in _READING for tool in tools):
            continue
        if not real.is_relative_to(workspace):
            return Ruling("deny", f"{path} is outside the workspace.")
        if ".git" in (part.lower() for part in real.relative_to(workspace).parts):
            return Ruling("deny", f"{path} belongs to git itself.")
        spellings = (real, PurePosixPath(posixpath.normpath(written)))
        paths += [str(each.relative_to(workspace)) for each in spellings if each.is_relative_to(workspace)]
    return strictest([permissions.judge(tool, paths, request.command) for tool in tools])
