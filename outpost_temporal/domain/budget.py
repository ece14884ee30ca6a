"""Limits on spend, and the ledger that holds a dispatch to them."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Input, Name, Positive, Value

Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]


class Cap(Input):
    """Upper bounds on spend. `total` bounds the sum of `input` and `output`."""

    input: Positive | None = None
    output: Positive | None = None
    total: Positive | None = None
    usd: Dollars | None = None

    @property
    def bounds(self) -> dict[str, float]:
        return {name: bound for name in Cap.model_fields if (bound := getattr(self, name)) is not None}

    def reached(self, usage: Usage) -> str | None:
        """Describe the first bound that `usage` has reached."""
        return self._first(usage, or_equal=True)

    def exceeded(self, usage: Usage) -> str | None:
        """Describe the first bound that `usage` has gone past."""
        return self._first(usage, or_equal=False)

    def doubled(self, usage: Usage) -> dict[str, float]:
        """Twice each bound, or twice what `usage` has spent of it if that is more."""
        return {name: type(bound)(2 * max(bound, usage.towards(name))) for name, bound in self.bounds.items()}

    def _first(self, usage: Usage, *, or_equal: bool) -> str | None:
        for name, bound in self.bounds.items():
            spent = usage.towards(name)
            if spent > bound or (or_equal and spent == bound):
                return f"{name} is {spent:,} of {bound:,}"
        return None


class Allowance(Value):
    """What an effect may spend. A bound is zero or less once the budget has been cut below what was spent."""

    bounds: dict[str, int | float] = Field(default_factory=dict)
    renewable: bool = added(False)
    """Whether this is only a slice of what is left, which the workflow extends as the effect spends it."""

    def reached(self, usage: Usage) -> bool:
        return any(usage.towards(name) >= bound for name, bound in self.bounds.items())


class Pool(Cap):
    """Limits on the sum of all dispatches that name it. With none, those last given for the name apply."""

    name: Name

    @property
    def cap(self) -> Cap:
        return Cap.model_validate(self.bounds)


class Budget(Cap):
    """What a dispatch may spend, failed attempts included, and what happens when it has."""

    turns: Positive | None = None
    on_exhausted: Literal["fail", "pause"] = "fail"
    on_incomplete: Literal["warn", "stop"] = "warn"
    pool: Pool | None = None

    @property
    def limits_spend(self) -> bool:
        return bool(self.bounds or self.pool)

    def within(self, ceiling: "Budget") -> "Budget":
        """Fill what is unset from the agent's `ceiling`, and refuse to widen it."""
        for name in (*Cap.model_fields, "turns"):
            asked, allowed = getattr(self, name), getattr(ceiling, name)
            if asked is not None and allowed is not None and asked > allowed:
                raise OutpostError(
                    "configuration",
                    f"budget.{name} is {asked:,}, above the agent's ceiling of {allowed:,}. "
                    "Ask for less, or raise the agent's budget on the worker.",
                )
        chosen = {name: value for name, value in self if name in self.model_fields_set and value is not None}
        if ceiling.pool and self.pool not in (None, ceiling.pool):
            raise OutpostError(
                "configuration",
                f"The agent spends from its own pool, {ceiling.pool.name}. Leave budget.pool out.",
            )
        if ceiling.on_incomplete == "stop":
            chosen.pop("on_incomplete", None)
        return ceiling.model_copy(update=chosen)

    def tightened(self, ceiling: "Budget") -> "Budget":
        """The lower of each limit, for an agent with this `ceiling` that takes over. Raises if the pools differ."""
        if self.pool and ceiling.pool not in (None, self.pool):
            raise OutpostError(
                "configuration",
                f"The dispatch spends from the pool {self.pool.name}, and the agent has another. Give both the same.",
            )
        changes: dict[str, object] = {"pool": ceiling.pool} if ceiling.pool else {}
        for name in (*Cap.model_fields, "turns"):
            if (allowed := getattr(ceiling, name)) is not None:
                changes[name] = min(allowed, getattr(self, name) or allowed)
        if ceiling.on_incomplete == "stop":
            changes["on_incomplete"] = "stop"
        return self.model_copy(update=changes)


