"""One model request: paid for once if it ends, and counted however it ends."""

import asyncio
import time
from contextlib import aclosing

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import AskModel, Replied, TurnEnded
from outpost_temporal.domain.errors import Code, Retry
from outpost_temporal.domain.messages import Block, Message, Reasoning, Text, ToolCall
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.harness.model import Delta, ModelRequest, ProviderError, Reply
from outpost_temporal.host.hosted import Hosted
from outpost_temporal.host.narration import Narrator, tell_of_steers
from outpost_temporal.host.reply import report
from outpost_temporal.store.attempts import Attempt, Attempts, attempts_at, note_attempts
from outpost_temporal.store.transcript import Segment

_MAX_FAULTS = 20
_MAX_FAULTS_AT_FIRST = 3
"""For a server that has never answered: its address is more likely wrong than down."""
_LONGEST_RETRY_AFTER_S = 120
"""A longer wait is a quota, which shows in `status` and obeys `on_quota`."""


async def ask_model(dispatch: Hosted, call: AskModel) -> Replied:
    return await dispatch.effects.once(str(call.key), _Step(dispatch, call).run, precious=True)


async def spent_on_step(dispatch: Hosted, key: int) -> TurnEnded:
    """What a request that was stopped has cost."""
    if segment := await dispatch.store.get(Segment, dispatch.ref(key)):
        return TurnEnded(usage=segment.usage, delivered=segment.steers, transcript=dispatch.ref(key))
    return TurnEnded(usage=(await attempts_at(dispatch.store, dispatch.ref(key))).usage)


