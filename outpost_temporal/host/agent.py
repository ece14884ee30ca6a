"""An agent, as a worker registers it."""

from collections.abc import Sequence

from outpost_temporal.adapters.contract import Adapter
from outpost_temporal.adapters.credentials import credentials
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.domain.values import parse
from outpost_temporal.harness.harness import Harness
from outpost_temporal.host.pricing import Price, list_price
from outpost_temporal.sandbox.protocol import Sandbox


class Agent:
    """The built-in loop or a CLI's adapter, with a model, and the terms on which clients may use them.

    `env` names the variables of the worker that its commands get. `budget` is both default and ceiling.
    `requires_approval` defaults to whether it can run commands on the host.
    """

    def __init__(
        self,
        harness: Harness | Adapter,
        *,
        model: str | Model | None = None,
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
        if not isinstance(harness, Harness | Adapter):
            raise OutpostError("configuration", f"An agent needs a Harness or an Adapter, not {harness!r}.")
        if model is None and isinstance(harness, Harness):
            raise OutpostError("configuration", "The built-in loop needs a model. Name one.")
        chosen = (
            None
            if model is None
            else parse(Model, {"name": model} if isinstance(model, str) else model, "model")
        )
        self.harness = harness.bind(chosen) if isinstance(harness, Adapter) else harness
        self.model = chosen or Model(name="default")
        self.sandbox = sandbox
        self.env = tuple(env)
        self.budget = budget or Budget()
        self.price = price
        self.requires_approval = requires_approval

    def variables(self, sandbox: Sandbox) -> list[str]:
        """The names of all that it needs from the worker's environment. Their values are secrets."""
        if isinstance(self.harness, Adapter):
            key = credentials(self.harness, isolated=sandbox.isolated).variable
        else:
            key = self.harness.provider.api_key_env
        return [*([key] if key else []), *self.env]

    @property
    def runs_commands(self) -> bool:
        return isinstance(self.harness, Adapter) or "shell" in self.harness.tools

    @property
    def priced(self) -> bool:
        reported = isinstance(self.harness, Adapter) and self.harness.reports_usd
        return reported or self.usage(None, Tokens(input=1)).usd is not None

    def prepare(self) -> None:
        """Refuse unsupported settings, and load now what would later block the event loop."""
        if isinstance(self.harness, Harness):
            self.harness.provider.prepare(self.model)
        self.usage(None, Tokens())

    def usage(self, model: str | None, tokens: Tokens) -> Usage:
        """`tokens`, priced: by the agent's `price`, else as reported, else by the list."""
        model, usd = model or self.model.name, tokens.usd
        if self.price:
            usd = self.price.of(tokens)
        elif usd is None:
            usd = list_price(
                self.harness.provider.vendor if isinstance(self.harness, Harness) else None, model, tokens
            )
        return Usage.of(model, tokens.model_copy(update={"usd": usd}))
