"""An agent CLI as a tool of the built-in loop."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, create_model

from outpost_temporal.adapters.contract import Adapter
from outpost_temporal.agents.agent import Agent, AgentTool
from outpost_temporal.domain.egress import Destination, HostList
from outpost_temporal.domain.errors import OutpostError, ToolError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.values import Input, Name, Seconds, explain
from outpost_temporal.harness.model import ToolSpec
from outpost_temporal.harness.tool import ToolContext, Traits
from outpost_temporal.sandbox.capabilities import reachable_hosts
from outpost_temporal.sandbox.protocol import Sandbox


class CliToolOptions(Input):
    description: str = "Give a whole task to another coding agent, which works in this repository."
    cwd: Name | None = None
    """Pins the working directory, relative to the workspace. Otherwise the model may choose one."""
    timeout_s: Seconds = 600
    require_egress: Literal["none"] | HostList | None = None


class CliTool(AgentTool):
    """Each call is one turn of `agent`, under its policies, in the caller's sandbox and on the caller's budget."""

    def __init__(
        self,
        name: str,
        agent: Agent,
        *,
        description: str | None = None,
        cwd: str | None = None,
        timeout_s: float | None = None,
        require_egress: Literal["none"] | Sequence[str] | None = None,
    ) -> None:
        given = {
            "description": description,
            "cwd": cwd,
            "timeout_s": timeout_s,
            "require_egress": require_egress,
        }
        self.options = parse(
            CliToolOptions, {key: value for key, value in given.items() if value is not None}, f"tool {name}"
        )
        self.agent = agent
        if not isinstance(agent.harness, Adapter) or agent.sandbox or agent.budget.model_fields_set:
            raise OutpostError(
                "configuration", f"Tool {name} needs a CLI agent with no sandbox or budget of its own."
            )
        if cwd and (posixpath.isabs(cwd) or ".." in cwd.split("/")):
            raise OutpostError(
                "configuration", f"Tool {name}: cwd must be a relative path inside the workspace."
            )
        fields: dict[str, Any] = {"prompt": (Annotated[str, Field(pattern=r"\S")], ...)}
        if cwd is None:
            fields["cwd"] = (Annotated[str, Field(description="A folder of the repository to work in")], ".")
        if agent.policy.requires_idempotency_key:
            fields["idempotency_key"] = (
                Annotated[Name, Field(description="A repeat returns the first result")],
                ...,
            )
        self._input = create_model(name, **fields)
        spec = ToolSpec(name, self.options.description, self._input.model_json_schema())
        super().__init__(spec, Traits(paths=("cwd",), timeout_s=self.options.timeout_s))

    def check(self, sandbox: Sandbox) -> None:
        """Raise unless the sandbox reaches no host beyond those that `require_egress` names."""
        if (required := self.options.require_egress) is None:
            return
        allowed, reached = () if required == "none" else required, reachable_hosts(sandbox)
        if (
            not sandbox.isolated
            or reached is None
            or not all(Destination.parse(it).is_in(allowed) for it in reached)
        ):
            raise OutpostError(
                "configuration",
                f"Tool {self.name} has require_egress, which its sandbox cannot enforce. "
                f"Use a Docker sandbox with egress = {json.dumps(allowed)}, or with less.",
            )

    def bind(self, arguments: str) -> dict[str, Any]:
        """Whatever the schema does not name is dropped, such as a `cwd` when that is pinned."""
        try:
            return {"cwd": self.options.cwd} | dict(self._input.model_validate_json(arguments))
        except ValidationError as error:
            raise ToolError(f"Invalid input for {self.name}: {explain(error)}") from None

    async def run(self, inputs: Mapping[str, Any], context: ToolContext) -> str:
        raise ToolError(f"{self.name} is an agent, which only a dispatch can run.")