class _Step:
    def __init__(self, dispatch: Hosted, call: AskModel) -> None:
        self._dispatch = dispatch
        self._call = call
        self._name = dispatch.ref(call.key)
        self._earlier = Attempts()
        self._tokens = Tokens()
        self._began = time.monotonic()

    async def run(self) -> Replied:
        if segment := await self._dispatch.store.get(Segment, self._name):
            return await report(self._dispatch, self._call, segment)
        earlier = self._earlier = await attempts_at(self._dispatch.store, self._name)
        if self._call.allowance.reached(earlier.usage):
            return Replied(usage=earlier.usage, elapsed_s=earlier.elapsed_s)
        if earlier.elapsed_s >= self._call.time_left_s:
            return await self._failed(earlier, "timeout", self._dispatch.manifest.options.overdue("deadline"))

        said = Message.user(*await self._dispatch.texts(self._call.prompts, self._call.steers))
        history = await self._dispatch.transcripts.messages(self._call.after)
        try:
            reply = await self._request((*history, said) if said.blocks else history)
        except ProviderError as error:
            return await self._after(error)
        except TimeoutError:
            late = earlier.elapsed_s + self._elapsed_s >= self._call.time_left_s
            message = self._dispatch.manifest.options.overdue("deadline" if late else "idle")
            return await self._failed(await self._note(complete=False), "timeout", message)

        self._tokens = reply.tokens or self._tokens
        attempts = earlier.then(self._attempt(complete=reply.tokens is not None))
        segment = Segment(
            parent=self._call.after,
            said=said,
            reply=self._tidy(reply.message, history),
            stop=reply.stop,
            usage=attempts.usage,
            metered=reply.tokens is not None,
            elapsed_s=attempts.elapsed_s,
            steers=[steer.number for steer in self._call.steers],
        )
        await self._dispatch.store.put(self._name, segment)
        return await report(self._dispatch, self._call, segment)

    async def _request(self, messages: tuple[Message, ...]) -> Reply:
        dispatch, agent, earlier = self._dispatch, self._dispatch.agent, self._earlier
        harness, variable = dispatch.harness, dispatch.harness.provider.api_key_env
        request = ModelRequest(
            agent.model, harness.instructions, messages, [tool.spec for tool in harness.tools.values()]
        )
        stream = harness.provider.stream(request, dispatch.variable(variable) if variable else None)
        await tell_of_steers(dispatch, self._call.steers)
        narrator = Narrator(dispatch, f"{self._call.key}#{len(earlier.attempts)}")
        if not earlier.attempts:
            narrator.tell(events.Step(index=self._call.step, model=agent.model.name))
        elif earlier.attempts[-1].fault is None:
            narrator.tell(events.Discarded(reason="The worker stopped during the request."))

        await self._note(complete=False)
        loop, idle_s = asyncio.get_running_loop(), dispatch.manifest.options.idle_s
        async with (
            narrator,
            aclosing(stream),
            asyncio.timeout(self._call.time_left_s - earlier.elapsed_s),
            asyncio.timeout(idle_s) as idle,
        ):
            async for part in stream:
                idle.reschedule(loop.time() + idle_s)
                match part:
                    case Delta(text):
                        narrator.stream(text)
                    case Tokens():
                        self._tokens = part
                        await self._note(complete=False)
                    case Reply():
                        return part
        raise ProviderError("transient", "The provider's stream ended with no reply.", billed=True)

    async def _after(self, error: ProviderError) -> Replied:
        """Have Temporal try again, or report why not."""
        problem, wait_s = self._dispatch.mask(str(error)), error.retry_after_s
        attempts = await self._note(complete=not error.billed, fault=line(problem, 500))
        source = f"{self._call.key}#{len(attempts.attempts)}!"
        await self._dispatch.journal.append(source, [events.Discarded(reason=line(problem, 500))])
        if error.kind == "quota" or (wait_s or 0) > _LONGEST_RETRY_AFTER_S:
            return await self._failed(attempts, "quota", problem, reset_in_s=wait_s and max(1, wait_s))
        if error.kind == "too_long":
            return await self._failed(
                attempts, "limit", f"{problem} Narrow the brief, or use a larger model."
            )
        if error.kind == "fatal":
            return await self._failed(attempts, "provider", problem)
        faults = sum(attempt.fault is not None for attempt in attempts.attempts)
        if faults >= (
            _MAX_FAULTS_AT_FIRST if error.kind == "unreachable" and self._call.step == 1 else _MAX_FAULTS
        ):
            return await self._failed(attempts, "provider", f"{problem} It was tried {faults} times.")
        raise Retry(line(problem, 500), wait_s or min(60, 2 ** (faults - 2)))

    @property
    def _elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def _attempt(self, *, complete: bool, fault: str | None = None) -> Attempt:
        usage = Usage(complete=complete)
        if self._tokens.total:
            usage += self._dispatch.agent.usage(None, self._tokens)
        return Attempt(usage=usage, elapsed_s=self._elapsed_s, fault=fault)

    async def _note(self, *, complete: bool, fault: str | None = None) -> Attempts:
        """Record what this attempt has cost so far, in case it is the last thing that the worker does."""
        attempts = self._earlier.then(self._attempt(complete=complete, fault=fault))
        await note_attempts(self._dispatch.store, self._name, attempts)
        return attempts

    async def _failed(
        self, attempts: Attempts, code: Code, message: str, reset_in_s: float | None = None
    ) -> Replied:
        failure = Failure(
            code=code, message=await self._dispatch.store.excerpt(f"{self._name}.error", message, 4000)
        )
        return Replied(
            usage=attempts.usage, elapsed_s=attempts.elapsed_s, failure=failure, reset_in_s=reset_in_s
        )

    def _tidy(self, reply: Message, history: tuple[Message, ...]) -> Message:
        """Mask the reply, and give each call an id of its own: some servers repeat them, or send none."""
        mask = self._dispatch.mask
        used = {
            "",
            *(block.id for message in history for block in message.blocks if block.type == "tool_call"),
        }
        blocks: list[Block] = []
        for block in reply.blocks:
            if isinstance(block, ToolCall):
                name = f"call_{len(history)}_{len(blocks)}" if block.id in used else block.id
                used.add(name)
                blocks.append(ToolCall(id=name, name=mask(block.name), arguments=mask(block.arguments)))
            elif isinstance(block, Text | Reasoning):
                blocks.append(block.model_copy(update={"text": mask(block.text)}))
        return Message(role="assistant", blocks=tuple(blocks))
