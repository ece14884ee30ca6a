"""What is known of models: their prices, and the size of their windows."""

import functools
import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.domain.values import Input

PerMillion = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


class Price(Input):
    """Dollars per million tokens. `cached` and `cache_created` cost as `input` unless given."""

    input: PerMillion
    output: PerMillion
    cached: PerMillion | None = None
    cache_created: PerMillion | None = None

    def of(self, tokens: Tokens) -> float:
        fresh = tokens.input - tokens.cached - tokens.cache_created
        cached = self.input if self.cached is None else self.cached
        created = self.input if self.cache_created is None else self.cache_created
        return (
            fresh * self.input
            + tokens.cached * cached
            + tokens.cache_created * created
            + tokens.output * self.output
        ) / 1e6


def priced(
    price: Price | Mapping[str, Price] | None, model: str, tokens: Tokens, vendor: str | None = None
) -> Usage:
    """`tokens` with their cost: by an agent's own `price`, else as reported, else by the list."""
    usd = tokens.usd
    if own := price.get(model) if isinstance(price, Mapping) else price:
        usd = own.of(tokens)
    elif usd is None:
        usd = list_price(vendor, model, tokens)
    return Usage.of(model, tokens.model_copy(update={"usd": usd}))


def priced_or_estimated(price: Price | Mapping[str, Price] | None, model: str, tokens: Tokens) -> Usage:
    """Like `priced`. A model that is newer than the price list is estimated to cost what its predecessor does.

    A CLI's default model is often that new, and a budget in dollars must still hold for it.
    """
    usage = priced(price, model, tokens)
    if usage.usd is None and (predecessor := _predecessor(model)):
        return usage + Usage(estimated={"usd": list_price(None, predecessor, tokens) or 0})
    return usage


def can_count_usd(price: Price | Mapping[str, Price] | None, model: str) -> bool:
    return priced(price, model, Tokens(input=1)).usd is not None or _predecessor(model) is not None


@functools.lru_cache(maxsize=256)
def _predecessor(model: str) -> str | None:
    """The latest earlier version that the list has, as `claude-sonnet-5-5` for `claude-sonnet-5-6`."""
    if (found := re.fullmatch(r"(\D{3,60}-)(\d)(?:([-.])(\d))?(\D.{0,60})?", model)) is None:
        return None
    family, major, minor, rest = found[1], int(found[2]), int(found[4] or 0), found[5] or ""
    rest = re.sub(r"-\d{8}$", "", rest)
    for version in range(10 * major + minor - 1, max(0, 10 * (major - 1) - 1), -1):
        for separator in found[3] or "-.":
            number = f"{version // 10}{separator}{version % 10}" if version % 10 else version // 10
            if list_price(None, name := f"{family}{number}{rest}", Tokens(input=1)) is not None:
                return name
    return None


def list_price(vendor: str | None, model: str, tokens: Tokens) -> float | None:
    """By the price list that `genai-prices` bundles. None for a model that is not in it."""
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=max(tokens.input, tokens.cached + tokens.cache_created),
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_created,
        output_tokens=tokens.output,
    )
    try:
        return float(genai_prices.calc_price(usage, model, provider_id=vendor).total_price)
    except LookupError:
        return None


@functools.lru_cache(maxsize=256)
def context_window(vendor: str, model: str) -> int | None:
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_id=vendor).model.context_window
    except LookupError:
        return None
