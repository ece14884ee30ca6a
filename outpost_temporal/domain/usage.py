"""What was spent, in tokens and dollars."""

from collections.abc import Mapping

from pydantic import Field

from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.values import Value

_COUNTERS = ("input", "cached", "cache_created", "cache_created_1h", "output")


class Tokens(Value):
    """Token counts. `input` includes `cached` and `cache_created`; `usd` is None without a price."""

    input: int = 0
    cached: int = 0
    cache_created: int = 0
    output: int = 0
    usd: float | None = None
    cache_created_1h: int = added(0)
    """The part of `cache_created` that is kept for an hour, which costs more."""

    @property
    def total(self) -> int:
        return self.input + self.output

    def plus(self, other: "Tokens") -> "Tokens":
        counts = {name: getattr(self, name) + getattr(other, name) for name in _COUNTERS}
        prices = [part.usd for part in (self, other) if part.total or part.usd is not None]
        known = [price for price in prices if price is not None]
        return Tokens(**counts, usd=round(sum(known), 10) if known and known == prices else None)

    def at_least(self, other: "Tokens") -> "Tokens":
        """The greater of each count, unpriced."""
        return Tokens(**{name: max(getattr(self, name), getattr(other, name)) for name in _COUNTERS})

    def since(self, earlier: "Tokens") -> "Tokens":
        """What a running total has gained, unpriced."""
        return Tokens(**{name: max(0, getattr(self, name) - getattr(earlier, name)) for name in _COUNTERS})


class Usage(Tokens):
    """A sum of spend. When `complete` is false it is a lower bound, and so is every sum that holds it."""

    complete: bool = True
    priced_usd: float = 0
    """The dollars of all that has a price: `usd`, unless that is None."""
    by_model: dict[str, Tokens] = Field(default_factory=dict)
    estimated: dict[str, int | float] = added({})
    """By the name of a limit, what else was probably spent. It counts against budgets, and is in no other field."""

    @classmethod
    def of(cls, model: str, tokens: Tokens, *, complete: bool = True) -> "Usage":
        return cls(
            **dict(tokens),
            complete=complete,
            priced_usd=tokens.usd or 0,
            by_model={model: tokens} if tokens.total else {},
        )

    def __add__(self, other: "Usage") -> "Usage":
        by_model = dict(self.by_model)
        for model, tokens in other.by_model.items():
            by_model[model] = by_model.get(model, Tokens()).plus(tokens)
        priced_usd = round(self.priced_usd + other.priced_usd, 10)
        return Usage(
            **dict(self.plus(other)),
            priced_usd=priced_usd,
            complete=self.complete and other.complete,
            by_model=by_model,
            estimated={
                limit: round(self.estimated.get(limit, 0) + other.estimated.get(limit, 0), 10)
                for limit in self.estimated | other.estimated
            },
        )

    def charged_as(self, amounts: Mapping[str, float]) -> "Usage":
        """This as an incomplete count, which weighs on each of the named limits with at least its amount."""
        missing = {limit: amount - self.towards(limit) for limit, amount in amounts.items()}
        return self + Usage(complete=False, estimated={limit: n for limit, n in missing.items() if n > 0})

    def towards(self, limit: str) -> float:
        """What counts towards the limit of this name."""
        spent: float = getattr(self, "priced_usd" if limit == "usd" else limit)
        return spent + self.estimated.get(limit, 0)

    def __str__(self) -> str:
        bound = "" if self.complete else "at least "
        dollars = "" if self.usd is None else f", ${self.usd:.4f}"
        return f"{bound}{self.input:,} tokens in ({self.cached:,} cached), {self.output:,} out{dollars}"
