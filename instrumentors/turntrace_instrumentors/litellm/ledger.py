"""What was really sent and billed for one call.

litellm answers a call by calling itself: once per fallback or deployment, and to bridge one API to another.
The reply that the app gets has been translated, summed and priced on the way, so tokens, model and provider
are taken from the attempts that reached a server.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace

from turntrace_core import calls, failures
from turntrace_core.records import Json
from turntrace_core.wire import Api, Origin, Reply
from turntrace_instrumentors.litellm import models, objects
from turntrace_instrumentors.translators import anthropic, chat, completions, openai_usage
from turntrace_instrumentors.translators.reading import dollars, obj

_PUBLIC_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version", "anthropic-beta")
_ANTHROPIC_RATES = ("speed", "inference_geo", "service_tier")

current: ContextVar["Attempt | None"] = calls.covered


class within:
    """Makes an attempt the current one, and covers the SDKs that it calls. None: outside any."""

    __slots__ = ("_attempt", "_token", "is_collected")

    def __init__(self, attempt: "Attempt | None") -> None:
        self._attempt, self.is_collected = attempt, False

    def __enter__(self) -> None:
        self._token = current.set(self._attempt)

    def __exit__(self, *raised: object) -> None:
        try:
            current.reset(self._token)
        except ValueError:  # The collector is closing an abandoned coroutine, in another context.
            self.is_collected = True


class Attempt:
    """One pass through an entry point of litellm."""

    origin: Origin | None = None
    """Set once it has sent a request of its own."""
    provider = model = ""
    chunks: list[Any] | None = None
    """The stream's own list, which also holds the usage that the app is not shown."""
    routes = False
    """A router's call, which the attempts within it answer."""
    is_custom = False
    """Answered by the app's own provider class, of whose requests litellm does not tell."""
    swap: str | None = None
    """The model that a router's attempts are to use in place of their deployment's."""
    is_bridged = False
    """Its `chunks` are litellm's translation of another API's events, with litellm's figure as their cost."""
    _awaits_reply = False

    def __init__(self, ledger: "Ledger", api: Api, keywords: Mapping[str, Any]) -> None:
        self.ledger, self.api = ledger, api
        ledger.keywords.append(keywords)
        if custom := models.library().custom_provider_map:
            provider = keywords.get("custom_llm_provider") or str(keywords.get("model")).partition("/")[0]
            self.is_custom = any(each["provider"] == provider for each in custom)
            ledger.is_custom |= self.is_custom and keywords.get("mock_response") is None

    def sends(self, provider: str, model: str, url: str | None, credentials: Json) -> None:
        ledger = self.ledger
        ledger.retries += self.origin is not None or ledger.is_retrying
        ledger.is_retrying = False
        ledger.keywords.append(credentials)
        ledger.sent.append(self)
        self.provider, self.model, self.chunks, self._awaits_reply = provider, model, None, True
        self.origin = models.origin(provider, url)
        ledger.comes_from(self)

    def streams(self, chunks: list[Any]) -> None:
        """A chat stream was made: over this attempt's reply, or by a bridge over the latest one."""
        sender = self if self.origin or not self.ledger.sent else self.ledger.sent[-1]
        if sender.chunks is None:
            sender.chunks, sender.is_bridged = chunks, sender is not self

    def gets(self, result: Any) -> None:
        """The first sight of a reply counts: litellm may then add other rounds to it, or what it had cached."""
        if self._awaits_reply and self.chunks is None:
            self._awaits_reply = False
            key = result.get("id") if isinstance(result, dict) else getattr(result, "id", None)
            self.ledger.answers.setdefault(key, (self, result))


