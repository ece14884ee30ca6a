"""Attempts at one model request. Each is counted in the store however it ends, and Temporal does the retrying."""

import asyncio
import re
import time
from contextlib import aclosing

from outpost_temporal.agents.pricing import vendor_of
from outpost_temporal.domain import events
from outpost_temporal.domain.calls import AskModel, Compact, Replied
from outpost_temporal.domain.errors import Code, Retry
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import line
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.engines.loop import truncation
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.harness.model import Delta, ModelRequest, ProviderError, Reply
from outpost_temporal.host.answers import MAX_EMPTY_REPLIES
from outpost_temporal.host.narration import ReplyRecorder
from outpost_temporal.retry_after import LONGEST_RETRY_AFTER_S
from outpost_temporal.store.attempts import Attempt, Attempts, attempts_at, note_attempts

_EMPTY = "The model's reply held neither an answer nor a tool call."
_INLINE_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
"""How a local server passes on reasoning that it has no parser for."""
_MAX_FAULTS = 20
_MAX_FAULTS_AT_FIRST = 3
"""For a server that has never answered, since a wrong address is likelier than an outage."""


class NoReply(Exception):
    """The request will get no reply, and is not retried. With no `code`, the budget ran out."""

    def __init__(self, code: Code | None = None, message: str = "", reset_in_s: float | None = None) -> None:
        self.code = code
        self.message = message
        self.reset_in_s = reset_in_s


class TooLong(NoReply):
    """The provider refused the conversation as too long."""


