"""What the workflow and the journal learn of a model's reply, once it is safe in the store."""

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import AskModel, Replied, Requested
from outpost_temporal.domain.messages import Reasoning, ToolCall
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import cut, line
from outpost_temporal.harness.harness import Harness
from outpost_temporal.host.hosted import Hosted
from outpost_temporal.host.narration import shown
from outpost_temporal.store.transcript import Segment

MAX_ANSWER = 64_000
MAX_CALLS = 200
"""Of one reply. The model is told that the rest never ran."""


async def report(dispatch: Hosted, call: AskModel, segment: Segment) -> Replied:
    name, reply, harness = dispatch.ref(call.key), segment.reply, dispatch.harness
    dispatch.note(conversation=dispatch.position.conversation or name, transcript=name, prompts=[])
    await dispatch.journal.append(str(call.key), _events(name, segment))
    failure = _failure(harness, segment)
    calls = [] if failure else [_requested(harness, tool_call) for tool_call in reply.calls[:MAX_CALLS]]
    if calls:
        text = line(reply.text, 200)
    else:
        text = await dispatch.store.excerpt(f"{name}.answer", reply.text, MAX_ANSWER)
    return Replied(
        usage=segment.usage,
        delivered=segment.steers,
        transcript=name,
        elapsed_s=segment.elapsed_s,
        failure=failure,
        text=text,
        calls=calls,
    )


def _events(name: str, segment: Segment) -> list[events.Event]:
    thoughts = [block.text for block in segment.reply.blocks if isinstance(block, Reasoning) and block.text]
    told: list[events.Event] = [events.Reasoning(text=shown(thought, name)) for thought in thoughts]
    if segment.reply.text:
        told.append(events.Text(text=shown(segment.reply.text, name)))
    return told + [
        events.Spend(tokens=tokens, model=model) for model, tokens in segment.usage.by_model.items()
    ]


def _failure(harness: Harness, segment: Segment) -> Failure | None:
    """Why the turn cannot go on from this reply."""
    if segment.stop == "max_tokens":
        cause = "The reply was cut off at max_tokens, so none of its tool calls ran."
        return Failure(code="limit", message=f"{cause} Raise the model's max_output_tokens.")
    if segment.stop == "refusal":
        said = cut(segment.reply.text, 1000)
        return Failure(code="response", message=f"The model refused. Reword the brief. {said}")
    if harness.limits.usage and not segment.metered:
        cause = "The server reports no usage, so limits.usage cannot hold."
        return Failure(code="configuration", message=f"{cause} Remove that limit.")
    return None


def _requested(harness: Harness, call: ToolCall) -> Requested:
    tool = harness.tools.get(call.name)
    return Requested(
        summary=events.summary(call.name, call.input), read_only=tool is None or tool.traits.read_only
    )
