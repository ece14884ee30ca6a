"""What this package itself tells a model: the default prompt, and the built-in tools' descriptions and schemas.

A conversation keeps those that it began with. If an upgrade changed them under it, the vendor's cache would be
lost, and thinking blocks that are bound to the prompt would be refused. What the user configures is not frozen.
"""

import functools
from importlib import resources

from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.harness import harness
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.harness.tool import Tool
from outpost_temporal.host.records import Records
from outpost_temporal.store.store import Record, lost
from outpost_temporal.store.transcript import Segment


class Builtins(Record):
    prompt: str
    tools: dict[str, ToolSpec]

    def spec_of(self, tool: Tool) -> ToolSpec:
        """How to describe a tool to the model. A user's tool keeps its own spec, whatever its name."""
        if tool in harness.BUILTIN_TOOLS:
            return self.tools.get(tool.name, tool.spec)
        return tool.spec


async def builtins_for(records: Records, key: int, parent: Segment | None) -> tuple[str | None, Builtins]:
    """Those of the conversation that step `key` adds to, and their name in the store.

    0.1.0 stored none, so no name means 0.1.0's.
    """
    if parent is None:
        return await _store_current(records, key)
    if parent.builtins is None:
        return None, _of_first_release()
    if (stored := await records.store.get(Builtins, parent.builtins)) is None:
        raise lost(parent.builtins)
    return parent.builtins, stored


async def _store_current(records: Records, key: int) -> tuple[str | None, Builtins]:
    current = Builtins(
        prompt=harness.DEFAULT_PROMPT, tools={tool.name: tool.spec for tool in harness.BUILTIN_TOOLS}
    )
    if current == _of_first_release():
        return None, current
    await records.store.put(name := records.ref(f"{key}.builtins"), current)
    return name, current


@functools.cache
def _of_first_release() -> Builtins:
    return read_recorded(Builtins, resources.files(__package__).joinpath("builtins-0.1.0.json").read_bytes())
