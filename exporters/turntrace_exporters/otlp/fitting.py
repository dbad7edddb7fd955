"""Makes a span fit to leave the machine: no content that was not asked for, and no more bytes than a receiver takes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, Status

from turntrace_core import codec, content, failures, names, settings
from turntrace_core.records import Json
from turntrace_exporters.otlp.link import MAX_BATCH_BYTES

MAX_SPAN_BYTES = 4_000_000
ITEM_BYTES = 1000
"""Memory that a span or a log record takes before its attributes."""

_PAIR_BYTES = 100
_NUMBERS = (int, float, bool)
_AI_SCOPES = ("turntrace", "mcp", "fastmcp", "com.anthropic.", "pydantic-ai", "litellm", "openinference.")
_AI_KEYS = ("gen_ai.", "mcp.", "fastmcp.", "llm.", "openinference.", "traceloop.entity.", "turntrace.")
_ERROR_KEY = re.compile(r"(exception|error)\.(message|stacktrace|stack_trace)$")
_CONTENT_KEY = re.compile(
    r"""(?x) (?:
      gen_ai\. (?: (?:input|output)\.messages | system_instructions | tool\.definitions
                 | tool\.call\.(?:arguments|result) | retrieval\.(?:query|documents)
                 | prompt (?!\.name$|\.version$) | completion | content )
    # OpenInference and OpenLLMetry
    | (?:input|output)\.value | retrieval\.documents | reranker\.(?:query|input_documents|output_documents)
    | embedding\.embeddings | tool\.parameters | traceloop\.entity\.(?:input|output) | mcp\.response\.value
    | llm\. (?: input_messages | output_messages | prompts | choices | prompt_template | function_call
              | tools | invocation_parameters | request\.functions )
    # Pydantic AI
    | pydantic_ai\.all_messages | all_messages_events | events | final_result | model_request_parameters
    | tool_arguments | tool_response
    ) (?:\.|$)"""
)
_EVENT_KEYS_WITHOUT_CONTENT = ("exception.type", "exception.escaped")


def size_of(value: Any) -> int:
    """About the bytes of memory that an attribute's value holds, and at least half of those on the wire."""
    if isinstance(value, str | bytes):
        return value.__sizeof__()
    if isinstance(value, tuple | list):
        return sum(map(size_of, value))
    if isinstance(value, Mapping):
        return sum(map(size_of, value)) + sum(map(size_of, value.values()))
    return 16


@lru_cache(maxsize=512)
def _read_keys(scope: str, keys: tuple[str, ...]) -> tuple[bool, frozenset[str], int]:
    """Whether such a span is about models or MCP; which of its keys hold content or error text; their bytes."""
    is_ai = scope.startswith(_AI_SCOPES) or any(key.startswith(_AI_KEYS) for key in keys)
    private = frozenset(key for key in keys if is_ai and (_CONTENT_KEY.match(key) or _ERROR_KEY.match(key)))
    return is_ai, private, ITEM_BYTES + _PAIR_BYTES * len(keys) + sum(map(len, keys))


def outgoing(span: ReadableSpan) -> tuple[ReadableSpan, int]:
    """The span to send, which is a copy only if it had to change, and its size."""
    attributes: Json = span.attributes.copy()  # type: ignore[attr-defined]
    scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    is_ai, private, size = _read_keys(scope, tuple(attributes))
    # The public properties copy under a lock, and most spans have neither events nor links.
    events, links, status = (
        span.events if span._events else (),
        span.links if span._links else (),
        span.status,
    )
    shown = settings.current.capture_content.span
    if shown and scope == names.SCOPE:
        private = frozenset()  # The lifecycle has redacted and cut them.
    if is_ai and (private or events or status.description):
        attributes, events, status = (_scrubbed if shown else _stripped)(attributes, private, events, status)
        span = changed(span, attributes, events, status)
    elif not (span.name.isascii() and (status.description or "").isascii()):
        span = changed(span, attributes, events, status)
    for value in attributes.values():
        if type(value) is str:
            size += value.__sizeof__()
        elif type(value) not in _NUMBERS:
            size += size_of(value)
    size += len(span.name) + len(status.description or "") * 2
    for event in events:
        size += ITEM_BYTES + size_of(event.attributes)
    for link in links:
        size += ITEM_BYTES + size_of(link.attributes)
    return (span, size) if size <= MAX_BATCH_BYTES else _fitted(span, size)


def _stripped(
    attributes: Json, private: frozenset[str], events: Sequence[Event], status: Status
) -> tuple[Json, Sequence[Event], Status]:
    """Error texts go too, since they echo content. The type of each error stays."""
    bare = [
        _event(event, {key: value for key, value in _pairs(event) if key in _EVENT_KEYS_WITHOUT_CONTENT})
        for event in events
    ]
    return (
        {key: value for key, value in attributes.items() if key not in private},
        bare,
        Status(status.status_code),
    )


def _scrubbed(
    attributes: Json, private: frozenset[str], events: Sequence[Event], status: Status
) -> tuple[Json, Sequence[Event], Status]:
    """With content on, other libraries' spans lose what ours do: credentials, and what the redact hook hides."""

    def shown(key: str, value: Any) -> Any:
        if isinstance(value, str):
            return content.text(failures.scrub(value) if _ERROR_KEY.match(key) else value)
        return value if settings.current.redact is None else content.data(value)

    return (
        {key: shown(key, value) if key in private else value for key, value in attributes.items()},
        [_event(event, {key: shown(key, value) for key, value in _pairs(event)}) for event in events],
        Status(status.status_code, shown("error.message", status.description or "") or None),
    )


def _pairs(event: Event) -> Iterable[tuple[str, Any]]:
    return (event.attributes or {}).items()


def _event(event: Event, attributes: Json) -> Event:
    return Event(event.name, attributes, event.timestamp)


def _wire_bytes(value: Any) -> int:
    return len(value.encode(errors="replace")) if isinstance(value, str) else 2 * size_of(value)


def _fitted(span: ReadableSpan, size: int) -> tuple[ReadableSpan, int]:
    """A receiver would refuse the whole span, so its largest values give way to a marker."""
    holders = [dict(span.attributes or {}), *(dict(_pairs(event)) for event in span.events)]
    holders.append({"status": span.status.description})
    values = [
        (_wire_bytes(value), at, key) for at, holder in enumerate(holders) for key, value in holder.items()
    ]
    total = sum(length + _PAIR_BYTES for length, _, _ in values)
    if total <= MAX_SPAN_BYTES:
        return span, size
    for length, at, key in sorted(values, reverse=True):
        if total > MAX_SPAN_BYTES:
            holders[at][key] = f"[cut: {length} bytes are too many for OTLP]"
            total -= length
    events = list(map(_event, span.events, holders[1:]))
    status = Status(span.status.status_code, holders[-1]["status"])
    return changed(span, holders[0], events, status), total + ITEM_BYTES


def changed(
    span: ReadableSpan,
    attributes: Json,
    events: Sequence[Event],
    status: Status,
    end_ns: int | None = None,
    links: Sequence[Link] | None = None,
) -> ReadableSpan:
    """A copy with these parts. A lone surrogate in a name or a status would fail its whole batch."""
    return ReadableSpan(
        codec.clean(span.name),
        span.context,
        span.parent,
        span.resource,
        attributes,
        events,
        span.links if links is None else links,
        span.kind,
        status=Status(status.status_code, codec.clean(status.description)) if status.description else status,
        start_time=span.start_time,
        end_time=end_ns or span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
