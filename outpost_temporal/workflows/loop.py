"""A turn of the built-in loop: ask the model, run the tools that it calls, repeat until it answers."""

import asyncio

from outpost_temporal.domain.calls import AskModel, Replied, RunTool
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import LoopPlan
from outpost_temporal.domain.state import Frame
from outpost_temporal.workflows.context import Context


class Loop:
    def __init__(self, context: Context, plan: LoopPlan) -> None:
        self._context = context
        self._state = context.state
        self._plan = plan

    async def answer(self) -> None:
        """Run a turn, or the rest of the one that the state says is in progress."""
        state = self._state
        if not state.frames:
            await self._context.may_spend(state.turn + 1)
            state.turn, state.active_s = state.turn + 1, 0
            state.frames = [Frame(transcript=state.transcript, prompts=state.prompts)]
        while state.frames:
            self._context.boundary()
            frame = state.frames[-1]
            if frame.answered < len(frame.calls):
                await self._run_tools(frame)
                continue
            reply = await self._ask_model(frame)
            if reply.transcript and not reply.calls and not self._steered_on(frame):
                state.frames.pop()

    async def _ask_model(self, frame: Frame) -> Replied:
        state, limits = self._state, self._plan.limits
        if frame.steps >= limits.max_steps:
            raise _limit("max_steps", f"{frame.steps} steps gave no answer")
        await self._context.may_spend(state.turn)
        call = AskModel(
            key=state.next_key(),
            step=state.step + 1,
            after=frame.transcript,
            prompts=frame.prompts,
            steers=state.inbox.pending,
            allowance=state.ledger.left(),
            time_left_s=state.time_left_s,
        )
        reply = await self._context.on_host(call, f"Step {call.step}: ask the model")
        state.record(reply)
        frame.usage += reply.usage
        if reply.transcript:
            state.step = call.step
            state.move_on(reply.transcript)
            frame.advance(reply)
            if not reply.calls:
                state.text = reply.text
        await self._context.overcome(reply)
        if limits.usage and (exceeded := limits.usage.exceeded(frame.usage)):
            raise _limit("usage", exceeded)
        if limits.max_tool_calls is not None and frame.tool_calls > limits.max_tool_calls:
            raise _limit("max_tool_calls", f"the model asked for {frame.tool_calls} tool calls")
        return reply

    async def _run_tools(self, frame: Frame) -> None:
        state, batch = self._state, frame.next_batch(self._plan.concurrency)
        calls = [RunTool(reply=frame.transcript, index=i, time_left_s=state.time_left_s) for i in batch]
        results = await asyncio.gather(
            *(self._context.on_host(call, frame.calls[call.index].summary) for call in calls)
        )
        frame.answered = batch.stop
        state.active_s += max(result.elapsed_s for result in results)
        for result in results:
            if result.failure:
                raise result.failure.error()

    def _steered_on(self, frame: Frame) -> bool:
        return frame.steps < self._plan.limits.max_steps and self._state.steered_on(self._state.turn)


def _limit(name: str, cause: str) -> OutpostError:
    return OutpostError(
        "limit", f"The turn hit limits.{name}: {cause}. Raise the limit, or narrow the brief."
    )
