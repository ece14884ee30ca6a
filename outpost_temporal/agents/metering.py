"""Which of an agent's CLIs go through the gateway, and why another cannot."""

import asyncio
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from outpost_temporal.adapters.contract import Adapter
from outpost_temporal.adapters.credentials import credentials
from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.pricing import can_count_usd
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.sandbox.capabilities import RelaysToGateway, SharesLoopback, egress_of, gateway_address
from outpost_temporal.sandbox.protocol import Sandbox

_LOOKUP_S = 10


def own_url(agent: Agent, environ: Mapping[str, str]) -> str | None:
    """Where the agent's config sends its CLI, if not to the vendor. `environ` is the worker's."""
    if not isinstance(adapter := agent.harness, Adapter):
        return None
    name = (adapter.api and adapter.api.url_variable) or ""
    passed_on = environ.get(name) if name in agent.env else agent.plain_variables.get(name)
    return adapter.options.base_url or passed_on


def upstream_of(agent: Agent, environ: Mapping[str, str]) -> str | None:
    """Where the gateway sends this agent's requests. None if it is no CLI that can use the gateway."""
    adapter = agent.harness
    return (
        own_url(agent, environ) or adapter.api.url if isinstance(adapter, Adapter) and adapter.api else None
    )


def key_variable(agent: Agent, sandbox: Sandbox) -> str | None:
    """The variable with a CLI's API key, if it has one."""
    if not isinstance(agent.harness, Adapter):
        return None
    signing_in = credentials(agent.harness, isolated=sandbox.isolated)
    return signing_in.variable if signing_in.auth == "api_key" else None


def obstacle(agent: Agent, sandbox: Sandbox, environ: Mapping[str, str]) -> str | None:
    """Why this agent's CLI does not use the gateway. None if it does."""
    adapter = agent.harness
    if not isinstance(adapter, Adapter) or adapter.api is None:
        return "its adapter declares no `api`"
    if adapter.options.gateway is False:
        return "it has gateway = false"
    signing_in = credentials(adapter, isolated=sandbox.isolated)
    if signing_in.auth != "api_key":
        return f"it signs in with a {signing_in.auth}, and not with an API key"
    if not (
        signing_in.variable or own_url(agent, environ)
    ):  # As for Bedrock, which has credentials of its own.
        return "it has neither an API key nor a base_url"
    return None if reaches_gateway(sandbox) else "its sandbox cannot reach the gateway"


def reaches_gateway(sandbox: Sandbox) -> bool:
    if gateway_address(sandbox):
        return True
    if isinstance(sandbox, RelaysToGateway):
        return sandbox.can_relay
    return isinstance(sandbox, SharesLoopback) and sandbox.shares_loopback


async def plan_gateway(
    agent: Agent, sandbox: Sandbox, environ: Mapping[str, str], budget: Budget
) -> tuple[list[str], list[str]]:
    """The guards for what a dispatch will use of the gateway, and warnings. Raises if it must use it and cannot."""
    confined = egress_of(sandbox) is not None
    if confined and not reaches_gateway(sandbox):
        raise OutpostError("configuration", "egress is enforced only by a worker on Linux. Run it there.")
    clis = [(each, each.harness) for each in agent.family if isinstance(each.harness, Adapter)]
    obstacles = [obstacle(each, sandbox, environ) for each, _ in clis]
    for each in [each for (each, _), why in zip(clis, obstacles, strict=True) if why is None]:
        # The gateway is planned for a whole dispatch, so what follows keeps all its CLIs from it.
        for_all = None
        if (budget.usd or (budget.pool and budget.pool.usd)) and _has_no_price(each):
            for_all = f"the budget is in usd and {each.model.name} needs a `price`"
        elif sandbox.isolated and not confined and (unknown := await _unknown_host(own_url(each, environ))):
            for_all = f"the worker cannot look up {unknown}"
        obstacles = [why or for_all for why in obstacles]
    warnings = []
    for (_, adapter), why in zip(clis, obstacles, strict=True):
        if why and (confined or adapter.options.gateway):
            needs = (
                "a sandbox with egress reaches its model only through"
                if confined
                else "gateway = true asks for"
            )
            raise OutpostError(
                "configuration",
                f"{adapter.name} cannot use the gateway, since {why}. Change that, as {needs} the gateway.",
            )
        could_have = adapter.api and adapter.options.gateway is None
        holds_key = credentials(adapter, isolated=sandbox.isolated).auth == "api_key"
        if (
            why
            and could_have
            and (budget.limits_spend or (holds_key and adapter.options.api_key_env is not False))
        ):
            warnings.append(
                f"{adapter.name} does not use the gateway, since {why}. It holds its own credentials, "
                "and only a running worker holds it to its budget. To accept that, set gateway = false."
            )
    return [*(["gateway"] if None in obstacles else []), *(["egress"] if confined else [])], warnings


def _has_no_price(agent: Agent) -> bool:
    """A name with no digit, such as `sonnet`, is an alias. Only a request will show which model it stands for."""
    return any(map(str.isdigit, agent.model.name)) and not can_count_usd(agent.price, agent.model.name)


async def _unknown_host(url: str | None) -> str | None:
    """The URL's host if only a container can find it, as with `host.docker.internal` or another container's name."""
    parts = urlsplit(url or "")
    if not parts.hostname or ("." in parts.hostname and not parts.hostname.endswith(".internal")):
        return None  # For a public name, a failed lookup is an outage, which must not hand the CLI its key.
    try:
        await asyncio.wait_for(asyncio.get_running_loop().getaddrinfo(parts.hostname, None), _LOOKUP_S)
    except (socket.gaierror, UnicodeError):
        return parts.hostname
    except TimeoutError:
        pass
    return None
