"""genai-prices, made quick. It is imported at the first call that has usage.

Its calculation takes longer than all the rest of our work on a call. A price is linear in the counts
within one context tier, so we ask it once for each count's rate, and multiply.
"""

import re
from bisect import bisect_left
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from turntrace_core.records import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_PROBE = {
    "input_tokens": 100,
    "output_tokens": 100,
    "cache_read_tokens": 10,
    "cache_write_tokens": 10,
    "cache_write_1h_tokens": 2,
    "output_reasoning_tokens": 10,
}
"""The common counts, at a point where one more of any of them is still a valid usage."""

_LONG_WRITES = "cache_write_12h_tokens"
_SOLD_ONLY_BY = ("openai", "anthropic", "google", "x-ai")
_MAKER_PREFIX = re.compile(r"^(?:openai|anthropic|google|gemini|models|x-?ai)/")
_OPEN_WEIGHTS = re.compile(r"gpt-oss|gemma|distill|llama|qwen|gguf|[-:]\d+(?:\.\d+)?b\b")


class Tariff:
    def __init__(self, prices: "ModelPrice") -> None:
        self._prices = prices
        self._tiers = sorted(
            {tier.start for rate in vars(prices).values() for tier in getattr(rate, "tiers", ())}
        )
        self._rates: dict[int, tuple[float, dict[str, float]]] = {}

    def _exact(self, usage: Usage) -> Any:
        from genai_prices.types import Usage as Counts

        return self._prices.calc_price(Counts(**usage))["total_price"]

    def _probe(self, tier: int) -> tuple[float, dict[str, float]]:
        point = {**_PROBE, "input_tokens": _PROBE["input_tokens"] + (self._tiers[tier - 1] if tier else 0)}
        base = self._exact(point)
        rates = {key: self._exact({**point, key: count + 1}) - base for key, count in point.items()}
        per_request = base - sum(rates[key] * count for key, count in point.items())
        self._rates[tier] = float(per_request), {key: float(rate) for key, rate in rates.items()}
        return self._rates[tier]

    def _with_long_writes(self, usage: Usage) -> float | None:
        """OpenAI bills a 12-hour cache write at twice the input rate. genai-prices notes that, but has no key."""
        cost = self.cost({key: count for key, count in usage.items() if key != _LONG_WRITES})
        _, rates = self._rates_at(usage.get("input_tokens", 0))
        # The rate of a cache write is what it adds to that of an input token.
        extra = rates["input_tokens"] - rates["cache_write_tokens"] if rates["cache_write_tokens"] else 0
        return None if cost is None else round(cost + extra * usage[_LONG_WRITES], 12)

    def _rates_at(self, input_tokens: int) -> tuple[float, dict[str, float]]:
        tier = bisect_left(self._tiers, input_tokens)
        return self._rates.get(tier) or self._probe(tier)

    def cost(self, usage: Usage) -> float | None:
        """USD, or None where the counts contradict each other."""
        count = usage.get
        if _LONG_WRITES in usage:
            return self._with_long_writes(usage)
        if (
            usage.keys() <= _PROBE.keys()
            and count("cache_read_tokens", 0) + count("cache_write_tokens", 0) <= count("input_tokens", 0)
            and count("cache_write_1h_tokens", 0) <= count("cache_write_tokens", 0)
            and count("output_reasoning_tokens", 0) <= count("output_tokens", 0)
        ):
            total, rates = self._rates_at(count("input_tokens", 0))
            for key, tokens in usage.items():
                total += rates[key] * tokens
            return round(total, 12)
        try:
            return round(float(self._exact(usage)), 12)
        except ValueError:
            return None


@lru_cache(maxsize=1024)
def _find(model: str, price_id: str | None, url: str | None) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    try:
        seller = snapshot.find_provider(None, price_id, url)
    except LookupError:
        # A proxy or a local server. A model that only its maker sells costs the maker's price there too;
        # one with open weights may cost nothing.
        model = _MAKER_PREFIX.sub("", model)
        try:
            seller = snapshot.find_provider(model, None, None)
        except LookupError:
            seller = snapshot.find_provider(None, "openai", None)  # Its embedding models match no maker.
        if seller.id not in _SOLD_ONLY_BY or _OPEN_WEIGHTS.search(model):
            return None
    found = seller.find_model(model, all_providers=snapshot.providers)
    return None if found is None else (seller, found)


_by_prices: dict[str, Tariff] = {}


def of(prices: "ModelPrice") -> Tariff:
    """One per set of prices. The table and the user's file have only so many."""
    return _by_prices.setdefault(repr(prices), Tariff(prices))


@lru_cache(maxsize=1024)
def published(
    model: str, price_id: str | None, url: str | None, context: tuple[tuple[str, str], ...], minute: int
) -> Tariff | None:
    """The list price in that minute: some prices change with the date, or with the time of day."""
    found = _find(model.lower(), price_id, url)
    if found is None:
        return None
    seller, info = found
    # A reseller that falls back on the maker's prices does not share the maker's service tiers.
    tiers: Any = dict(context) if context and any(info is own for own in seller.models) else None
    return of(info.get_prices(datetime.fromtimestamp(minute * 60, UTC), tiers))
