"""One tool call: run at most once, unless running it again is harmless."""

import asyncio
import time
from dataclasses import dataclass

import structlog

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import Ran, RunTool
from outpost_temporal.domain.errors import Code, OutpostError, Retry, ToolError
from outpost_temporal.domain.messages import ToolCall
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import cut, line
from outpost_temporal.domain.values import unknown
from outpost_temporal.harness.tool import Tool, ToolContext
from outpost_temporal.host.hosted import Hosted
from outpost_temporal.host.narration import shown_input
from outpost_temporal.sandbox.access import SandboxAccess
from outpost_temporal.store.store import Record
from outpost_temporal.store.transcript import ToolOutcome, outcome_name

MAX_RESULT = 100_000
_UNKNOWN = (
    "The worker stopped during this call, so its outcome is unknown. It was not run again: "
    "check whether it took effect before you repeat it."
)
_REBUILT = (
    "\n[The sandbox died, perhaps for lack of memory, and was rebuilt. The repository and your home are as "
    "they were. Background processes and all other files are gone.]"
)
_log = structlog.get_logger()


class Started(Record):
    """A call that must not be repeated has begun."""


@dataclass(frozen=True)
class _Ending:
    content: str
    is_error: bool = False
    failure: Failure | None = None


async def run_tool(dispatch: Hosted, request: RunTool) -> Ran:
    call = (await dispatch.transcripts.segment(request.reply)).reply.calls[request.index]
    execution = _Execution(dispatch, request, call)
    precious = execution.tool is not None and not execution.tool.traits.attaches
    return await dispatch.effects.once(execution.key, execution.run, precious=precious)


class _Execution:
    def __init__(self, dispatch: Hosted, request: RunTool, call: ToolCall) -> None:
        self._dispatch = dispatch
        self._call = call
        self._harness = dispatch.harness
        self._name = outcome_name(request.reply, request.index)
        self.key = self._name.rpartition("/")[2]
        self.tool = self._harness.tools.get(call.name)
        self._timeout_s = (self.tool and self.tool.traits.timeout_s) or self._harness.tool_execution.timeout_s
        self._time_left_s = request.time_left_s
        deadline_s = max(0.001, min(self._timeout_s, request.time_left_s))
        self._sandbox = SandboxAccess(
            dispatch.processes, self.key, dispatch.environment, dispatch.mask, deadline_s
        )

    async def run(self) -> Ran:
        dispatch, call = self._dispatch, self._call
        outcome = await dispatch.store.get(ToolOutcome, self._name)
        if outcome is None:
            began = time.monotonic()
            told = events.Tool(name=line(call.name), input=shown_input(call.input), call_id=call.id)
            await dispatch.journal.append(self.key, [told])
            ending = await self._execute()
            content = ending.content + (_REBUILT if dispatch.processes.was_rebuilt() else "")
            outcome = ToolOutcome(
                content=await dispatch.store.excerpt(
                    f"{self._name}.whole", dispatch.mask(content), MAX_RESULT
                ),
                is_error=ending.is_error,
                elapsed_s=round(time.monotonic() - began, 3),
                failure=ending.failure,
            )
            await dispatch.store.put(self._name, outcome)
            self._sandbox.discard()
        result = events.ToolResult(
            call_id=call.id,
            name=line(call.name),
            preview=cut(outcome.content, 1000),
            is_error=outcome.is_error,
            stored=self._name,
        )
        await dispatch.journal.append(self.key, [result], first=1)
        return Ran(
            preview=line(outcome.content, 200),
            stored=self._name,
            is_error=outcome.is_error,
            elapsed_s=outcome.elapsed_s,
            failure=outcome.failure,
        )

    async def _execute(self) -> _Ending:
        try:
            if self.tool is None:
                raise ToolError(f"There is an {unknown('tool', self._call.name, self._harness.tools)}")
            inputs = self.tool.bind(self._call.arguments)
        except ToolError as error:
            return _Ending(str(error), is_error=True)
        if self._time_left_s <= 0:
            return self._expired("")
        if not await self._may_start(self.tool):
            return _Ending(_UNKNOWN, is_error=True)
        try:
            async with asyncio.timeout(min(self._timeout_s, self._time_left_s)):
                return _Ending(await self.tool.run(inputs, self._context()))
        except ToolError as error:
            return _Ending(str(error), is_error=True)
        except TimeoutError as error:
            return self._expired(str(error) + await self._sandbox.stop())
        except (Exception, SystemExit) as error:
            if isinstance(error, Retry) or (isinstance(error, OutpostError) and error.code == "sandbox"):
                raise
            problem = self._dispatch.mask(f"{type(error).__name__}: {error}")
            _log.warning("tool raised", tool=self.tool.name, error=line(problem, 500))
            return self._faulted("process", problem)

    async def _may_start(self, tool: Tool) -> bool:
        if tool.traits.read_only or tool.traits.idempotent or tool.traits.attaches:
            return True
        store, name = self._dispatch.store, f"{self._name}.started"
        if await store.get(Started, name):
            return False
        await store.put(name, Started())
        return True

    def _context(self) -> ToolContext:
        manifest = self._dispatch.manifest
        model = self._dispatch.agent.model.name
        return ToolContext(self._sandbox, manifest.dispatch_id, self._name, manifest.options.metadata, model)

    def _expired(self, output: str) -> _Ending:
        if self._time_left_s < self._timeout_s:
            message = self._dispatch.manifest.options.overdue("deadline")
            return _Ending(message, is_error=True, failure=Failure(code="timeout", message=message))
        return self._faulted(
            "timeout", f"{output}\nThe call timed out after {self._timeout_s:g} s.".lstrip("\n")
        )

    def _faulted(self, code: Code, problem: str) -> _Ending:
        failure = None
        if self._harness.tool_execution.on_error == "fail":
            message = (
                f'Tool {self._call.name} failed, and on_error is "fail": {cut(problem, 2000, self._name)}'
            )
            failure = Failure(code=code, message=message)
        return _Ending(problem, is_error=True, failure=failure)
