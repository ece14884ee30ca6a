"""The rules of limits that span dispatches. One coordinator workflow keeps the `Leases` of each."""

from typing import Literal

from pydantic import BaseModel, Field, JsonValue

from outpost_temporal.domain.budget import Cap
from outpost_temporal.domain.policy import Policy
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value

Kind = Literal["gate", "key", "pool"]

POOL_TTL_S = 30 * 86_400
MAX_WAITING = 2000


class Holder(Value):
    """A dispatch, or one tool call of one, with all it takes to find out whether it has ended."""

    name: str
    dispatch_id: str
    first_run_id: str
    host: str


class Claim(Value):
    """A holder's request to a coordinator. Sending the same one twice changes nothing."""

    holder: Holder
    release: bool = False
    policy: Policy = Policy()
    fingerprint: str = ""
    """Of the request that an idempotency key stands for."""
    result: JsonValue = None
    """With `release`, of a success under a key."""
    usage: Usage = Usage()
    """All that the holder has spent of a pool."""
    cap: Cap = Cap()


class Verdict(Value):
    status: Literal["granted", "wait", "refused", "replay"] = "granted"
    reason: str = ""
    result: JsonValue = None
    others: Usage = Usage()
    """What the rest of a pool's dispatches have spent."""
    cap: Cap = Cap()


class Leases(BaseModel):
    """Who holds and who waits for one limit.

    A gate gives out places in the order in which they were asked for. An idempotency key is a gate with one
    place, which also remembers a result. A pool adds up spend.
    """

    version: Literal[1] = 1
    kind: Kind
    policy: Policy = Policy()
    holders: dict[str, Holder] = Field(default_factory=dict)
    waiting: dict[str, Holder] = Field(default_factory=dict)
    starts: list[float] = Field(default_factory=list)
    used_at: float = 0

    fingerprint: str | None = None
    result: JsonValue = None

    cap: Cap = Cap()
    spending: dict[str, Usage] = Field(default_factory=dict)
    spent: Usage = Usage()
    released: list[str] = Field(default_factory=list)

    def take(self, claim: Claim, now: float) -> Verdict:
        name = claim.holder.name
        if self.result is None:
            self.used_at = now
        if self.kind == "pool":
            return self._spend(claim)
        if claim.release:
            if name in self.holders and claim.result is not None:
                self.result = claim.result
            self.drop(name)
            return Verdict()
        self.policy = claim.policy
        if self.kind == "key":
            if self.fingerprint not in (None, claim.fingerprint):
                return Verdict(status="refused", reason="it was used for a different request")
            self.fingerprint = claim.fingerprint
            if self.result is not None:
                self.waiting.pop(name, None)
                return Verdict(status="replay", result=self.result)
        return self._admit(claim.holder, now)

    def drop(self, name: str) -> None:
        self.holders.pop(name, None)
        self.waiting.pop(name, None)
        if name in self.spending:
            self.spent, self.released = self.spent + self.spending.pop(name), [*self.released[-999:], name]
        if self.result is None and not (self.holders or self.waiting):
            self.fingerprint = None

    def due(self, now: float) -> list[Holder]:
        """The waiting holders that would be granted a place if they asked now."""
        waiting = list(self.waiting.values())
        return waiting if self.result is not None else waiting[: self._room(now)]

    def opens_at(self, now: float) -> float | None:
        """When the rate next allows one more start."""
        rate = self.policy.rate if self.kind == "gate" else None
        return (
            min((start + rate[1] for start in self.starts if start + rate[1] > now), default=None)
            if rate
            else None
        )

    def expires_at(self) -> float | None:
        """When there will be nothing left to remember. None while anyone holds or waits."""
        if self.holders or self.waiting:
            return None
        if self.kind == "pool":
            return self.used_at + POOL_TTL_S
        if self.kind == "key":
            return self.used_at + (0 if self.result is None else self.policy.idempotency_ttl_s)
        return self.starts[-1] + self.policy.rate[1] if self.starts and self.policy.rate else 0

    def _room(self, now: float) -> int:
        room = (1 if self.kind == "key" else self.policy.max_concurrent or 10**9) - len(self.holders)
        if self.kind == "gate" and (rate := self.policy.rate):
            self.starts = [start for start in self.starts if start + rate[1] > now]
            room = min(room, rate[0] - len(self.starts))
        return max(0, room)

    def _admit(self, holder: Holder, now: float) -> Verdict:
        if holder.name in self.holders:
            return Verdict()
        self.waiting[holder.name] = holder
        if holder in self.due(now):
            self.holders[holder.name] = self.waiting.pop(holder.name)
            self.starts += [now] if self.policy.rate else []
            return Verdict()
        policy = self.policy
        full = policy.max_concurrent and len(self.holders) >= policy.max_concurrent
        reason = (
            f"max_concurrent is {policy.max_concurrent}"
            if full or not policy.rate
            else f"rate_limit is {policy.rate_limit}"
        )
        if (self.kind == "gate" and policy.on_limit == "refuse") or len(self.waiting) > MAX_WAITING:
            del self.waiting[holder.name]
            return Verdict(status="refused", reason=reason)
        return Verdict(
            status="wait", reason="an earlier request with it is running" if self.kind == "key" else reason
        )

    def _spend(self, claim: Claim) -> Verdict:
        name = claim.holder.name
        if claim.cap.bounds:
            self.cap = claim.cap
        others = sum((usage for other, usage in self.spending.items() if other != name), self.spent)
        if name not in self.released:
            self.holders[name] = claim.holder
            self.spending[name] = max(
                claim.usage, self.spending.get(name, Usage()), key=lambda usage: usage.total
            )
        if claim.release:
            self.drop(name)
        return Verdict(others=others, cap=self.cap)


class CoordinatorInput(Value):
    """A coordinator's input. While anyone waits, it looks for terminated holders every `check_s`."""

    book: Leases
    check_s: float
