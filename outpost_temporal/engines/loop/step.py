"""Sending one model request.

The reply is stored before the activity returns, so a retry reads it and does not pay again.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic_core import from_json, to_json

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import AskModel, Replied, TurnEnded
from outpost_temporal.domain.messages import Block, Message, Reasoning, Text, ToolCall
from outpost_temporal.engines.loop.builtins import begin_conversation, stored_builtins
from outpost_temporal.engines.loop.compaction import is_crowded
from outpost_temporal.engines.loop.reply import report
from outpost_temporal.engines.loop.requests import NoReply, Requests, TooLong
from outpost_temporal.engines.loop.routing import choose_model, journal_charges
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.engines.loop.session import Session, session_of
from outpost_temporal.harness.model import ModelRequest, ToolSpec
from outpost_temporal.host.answers import NO_ANSWER
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.narration import journal_steers
from outpost_temporal.store.attempts import attempts_at
from outpost_temporal.store.transcript import Segment


async def ask_model(dispatch: LocalDispatch, call: AskModel) -> Replied:
    records = dispatch.records

    async def work() -> Replied:
        scope = Scope(dispatch, call.agent)
        said = Message.user(*await records.prompt_texts(call.prompts, call.steers))
        parent = await records.transcripts.segment(call.after) if call.after else None
        builtins_name = parent.builtins if parent else await begin_conversation(scope, call.key)
        session = await session_of(
            scope, call.session, await stored_builtins(records, builtins_name), said.text
        )
        outcome: Segment | Replied | None = await records.store.get(Segment, records.ref(call.key))
        if outcome is None:
            specs = [session.builtins.spec_of(tool) for tool in session.tools.values()]
            outcome = await _ask(session, call, parent, said, specs, builtins_name)
        if isinstance(outcome, Segment):
            return await report(session, call, outcome)
        return outcome

    return await dispatch.effects.once(str(call.key), work, must_finish=True)


async def spent_on_step(dispatch: LocalDispatch, key: int) -> TurnEnded:
    """What a request or a compaction that was stopped has cost."""
    if segment := await dispatch.records.store.get(Segment, dispatch.records.ref(key)):
        own = not segment.subagent and segment.history is None
        return TurnEnded(
            usage=segment.usage,
            delivered=segment.steers,
            transcript=dispatch.records.ref(key) if own else None,
        )
    return TurnEnded(usage=(await attempts_at(dispatch.records.store, dispatch.records.ref(key))).usage)


async def _ask(
    session: Session,
    call: AskModel,
    parent: Segment | None,
    said: Message,
    tools: Sequence[ToolSpec],
    builtins: str | None,
) -> Segment | Replied:
    """Send the request and store the reply as a segment. With no reply, return what to tell the workflow."""
    scope, dispatch = session.scope, session.scope.dispatch
    if parent and is_crowded(scope, parent):
        return Replied(crowded="reported")
    history = await dispatch.records.transcripts.messages(call.after)
    requests = await Requests.resume(scope, call)
    if requests.empty_replies:  # The same request would most likely get the same reply.
        said = Message(role="user", blocks=(*said.blocks, Text(text=NO_ANSWER)))
    messages = (*history, said) if said.blocks else history
    model = await choose_model(scope, call, messages, requests)
    for hook in scope.harness.hooks.before_model:
        await scope.call(
            "before_model", hook, scope.context(f"{call.key}-before", model=model.name), messages
        )

    await journal_steers(dispatch.records, call.steers)
    await scope.journal(f"{call.key}-step", [events.Step(index=call.step, model=model.name)])
    sent = {"model": model, "system": session.system, "messages": messages, "tools": tools}
    await _journal_exchange(scope, call.key, "model-request", sent)
    cache = dispatch.records.transcripts.cache_of(session.key)
    request = ModelRequest(model, session.system, messages, tools, cache)
    try:
        reply = await requests.send(request, streamed_to_journal=True)
        await requests.require_content(reply)
        doubt = await requests.require_whole_prompt(request, reply)
    except NoReply as error:
        await journal_charges(scope, call, requests)
        if isinstance(error, TooLong) and scope.harness.context and parent and not parent.after_refusal:
            return Replied(
                usage=requests.attempts.usage, elapsed_s=requests.attempts.elapsed_s, crowded="refused"
            )
        return await requests.no_reply(error)

    size = reply.tokens.total if reply.tokens else 0
    segment = Segment(
        parent=call.after,
        subagent=scope.name,
        model=model.name,
        said=said,
        reply=_normalized(reply.message, history),
        stop=reply.stop,
        usage=requests.attempts.usage,
        size=size,
        least_size=_size_after_compaction(parent, size),
        elapsed_s=requests.attempts.elapsed_s,
        steers=[steer.number for steer in call.steers],
        builtins=builtins,
        warning=reply.warning or doubt,
    ).masked(dispatch.records.masking)
    await dispatch.records.transcripts.add(dispatch.records.ref(call.key), segment)
    await _journal_exchange(scope, call.key, "model-response", segment.reply)
    return segment


def _size_after_compaction(parent: Segment | None, size: int) -> int:
    if parent is None:
        return 0
    return parent.least_size if parent.history is None else size


async def _journal_exchange(
    scope: Scope, key: int, kind: Literal["model-request", "model-response"], body: object
) -> None:
    if scope.dispatch.settings.verbose:
        name, text = (
            scope.dispatch.records.ref(f"{key}.{kind}"),
            scope.dispatch.mask(to_json(body).decode()).encode(),
        )
        await scope.dispatch.records.store.write(name, text)
        await scope.journal(
            name,
            [events.Exchange(kind=kind, body=from_json(text) if len(text) <= 256_000 else None, stored=name)],
        )


def _normalized(reply: Message, history: Sequence[Message]) -> Message:
    """Give each call an id of its own: some servers repeat them, or send none."""
    used = {"", *(block.id for message in history for block in message.blocks if block.type == "tool_call")}
    blocks: list[Block] = []
    for block in reply.blocks:
        if isinstance(block, ToolCall):
            name = block.id
            while name in used:
                name = f"call_{len(used)}" if name == block.id else f"{name}_"
            used.add(name)
            blocks.append(block.model_copy(update={"id": name}))
        elif isinstance(block, Text | Reasoning):
            blocks.append(block)
    return Message(role="assistant", blocks=tuple(blocks))
