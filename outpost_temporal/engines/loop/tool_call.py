"""Running one tool call. It runs at most once, unless running it again is harmless."""

import asyncio
import functools
import time
from pathlib import Path
from typing import Any

import psutil
import structlog

from outpost_temporal.agents.cli_tool import CliTool
from outpost_temporal.domain import events
from outpost_temporal.domain.approvals import NO_ANSWER, Approval, Question
from outpost_temporal.domain.calls import Delegation, Ran, Returned, RunTool
from outpost_temporal.domain.errors import Code, OutpostError, Retry, ToolError
from outpost_temporal.domain.messages import ToolCall, ToolResult
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.terminal_text import as_shown
from outpost_temporal.domain.text import cut, digest, line
from outpost_temporal.engines.loop import repeats
from outpost_temporal.engines.loop.builtins import stored_builtins
from outpost_temporal.engines.loop.cli_calls import prepare_cli_call
from outpost_temporal.engines.loop.mcp_tools import McpDown
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.engines.loop.session import Session, session_of
from outpost_temporal.engines.loop.vetting import Vetted, vet
from outpost_temporal.harness import tools as builtin_tools
from outpost_temporal.harness.harness import Subagent
from outpost_temporal.harness.tool import OutOfTime, RichResult, Tool
from outpost_temporal.host.asking import approval_of_call, approval_of_question
from outpost_temporal.host.checkpoints import checkpoint
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.narration import input_for_event, text_for_event
from outpost_temporal.host.streams import OutputRecorder
from outpost_temporal.store.store import Record
from outpost_temporal.store.transcript import Segment, ToolOutcome, outcome_name

MAX_RESULT = 100_000
_MAX_LIVE_OUTPUT = 64_000
_UNKNOWN = (
    "The worker or the sandbox was lost during this call, so its outcome is unknown. It was not run again: "
    "check whether it took effect before you repeat it."
)
_REBUILT = (
    "\n[The sandbox died, perhaps for lack of memory, and was rebuilt. The repository and your home are as "
    "they were. Background processes and all other files are gone.]"
)
_MASK_IN_COMMAND = (
    "\n[The command holds a mask, which is taken as plain text and not as the variable's value. To change a file "
    "that shows masks, use edit_file, which keeps the values.]"
)
_log = structlog.get_logger()


class Started(Record):
    """A record that a call which must not be repeated has begun, and in which sandbox and boot."""

    epoch: int
    boot: str


async def run_tool(dispatch: LocalDispatch, request: RunTool) -> Ran:
    segment = await dispatch.records.transcripts.segment(request.reply)
    builtins = await stored_builtins(dispatch.records, segment.builtins)
    session = await session_of(Scope(dispatch, request.agent), request.session, builtins)
    execution = _Execution(session, request, segment)
    must_finish = execution.tool is not None and not execution.tool.traits.attaches
    return await dispatch.effects.once(execution.key, execution.run, must_finish=must_finish)


