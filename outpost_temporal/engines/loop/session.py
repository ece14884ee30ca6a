"""The system prompt and the tools of one turn of the loop.

They are worked out once, as the turn begins, so that all its requests share a prefix that the vendor can cache.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.masks import Masks
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.values import unknown
from outpost_temporal.engines.loop.builtins import Builtins
from outpost_temporal.engines.loop.mcp_tools import Listed, McpTool, list_tools
from outpost_temporal.engines.loop.repository_files import RepositoryFiles, StoredSkill
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.harness.harness import Harness, Subagent
from outpost_temporal.harness.skills import FromRepository, Skill, catalog, text_of
from outpost_temporal.harness.tool import FunctionTool, Tool, ToolContext, Traits
from outpost_temporal.store.store import Record


class StoredSession(Record):
    """The parts of a session that came from the repository, the user's functions or MCP servers."""

    system: str
    skills: list[StoredSkill]
    """Those of the repository that the config names."""
    mcp_tools: list[Listed]
    masks: Masks | None = added(None)
    """Those in the instructions that the config spells out, which the model gets as written."""
    warnings: tuple[str, ...] = added(())


@dataclass(frozen=True)
class Session:
    scope: Scope
    key: int
    system: str
    tools: dict[str, Tool]
    skills: list[Skill]
    builtins: Builtins
    warnings: tuple[str, ...]

    async def locked(self, tool: Tool) -> str | None:
        """The name of a skill that must be loaded before `tool` works."""
        owners = [skill.name for skill in self.skills if tool in skill.tools]
        for name in owners:
            if await self.scope.dispatch.records.store.read(_loaded(self.scope, self.key, name)) is not None:
                return None
        return owners[0] if owners else None


async def session_of(scope: Scope, key: int, builtins: Builtins, prompt: str = "") -> Session:
    """The session of the turn whose first request has `key`. That request works it out, with the user's `prompt`."""
    harness, records = scope.harness, scope.dispatch.records
    if _is_fixed(harness):
        parts = await _work_out(scope, key, prompt, builtins.prompt)
    elif stored := await records.store.get(StoredSession, records.ref(f"{key}.session")):
        parts = stored
    else:
        parts = await _work_out(scope, key, prompt, builtins.prompt)
        await records.store.put(records.ref(f"{key}.session"), parts)
    skills = [skill for skill in harness.skills if isinstance(skill, Skill)]
    skills += [Skill(*found) for found in parts.skills]
    if harness.has_default_prompt and "load_skill" not in harness.tools:  # A user's own tool keeps its name.
        taken = {skill.name for skill in skills}
        skills += [Skill(*found) for found in builtins.skills if found[0] not in taken]
    tools = [tool for tool in harness.tools.values() if scope.may_delegate or not isinstance(tool, Subagent)]
    tools += [McpTool(scope, listed) for listed in parts.mcp_tools]
    if skills:
        tools.append(_SkillLoader(scope, key, skills))
    (instructions,) = records.masking.restore_known([parts.system], parts.masks)
    system = "\n\n".join(filter(None, [instructions, catalog(skills)]))
    by_name = {tool.name: tool for tool in tools}
    return Session(scope, key, system, by_name, skills, builtins, builtins.warnings + parts.warnings)


def _is_fixed(harness: Harness) -> bool:
    """Whether the config alone decides the session, so that nothing has to be stored."""
    return (
        all(isinstance(part, str) for part in harness.instructions)
        and all(isinstance(skill, Skill) for skill in harness.skills)
        and not (harness.mcp_servers or harness.hooks.session_start)
    )


async def _work_out(scope: Scope, key: int, prompt: str, default_prompt: str) -> StoredSession:
    harness, context = scope.harness, scope.context(f"{key}-session", tool="read_file")
    mask, parts = scope.dispatch.mask, []
    for part in [default_prompt] if harness.has_default_prompt else harness.instructions:
        if isinstance(part, FromRepository):
            parts.append(mask(await _read(context, part.path) or ""))
        elif isinstance(part, str):
            parts.append(part)
        else:
            parts.append(mask(await scope.call("instructions", part, context, returns=(str,)) or ""))
    parts.append(harness.extra_instructions)
    for hook in harness.hooks.session_start:
        parts.append(mask(await scope.call("session_start", hook, context, prompt, returns=(str,)) or ""))
    (system,), masks = scope.dispatch.records.masking.hide(["\n\n".join(filter(None, map(str.strip, parts)))])
    files = RepositoryFiles(context)
    skills = await files.skills([each.path for each in harness.skills if isinstance(each, FromRepository)])
    return StoredSession(
        system=system,
        masks=masks,
        skills=skills,
        warnings=tuple(files.warnings),
        mcp_tools=[listed for name in harness.mcp_servers for listed in await list_tools(scope, name)],
    )


async def _read(context: ToolContext, path: str) -> str | None:
    try:
        return text_of(await context.sandbox.read(path))
    except ToolError:
        return None


def _loaded(scope: Scope, key: int, skill: str) -> str:
    return scope.dispatch.records.ref(f"{key}.skill-{digest(skill)}")


class _SkillLoader(FunctionTool):
    def __init__(self, scope: Scope, key: int, skills: Sequence[Skill]) -> None:
        self._scope = scope
        self._key = key
        self._skills = {skill.name: skill for skill in skills}
        super().__init__(self.load_skill, Traits(idempotent=True))

    async def load_skill(self, name: str, file: str | None = None) -> str:
        """Read a skill's instructions, which unlocks its tools. With `file`, read a file that they refer to."""
        if (skill := self._skills.get(name)) is None:
            raise ToolError(f"There is an {unknown('skill', name, self._skills)}")
        if file is None:
            await self._scope.dispatch.records.store.write(_loaded(self._scope, self._key, name), b"")
            return skill.instructions
        if skill.folder is None:
            raise ToolError(
                f"Skill {name} has no file {file} on the worker. Read one of the repository's by its path."
            )
        path = (skill.folder / file).resolve()
        if not (path.is_relative_to(skill.folder) and path.is_file()):
            raise ToolError(f"Skill {name} has no file {file}.")
        return text_of(await asyncio.to_thread(path.read_bytes))

    def needs_permission(self, inputs: Mapping[str, Any], context: ToolContext) -> bool:
        """Skills that the config does not mention are part of the default prompt, which asks nobody."""
        return bool(self._scope.harness.skills)
