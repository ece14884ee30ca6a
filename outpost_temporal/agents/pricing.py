"""What is known of models: their prices, and the size of their windows."""

import functools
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
