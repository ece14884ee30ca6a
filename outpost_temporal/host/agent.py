"""An agent, as a worker registers it."""

from collections.abc import Sequence

from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import LoopPlan
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.domain.values import parse
from outpost_temporal.harness.harness import Harness
from outpost_temporal.harness.model import Model
from outpost_temporal.host.pricing import Price, list_price
from outpost_temporal.sandbox.protocol import Sandbox


class Agent:
    """A harness with a model, and the terms on which clients may use them.

    `env` names the variables of the worker that its commands get. `budget` is both default and ceiling.
    `requires_approval` defaults to whether it can run commands on the host.
    """

    def __init__(
        self,
        harness: Harness,
        *,
        model: str | Model,
        sandbox: Sandbox | None = None,
        env: Sequence[str] = (),
        budget: Budget | None = None,
        price: Price | None = None,
        requires_approval: bool | None = None,
    ) -> None:
        if isinstance(env, str) or not all(name.isidentifier() for name in env):
            raise OutpostError(
                "configuration", "env must be a list of the names of variables, without values."
            )
        self.harness = harness
        self.model = parse(Model, {"name": model} if isinstance(model, str) else model, "model")
        self.sandbox = sandbox
        self.env = tuple(env)
        self.budget = budget or Budget()
        self.price = price
        self.requires_approval = requires_approval

    @property
    def engine(self) -> LoopPlan:
        return LoopPlan(limits=self.harness.limits, concurrency=self.harness.tool_execution.concurrency)

    @property
    def variables(self) -> list[str]:
        """The names of all that it needs from the worker's environment. Their values are secrets."""
        key = self.harness.provider.api_key_env
        return [*([key] if key else []), *self.env]

    @property
    def runs_commands(self) -> bool:
        return "shell" in self.harness.tools

    @property
    def priced(self) -> bool:
        return self.usage(self.model.name, Tokens(input=1)).usd is not None

    def prepare(self) -> None:
        """Refuse unsupported settings, and load now what would later block the event loop."""
        self.harness.provider.prepare(self.model)
        self.usage(self.model.name, Tokens())

    def usage(self, model: str, tokens: Tokens, *, complete: bool = True) -> Usage:
        """`tokens`, priced."""
        usd = self.price.of(tokens) if self.price else list_price(self.harness.provider.vendor, model, tokens)
        return Usage.of(model, tokens.model_copy(update={"usd": usd}), complete=complete)