class Requests:
    """Sends the requests of one key, and keeps count of what all their attempts have cost."""

    def __init__(self, scope: Scope, call: AskModel | Compact, earlier: Attempts) -> None:
        self.attempts = earlier
        self._scope = scope
        self._dispatch = scope.dispatch
        self._call = call
        self._name = scope.dispatch.records.ref(call.key)

    @classmethod
    async def resume(cls, scope: Scope, call: AskModel | Compact) -> "Requests":
        """Start from the attempts that earlier tries of this activity have stored."""
        return cls(
            scope, call, await attempts_at(scope.dispatch.records.store, scope.dispatch.records.ref(call.key))
        )

    async def send(self, request: ModelRequest, *, streamed_to_journal: bool) -> Reply:
        """Make one attempt. A successful one is added to `attempts`, which the caller stores with the reply."""
        options, earlier = self._dispatch.manifest.options, self.attempts
        if self._call.allowance.reached(earlier.usage):
            raise NoReply
        if (time_left_s := self._call.time_left_s - earlier.elapsed_s) <= 0:
            raise NoReply("timeout", options.overdue("deadline"))
        meter = _Meter(self._scope, request.model.name)
        try:
            async with asyncio.timeout(time_left_s) as deadline:
                reply = await self._stream(request, meter, deadline, streamed_to_journal)
        except ProviderError as error:
            problem = self._dispatch.mask(str(error))
            await self.note(earlier.then(meter.attempt(complete=not error.billed, fault=line(problem, 500))))
            raise await self._retry_or_give_up(error, problem) from None
        except TimeoutError:
            await self.note(earlier.then(meter.attempt(complete=False)))
            raise NoReply("timeout", options.overdue("deadline" if deadline.expired() else "idle")) from None
        meter.tokens = reply.tokens or meter.tokens
        self.attempts = earlier.then(meter.attempt(complete=reply.tokens is not None))
        return reply

    @property
    def empty_replies(self) -> int:
        return sum(attempt.fault == _EMPTY for attempt in self.attempts.attempts)

    async def require_content(self, reply: Reply) -> None:
        """Raise `Retry`, and in the end `NoReply`, for a reply that is empty or only reasoning. Its cost counts."""
        if reply.stop != "end" or reply.message.calls or _INLINE_THINKING.sub("", reply.message.text).strip():
            return
        *earlier, last = self.attempts.attempts
        await self.note(Attempts(attempts=(*earlier, last.model_copy(update={"fault": _EMPTY}))))
        source = f"{self._call.key}#{len(self.attempts.attempts)}!"
        await self._scope.journal(source, [events.Discarded(reason=_EMPTY)])
        if self.empty_replies < MAX_EMPTY_REPLIES:
            raise Retry(_EMPTY, 0.1)
        raise NoReply(
            "response",
            f"{_EMPTY} It was asked {self.empty_replies} times. Reword the brief, or use another model.",
        )

    async def require_whole_prompt(self, request: ModelRequest, reply: Reply) -> str | None:
        """Raise `NoReply` if the server has surely cut the prompt. If it only may have, return a warning."""
        counted = reply.tokens.input if reply.tokens else 0
        if not truncation.was_cut(request, counted):
            return None
        if not truncation.is_a_window(counted):
            return truncation.DOUBT
        await self.note(self.attempts)
        problem = truncation.explanation(counted)
        await self._scope.journal(f"{self._call.key}-cut", [events.Discarded(reason=problem)])
        raise NoReply("limit", problem)

    async def note(self, attempts: Attempts) -> None:
        self.attempts = attempts
        await note_attempts(self._dispatch.records.store, self._name, attempts)

    async def no_reply(self, error: NoReply) -> Replied:
        message = await self._dispatch.records.store.excerpt(f"{self._name}.error", error.message, 4000)
        return Replied(
            usage=self.attempts.usage,
            elapsed_s=self.attempts.elapsed_s,
            failure=Failure(code=error.code, message=message) if error.code else None,
            reset_in_s=error.reset_in_s,
        )

    async def _stream(
        self, request: ModelRequest, meter: "_Meter", deadline: asyncio.Timeout, streamed_to_journal: bool
    ) -> Reply:
        dispatch, provider, earlier = self._dispatch, self._scope.harness.provider, self.attempts
        recorder = ReplyRecorder(
            dispatch.records, f"{self._call.key}#{len(earlier.attempts)}", self._scope.name
        )
        last = earlier.attempts[-1] if earlier.attempts else None
        if streamed_to_journal and last and last.fault is None and not last.routing:
            recorder.add(events.Discarded(reason="The worker stopped during the request."))
        await self._note_so_far(meter, deadline)
        stream = provider.stream(
            request, dispatch.config.variable(provider.api_key_env) if provider.api_key_env else None
        )
        loop, idle_s = asyncio.get_running_loop(), dispatch.manifest.options.idle_s
        async with recorder, aclosing(stream), asyncio.timeout(idle_s) as idle:
            async for part in stream:
                idle.reschedule(loop.time() + idle_s)
                match part:
                    case Delta(text) if streamed_to_journal:
                        recorder.stream(text)
                    case Tokens():
                        meter.tokens = part
                        await self._note_so_far(meter, deadline, idle)
                    case Reply():
                        return part
        raise ProviderError("transient", "The provider's stream ended with no reply.", billed=True)

    async def _note_so_far(self, meter: "_Meter", *timers: asyncio.Timeout) -> None:
        """Store the attempt's cost so far, in case the worker dies next.

        The `timers` are paused meanwhile, since waiting for the store is not the model's time.
        """
        loop = asyncio.get_running_loop()
        began, due = loop.time(), [timer.when() or 0 for timer in timers]
        for timer in timers:
            timer.reschedule(None)
        await note_attempts(
            self._dispatch.records.store, self._name, self.attempts.then(meter.attempt(complete=False))
        )
        waited_s = loop.time() - began
        meter.began += waited_s
        for timer, when in zip(timers, due, strict=True):
            timer.reschedule(when + waited_s)

    async def _retry_or_give_up(self, error: ProviderError, problem: str) -> Exception:
        """The exception to raise for a provider's error: `Retry` if another attempt may help, or else `NoReply`."""
        source = f"{self._call.key}#{len(self.attempts.attempts)}!"
        await self._scope.journal(source, [events.Discarded(reason=line(problem, 500))])
        wait_s = error.retry_after_s
        if error.kind == "quota" or (wait_s or 0) > LONGEST_RETRY_AFTER_S:
            return NoReply("quota", problem, wait_s and max(1, wait_s))
        if error.kind == "too_long":
            return TooLong(
                "limit", f"{problem} Set a context strategy, narrow the brief, or use a larger model."
            )
        if error.kind == "fatal":
            return NoReply("provider", problem)
        faults = sum(attempt.fault is not None for attempt in self.attempts.attempts)
        never_answered = error.kind == "unreachable" and self._call.key == 1
        if faults >= (_MAX_FAULTS_AT_FIRST if never_answered else _MAX_FAULTS):
            return NoReply("provider", f"{problem} It was tried {faults} times.")
        return Retry(line(problem, 500), wait_s or min(60, 2 ** (faults - 2)))


class _Meter:
    """What one attempt has used so far."""

    def __init__(self, scope: Scope, model: str) -> None:
        self.tokens = Tokens()
        self.began = time.monotonic()
        self._scope = scope
        self._model = model
        self._priced = (self.tokens, Usage())

    def attempt(self, *, complete: bool, fault: str | None = None) -> Attempt:
        if self.tokens != self._priced[0]:
            agent, vendor = self._scope.dispatch.config.agent, vendor_of(self._scope.harness.provider)
            self._priced = (self.tokens, agent.usage(self._model, self.tokens, vendor))
        usage = self._priced[1].model_copy(update={"complete": complete})
        return Attempt(model=self._model, usage=usage, elapsed_s=time.monotonic() - self.began, fault=fault)
