"""What a call cost. Unknown is None, never 0."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

from msgspec import Struct

from turntrace_core import settings, sinks, spans
from turntrace_core.guard import guarded, warn_once
from turntrace_core.pricing import tariffs
from turntrace_core.pricing.price_file import PriceFile, PriceFileError, load
from turntrace_core.records import Usage
from turntrace_core.wire import Origin, Reply, Request

_NO_FILE = PriceFile()


class Bill(Struct, gc=False):
    usage: Usage
    cost_usd: float | None = None
    source: Literal["provider", "local"] | None = None


@lru_cache(maxsize=1)
def user_prices(path: Path) -> PriceFile:
    try:
        return load(path)
    except PriceFileError as error:
        warn_once(str(error), f"{error}. Its prices are not used.")
        return _NO_FILE


def _cost(
    models: list[str], usage: Usage, origin: Origin, reply: Reply, start_ns: int
) -> tuple[float | None, bool]:
    """The cost under the first of `models` that has a price, and whether that is the user's own price."""
    named = [(models[0], origin.price_id, origin.url)] if models else []
    if (path := settings.current.prices) is not None:
        own = user_prices(path)
        for model in map(str.lower, models):
            alias = own.aliases.get(model)
            if (prices := own.models.get(model) or own.models.get(alias or "")) is not None:
                return tariffs.of(prices).cost(usage), True
            if alias:
                seller, _, name = alias.partition("/")
                named = [(alias, origin.price_id, origin.url), (name, seller, None), (alias, None, None)]
                break
    for where in named:
        if tariff := tariffs.published(*where, reply.price_context, start_ns // 60_000_000_000):
            cost = tariff.cost(usage)
            if cost is not None and reply.price_factor != 1:
                cost = round(cost * reply.price_factor, 12)
            return cost, len(named) > 1
    if reply.reported_cost is None and reply.fallback_cost is None and models:
        warn_once(
            ("price", models[0]),
            f"no price is known for the model {models[0]!r}, so its calls have no cost."
            " To price it, name a TOML file of prices or aliases in TURNTRACE_PRICES.",
        )
    return None, False


@guarded
def _total(origin: Origin, request: Request, reply: Reply, start_ns: int) -> tuple[float | None, bool]:
    usage = reply.usage
    if (
        not usage
        or "input_tokens" not in usage
        or ("output_tokens" not in usage and request.operation != "embeddings")
    ):
        return None, False
    # The model that answered is the one that is billed. The name asked for counts where the reply has none.
    models = list(filter(None, (reply.model, request.model)))
    cost, own = _cost(models, usage, origin, reply, start_ns)
    for model, counts in reply.other_usage:
        more, _ = _cost([model] if model else models, counts, origin, reply, start_ns)
        cost = None if cost is None or more is None else round(cost + more, 12)
    return cost, own


def bill(origin: Origin, request: Request, reply: Reply, start_ns: int) -> Bill:
    """In order: the user's price, the cost that the reply reports, genai-prices, the calling library's figure."""
    usage = reply.usage or {}
    for _, counts in reply.other_usage:
        usage = {key: usage.get(key, 0) + counts.get(key, 0) for key in {**usage, **counts}}
    is_wanted = spans.are_on() or sinks.active  # The call log alone has no use for a price.
    cost, own = (_total(origin, request, reply, start_ns) if is_wanted else None) or (None, False)
    if reply.reported_cost is not None and not (own and cost is not None):
        return Bill(usage, reply.reported_cost, "provider")
    cost = reply.fallback_cost if cost is None else cost
    return Bill(usage, cost, None if cost is None else "local")
