"""The agent or subagent that an activity of the loop is for."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Any

from outpost_temporal.domain.errors import OutpostError, Retry, ToolError
from outpost_temporal.domain.events import Event
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.text import cut
from outpost_temporal.harness.callbacks import invoke, name_of
from outpost_temporal.harness.harness import Subagent
from outpost_temporal.harness.model_names import takes_images
from outpost_temporal.harness.permissions import Ruling, strictest
from outpost_temporal.harness.routing import usable_models
from outpost_temporal.harness.tool import ToolContext
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.sandbox.access import SandboxAccess
from outpost_temporal.sandbox.process import Shell


class Scope:
    """One agent in a dispatch's tree of subagents: its harness and model, and the rules that it inherits."""

    def __init__(self, dispatch: LocalDispatch, path: Sequence[str]) -> None:
        """`path` names the subagents from the dispatch's own agent down."""
        self.dispatch = dispatch
        self.path = tuple(path)
        self.name = "/".join(path) or None
        self.model: Model = dispatch.config.agent.model
        self._harnesses = [dispatch.config.harness]
        for name in path:
            subagent = self._harnesses[-1].tools.get(name)
            if not isinstance(subagent, Subagent):
                raise Retry(
                    f"Subagent {name} is gone from the worker's config. Put it back, or cancel the dispatch."
                )
            self._harnesses.append(subagent.harness)
            self.model = subagent.model or self.model
        self.harness = self._harnesses[-1]
        self.models = usable_models(self.model, self.harness.routing)

    @property
    def may_delegate(self) -> bool:
        """Whether it may call a subagent. Every ancestor's `max_depth` applies, so a child cannot raise the limit."""
        return all(
            len(self.path) - depth < harness.limits.max_depth for depth, harness in enumerate(self._harnesses)
        )

    @property
    def is_guarded(self) -> bool:
        """Whether any permission rule or hook has a say in its tool calls."""
        return bool(self.harness.hooks.before_tool) or any(harness.permissions for harness in self._harnesses)

    def judge(self, tool: str, paths: Sequence[str], command: str | None, sandbox: SandboxAccess) -> Ruling:
        """Apply its own permissions and its ancestors'. A path is judged both as written and with symlinks
        resolved.
        """
        rules = [harness.permissions for harness in self._harnesses if harness.permissions]
        if not rules:
            return Ruling("allow")
        try:
            real = [sandbox.relative(path) for path in paths]
        except ToolError as error:
            return Ruling("deny", str(error))
        written = [os.path.normpath(path) for path in paths if not os.path.isabs(path)]
        return strictest([permissions.judge(tool, [*real, *written], command) for permissions in rules])

    def context(
        self,
        key: str,
        *,
        model: str | None = None,
        tool: str = "",
        timeout_s: float | None = None,
        shell: Shell = "sh",
    ) -> ToolContext:
        """What a tool or a hook gets. `key` names its processes, so that a retry finds them."""
        dispatch, manifest = self.dispatch, self.dispatch.manifest
        timeout_s = timeout_s or self.harness.tool_execution.timeout_s
        sandbox = SandboxAccess(
            dispatch.processes, key, lambda: dispatch.config.environment, dispatch.mask, timeout_s, shell
        )
        return ToolContext(
            sandbox,
            manifest.dispatch_id,
            dispatch.records.ref(key),
            manifest.options.metadata,
            model or self.model.name,
            lambda path: self.judge(tool, [path], None, sandbox).effect != "deny",
            takes_images(next((each for each in self.models if each.name == model), self.model)),
        )

    async def call(
        self, point: str, function: Callable[..., Any], *arguments: object, returns: tuple[type, ...] = ()
    ) -> Any:
        """Call one of the user's functions, such as a hook. It must return None or one of `returns`, in time."""
        what = f"The {point} function {name_of(function)}"
        try:
            async with asyncio.timeout(self.harness.tool_execution.timeout_s) as timeout:
                output = await invoke(function, *arguments)
        except Retry:
            raise
        except (Exception, SystemExit) as error:
            problem = (
                "outran tool_execution.timeout_s"
                if timeout.expired()
                else f"raised {type(error).__name__}: {error}"
            )
            raise OutpostError(
                "process", f"{what} {cut(self.dispatch.mask(problem), 2000)}. Correct its code."
            ) from None
        if output is not None and not isinstance(output, returns):
            allowed = " or ".join([*(kind.__name__ for kind in returns), "None"])
            raise OutpostError(
                "process", f"{what} returned {type(output).__name__}. Have it return {allowed}."
            )
        return output

    async def journal(self, source: str, events: Sequence[Event], first: int = 0) -> None:
        """Add events to the journal, marked as this subagent's."""
        named = (
            [event.model_copy(update={"subagent": self.name}) for event in events] if self.name else events
        )
        await self.dispatch.records.journal.append(source, named, first)
