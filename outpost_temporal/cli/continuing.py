"""What a continuation takes over: its budget, and on the embedded worker, which each command tells, its agent."""

from contextlib import suppress
from dataclasses import replace

from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import wire
from outpost_temporal.cli.choice import Choice, choose_again, choose_here
from outpost_temporal.cli.embedded.registration import Registration
from outpost_temporal.cli.flags import AgentFlags, BudgetFlags, RequestFlags
from outpost_temporal.cli.session import Session
from outpost_temporal.config import Config
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.request import Request


async def budget_to_continue(session: Session, id: str, flags: BudgetFlags) -> Budget | None:
    """The budget that the dispatch `id` asked for, with the keys that `flags` give in place of its own."""
    earlier = await _budget_asked(session, id)
    keys = (earlier.model_dump(exclude_unset=True) if earlier else {}) | flags.table()
    return parse(Budget, keys, "budget") if keys else None


async def _budget_asked(session: Session, id: str) -> Budget | None:
    if (registration := session.remembered(id)) and registration.budget:
        return Budget.model_validate(registration.budget)
    if (latest := await session.describe(id)) is None or latest.workflow_type != wire.WORKFLOW_TYPE:
        return None
    first_run = session.client.get_workflow_handle(id, run_id=latest.raw_info.first_run_id or None)
    try:
        started = await anext(aiter(first_run.fetch_history_events(page_size=1)))
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return (await session.status(id)).budget  # Its first run has expired.
    payloads = started.workflow_execution_started_event_attributes.input.payloads
    for request in await session.client.data_converter.decode(payloads[:1], [RawValue]):
        with suppress(OutpostError, ValueError):  # A malformed request asked for nothing.
            return wire.decode(Request, request).budget
    return None


async def last_choice(session: Session, id: str, registration: Registration) -> Choice:
    """What the dispatch was started with, but with the agent that had it last, which may be a fallback."""
    choice, last = registration.choice(), None
    with suppress(OutpostError):  # The server no longer has it. The first agent then gets a handoff.
        await session.is_running(id)
        last = status.agent if (status := await session.peek(id)) else None
    if last != choice.agent and (table := registration.plain_config().agents.get(last or "")):
        return replace(choice, agent=last, agent_table=table, overrides=_of_repository(choice))
    return choice


async def choose_to_continue(
    config: Config, request: RequestFlags, flags: AgentFlags, earlier: Choice
) -> Choice:
    """The earlier choice as the config has it now, with the agent that `--agent` and the other flags make of it."""
    is_another = request.agent not in (None, earlier.agent)
    if is_another or flags != AgentFlags():
        name = request.agent
        if not (is_another or flags.cli or flags.provider):  # Such as --model alone, which keeps the server.
            name = earlier.agent if earlier.agent in config.agents else None
            flags = _on_top_of(earlier, flags)
        elif name is None and not flags.cli and earlier.agent in config.agents:
            name = earlier.agent
        offered = config if name else replace(config, agents={})
        asked = replace(request, agent=name, repository=earlier.repository)
        chosen = await choose_here(replace(offered, repositories={}), asked, flags)
        overrides = {**chosen.overrides, **_of_repository(earlier)}
        earlier = replace(earlier, agent=chosen.agent, agent_table=chosen.agent_table, overrides=overrides)
        config = offered
    return choose_again(config, request, earlier)


def _of_repository(choice: Choice) -> dict[str, str]:
    check = choice.overrides.get("check")
    return {"check": check} if isinstance(check, str) else {}


def _on_top_of(earlier: Choice, flags: AgentFlags) -> AgentFlags:
    """`flags`, with those of the earlier command where they give none."""
    before = {key: value for key, value in earlier.overrides.items() if isinstance(value, str)}
    has_own_key = flags.keyless or flags.api_key_env is not None
    return AgentFlags(
        cli=before.get("cli"),
        provider=before.get("provider"),
        model=flags.model or before.get("model"),
        base_url=flags.base_url or before.get("base_url"),
        api_key_env=flags.api_key_env if has_own_key else before.get("api_key_env"),
        keyless=flags.keyless if has_own_key else earlier.overrides.get("api_key_env") is False,
    )
