"""Running a step's routing function, and counting what it spends.

Its charges are stored among the attempts at the step's request. So they reach the workflow with the step's usage,
once, however the step ends.
"""

import asyncio
from collections import deque
from collections.abc import Sequence

from outpost_temporal.agents.pricing import vendor_of
from outpost_temporal.domain import events
from outpost_temporal.domain.calls import AskModel
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.messages import Message
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.engines.loop.requests import Requests
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.harness.routing import Routing, RoutingContext
from outpost_temporal.store.attempts import Attempt


async def choose_model(
    scope: Scope, call: AskModel, messages: Sequence[Message], requests: Requests
) -> Model:
    """Choose the step's model. The choice is stored, so that a retry makes the same one and does not pay again."""
    if (routing := scope.harness.routing) is None:
        return scope.model
    store, name = scope.dispatch.records.store, scope.dispatch.records.ref(f"{call.key}.route")
    if (choice := await store.read(name)) is None:
        async with _Charges(scope, call, requests) as charges:
            context = RoutingContext(**vars(scope.context(f"{call.key}-route")), _on_charge=charges.add)
            choice = (await _ask_function(scope, call, routing, context, messages)).encode()
        await store.write(name, choice)
    return routing.models.get(choice.decode(), scope.model)


async def journal_charges(scope: Scope, call: AskModel, requests: Requests) -> None:
    """Show the charges of a step that got no reply. A reply's own events include them."""
    usage = sum((attempt.usage for attempt in requests.attempts.attempts if attempt.routing), Usage())
    await scope.journal(f"{call.key}-route-usage", events.spends(usage))


async def _ask_function(
    scope: Scope, call: AskModel, routing: Routing, context: RoutingContext, messages: Sequence[Message]
) -> str:
    """A key of `routing.models`, or an empty text for the agent's own model."""
    try:
        choice: str | None = await scope.call("routing", routing.choose, context, messages, returns=(str,))
    except OutpostError as error:
        problem = error.message
    else:
        if choice is None:
            return routing.fallback or ""
        if choice in routing.models:
            return choice
        problem = f"Routing chose {choice[:100]!r}, no candidate."
    await scope.journal(f"{call.key}-route", [events.Notice(message=f"{problem} The fallback was used.")])
    return routing.fallback or ""


class _Charges:
    """Takes the charges of one call of the function. Each is stored at once, in case the worker dies next."""

    def __init__(self, scope: Scope, call: AskModel, requests: Requests) -> None:
        self._scope = scope
        self._call = call
        self._requests = requests
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[str, Tokens]] = deque()
        self._storing = asyncio.Lock()
        self._is_over = False

    async def __aenter__(self) -> "_Charges":
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._store()
        finally:
            self._is_over = True

    def add(self, model: str, tokens: Tokens) -> None:
        """Any thread may call this."""
        if self._is_over:
            raise RuntimeError("charge() was called after the routing function had ended or run out of time")
        self._waiting.append((model, tokens))
        asyncio.run_coroutine_threadsafe(self._store(), self._loop)

    async def _store(self) -> None:
        async with self._storing:
            while self._waiting and not self._is_over:
                model, tokens = self._waiting.popleft()
                usage = self._priced(model, tokens)
                charge = Attempt(model=model, usage=usage, routing=True)
                await self._requests.note(self._requests.attempts.then(charge))
                if not usage.complete:
                    await self._warn_of_no_price(model)

    def _priced(self, model: str, tokens: Tokens) -> Usage:
        """The model may be any vendor's. With no price, the usage is incomplete to a budget in dollars."""
        agent = self._scope.dispatch.config.agent
        usage = agent.usage(model, tokens, vendor_of(self._scope.harness.provider))
        if usage.usd is None:
            usage = agent.usage(model, tokens)
        is_uncounted = usage.usd is None and "usd" in self._call.allowance.bounds
        return usage.model_copy(update={"complete": not is_uncounted})

    async def _warn_of_no_price(self, model: str) -> None:
        message = (
            f"The routing function charged for {model}, which has no known price, so the budget in dollars leaves "
            "it out. Add it to the agent's `price`, or give its Tokens a `usd`."
        )
        await self._scope.journal(f"route-price-{digest(model)}", [events.Notice(message=message)])
