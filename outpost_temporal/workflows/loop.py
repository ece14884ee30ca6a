"""A turn of the built-in loop: ask the model, run the tools that it calls, repeat until it answers.

A subagent is one more frame on the stack, run by this same loop and on the same ledger.
"""

import asyncio

from outpost_temporal.domain.calls import MOVED, AskModel, Compact, Replied, Returned, RunTool
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.frames import Frame
from outpost_temporal.domain.plan import LoopPlan
from outpost_temporal.domain.result import Failure
from outpost_temporal.workflows.cli_call import run_cli_call
from outpost_temporal.workflows.context import Context

_RETURNED_TO_PARENT = ("limit", "response")
"""A subagent's failure with one of these codes becomes a tool error. Any other fails the dispatch."""


class Loop:
    """Runs turns of the built-in loop. All its progress is in the state, so any step can continue as new."""

    def __init__(self, context: Context, plan: LoopPlan) -> None:
        self._context = context
        self._state = context.state
        self._plan = plan

    async def answer(self) -> None:
        """Run a turn, or the rest of the one that the state says is in progress."""
        state = self._state
        if not state.turn.frames:
            await self._context.wait_for_budget(state.counters.turn + 1)
            state.counters.turn, state.counters.active_s = state.counters.turn + 1, 0
            state.turn.frames = [
                Frame(
                    plan=self._plan,
                    transcript=state.conversation.transcript,
                    prompts=state.conversation.prompts,
                )
            ]
        while state.turn.frames:
            await self._context.maybe_continue_as_new()
            frame = state.turn.frames[-1]
            try:
                await (self._run_tools(frame) if frame.batch() else self._step(frame))
            except OutpostError as error:
                if len(state.turn.frames) == 1 or error.code not in _RETURNED_TO_PARENT:
                    raise
                self._pop_frame(Returned(failure=Failure.of(error)))

    async def _step(self, frame: Frame) -> None:
        """Make one model request, or compact the conversation if it has grown too long, and count the cost."""
        state = self._state
        frame.check_steps()
        await self._context.wait_for_budget(state.counters.turn)
        reply = await (self._compact(frame) if frame.crowded else self._ask_model(frame))
        state.record(reply)
        state.warn(*reply.warnings)
        for each in state.turn.frames:
            each.usage += reply.usage
        self._context.fall_back_if_planned(reply)
        await self._context.wait_out_quota_or_raise(reply)
        for depth, each in enumerate(state.turn.frames, 1):
            if error := each.limit_passed():
                del state.turn.frames[depth:]
                raise error
        if frame.answered and not await self._goes_on_for_steer(frame):
            self._pop_frame(Returned(answer=frame.transcript))

    async def _goes_on_for_steer(self, frame: Frame) -> bool:
        """Steers are for the dispatch's own agent, and never for a subagent."""
        if frame.agent or not frame.has_steps_left:
            return False
        return await self._context.should_go_on_for_steer(self._state.counters.turn)

    async def _ask_model(self, frame: Frame) -> Replied:
        state, key = self._state, self._state.counters.next_key()
        frame.session = frame.session or key
        call = AskModel(
            key=key,
            agent=frame.agent,
            session=frame.session,
            step=state.counters.step + 1,
            after=frame.transcript,
            prompts=[*frame.prompts, MOVED] if state.relocation.agent_must_be_told else frame.prompts,
            steers=[] if frame.agent else state.inbox.pending,
            allowance=state.ledger.left(),
            time_left_s=state.time_left_s,
        )
        epoch = state.address.epoch
        reply = await self._context.on_host(call, frame.titled(f"Step {call.step}: ask the model"))
        frame.take(reply)
        if reply.transcript:
            state.counters.step = call.step
            if MOVED in call.prompts and epoch == state.address.epoch:  # Otherwise it has moved once more.
                state.relocation.agent_must_be_told = False
            if not frame.agent:
                state.conversation.advance(reply.transcript)
                state.answer.text = state.answer.text if reply.calls else reply.text
        return reply

    async def _compact(self, frame: Frame) -> Replied:
        state = self._state
        call = Compact(
            key=state.counters.next_key(),
            agent=frame.agent,
            after=frame.transcript,
            refused=frame.crowded == "refused",
            allowance=state.ledger.left(),
            time_left_s=state.time_left_s,
        )
        compacted = await self._context.on_host(call, frame.titled("Compact the conversation"))
        if compacted.transcript:
            frame.transcript, frame.crowded = compacted.transcript, None
        return compacted

    async def _run_tools(self, frame: Frame) -> None:
        """Run the next batch of tool calls.

        A call may come back asking for an approval, a subagent or a CLI. It then stays open, and is run again
        with the outcome of that.
        """
        state, context, batch = self._state, self._context, frame.batch()
        for call in batch:
            if call.approval:
                call.decision = await context.approval(call.approval)
                context.audit_ask(call.approval, call.summary, call.decision)
                state.approvals.forget(call.approval)
                call.approval = None
            if call.cli_call:
                call.returned = await run_cli_call(context, call.cli_call, frame.titled(call.summary))
                call.cli_call = None
        await context.record_audit()
        requests = [
            RunTool(
                agent=frame.agent,
                session=frame.session,
                reply=frame.transcript,
                index=call.index,
                decision=call.decision,
                returned=call.returned,
                time_left_s=state.time_left_s,
            )
            for call in batch
        ]
        titles = [frame.titled(call.summary) for call in batch]
        results = await asyncio.gather(*map(context.on_host, requests, titles))
        state.counters.active_s += max(ran.elapsed_s for ran in results)
        for call, ran in zip(batch, results, strict=True):
            if ran.plan is not None and not frame.agent:
                state.plan_steps = ran.plan
            if ran.prompt:
                frame.prompts = [*frame.prompts, ran.prompt]
            if ran.asks:
                call.approval = state.approvals.ask(ran.asks)
            elif ran.cli_call:
                call.cli_call = ran.cli_call
            elif ran.delegates:
                state.turn.frames.append(frame.child(ran.delegates))
            else:
                frame.calls.remove(call)
            if ran.failure:
                raise ran.failure.error()

    def _pop_frame(self, returned: Returned) -> None:
        """End the innermost loop. If it is a subagent's, its outcome becomes the result of its parent's call."""
        frames = self._state.turn.frames
        for call in frames.pop().calls:
            if call.approval:
                self._state.approvals.forget(call.approval)
        if frames:
            frames[-1].calls[0].returned = returned