class _Execution:
    """One attempt at a tool call. Its outcome is stored before the activity returns, so a retry only reads it."""

    def __init__(self, session: Session, request: RunTool, segment: Segment) -> None:
        self._session = session
        self._scope = scope = session.scope
        self._dispatch = scope.dispatch
        self._request = request
        self._segment = segment
        self._masking = scope.dispatch.records.masking
        self._call = segment.reply.calls[request.index]
        """The call as it is stored and shown, masked."""
        name = segment.as_written(self._masking).reply.calls[request.index].name
        self._name = outcome_name(request.reply, request.index)
        self.key = self._name.rpartition("/")[2]
        self.tool = session.tools.get(name)
        self._timeout_s = (self.tool and self.tool.traits.timeout_s) or scope.harness.tool_execution.timeout_s
        timeout_s = max(0.001, min(self._timeout_s, request.time_left_s))
        self._context = scope.context(
            self.key, model=segment.model, tool=name, timeout_s=timeout_s, shell=session.builtins.shell
        )
        self._hook_context = scope.context(f"{self.key}-hook", model=segment.model)

    async def run(self) -> Ran:
        store, call = self._dispatch.records.store, self._call
        if (outcome := await store.get(ToolOutcome, self._name)) is None:
            began = time.monotonic()
            await self._scope.journal(
                self.key,
                [events.Tool(name=line(call.name), input=input_for_event(call.input), call_id=call.id)],
            )
            asked = self._segment.call_as_written(self._request.index, self._masking)
            await self._catch_up(asked)
            vetted = await vet(self._session, asked, self._name, self._hook_context)
            written = vetted.as_written(self._masking)
            ending = await self._outcome_or_request(vetted, written)
            if isinstance(ending, Ran):
                return ending
            content = await self._after_hooks(written, ending) + (
                _REBUILT if self._dispatch.processes.was_rebuilt() else ""
            )
            if self.tool and self.tool.traits.command and self._dispatch.mask.masks_in(written.arguments):
                content += _MASK_IN_COMMAND
            content = self._dispatch.mask(content)
            outcome = ending.model_copy(
                update={
                    "content": await self._within_limit(content),
                    "elapsed_s": round(time.monotonic() - began, 3),
                    "fault": repeats.fault_of(call, content) if ending.is_error else None,
                }
            )
            if outcome.is_error:
                outcome = await repeats.with_verdict(
                    self._session, self._request.reply, self._request.index, outcome
                )
            if self.tool and not self.tool.traits.read_only:
                await checkpoint(self._dispatch)
            await self._dispatch.records.transcripts.add(self._name, outcome)
            self._context.sandbox.discard()
        result = events.ToolResult(
            call_id=call.id,
            name=line(call.name),
            preview=cut(outcome.content, 1000),
            is_error=outcome.is_error,
            stored=self._name,
            plan=outcome.plan or (),
        )
        await self._scope.journal(self.key, [result], first=1)
        return Ran(
            preview=line(outcome.content, 200),
            stored=self._name,
            is_error=outcome.is_error,
            elapsed_s=outcome.elapsed_s,
            failure=outcome.failure,
            plan=outcome.plan,
            prompt=await self._answer_as_written(),
        )

    async def _catch_up(self, call: ToolCall) -> None:
        """A remote workspace is searched for its links, which is slow, so not for a tool that only runs a command."""
        if self.tool and self.tool.traits.command and not self._scope.is_guarded:
            await self._dispatch.processes.sync()
        else:
            await self._context.sandbox.catch_up(call.arguments)

    async def _answer_as_written(self) -> str | None:
        """A result stays masked, so a person's answer that holds a secret is also stored as a prompt."""
        answer = self._request.decision and self._request.decision.answer
        if not answer or self._dispatch.mask(answer) == answer:
            return None
        await self._dispatch.records.keep_prompt(
            name := f"{self._name}.answer", f"My answer, unmasked: {answer}"
        )
        return name

    async def _within_limit(self, content: str) -> str:
        """The start and the end of a result that is too long, and how to read the rest."""
        if len(content) <= MAX_RESULT:
            return content
        await self._dispatch.records.store.write(whole := f"{self._name}.whole", content.encode())
        path = await self._context.sandbox.keep_result(self._name, content)
        head, tail = content[: MAX_RESULT // 2], content[-MAX_RESULT // 2 :]
        first, last = head.count("\n") + 1, content.count("\n", 0, -len(tail)) + 1
        tools = self._session.tools.values()
        if builtin_tools.files[0] in tools:
            column = len(head) - head.rfind("\n")
            remedy = f'Call read_file with path="{path}", offset={first}, column={column}'
        elif builtin_tools.shell[0] in tools:
            remedy = f"The whole is in the file {path}"
        else:
            remedy = "Ask for less at a time"
        left_out = f"{len(content) - MAX_RESULT} characters cut, in lines {first} to {last}"
        return f"{head}\n[… {left_out}; whole in the store at {whole} for people. {remedy} …]\n{tail}"

    async def _outcome_or_request(self, vetted: Vetted, written: ToolCall) -> ToolOutcome | Ran:
        """The call's outcome, or what the workflow must do first: get an approval, or run a subagent or a CLI."""
        decision = self._request.decision
        if vetted.effect == "deny" or self.tool is None:
            return _error(vetted.reason or "The tool is gone.")
        if self.tool in builtin_tools.ask:
            return self._question_or_answer(self.tool.bind(written.arguments))
        if vetted.effect == "ask" and decision is None:
            return Ran(asks=self._approval(vetted))
        if decision and not decision.approved:
            return _error(str(decision))
        if self._request.returned:
            return await self._returned(self._request.returned)
        inputs = self.tool.bind(written.arguments)
        if isinstance(self.tool, Subagent):
            await self._dispatch.records.keep_prompt(prompt := f"{self._name}.prompt", inputs["prompt"])
            return Ran(delegates=Delegation(name=self.tool.name, prompt=prompt, plan=self.tool.harness.plan))
        if isinstance(self.tool, CliTool):
            try:
                approval, sandbox = self._approval(vetted), self._context.sandbox
                return Ran(
                    cli_call=await prepare_cli_call(
                        self._scope, self.tool, inputs, self.key, approval, sandbox
                    )
                )
            except ToolError as error:
                return _error(str(error))
        if (command := self.tool.traits.command) and isinstance(stored := vetted.call.input, dict):
            self._context.sandbox.note_stored(str(inputs[command]), str(stored.get(command)))
        if not self._scope.harness.hooks.after_tool:
            return await self._execute(self.tool, inputs)
        # A crash in a hook must not cost the tool's result.
        if (outcome := await self._dispatch.records.store.get(ToolOutcome, f"{self._name}.raw")) is None:
            outcome = await self._execute(self.tool, inputs)
            if not self.tool.traits.read_only:
                await checkpoint(self._dispatch)
            outcome = outcome.model_copy(update={"content": self._dispatch.mask(outcome.content)})
            await self._dispatch.records.store.put(f"{self._name}.raw", outcome)
        return outcome

    def _approval(self, vetted: Vetted) -> Approval:
        call = vetted.call
        return approval_of_call(
            f"{self.key}-{digest(self._name, call.arguments)[:6]}",
            call.name,
            call.input,
            stored=f"{self._name}.vetted",
            subagent=self._scope.name,
            reason=vetted.reason,
        )

    def _question_or_answer(self, inputs: dict[str, Any]) -> ToolOutcome | Ran:
        if decision := self._request.decision:
            return ToolOutcome(content=decision.answer or NO_ANSWER)
        asked = {"question": inputs["question"], "options": inputs["options"] or []}
        question = Question.model_validate(self._dispatch.mask.data(asked))
        id = f"{self.key}-{digest(self._name)[:6]}"
        return Ran(asks=approval_of_question(id, question, subagent=self._scope.name))

    async def _returned(self, returned: Returned) -> ToolOutcome:
        """The outcome of a call for which the workflow has run a subagent or a CLI."""
        if returned.unmetered and self._scope.harness.limits.usage:
            message = (
                f"Tool {self._call.name} reports no usage, so limits.usage cannot hold. Remove that limit."
            )
            return _error(message, Failure(code="configuration", message=message))
        if returned.failure:
            return self._failed(returned.failure.code, f"The agent failed: {returned.failure.message}")
        if returned.answer is None:
            return ToolOutcome(content=returned.text)
        return ToolOutcome(
            content=(await self._dispatch.records.transcripts.segment(returned.answer)).reply.text
        )

    async def _execute(self, tool: Tool, inputs: dict[str, object]) -> ToolOutcome:
        if self._request.time_left_s <= 0:
            return self._timed_out("")
        if not await self._may_start(tool):
            return _error(_UNKNOWN)
        sandbox, call_id, subagent = self._context.sandbox, self._call.id, self._scope.name
        live_output = OutputRecorder(
            self._dispatch.records,
            lambda stream, text: events.ToolOutput(
                call_id=call_id, stream=stream, text=text, subagent=subagent
            ),
            _MAX_LIVE_OUTPUT,
        )
        limit = asyncio.timeout(min(self._timeout_s, self._request.time_left_s))
        try:
            async with live_output.following(sandbox.streams, even_if_short=False), limit:
                content = await tool.run(inputs, self._context)
            if not tool.traits.read_only and (paths := tool.paths(inputs)):
                shown = [line(self._dispatch.mask(path), 500) for path in paths[:100]]
                diff = text_for_event(content.diff) if isinstance(content, RichResult) else ""
                await self._scope.journal(
                    f"{self.key}-changed",
                    [events.FileChange(paths=shown, call_id=call_id, diff=diff)],
                )
            if isinstance(content, RichResult):
                return ToolOutcome(content=str(content), images=content.images, plan=content.plan)
            return ToolOutcome(content=content)
        except ToolError as error:
            return _error(str(error))
        except (Exception, SystemExit) as error:
            if isinstance(error, OutOfTime) or limit.expired():
                return self._timed_out(str(error) + as_shown(await self._context.sandbox.stop()))
            if isinstance(error, Retry | McpDown) or (
                isinstance(error, OutpostError) and error.code == "sandbox"
            ):
                raise
            problem = self._dispatch.mask(f"{type(error).__name__}: {error}")
            _log.warning("tool raised", tool=tool.name, error=line(problem, 500))
            return self._failed("process", problem)

    async def _may_start(self, tool: Tool) -> bool:
        """Whether the tool may be run now. False if an earlier attempt began it, and may have had its effect."""
        store, name, traits = self._dispatch.records.store, f"{self._name}.started", tool.traits
        if traits.read_only or traits.idempotent:
            return True
        dispatch = self._dispatch
        here = Started(epoch=dispatch.sandbox_epoch, boot="" if dispatch.processes.remote else _boot())
        if started := await store.get(Started, name):
            # A retry can attach to the process only in the same sandbox, and not after a reboot.
            return traits.attaches and started == here
        await store.put(name, here)
        return True

    async def _after_hooks(self, call: ToolCall, outcome: ToolOutcome) -> str:
        content = outcome.content
        for hook in self._scope.harness.hooks.after_tool:
            result = ToolResult(call_id=call.id, content=content, is_error=outcome.is_error)
            changed = await self._scope.call(
                "after_tool", hook, self._hook_context, call, result, returns=(str,)
            )
            content = content if changed is None else changed
        return content

    def _timed_out(self, output: str) -> ToolOutcome:
        if self._request.time_left_s < self._timeout_s:
            message = self._dispatch.manifest.options.overdue("deadline")
            return _error(message, Failure(code="timeout", message=message))
        return self._failed(
            "timeout", f"{output}\nThe call timed out after {self._timeout_s:g} s.".lstrip("\n")
        )

    def _failed(self, code: Code, problem: str) -> ToolOutcome:
        """An error result for the model. With `on_error = "fail"` it fails the turn too."""
        if self._scope.harness.tool_execution.on_error != "fail":
            return _error(problem)
        masked = self._dispatch.mask(problem)
        message = f'Tool {self._call.name} failed, and on_error is "fail": {cut(masked, 2000, self._name)}'
        return _error(problem, Failure(code=code, message=message))


@functools.cache
def _boot() -> str:
    """An id that changes when the machine restarts. Linux has one; its boot time would also change with the clock."""
    return (
        Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if psutil.LINUX
        else str(psutil.boot_time())
    )


def _error(content: str, failure: Failure | None = None) -> ToolOutcome:
    return ToolOutcome(content=content, is_error=True, failure=failure)
