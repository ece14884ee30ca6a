"""Whether a tool call may run, and with what input: the schema, the permissions, the hooks, and again."""

from pydantic_core import to_json

from outpost_temporal.domain import events
from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.messages import ToolCall
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import unknown
from outpost_temporal.engines.loop.session import Session
from outpost_temporal.harness.hooks import Deny, Rewrite
from outpost_temporal.harness.permissions import Effect
from outpost_temporal.harness.tool import ToolContext
from outpost_temporal.store.store import Record


class Vetted(Record):
    """`reason` is what the model reads of a denial, or a person of a question."""

    call: ToolCall
    effect: Effect
    reason: str | None = None


async def vet(session: Session, call: ToolCall, name: str, context: ToolContext) -> Vetted:
    """Where hooks or a person have a say it is stored, so that a retry runs the very call that they saw."""
    scope, store = session.scope, session.scope.dispatch.store
    hooks = scope.harness.hooks.before_tool
    if scope.is_guarded and (stored := await store.get(Vetted, f"{name}.vetted")):
        return stored
    vetted = await _check(session, call, context)
    for hook in hooks:
        if vetted.effect == "deny":
            break
        match await scope.call("before_tool", hook, context, vetted.call, returns=(Deny, Rewrite)):
            case Deny(reason):
                vetted = Vetted(
                    call=vetted.call, effect="deny", reason=scope.dispatch.mask(f"Denied: {reason}")
                )
            case Rewrite(input):
                arguments = scope.dispatch.mask(to_json(input, fallback=str).decode())
                vetted = await _check(session, call.model_copy(update={"arguments": arguments}), context)
    if scope.is_guarded:
        if vetted.effect == "deny" and (vetted.reason or "").startswith("Denied"):
            subject, reason = events.summary(call.name, call.input), line(vetted.reason or "", 1000)
            await scope.tell(
                f"{name}-denied",
                [
                    events.Decided(
                        policy="permission",
                        subject=subject,
                        decision="denied",
                        by="rule or hook",
                        reason=reason,
                    )
                ],
            )
        await store.put(f"{name}.vetted", vetted)
    return vetted


async def _check(session: Session, call: ToolCall, context: ToolContext) -> Vetted:
    try:
        if (tool := session.tools.get(call.name)) is None:
            raise ToolError(f"There is an {unknown('tool', call.name, session.tools)}")
        inputs = tool.bind(call.arguments)
        if skill := await session.locked(tool):
            raise ToolError(f"{tool.name} belongs to the skill {skill}. Call load_skill first.")
    except ToolError as error:
        return Vetted(call=call, effect="deny", reason=str(error))
    ruling = session.scope.judge(tool.name, tool.paths(inputs), tool.command(inputs), context.sandbox)
    reason = (
        f"Denied: {ruling.reason or 'the permissions do not allow this call.'}"
        if ruling.effect == "deny"
        else ruling.reason
    )
    return Vetted(call=call, effect=ruling.effect, reason=reason)
