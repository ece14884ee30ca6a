"""Which agent `run --continue` means on the embedded worker, which is told of its agents by each command."""

from contextlib import suppress
from dataclasses import replace

from outpost_temporal.cli.choice import Choice, choose_again, choose_here
from outpost_temporal.cli.embedded.registration import Registration
from outpost_temporal.cli.flags import AgentFlags, RequestFlags
from outpost_temporal.cli.session import Session
from outpost_temporal.config import Config
from outpost_temporal.domain.errors import OutpostError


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
