"""Making room in a conversation. The segments that it replaces stay in the store."""

from collections.abc import Sequence

from outpost_temporal.agents.pricing import context_window, price_threshold, vendor_of
from outpost_temporal.domain import events
from outpost_temporal.domain.calls import Compact, Replied
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.messages import Message
from outpost_temporal.domain.text import cut, digest
from outpost_temporal.engines.loop.requests import NoReply, Requests, TooLong
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.harness.callbacks import name_of
from outpost_temporal.harness.context import Crowded, as_text, fault_in
from outpost_temporal.harness.model import ModelRequest
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.store.attempts import Attempts
from outpost_temporal.store.transcript import Segment

_INSTRUCTIONS = (
    "Summarize this part of a coding agent's conversation, for the agent to go on from. Keep the task, every "
    "instruction, what was learned, what was changed and where, what failed, and what is left. Write only the summary."
)
_SUMMARY_SIZES = (400_000, 100_000, 25_000, 6_000)
"""In characters. Each is tried when the provider refuses the one before."""


def is_crowded(scope: Scope, last: Segment) -> bool:
    """Whether the conversation must be compacted before the next request.

    If the last compaction left it above the trigger, it must first grow by a quarter. Otherwise every step would
    compact, and lose the prompt cache.
    """
    if (strategy := scope.harness.context) is None:
        return False
    trigger = strategy.trigger_tokens or _usual_trigger(scope)
    return last.size >= trigger and (last.least_size < trigger or last.size >= 1.25 * last.least_size)


def _usual_trigger(scope: Scope) -> int:
    vendor, triggers = vendor_of(scope.harness.provider), []
    for model in scope.models:
        window = context_window(vendor, model.name)
        triggers.append(0.7 * window if window else 100_000)
        if threshold := price_threshold(vendor, model.name):
            triggers.append(0.8 * threshold)  # With room for one more step's results.
    return int(min(triggers))


async def compact(dispatch: LocalDispatch, call: Compact) -> Replied:
    """Store a shorter history as a new segment, which stands for all before it."""

    async def work() -> Replied:
        scope, name = Scope(dispatch, call.agent), dispatch.records.ref(call.key)
        if (segment := await dispatch.records.store.get(Segment, name)) is None:
            requests = await Requests.resume(scope, call)
            try:
                history = await _compacted(scope, call, requests)
            except NoReply as error:
                return await requests.no_reply(error)
            usage, elapsed_s = requests.attempts.usage, requests.attempts.elapsed_s
            parent = await dispatch.records.transcripts.segment(call.after) if call.after else None
            segment = Segment(
                parent=call.after,
                history=history,
                after_refusal=call.refused,
                usage=usage,
                elapsed_s=elapsed_s,
                builtins=parent and parent.builtins,
            ).masked(dispatch.records.masking)
            await dispatch.records.store.put(name, segment)
        await scope.journal(
            str(call.key),
            [events.Compaction(messages=len(segment.history or ())), *events.spends(segment.usage)],
        )
        return Replied(usage=segment.usage, elapsed_s=segment.elapsed_s, transcript=name)

    return await dispatch.effects.once(str(call.key), work, must_finish=True)


async def _compacted(scope: Scope, call: Compact, requests: Requests) -> tuple[Message, ...]:
    messages, strategy = await scope.dispatch.records.transcripts.messages(call.after), scope.harness.context
    if strategy is None:
        return messages
    try:
        history = tuple(
            await strategy.compact(
                Crowded(messages, call.refused, lambda part: _summary(scope, requests, part))
            )
        )
    except (NoReply, Retry, OSError):
        raise
    except Exception as error:
        problem = cut(scope.dispatch.mask(f"{type(error).__name__}: {error}"), 2000)
        raise OutpostError(
            "process", f"The context strategy {name_of(strategy)} raised {problem}. Correct its code."
        ) from None
    if fault := fault_in(history):
        raise OutpostError(
            "process", f"The context strategy {name_of(strategy)} returned an invalid history: {fault}."
        )
    return history


async def _summary(scope: Scope, requests: Requests, messages: Sequence[Message]) -> str:
    """Have the model summarize `messages`. The summary is stored, so a retry does not pay for it again."""
    texts = list(dict.fromkeys(as_text(messages, size) for size in _SUMMARY_SIZES))
    subject = digest(texts[0])
    records = scope.dispatch.records
    name = records.ref(f"summary-{subject}")
    if known := requests.attempts.summaries.get(subject):
        return records.masking.restore_known([known], await records.masks_of(name, known))[0]
    for text in texts:
        try:
            reply = await requests.send(
                ModelRequest(scope.model, _INSTRUCTIONS, [Message.user(text)]), streamed_to_journal=False
            )
            break
        except TooLong:
            if text == texts[-1]:
                raise
    summary, earlier = reply.message.text.strip(), requests.attempts
    summaries = {**earlier.summaries, subject: await records.hide(name, summary)}
    await requests.note(Attempts(attempts=earlier.attempts, summaries=summaries))
    if not summary or reply.stop == "refusal":
        raise NoReply("response", 'The model gave no summary. Try a context of kind "shorten".')
    return summary
