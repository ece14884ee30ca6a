"""An agent, as a worker registers it."""

import importlib
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Literal, TypedDict, Unpack

from pydantic import Field

from outpost_temporal.adapters.contract import Adapter, check_asking
from outpost_temporal.adapters.credentials import credentials
from outpost_temporal.agents.pricing import Price, priced, vendor_of
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.plan import FallbackCause
from outpost_temporal.domain.policy import Policy
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.domain.values import Input, Name, Variable
from outpost_temporal.harness.harness import Harness
from outpost_temporal.harness.tool import Tool
from outpost_temporal.harness.tools._ask import ask_user
from outpost_temporal.sandbox.protocol import Sandbox

Evaluator = Callable[[Request], Awaitable[str | None] | str | None]
"""Returns why it refuses a request, or None."""


class PolicyOptions(TypedDict, total=False):
    requires_approval: bool | None
    approval_expires_s: float | None
    requires_idempotency_key: bool
    idempotency_ttl_s: float
    rate_limit: str | None
    max_concurrent: int | None
    on_limit: Literal["wait", "refuse"]


class _Plain(Input):
    variables: Mapping[Variable, Annotated[str, Field(pattern=r"^[^\x00]*$")]]


class Fallbacks(Input):
    """The keys that say who takes over from an agent, and when."""

    fallback: Annotated[tuple[Name, ...], Field(max_length=20)] = ()
    fallback_on: tuple[FallbackCause, ...] = ("quota", "provider")


