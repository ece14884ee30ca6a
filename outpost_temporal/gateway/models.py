"""Admitting a CLI's requests for its model: with a good token, within the allowance, and on the record."""

import asyncio
import functools
import json
from typing import Protocol

from outpost_temporal.agents.pricing import can_count_usd, priced_or_estimated
from outpost_temporal.domain.counters import GATEWAY_REFUSALS, count
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.usage import Usage
from outpost_temporal.gateway import gemini
from outpost_temporal.gateway.exchange import Exchange, OverBudget, Refused
from outpost_temporal.gateway.forwarding import forward
from outpost_temporal.gateway.meter import Meter
from outpost_temporal.gateway.records import Grant, Handover, grant_in, hash_of
from outpost_temporal.gateway.spend import Charge, Entry, SpendRecord
from outpost_temporal.gateway.vetting import PATHS, ModelRequest, is_served, vet

MAX_REQUEST_BYTES = 64 * 2**20
MAX_IN_FLIGHT = 8
"""For one token. Further requests wait their turn, so this bounds how far spend can pass the allowance."""
RENEWAL_WAIT_S = 20
"""How long a request waits for a worker to renew a slice that is used up."""


def _unknown_token() -> Refused:
    return Refused(401, "The token is unknown, or its turn has ended.", "authentication_error")


def _spent(grant: Grant) -> Refused:
    """The vendor's error for an empty account, on which its CLI stops at once."""
    if grant.format == "anthropic":
        return OverBudget(400, "The dispatch's budget is spent. Your credit balance is too low.")
    if grant.format == "gemini":  # Its CLI would answer a 429 by trying again, or with another model.
        return OverBudget(400, "The dispatch's budget is spent.", "FAILED_PRECONDITION")
    return OverBudget(429, "The dispatch's budget is spent.", "insufficient_quota")


def _count(refusal: Refused) -> None:
    if isinstance(refusal, OverBudget):
        count(GATEWAY_REFUSALS, "budget")
    elif refusal.status != 502:  # That is the upstream's failure, which `forward` has counted.
        count(GATEWAY_REFUSALS, {401: "token", 503: "unavailable"}.get(refusal.status, "request"))


def _error_body(exchange: Exchange, refusal: Refused) -> bytes:
    """In Google's shape for a client of Gemini's, and otherwise in one that the clients of both others understand."""
    message = f"Outpost's gateway: {refusal}"
    if exchange.header(b"x-goog-api-key"):
        return json.dumps({"error": gemini.error(refusal, message)}).encode()
    error = {"type": refusal.kind, "code": refusal.kind, "message": message}
    return json.dumps({"type": "error", "error": error}).encode()


class Grants(Protocol):
    """Where a gateway finds the grants, and what goes with each."""

    async def grant(self, name: str) -> Grant | None: ...

    def record(self, name: str, grant: Grant) -> SpendRecord: ...

    async def handover(self, name: str, grant: Grant) -> Handover:
        """The key, and the way to the upstream. Raises `Refused` if there are none."""


class _Account:
    """What the gateway holds in memory for one grant."""

    def __init__(self, record: SpendRecord) -> None:
        self.record = record
        self.places = asyncio.Semaphore(MAX_IN_FLIGHT)
        self.in_flight: set[str] = set()


class Models:
    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        self._accounts: dict[str, _Account] = {}

    def names(self) -> list[str]:
        return list(self._accounts)

    def forget(self, name: str) -> None:
        self._accounts.pop(name, None)

    async def handle(self, exchange: Exchange, door: str | None) -> None:
        try:
            await self._handle(exchange, door)
        except (Refused, Retry) as error:
            refusal = (
                error
                if isinstance(error, Refused)
                else Refused(503, "It cannot reach its store.", "api_error")
            )
            _count(refusal)
            headers = [(b"content-type", b"application/json")]
            headers += [(b"x-should-retry", b"true" if refusal.status >= 500 else b"false")]
            await exchange.respond(refusal.status, headers, _error_body(exchange, refusal))

    async def _handle(self, exchange: Exchange, door: str | None) -> None:
        token = exchange.header(b"x-api-key") or exchange.header(b"x-goog-api-key")
        token = token or exchange.header(b"authorization").removeprefix("Bearer ")
        grant = await self._grants.grant(name) if (name := grant_in(token)) else None
        if not (name and grant and hash_of(token) in grant.token_hashes and grant.door == door):
            raise _unknown_token()
        if exchange.method != "POST" or not is_served(grant, exchange.target):
            raise Refused(
                404, f"Only POST is served, at {', '.join(PATHS[grant.format])}.", "not_found_error"
            )
        if name not in self._accounts:
            self._accounts[name] = _Account(self._grants.record(name, grant))
        account = self._accounts[name]
        async with account.places:
            request = vet(grant, exchange.target, await exchange.body(MAX_REQUEST_BYTES))
            try:
                await exchange.unless_hung_up(self._admit(exchange, name, grant, account, request))
            finally:
                await account.record.flush()

    async def _admit(
        self, exchange: Exchange, name: str, grant: Grant, account: _Account, request: ModelRequest
    ) -> None:
        handover = await self._grants.handover(name, grant)
        grant = await self._within_allowance(name, account)
        price = functools.partial(priced_or_estimated, grant.price, request.model)
        if "usd" in grant.allowance.bounds and not can_count_usd(grant.price, request.model):
            remedy = "Give the agent a `price`, or budget in tokens."
            raise Refused(400, f"The budget is in usd, but {request.model} has no known price. {remedy}")
        charge = Charge(
            account.record, Meter(price, len(request.body)), free=request.is_free, is_step=request.has_tools
        )
        try:
            charge.update()
        except OSError as error:
            raise Refused(503, f"The request could not be recorded: {error.strerror}.", "api_error") from None
        account.in_flight.add(charge.id)
        try:
            await charge.flush()  # First, so that a gateway which dies has charged it.
            await forward(exchange, grant, handover, request, charge)
        finally:
            charge.settle(Usage())  # `forward` has settled it, unless the client left before it was sent.
            account.in_flight.discard(charge.id)

    async def _within_allowance(self, name: str, account: _Account) -> Grant:
        """The grant as it is now, once it allows another request."""
        give_up_at = asyncio.get_running_loop().time() + RENEWAL_WAIT_S
        while grant := await self._grants.grant(name):
            await account.record.catch_up()
            if not grant.allowance.reached(account.record.total(account.in_flight)):
                return grant
            if not grant.allowance.renewable or asyncio.get_running_loop().time() > give_up_at:
                account.record.append(Entry(request="", over_budget=True))
                raise _spent(grant)
            await asyncio.sleep(0.1)
        raise _unknown_token()
