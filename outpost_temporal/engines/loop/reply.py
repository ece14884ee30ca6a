"""What happens once a model's reply is stored: the journal, the hooks, and the activity's result."""

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import AskModel, Replied, Requested
from outpost_temporal.domain.messages import Reasoning, ToolCall
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import cut, digest, line
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.engines.loop.session import Session
from outpost_temporal.harness.tool import Tool
from outpost_temporal.host.answers import keep_answer
from outpost_temporal.host.narration import text_for_event
from outpost_temporal.store.transcript import Segment

MAX_CALLS = 200
"""The most tool calls that are run from one reply. The model is told that the rest never ran."""
_MAX_WARNINGS = 20


async def report(session: Session, call: AskModel, segment: Segment) -> Replied:
    scope, dispatch, reply = session.scope, session.scope.dispatch, segment.reply
    name = dispatch.records.ref(call.key)
    if not scope.path:
        dispatch.position.update(
            conversation=(call.after and dispatch.position.read().conversation) or name,
            transcript=name,
            prompts=[],
        )
    await scope.journal(str(call.key), _events(name, segment))
    failure = _failure(scope, segment)
    written = segment.as_written(dispatch.records.masking)
    pairs = zip(reply.calls[:MAX_CALLS], written.reply.calls, strict=False)
    calls = [] if failure else [_requested(masked, session.tools.get(each.name)) for masked, each in pairs]
    is_answer = not (calls or failure)
    prompts = await _review(scope, call.key, written, is_answer=is_answer)
    warnings = [*session.warnings[:_MAX_WARNINGS]] if call.key == call.session else []
    warnings += [segment.warning] if segment.warning else []
    warnings += await _unfinished_jobs(scope) if is_answer and not (prompts or scope.path) else []
    for warning in warnings:
        await scope.journal(f"warning-{digest(warning)}", [events.Notice(message=warning)])
    if calls or scope.path:
        text = line(reply.text, 200)  # Only the dispatch's own answer is needed whole.
    else:
        text = await keep_answer(dispatch.records, call.key, written.reply.text)
    return Replied(
        usage=segment.usage,
        delivered=segment.steers,
        transcript=name,
        elapsed_s=segment.elapsed_s,
        failure=failure,
        model=segment.model,
        text=text,
        calls=calls,
        warnings=tuple(warnings),
        prompts=prompts,
    )


async def _unfinished_jobs(scope: Scope) -> list[str]:
    """Warnings, since the answer may count on work that will never be finished."""
    await scope.dispatch.processes.sync()
    return [
        f"The agent answered while a background job still ran, so its work may be unfinished: {line(script, 200)}"
        for script in map(scope.dispatch.mask, scope.dispatch.processes.running_jobs()[:_MAX_WARNINGS])
    ]


async def _review(scope: Scope, key: int, segment: Segment, *, is_answer: bool) -> list[str]:
    """Run the `after_model` and `stop` hooks, once. If one objects to the answer, return the name of its prompt."""
    hooks, store, name = (
        scope.harness.hooks,
        scope.dispatch.records.store,
        scope.dispatch.records.ref(f"{key}.review"),
    )
    if not (hooks.after_model or (is_answer and hooks.stop)):
        return []
    if (words := await store.read(name)) is None:
        context, objection = scope.context(f"{key}-after", model=segment.model), None
        for after in hooks.after_model:
            await scope.call("after_model", after, context, segment.reply)
        for stop in hooks.stop if is_answer else ():
            objection = objection or await scope.call(
                "stop", stop, context, segment.reply.text, returns=(str,)
            )
        await store.write(name, words := scope.dispatch.mask(objection or "").strip().encode())
    return [name] if words else []


def _events(name: str, segment: Segment) -> list[events.Event]:
    thoughts = [block.text for block in segment.reply.blocks if isinstance(block, Reasoning) and block.text]
    told: list[events.Event] = [events.Reasoning(text=text_for_event(thought, name)) for thought in thoughts]
    if segment.reply.text:
        told.append(events.Text(text=text_for_event(segment.reply.text, name)))
    return [*told, *events.spends(segment.usage)]


def _failure(scope: Scope, segment: Segment) -> Failure | None:
    """Why the loop cannot go on from this reply."""
    if segment.stop == "max_tokens":
        cause = "The reply was cut off at max_tokens, so none of its tool calls ran."
        return Failure(code="limit", message=f"{cause} Raise the model's max_output_tokens.")
    if segment.stop == "refusal":
        return Failure(
            code="response", message=f"The model refused. Reword the brief. {cut(segment.reply.text, 1000)}"
        )
    if scope.harness.limits.usage and not segment.size:
        cause = "The server reports no usage, so limits.usage cannot hold."
        return Failure(code="configuration", message=f"{cause} Remove that limit.")
    return None


def _requested(call: ToolCall, tool: Tool | None) -> Requested:
    return Requested(
        summary=events.summary(call.name, call.input), read_only=tool is None or tool.traits.read_only
    )