class Agent:
    """The built-in loop or a CLI's adapter, with a model, and the terms on which clients may use them.

    `env` names the variables of the worker that its commands get, which are masked as secrets. `variables` are
    plain values for its commands, which are not. `budget` is both default and ceiling.
    `requires_approval` defaults to whether it can run commands on the host.
    `fallback` names other agents of the worker, which take over in order on the errors in `fallback_on`.
    """

    def __init__(
        self,
        harness: Harness | Adapter,
        *,
        model: str | Model | None = None,
        sandbox: Sandbox | None = None,
        env: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        budget: Budget | None = None,
        price: Price | Mapping[str, Price] | None = None,
        evaluators: Sequence[Evaluator] = (),
        fallback: Sequence[str] = (),
        fallback_on: Sequence[FallbackCause] = ("quota", "provider"),
        **policy: Unpack[PolicyOptions],
    ) -> None:
        if isinstance(env, str) or not all(name.isidentifier() for name in env):
            raise OutpostError(
                "configuration", "env must be a list of the names of variables, without values."
            )
        if not isinstance(harness, Harness | Adapter):
            raise OutpostError("configuration", f"An agent needs a Harness or an Adapter, not {harness!r}.")
        if model is None and isinstance(harness, Harness):
            raise OutpostError("configuration", "The built-in loop needs a model. Name one.")
        chosen = None if model is None else Model.of(model)
        self.harness = harness.bind(chosen) if isinstance(harness, Adapter) else harness
        self.model = chosen or Model(name="default")
        self.sandbox = sandbox
        self.env = tuple(env)
        self.plain_variables = parse(_Plain, {"variables": variables or {}}, "agent").variables
        if both := sorted(set(self.env) & set(self.plain_variables)):
            raise OutpostError(
                "configuration", f"{both[0]} is in both env and variables. Remove one of them."
            )
        self.budget = budget or Budget()
        self.price = price
        self.evaluators = tuple(evaluators)
        self.policy = parse(Policy, policy, "policy")
        if not all(map(callable, self.evaluators)):
            raise OutpostError("configuration", "evaluators must be a list of functions.")
        fallbacks = parse(Fallbacks, {"fallback": fallback, "fallback_on": fallback_on}, "agent")
        self.fallback, self.fallback_on = fallbacks.fallback, fallbacks.fallback_on
        for tool in self._agent_tools:
            if tool.agent.fallback:
                raise OutpostError(
                    "configuration",
                    f"Tool {tool.name} has a fallback, but a tool's failure goes back to its caller. Remove that key.",
                )

    def variables(self, sandbox: Sandbox) -> list[str]:
        """The names of all that it needs from the worker's environment. Their values are secrets."""
        passed_on = [name for agent in reversed(self.family) for name in agent.env]
        return list(dict.fromkeys([*self.credentials(sandbox), *passed_on]))

    def credentials(self, sandbox: Sandbox) -> list[str]:
        """The names of the variables with which it signs in to models and MCP servers."""
        if isinstance(self.harness, Adapter):
            check_asking(self.harness, live_input=sandbox.live_input)
            names = [credentials(self.harness, isolated=sandbox.isolated).variable]
        else:
            names = [harness.provider.api_key_env for harness, _ in self._loops]
            names += [
                name
                for harness, _ in self._loops
                for server in harness.mcp_servers.values()
                for name in server.variables
            ]
        for tool in self._agent_tools:
            tool.check(sandbox)
            names += tool.agent.credentials(sandbox)
        return [name for name in names if name]

    @property
    def family(self) -> list["Agent"]:
        """Itself, and the agents that it has as tools."""
        return [self, *(tool.agent for tool in self._agent_tools)]

    @property
    def guards(self) -> tuple[str, ...]:
        """The keys in use that 0.1.0 did not have. A worker without one of them would skip it."""
        in_use = {
            "variables": any(agent.plain_variables for agent in self.family),
            "asking": any(agent._asks for agent in self.family),
            "bootstrap": any(
                isinstance(each.harness, Adapter) and each.harness.options.bootstrap for each in self.family
            ),
        }
        return tuple(name for name, used in in_use.items() if used)

    @property
    def _asks(self) -> bool:
        """Whether it has questions for a person or, being a CLI, permission rules."""
        if isinstance(self.harness, Adapter):
            return bool(self.harness.options.permissions or self.harness.options.questions)
        return any(ask_user in harness.tools.values() for harness, _ in self._loops)

    @property
    def runs_commands(self) -> bool:
        """Whether its model decides what runs in the sandbox."""
        tools = [tool for harness, _ in self._loops for tool in harness.tools.values()]
        return isinstance(self.harness, Adapter) or any(tool.traits.command for tool in tools)

    @property
    def edits_files(self) -> bool:
        """Whether one of the built-in loop's tools may change the workspace."""
        return any(not tool.traits.read_only for harness, _ in self._loops for tool in harness.tools.values())

    @property
    def priced(self) -> bool:
        if isinstance(self.harness, Adapter):
            return self.harness.reports_usd or self.usage(None, Tokens(input=1)).usd is not None
        samples = [
            self.usage(model.name, Tokens(input=1), vendor_of(harness.provider))
            for harness, model in self._loops
        ]
        return all(sample.usd is not None for sample in samples) and all(
            tool.agent.priced for tool in self._agent_tools
        )

    def prepare(self) -> None:
        """Refuse unsupported settings, and load now what would later block the event loop."""
        for harness, model in self._loops:
            harness.provider.prepare(model)
            if harness.mcp_servers:
                importlib.import_module("mcp.client.streamable_http")
        self.usage(None, Tokens())

    def usage(self, model: str | None, tokens: Tokens, vendor: str | None = None) -> Usage:
        """`tokens`, priced: by the agent's `price`, else as reported, else by the list."""
        return priced(self.price, model or self.model.name, tokens, vendor)

    @property
    def _agent_tools(self) -> list["AgentTool"]:
        return [
            tool
            for harness, _ in self._loops
            for tool in harness.tools.values()
            if isinstance(tool, AgentTool)
        ]

    @property
    def _loops(self) -> list[tuple[Harness, Model]]:
        return list(self.harness.family(self.model)) if isinstance(self.harness, Harness) else []


class AgentTool(Tool):
    """A tool that runs another agent, whose secrets and prices therefore count for the caller too."""

    agent: Agent

    @abstractmethod
    def check(self, sandbox: Sandbox) -> None:
        """Raise a `configuration` error if the tool cannot run in this sandbox."""
