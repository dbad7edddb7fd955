"""Reads another library's finished span, under today's attribute names and older ones."""

import math
from functools import cached_property
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from turntrace_core import call_attributes, failures, names, turns, wire
from turntrace_core.records import Failure, SpanEvent, Usage
from turntrace_core.wire import Origin, Reply, Request
from turntrace_exporters.foreign import shapes

_OLDER_COUNTS = {
    "input_tokens": ("gen_ai.usage.prompt_tokens",),
    "output_tokens": ("gen_ai.usage.completion_tokens",),
    "cache_read_tokens": ("gen_ai.usage.cache_read_input_tokens", "gen_ai.usage.details.cache_read_tokens"),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
    ),
    "cache_write_1h_tokens": ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens",),
    "output_reasoning_tokens": ("gen_ai.usage.reasoning_tokens", "gen_ai.usage.details.reasoning_tokens"),
}
_COUNTS = {
    key: names.USAGE.get(key, ()) + _OLDER_COUNTS.get(key, ()) for key in {**names.USAGE, **_OLDER_COUNTS}
}
_COSTS = (names.COST, "gen_ai.usage.cost", "operation.cost")
_TIERS = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "anthropic.response.service_tier",
)
_CLOUDS = {"azure": "azure", "az": "azure", "aws": "aws", "gcp": "google", "vertex_ai": "google"}
_REASONS = {"tool_calls": "tool_call", "tool_use": "tool_call", "end_turn": "stop", "max_tokens": "length"}


class Finished:
    """`above` is its parent's id, and so is `parent`, unless that span need not end in this process."""

    def __init__(self, span: ReadableSpan, operation: str) -> None:
        self.span, self.operation = span, operation
        # The SDK's own mapping is slow to say that it lacks a name, and most of those that we try are absent.
        self.attributes = dict(span.attributes or {}) if operation else {}
        self.trace_id, self.id = span.context.trace_id, span.context.span_id
        self.above = span.parent.span_id if span.parent else None
        self.parent = None if span.parent and span.parent.is_remote else self.above
        self.span_id = f"{self.id:016x}"
        self.parent_span_id = f"{span.parent.span_id:016x}" if span.parent else None
        self.start_ns = span.start_time or 0
        self.end_ns = span.end_time or self.start_ns

    def word(self, *keys: str) -> str | None:
        for key in keys:
            if key in self.attributes and (found := shapes.word(self.attributes[key])):
                return found
        return None

    def number(self, *keys: str) -> float | None:
        for key in keys:
            found: Any = self.attributes.get(key)
            if type(found) in (int, float) and 0 <= found < math.inf:
                return float(found)
        return None

    @cached_property
    def failure(self) -> Failure | None:
        kind, status = self.word(names.ERROR_TYPE), self.span.status
        if kind is None and status.status_code is not StatusCode.ERROR:
            return None
        raised = next((each.attributes for each in self.span.events if each.name == "exception"), None) or {}
        kind = kind or shapes.word(raised.get("exception.type")) or "_OTHER"
        return failures.described(kind, status.description or "")

    @property
    def opens_stream(self) -> bool:
        """Logfire's span for a stream ends with the headers. A second one has the whole call."""
        is_logfires = self.word("logfire.span_type") == "span" and "request_data" in self.attributes
        return is_logfires and not (self.failure or self.reply.usage or self.reply.choices)

    def stamp(self, event: SpanEvent) -> None:
        """Make `event` stand for this span."""
        event.span_id, event.parent_span_id, event.error = self.span_id, self.parent_span_id, self.failure
        event.start_time, event.duration_s = self.start_ns / 1e9, (self.end_ns - self.start_ns) // 1000 / 1e6
        event.timestamp = event.timestamp or self.end_ns / 1e9

    @property
    def owner(self) -> tuple[str | None, str | None]:
        """The conversation that the app has named, and its end user."""
        declared, user = turns.declared.get(), self.word("user.id", "enduser.id")
        return declared.id if declared else self.word(names.GIVEN_CONVERSATION_ID), user

    @property
    def origin(self) -> Origin:
        provider = (self.word(names.PROVIDER, "gen_ai.system") or "unknown").lower()
        host = self.word(names.SERVER_ADDRESS)
        price_id = _CLOUDS.get(provider.partition(".")[0]) or (None if host else provider)
        return Origin(provider, host and f"https://{host}", price_id, {})

    @cached_property
    def request(self) -> Request:
        given = shapes.sent(self.attributes)
        system = shapes.parts(shapes.value(self.attributes.get(names.SYSTEM_INSTRUCTIONS)))
        return Request(
            self.word(names.REQUEST_MODEL, names.RESPONSE_MODEL) or "",
            [{"role": "system", "parts": system}, *given] if system else given,
            shapes.tools(self.attributes.get(names.TOOL_DEFINITIONS)),
            {
                key: known
                for key in call_attributes.PARAMETERS
                if (known := self.attributes.get(f"gen_ai.request.{key}")) is not None
            },
            self.operation,
            separate_system=bool(system),
        )

    def _usage(self) -> Usage | None:
        counts = {key: self.number(*keys) for key, keys in _COUNTS.items()}
        totals = ("input_tokens", "output_tokens")
        usage = {key: int(count) for key, count in counts.items() if count or (count == 0 and key in totals)}
        cached = usage.get("cache_read_tokens", 0) + usage.get("cache_write_tokens", 0)
        if cached > usage.get("input_tokens", cached):  # It has counted as Anthropic does: beside the input.
            usage["input_tokens"] += cached
        return usage or None

    @cached_property
    def reply(self) -> Reply:
        reply = Reply(
            shapes.choices(self.attributes),
            self.word(names.RESPONSE_ID),
            self.word(names.RESPONSE_MODEL),
            self._usage(),
            price_context=wire.tier_context(self.word(*_TIERS)),
            dimensions=int(self.number(names.DIMENSIONS) or 0) or None,
        )
        if self.word(names.COST_CURRENCY) in (None, "USD"):
            reply.fallback_cost = self.number(*_COSTS)
            reply.reported_cost = reply.fallback_cost if self.word(names.COST_SOURCE) == "provider" else None
        return reply

    @property
    def finish_reason(self) -> str | None:
        said = shapes.value(self.attributes.get(names.FINISH_REASONS))
        reasons = [
            *(choice.get("finish_reason") for choice in self.reply.choices[:1]),
            *(said if isinstance(said, list) else [said]),
            self.attributes.get("anthropic.message.stop_reason"),
        ]
        reason = next(filter(None, map(shapes.word, reasons)), None)
        return _REASONS.get(reason or "", reason)
