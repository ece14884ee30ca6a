"""What is known of models: their prices, and the size of their windows."""

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.domain.values import Input
from outpost_temporal.harness.model import Provider

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

PerMillion = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]

_SPELLINGS = ((r"^([a-z-]+\.)?[a-z]+\.[a-z]", "aws"), ("@", "google"), ("/", "openrouter"), ("^[^:]*$", None))
"""Who sells a model whose name looks like this. With None the list finds the maker. A `:tag` marks a local model."""


class Price(Input):
    """Dollars per million tokens. `cached` and `cache_created` cost as `input` unless given.

    A write to the one-hour cache costs at least twice `input`, as Anthropic has it.
    """

    input: PerMillion
    output: PerMillion
    cached: PerMillion | None = None
    cache_created: PerMillion | None = None

    def of(self, tokens: Tokens) -> float:
        fresh = tokens.input - tokens.cached - tokens.cache_created
        cached = self.input if self.cached is None else self.cached
        created = self.input if self.cache_created is None else self.cache_created
        for_an_hour = min(tokens.cache_created_1h, tokens.cache_created)
        return (
            fresh * self.input
            + tokens.cached * cached
            + (tokens.cache_created - for_an_hour) * created
            + for_an_hour * max(created, 2 * self.input)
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

    if (listed := _listed(vendor, model)) is None:
        return None
    usage = genai_prices.Usage(
        input_tokens=max(tokens.input, tokens.cached + tokens.cache_created),
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_created,
        cache_write_1h_tokens=min(tokens.cache_created_1h, tokens.cache_created),
        output_tokens=tokens.output,
    )
    name = model.removeprefix("models/")
    return float(genai_prices.calc_price(usage, name, provider_id=listed.provider.id).total_price)


def vendor_of(provider: Provider) -> str:
    """Whose prices apply: those of the service at the provider's address, if the list knows it."""
    return _service_at(getattr(provider, "base_url", None) or "") or provider.vendor


def context_window(vendor: str, model: str) -> int | None:
    listed = _listed(vendor, model)
    return listed.model.context_window if listed else None


def price_threshold(vendor: str, model: str) -> int | None:
    """The size of a prompt past which each of its tokens costs more."""
    listed = _listed(vendor, model)
    tiers = getattr(listed.model_price.input_mtok, "tiers", ()) if listed else ()
    return min((tier.start for tier in tiers), default=None)


@functools.lru_cache(maxsize=256)
def _service_at(url: str) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    return next((each.id for each in get_snapshot().providers if re.match(each.api_pattern, str(url))), None)


@functools.lru_cache(maxsize=256)
def _listed(vendor: str | None, model: str) -> "PriceCalculation | None":
    """The model's entry: the vendor's own, or else that of whoever spells names this way, as behind a proxy."""
    import genai_prices

    name = model.removeprefix("models/")  # Gemini's API takes both.
    sellers = [seller for spelling, seller in _SPELLINGS if re.search(spelling, name)]
    for seller in [*([vendor] if vendor else []), *sellers]:
        with suppress(LookupError):
            return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=seller)
    return None
