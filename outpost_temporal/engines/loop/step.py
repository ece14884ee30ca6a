"""One step's model request: paid for once if it ends."""

from collections.abc import Sequence
from typing import Literal

from pydantic_core import from_json, to_json

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import AskModel, Replied, TurnEnded
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Block, Message, Reasoning, Text, ToolCall
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.engines.loop.compaction import is_crowded
from outpost_temporal.engines.loop.reply import report
from outpost_temporal.engines.loop.requests import Requests, TooLong, Unanswered
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.engines.loop.session import Session, session_of
from outpost_temporal.harness.model import ModelRequest
from outpost_temporal.host.hosted import Hosted
from outpost_temporal.host.narration import tell_of_steers
from outpost_temporal.store.attempts import attempts_at
from outpost_temporal.store.transcript import Segment


async def ask_model(dispatch: Hosted, call: AskModel) -> Replied:
    async def work() -> Replied:
        scope = Scope(dispatch, call.agent)
        said = Message.user(*await dispatch.texts(call.prompts, call.steers))
        session = await session_of(scope, call.session, said.text)
        outcome = await dispatch.store.get(Segment, dispatch.ref(call.key)) or await _ask(session, call, said)
        return await report(session, call, outcome) if isinstance(outcome, Segment) else outcome

    return await dispatch.effects.once(str(call.key), work, precious=True)


async def spent_on_step(dispatch: Hosted, key: int) -> TurnEnded:
    """What a request or a compaction that was stopped has cost."""
    if segment := await dispatch.store.get(Segment, dispatch.ref(key)):
        own = not segment.subagent and segment.history is None
        return TurnEnded(
            usage=segment.usage, delivered=segment.steers, transcript=dispatch.ref(key) if own else None
        )
    return TurnEnded(usage=(await attempts_at(dispatch.store, dispatch.ref(key))).usage)


async def _ask(session: Session, call: AskModel, said: Message) -> Segment | Replied:
    """The step's stored segment, or what to tell the workflow when there is none."""
    scope, dispatch = session.scope, session.scope.dispatch
    parent = await dispatch.transcripts.segment(call.after) if call.after else None
    if parent and is_crowded(scope, parent):
        return Replied(crowded="reported")
    history = await dispatch.transcripts.messages(call.after)
    messages = (*history, said) if said.blocks else history
    requests = await Requests.under(scope, call)
    model = await _route(scope, call, messages)
    for hook in scope.harness.hooks.before_model:
        await scope.call(
            "before_model", hook, scope.context(f"{call.key}-before", model=model.name), messages
        )

    await tell_of_steers(dispatch, call.steers)
    await scope.tell(f"{call.key}-step", [events.Step(index=call.step, model=model.name)])
    request = ModelRequest(model, session.system, messages, [tool.spec for tool in session.tools.values()])
    await _disclose(scope, call.key, "model-request", request)
    try:
        reply = await requests.send(request, narrated=True)
    except Unanswered as error:
        if isinstance(error, TooLong) and scope.harness.context and parent and not parent.after_refusal:
            return Replied(
                usage=requests.attempts.usage, elapsed_s=requests.attempts.elapsed_s, crowded="refused"
            )
        return await requests.unanswered(error)

    size = reply.tokens.total if reply.tokens else 0
    segment = Segment(
        parent=call.after,
        subagent=scope.name,
        model=model.name,
        said=said,
        reply=_tidy(reply.message, history, dispatch.mask),
        stop=reply.stop,
        usage=requests.attempts.usage,
        size=size,
        least_size=0 if parent is None else parent.least_size if parent.history is None else size,
        elapsed_s=requests.attempts.elapsed_s,
        steers=[steer.number for steer in call.steers],
    )
    await dispatch.transcripts.add(dispatch.ref(call.key), segment)
    await _disclose(scope, call.key, "model-response", segment.reply)
    return segment


async def _disclose(
    scope: Scope, key: int, kind: Literal["model-request", "model-response"], body: object
) -> None:
    if scope.dispatch.settings.verbose:
        name, text = scope.dispatch.ref(f"{key}.{kind}"), scope.dispatch.mask(to_json(body).decode()).encode()
        await scope.dispatch.store.write(name, text)
        await scope.tell(
            name,
            [events.Exchange(kind=kind, body=from_json(text) if len(text) <= 256_000 else None, stored=name)],
        )


async def _route(scope: Scope, call: AskModel, messages: Sequence[Message]) -> Model:
    if (routing := scope.harness.routing) is None:
        return scope.model
    store, name = scope.dispatch.store, scope.dispatch.ref(f"{call.key}.route")
    if (recorded := await store.read(name)) is not None:
        choice = recorded.decode()
    else:
        try:
            choice = await scope.call(
                "routing", routing.choose, scope.context(f"{call.key}-route"), messages, returns=(str,)
            )
            problem = (
                None
                if choice is None or choice in routing.models
                else f"Routing chose {choice[:100]!r}, no candidate."
            )
        except OutpostError as error:
            choice, problem = None, error.message
        if problem:
            await scope.tell(
                f"{call.key}-route", [events.Notice(message=f"{problem} The fallback was used.")]
            )
        choice = choice if choice in routing.models else routing.fallback or ""
        await store.write(name, choice.encode())
    return routing.models.get(choice or "", scope.model)


def _tidy(reply: Message, history: Sequence[Message], mask: Masker) -> Message:
    """Mask the reply, and give each call an id of its own: some servers repeat them, or send none."""
    used = {"", *(block.id for message in history for block in message.blocks if block.type == "tool_call")}
    blocks: list[Block] = []
    for block in reply.blocks:
        if isinstance(block, ToolCall):
            name = block.id
            while name in used:
                name = f"call_{len(used)}" if name == block.id else f"{name}_"
            used.add(name)
            blocks.append(ToolCall(id=name, name=mask(block.name), arguments=mask(block.arguments)))
        elif isinstance(block, Text | Reasoning):
            blocks.append(block.model_copy(update={"text": mask(block.text)}))
    return Message(role="assistant", blocks=tuple(blocks))
