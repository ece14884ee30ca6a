"""The system prompt and the tools of one turn of the loop.

They are worked out once, as the turn begins, so that all its requests share a prefix that the vendor can cache.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from outpost_temporal.domain import events
from outpost_temporal.domain.errors import OutpostError, ToolError
from outpost_temporal.domain.masks import Masks
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.values import unknown
from outpost_temporal.engines.loop.mcp_tools import Listed, McpTool, list_tools
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.harness.harness import Harness, Subagent
from outpost_temporal.harness.skills import SKILL_FILE, FromRepository, Skill, catalog, text_of
from outpost_temporal.harness.tool import Tool, ToolContext, tool
from outpost_temporal.store.store import Record


class StoredSession(Record):
    """The parts of a session that came from the repository, the user's functions or MCP servers."""

    system: str
    skills: list[tuple[str, str, str]]
    """The name, description and instructions of those found in the repository."""
    mcp_tools: list[Listed]
    masks: Masks | None = added(None)
    """Those in the instructions that the config spells out, which the model gets as written."""


@dataclass(frozen=True)
class Session:
    scope: Scope
    key: int
    system: str
    tools: dict[str, Tool]
    skills: list[Skill]

    async def locked(self, tool: Tool) -> str | None:
        """The name of a skill that must be loaded before `tool` works."""
        owners = [skill.name for skill in self.skills if tool in skill.tools]
        for name in owners:
            if await self.scope.dispatch.records.store.read(_loaded(self.scope, self.key, name)) is not None:
                return None
        return owners[0] if owners else None


async def session_of(scope: Scope, key: int, prompt: str = "", default_prompt: str = "") -> Session:
    """The session of the turn whose first request has `key`.

    That first request works it out, from the user's `prompt` and the conversation's `default_prompt`.
    """
    harness, dispatch = scope.harness, scope.dispatch
    if _is_fixed(harness):
        parts = await _work_out(scope, key, prompt, default_prompt)
    elif stored := await dispatch.records.store.get(StoredSession, dispatch.records.ref(f"{key}.session")):
        parts = stored
    else:
        await dispatch.records.store.put(
            dispatch.records.ref(f"{key}.session"),
            parts := await _work_out(scope, key, prompt, default_prompt),
        )
    skills = [skill for skill in harness.skills if isinstance(skill, Skill)] + [
        Skill(*found) for found in parts.skills
    ]
    tools = [tool for tool in harness.tools.values() if scope.may_delegate or not isinstance(tool, Subagent)]
    tools += [McpTool(scope, listed) for listed in parts.mcp_tools]
    if skills:
        tools.append(_skill_loader(scope, key, skills))
    (instructions,) = dispatch.records.masking.restore_known([parts.system], parts.masks)
    system = "\n\n".join(filter(None, [instructions, catalog(skills)]))
    return Session(scope, key, system, {tool.name: tool for tool in tools}, skills)


def _is_fixed(harness: Harness) -> bool:
    """Whether the config alone decides the session, so that nothing has to be stored."""
    return (
        all(isinstance(part, str) for part in harness.instructions)
        and all(isinstance(skill, Skill) for skill in harness.skills)
        and not (harness.mcp_servers or harness.hooks.session_start)
    )


async def _work_out(scope: Scope, key: int, prompt: str, default_prompt: str) -> StoredSession:
    harness, context = scope.harness, scope.context(f"{key}-session")
    mask, parts = scope.dispatch.mask, []
    for part in [default_prompt] if harness.has_default_prompt else harness.instructions:
        if isinstance(part, FromRepository):
            parts.append(mask(await _read(context, part.path) or ""))
        elif isinstance(part, str):
            parts.append(part)
        else:
            parts.append(mask(await scope.call("instructions", part, context, returns=(str,)) or ""))
    for hook in harness.hooks.session_start:
        parts.append(mask(await scope.call("session_start", hook, context, prompt, returns=(str,)) or ""))
    (system,), masks = scope.dispatch.records.masking.hide(["\n\n".join(filter(None, map(str.strip, parts)))])
    found = []
    for folder in harness.skills:
        if isinstance(folder, FromRepository):
            found += await _repository_skills(scope, context, folder.path)
    return StoredSession(
        system=system,
        masks=masks,
        skills=[(mask(skill.name), mask(skill.description), mask(skill.instructions)) for skill in found],
        mcp_tools=[listed for name in harness.mcp_servers for listed in await list_tools(scope, name)],
    )


async def _read(context: ToolContext, path: str) -> str | None:
    try:
        return text_of(await context.sandbox.read(path))
    except ToolError:
        return None


async def _repository_skills(scope: Scope, context: ToolContext, folder: str) -> list[Skill]:
    listing = await context.sandbox.run(
        ["git", "ls-files", "-z", "--", f":(glob){folder.rstrip('/')}/**/{SKILL_FILE}"]
    )
    skills = []
    for path in listing.stdout.split("\0")[:-1][:200]:
        try:
            skill = Skill.parse(await context.sandbox.read(path), Path(path))
            skills.append(
                replace(skill, instructions=f"{skill.instructions}\n\nIts files are in {Path(path).parent}/.")
            )
        except (
            OutpostError,
            ToolError,
        ) as error:  # Only a warning: the operator cannot change the repository.
            await scope.journal(
                f"skill-{digest(path)}", [events.Notice(message=scope.dispatch.mask(str(error))[:1000])]
            )
    return skills


def _loaded(scope: Scope, key: int, skill: str) -> str:
    return scope.dispatch.records.ref(f"{key}.skill-{digest(skill)}")


def _skill_loader(scope: Scope, key: int, skills: Sequence[Skill]) -> Tool:
    by_name = {skill.name: skill for skill in skills}

    @tool(idempotent=True)
    async def load_skill(name: str, file: str | None = None) -> str:
        """Read a skill's instructions, which unlocks its tools. With `file`, read a file that they refer to."""
        if (skill := by_name.get(name)) is None:
            raise ToolError(f"There is an {unknown('skill', name, by_name)}")
        if file is None:
            await scope.dispatch.records.store.write(_loaded(scope, key, name), b"")
            return skill.instructions
        path = (skill.folder / file).resolve() if skill.folder else None
        if not (skill.folder and path and path.is_relative_to(skill.folder) and path.is_file()):
            raise ToolError(f"Skill {name} has no file {file}.")
        return text_of(await asyncio.to_thread(path.read_bytes))

    return load_skill
