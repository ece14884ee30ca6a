"""Deciding whether a tool call may run, and with what input.

The schema and the permissions are checked first, then the hooks run. Input that a hook rewrites is checked again.
"""

from pydantic_core import to_json

from outpost_temporal.domain import events
from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.masks import Masking, Masks
from outpost_temporal.domain.messages import ToolCall
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import unknown
from outpost_temporal.engines.loop.session import Session
from outpost_temporal.harness.hooks import Deny, Rewrite
from outpost_temporal.harness.permissions import Effect
from outpost_temporal.harness.tool import ToolContext
from outpost_temporal.harness.tool_schemas import with_nested_json_decoded
from outpost_temporal.host.records import Records
from outpost_temporal.store.store import Record


class Vetted(Record):
    """A call and the decision on it. `reason` goes to the model with a denial, and to the person with a question."""

    call: ToolCall
    effect: Effect
    reason: str | None = None
    invalid: bool = added(False)
    """Whether it is denied for being malformed, and not by a rule or a hook. Only the latter is a decision."""
    masks: Masks | None = added(None)
    """What it takes to restore the call, which is kept masked."""

    def as_written(self, masking: Masking) -> ToolCall:
        name, arguments = masking.restore([self.call.name, self.call.arguments], self.masks)
        return self.call.model_copy(update={"name": name, "arguments": arguments})


async def vet(session: Session, call: ToolCall, name: str, context: ToolContext) -> Vetted:
    """Decide on a call as it was written, and return it masked.

    Where rules or hooks apply the decision is stored, so a retry runs the call that they allowed.
    """
    scope, store = session.scope, session.scope.dispatch.records.store
    hooks = scope.harness.hooks.before_tool
    if scope.is_guarded and (stored := await store.get(Vetted, f"{name}.vetted")):
        return stored
    vetted = await _check(session, call, context)
    for hook in hooks:
        if vetted.effect == "deny":
            break
        match await scope.call("before_tool", hook, context, vetted.call, returns=(Deny, Rewrite)):
            case Deny(reason):
                vetted = Vetted(call=vetted.call, effect="deny", reason=f"Denied: {reason}")
            case Rewrite(input):
                arguments = to_json(input, fallback=str).decode()
                vetted = await _check(session, call.model_copy(update={"arguments": arguments}), context)
    vetted = _masked(vetted, scope.dispatch.records)
    if scope.is_guarded:
        if vetted.effect == "deny" and not vetted.invalid:
            subject = events.summary(vetted.call.name, vetted.call.input)
            reason = line(vetted.reason or "", 1000)
            await scope.journal(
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


def _masked(vetted: Vetted, records: Records) -> Vetted:
    (name, arguments), masks = records.masking.hide([vetted.call.name, vetted.call.arguments])
    call = vetted.call.model_copy(update={"name": name, "arguments": arguments})
    reason = vetted.reason and records.mask(vetted.reason)
    return vetted.model_copy(update={"call": call, "reason": reason, "masks": masks})


async def _check(session: Session, call: ToolCall, context: ToolContext) -> Vetted:
    try:
        if (tool := session.tools.get(call.name)) is None:
            raise ToolError(f"There is an {unknown('tool', call.name, session.tools)}")
        # Hooks and people must see the input that will run.
        call = call.model_copy(
            update={"arguments": with_nested_json_decoded(call.arguments, tool.spec.schema)}
        )
        inputs = tool.bind(call.arguments)
        if skill := await session.locked(tool):
            raise ToolError(f"{tool.name} belongs to the skill {skill}. Call load_skill first.")
    except ToolError as error:
        return Vetted(call=call, effect="deny", reason=str(error), invalid=True)
    if not tool.needs_permission(inputs, context):
        return Vetted(call=call, effect="allow")
    ruling = session.scope.judge(tool.name, tool.paths(inputs), tool.command(inputs), context.sandbox)
    reason = ruling.reason
    if ruling.effect == "deny":
        reason = f"Denied: {reason or 'the permissions do not allow this call.'}"
    return Vetted(call=call, effect=ruling.effect, reason=reason)