class Ledger:
    call: calls.Call | None = None
    is_closed = False
    retries = 0
    is_retrying = False
    is_custom = False
    is_elsewhere = False
    """A swap sends the call to a provider that the app did not choose."""
    result: Any = None
    """What the app got, unless that is a stream."""
    notes: Json | None = None
    """litellm's notes on the whole reply."""
    ending: Json | None = None
    """Holds a stream's `usage` as litellm gives it. Where the provider sent none, that is an estimate."""

    def __init__(self) -> None:
        self.sent: list[Attempt] = []
        self.answers: dict[Any, tuple[Attempt, Any]] = {}
        self.keywords: list[Mapping[str, Any]] = []

    def translator(self, api: Api) -> Api:
        """`api`, with its replies put right by this ledger."""
        return replace(api, read_reply=lambda body: self._amended(api.read_reply(body)))

    def close(self) -> None:
        """Let go of the messages and keys at once. Tasks that litellm started hold on to their attempt."""
        self.is_closed, self.call, self.result = True, None, None
        self.sent, self.answers, self.keywords = [], {}, []

    def comes_from(self, attempt: Attempt) -> None:
        if self.call is not None and attempt.origin is not None:
            self.call.origin = attempt.origin

    def hide_secrets(self) -> None:
        for keywords in self.keywords:
            failures.hide_hosted(dict(keywords))
            for key, value in keywords.items():
                if models.is_credential(key) or key == "extra_query":
                    failures.hide(_secrets(value))

    def _readings(self, shown: Reply) -> Iterator[tuple[Attempt, Reply]]:
        for attempt, result in list(self.answers.values()):
            reading = (
                replace(shown) if result is self.result else attempt.api.read_reply(objects.body(result))
            )
            yield attempt, _at_anthropic_rates(reading, getattr(result, "usage", None))
        for attempt in dict.fromkeys(self.sent):
            if attempt.chunks is not None:
                reading = _read_stream(attempt.chunks)
                yield attempt, replace(reading, reported_cost=None) if attempt.is_bridged else reading

    def _amended(self, reply: Reply) -> Reply:
        notes = self.notes or {}
        if self.call is not None:
            self.call.retries = self.retries
        # litellm's figure is 0 for a model that it has no price for.
        reply.fallback_cost = dollars(notes.get("response_cost")) or None
        if not self.sent:  # A mock, a cache hit, a refusal, or the app's own provider class.
            reply.billed = self.is_custom and not notes.get("cache_hit")
            reply.reported_cost = None
            return reply
        readings = list(self._readings(reply))
        same = [each for each in readings if each[1].id == reply.id]
        last = [each for each in readings if each[0] is self.sent[-1]]
        attempt, own = (same or last or [(self.sent[-1], reply)])[-1]
        self.comes_from(attempt)
        if attempt.chunks is not None and own.usage is None:
            estimate = obj(objects.plain((self.ending or {}).get("usage")))
            own.usage, own.usage_estimated = reply.usage or openai_usage.counts(estimate), True
        others = [each for _, each in readings if each is not own and each.usage]
        costs = [each.reported_cost for each in (own, *others) if each.reported_cost is not None]
        return replace(
            reply,
            model=(own.model or reply.model or attempt.model).removeprefix(f"{attempt.provider}/")
            if own.usage or reply.choices
            else None,
            usage=own.usage,
            usage_estimated=own.usage_estimated and own.usage is not None,
            other_usage=own.other_usage + [(each.model, each.usage or {}) for each in others],
            price_context=own.price_context,
            price_factor=own.price_factor,
            reported_cost=sum(costs) if len(costs) > len(others) else None,
            fallback_cost=None if notes.get("cache_hit") else reply.fallback_cost,
        )


def _secrets(value: Any) -> Iterator[object]:
    if isinstance(value, Mapping):
        yield from (item for name, item in value.items() if str(name).lower() not in _PUBLIC_HEADERS)
    else:
        yield value


def _at_anthropic_rates(reply: Reply, usage: Any) -> Reply:
    """litellm keeps in its usage the fields by which Anthropic names a dearer rate."""
    fields = getattr(usage, "__pydantic_extra__", None) or {}
    if rates := {key: fields[key] for key in _ANTHROPIC_RATES if fields.get(key)}:
        rated = anthropic.read_reply({"usage": {"input_tokens": 1, **rates}})
        reply.price_context, reply.price_factor = (
            rated.price_context or reply.price_context,
            rated.price_factor,
        )
    return reply


def _read_stream(chunks: list[Any]) -> Reply:
    """Usage comes at a stream's ends, or as a running total, so the middle is not read."""
    ends = chunks[:2] + chunks[2:][-4:]
    reply = chat.API.read_reply(chat.API.fold([objects.body(chunk) for chunk in ends]))
    reply.usage_estimated = not any("finish_reason" in choice for choice in reply.choices)
    for chunk in ends:
        with suppress(AttributeError):
            _at_anthropic_rates(reply, chunk.usage)
    return reply


def is_embedding(api: Api) -> bool:
    return api is completions.EMBEDDINGS
