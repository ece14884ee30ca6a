"""What this package itself tells a model: the default prompt, the built-in tools' schemas, and its shell.

A conversation keeps those that it began with. If they changed under it, the vendor's cache would be lost, and with
it the model's earlier thinking. What the user configures is not frozen.
"""

import functools
import shlex
from dataclasses import replace
from datetime import UTC, datetime
from importlib import resources

from outpost_temporal.domain.recorded import added, read_recorded
from outpost_temporal.domain.text import line
from outpost_temporal.engines.loop.repository_files import (
    INSTRUCTION_FILES,
    SKILL_FOLDERS,
    RepositoryFiles,
    StoredSkill,
)
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.harness import tools
from outpost_temporal.harness.harness import BUILTIN_TOOLS
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.harness.prompt import SHELLS, Facts, default_prompt
from outpost_temporal.harness.tool import Tool
from outpost_temporal.host.records import Records
from outpost_temporal.sandbox.capabilities import reachable_hosts
from outpost_temporal.sandbox.process import Shell
from outpost_temporal.store.store import Record, lost

_SURVEY = f"""
(. /etc/os-release && printf '%s, ' "$PRETTY_NAME") 2>/dev/null; uname -sm || echo unknown
if command -v bash >/dev/null; then echo bash; else echo sh; fi
for path in {shlex.join([*INSTRUCTION_FILES, *SKILL_FOLDERS])}; do
    if [ -e "$path" ] || [ -L "$path" ]; then echo "$path"; fi
done
"""
"""Prints the system, the best shell, and which of the repository's files for agents are there."""


class Builtins(Record):
    prompt: str
    tools: dict[str, ToolSpec]
    shell: Shell = added("sh")
    skills: tuple[StoredSkill, ...] = added(())
    """The repository's, which come with the default prompt."""
    warnings: tuple[str, ...] = added(())

    def spec_of(self, tool: Tool) -> ToolSpec:
        """How to describe a tool to the model. A user's tool keeps its own spec, whatever its name."""
        if tool in BUILTIN_TOOLS:
            return self.tools.get(tool.name, tool.spec)
        return tool.spec


async def stored_builtins(records: Records, name: str | None) -> Builtins:
    """Those that a segment names. 0.1.0 stored none, so no name means 0.1.0's."""
    if name is None:
        return _of_first_release()
    if (stored := await records.remembered(Builtins, name)) is None:
        raise lost(name)
    return stored


async def begin_conversation(scope: Scope, key: int) -> str:
    """Store the builtins of a conversation whose first step has `key`, and return their name."""
    records, name = scope.dispatch.records, scope.dispatch.records.ref(f"{key}.builtins")
    if await records.remembered(Builtins, name) is None:
        await records.store.put(name, await _current(scope, key))
    return name


async def _current(scope: Scope, key: int) -> Builtins:
    dispatch, context = scope.dispatch, scope.context(f"{key}-survey", tool="read_file")
    system, best_shell, *present = [*(await context.sandbox.run(_SURVEY)).stdout.splitlines(), "", ""]
    shell: Shell = "bash" if best_shell == "bash" else "sh"
    files = RepositoryFiles(context)
    if not scope.harness.has_default_prompt:
        present = []
    check = dispatch.manifest.repository.check
    facts = Facts(
        system=line(system),
        shell=shell if tools.shell[0] in scope.harness.tools.values() else None,
        today=datetime.now(UTC).date(),
        branch=dispatch.mask(dispatch.manifest.plan.branch.name or ""),
        check=dispatch.mask(check) if check and not scope.path else None,
        hosts=reachable_hosts(dispatch.processes.sandbox),
    )
    instructions = await files.instructions([name for name in INSTRUCTION_FILES if name in present])
    skills = await files.skills([folder for folder in SKILL_FOLDERS if folder in present])
    context.sandbox.discard()
    return Builtins(
        prompt=default_prompt(facts, instructions),
        tools=_specs(shell, scope.harness.tool_execution.timeout_s),
        shell=shell,
        skills=tuple(skills),
        warnings=tuple(files.warnings),
    )


def _specs(shell: Shell, timeout_s: float) -> dict[str, ToolSpec]:
    """The shell's description has its facts too, since a user's own instructions replace the prompt that has them."""
    specs = {tool.name: tool.spec for tool in BUILTIN_TOOLS}
    facts = f"The shell is {SHELLS[shell]}. Only a job can run for over {timeout_s:g} seconds."
    specs["shell"] = replace(specs["shell"], description=f"{specs['shell'].description} {facts}")
    return specs


@functools.cache
def _of_first_release() -> Builtins:
    return read_recorded(Builtins, resources.files(__package__).joinpath("builtins-0.1.0.json").read_bytes())