class Ledger(BaseModel):
    """The spend of one dispatch. Keys grow, and each is settled once."""

    budget: Budget = Budget()
    settled: Usage = Usage()
    settled_key: int = 0
    running: Usage = Usage()
    """What the effect in progress has reported so far."""
    shared: Usage = Usage()
    """What the pool was last told."""
    others: Usage = Usage()
    pool_cap: Cap = Cap()
    slice: dict[str, int | float] = added({})
    """What the turn in progress may spend, while that is only a slice. It counts as spent until the turn settles."""

    @property
    def usage(self) -> Usage:
        return self.settled + self.running

    @property
    def committed(self) -> Usage:
        """The usage, with what is left of a slice."""
        return self.settled + self.running.charged_as(self.slice) if self.slice else self.usage

    def settle(self, key: int, usage: Usage) -> None:
        if key > self.settled_key:
            self.settled, self.settled_key, self.running = self.settled + usage, key, Usage()
            self.slice = {}

    def refusal(self, turn: int) -> str | None:
        """Why nothing more may be spent in the given turn, counted from 1."""
        budget, usage = self.budget, self.usage
        if reached := budget.reached(usage):
            return f"The budget is spent: {reached}"
        if budget.pool and (reached := self._pool_cap.reached(self.others + usage)):
            return f"The budget pool {budget.pool.name} is spent: {reached}"
        if budget.turns is not None and turn > budget.turns:
            return f"The budget is spent: turns is {turn - 1} of {budget.turns}"
        if budget.on_incomplete == "stop" and not self.settled.complete:
            return 'Some usage went unreported, and the budget says on_incomplete = "stop"'
        return None

    def enough_for(self, turn: int, ceiling: Budget) -> Budget | None:
        """A budget to suggest: twice this one, as far as `ceiling` allows. None if the turn would still be refused."""
        budget = self.budget
        changes: dict[str, object] = {
            name: min(bound, getattr(ceiling, name) or bound)
            for name, bound in budget.doubled(self.usage).items()
        }
        if budget.turns:
            changes["turns"] = min(2 * budget.turns, ceiling.turns or math.inf)
        if budget.pool and not ceiling.pool:
            changes["pool"] = budget.pool.model_copy(update=self._pool_cap.doubled(self.others + self.usage))
        if not self.settled.complete:
            changes["on_incomplete"] = ceiling.on_incomplete
        raised = budget.model_copy(update=changes)
        return None if self.model_copy(update={"budget": raised}).refusal(turn) else raised

    def left(self) -> Allowance:
        """What the effect in progress, or else the next, may spend."""
        left: dict[str, float] = {}
        for cap, spent in ((self.budget, self.settled), (self._pool_cap, self.settled + self.others)):
            for name, bound in cap.bounds.items():
                left[name] = min(left.get(name, bound), round(bound - spent.towards(name), 10))
        return Allowance(bounds=left)

    def next_slice(self, current: Allowance | None, share: float) -> Allowance:
        """What the turn may spend until it is next heard from: this share of what is left.

        The `current` slice stands while half of it remains, since each new one adds to history.
        """
        left = self.left()
        if not left.bounds or left.reached(self.running):
            return left
        spent = {name: self.running.towards(name) for name in left.bounds}
        size = {name: (bound - spent[name]) * share for name, bound in left.bounds.items()}
        bounds = current.bounds if current and current.renewable else {}
        if bounds.keys() == spent.keys() and all(
            spent[name] + size[name] / 2 <= bounds[name] <= left.bounds[name] for name in spent
        ):
            return Allowance(bounds=bounds, renewable=True)
        return Allowance(bounds={name: spent[name] + size[name] for name in spent}, renewable=True)

    @property
    def _pool_cap(self) -> Cap:
        pool = self.budget.pool
        return Cap() if pool is None else pool if pool.bounds else self.pool_cap
