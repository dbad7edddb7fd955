"""Rebuilds a stored turn's spans, with their ids and times. A bare record has neither, so it gets made-up ones."""

import hashlib
import re
from collections.abc import Callable, Iterator
from time import time
from typing import Any

import msgspec
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from turntrace_core import call_attributes, content, names, settings, span_content, turns, wire
from turntrace_core.inference import asks
from turntrace_core.pricing import Bill
from turntrace_core.records import (
    Embedding,
    Event,
    Failure,
    Json,
    LlmPrompt,
    Metadata,
    SpanEvent,
    StepEvent,
    ToolCall,
    ToolResult,
)
from turntrace_exporters.reader.outline import seconds
from turntrace_exporters.reader.prompts import ModelCall, model_calls, once_per_message

REPLAYED = "turntrace.replayed"
MADE_UP_S = 0.001
"""How long a step lasts whose record has no times."""

_SCOPE = InstrumentationScope(names.SCOPE)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_REQUIRED: Json = {"content": "", "model": "", "tool_name": "", "arguments": {}, "name": "", "value": None}
_BAD_KEY = re.compile(r"`\$\.(\w+)")
_LONGEST_S = 10**8


def _typed(given: Json, kind: Any) -> Any:
    """Other tools' records may lack any key, or use it for something else. Such a key is left out."""
    given = dict(given)
    while True:
        try:
            return msgspec.convert({**_REQUIRED, **given}, kind)
        except msgspec.ValidationError as error:
            if (key := _BAD_KEY.search(str(error))) is None or key[1] not in given or key[1] == "type":
                return None
            del given[key[1]]


def _id(recorded: str, digits: int) -> int:
    """What is no id is hashed to one, so the same record always gives the same ids."""
    if re.fullmatch(f"[0-9a-f]{{{digits}}}", recorded) and int(recorded, 16):
        return int(recorded, 16)
    return int(hashlib.blake2b(recorded.encode(), digest_size=digits // 2).hexdigest(), 16)


def _mcp_requests(record: Json) -> dict[str, tuple[SpanKind, Json]]:
    """By span id, what the first message of each MCP request tells about its span."""
    found: dict[str, tuple[SpanKind, Json]] = {}
    for each in record["mcp_traces"] if isinstance(record["mcp_traces"], list) else ():
        match each:
            case {"span_id": str(span_id), "message": {"method": str(method), "id": request_id}}:
                kind = SpanKind.CLIENT if each.get("direction") == "sent" else SpanKind.SERVER
                found.setdefault(
                    span_id, (kind, {"mcp.method.name": method, "jsonrpc.request.id": str(request_id)})
                )
    return found


def _shown(encoded: list[bytes]) -> str:
    return span_content.array(encoded, settings.current.span_content_bytes)


def _content_attributes(call: ModelCall, encode: Callable[[list[Json]], list[bytes]]) -> Json:
    reason = call.event.get("finish_reason")
    ended = {"finish_reason": reason} if reason and isinstance(reason, str) else {}
    output = [message if message.get("finish_reason") else message | ended for message in call.output]
    return {
        names.INPUT_MESSAGES: _shown(encode(call.messages)),
        names.TOOL_DEFINITIONS: _shown(content.tools(call.tools)) if call.tools else None,
        names.OUTPUT_MESSAGES: _shown(content.messages(output)) if output else None,
    }


def _call_attributes(event: LlmPrompt | Embedding) -> Json:
    parameters = {
        key: value for key, value in (event.parameters or {}).items() if key in call_attributes.PARAMETERS
    }
    request = wire.Request(event.model, [], parameters=parameters, operation="embeddings")
    reply = wire.Reply(model=event.response_model, usage_estimated=event.usage_estimated)
    attributes: Json = {names.RETRIES: event.retries or None}
    if isinstance(event, LlmPrompt):
        request.operation, request.stream = event.operation, event.time_to_first_chunk_s is not None
        reply.id, reply.choices = (
            event.response_id,
            [{"finish_reason": event.finish_reason}] * bool(event.finish_reason),
        )
        attributes[names.TIME_TO_FIRST_CHUNK] = event.time_to_first_chunk_s
        attributes[names.STREAM_INCOMPLETE] = event.incomplete or None
        attributes[names.EDITED] = event.original is not None or None
    else:
        reply.dimensions = event.dimensions
    return {
        **call_attributes.of_request(request, wire.origin(event.provider or "unknown")),
        **call_attributes.of_reply(reply, Bill(event.usage or {}, event.cost_usd, event.cost_source)),
        **attributes,
    }


def _tool_attributes(event: ToolResult, waiting: list[ToolCall]) -> Json:
    attributes = {
        **asks.tool_attributes(event.tool_name, event.call_id),
        names.INFERRED: event.inferred or None,
    }
    call = next(
        (each for each in waiting if (each.tool_name, each.call_id) == (event.tool_name, event.call_id)), None
    )
    if call is not None:
        waiting.remove(call)
    if settings.current.capture_content.span:
        limit = settings.current.span_content_bytes
        if call is not None:
            given = content.data(call.raw_arguments or call.arguments)
            attributes[names.TOOL_ARGUMENTS] = span_content.value(given, limit)
        if event.error is None:
            attributes[names.TOOL_RESULT] = span_content.value(content.text(event.content), limit)
    return attributes


class Replay:
    """Content is on its spans if the settings put content on spans."""

    def __init__(self, run_id: str, record: Json, resource: Resource) -> None:
        self._record, self._resource = record, resource
        self._totals: Metadata = _typed({"name": None, **record["metadata"]}, Metadata) or Metadata()
        self._is_bare = self._totals.trace_id is None
        self.trace_id = _id(self._totals.trace_id or run_id, 32)
        self._labels: Json = {
            names.CONVERSATION_ID: str(record["conversation_id"]),
            names.TURN_ID: str(record["turn_id"]),
            REPLAYED: True,
        }
        self._root_id = self._totals.span_id or ("root" if self._is_bare else None)

    def spans(self) -> Iterator[ReadableSpan]:
        """The steps in the order of their events, then the root."""
        times = [at for event in self._record["events"] if (at := seconds(event.get("timestamp")))]
        start = clock = seconds(self._totals.start_time) or min(times, default=time())
        mcp = _mcp_requests(self._record)
        for position, event, name, kind, attributes in self._steps():
            if event.span_id in mcp:
                kind, more = mcp[event.span_id]
                name, attributes = name.replace("execute_tool", more["mcp.method.name"], 1), attributes | more
            began = (
                seconds(event.start_time)
                or seconds(self._record["events"][position].get("timestamp"))
                or clock
            )
            duration = MADE_UP_S if event.duration_s is None else event.duration_s
            parent = event.parent_span_id or (self._root_id if self._is_bare else None)
            span = self._span(
                name,
                event.span_id or f"event {position}",
                parent,
                kind,
                attributes,
                began,
                duration,
                event.error,
            )
            clock = max(clock, (span.end_time or 0) / 1e9)
            yield span
        if self._root_id is not None:
            yield self._root(self._root_id, start, clock - start)

    def _steps(self) -> Iterator[tuple[int, SpanEvent, str, SpanKind, Json]]:
        calls = model_calls(self._record) if settings.current.capture_content.span else []
        shown = {call.position: call for call in calls}
        encode = once_per_message(lambda message: content.messages([message]))
        waiting: list[ToolCall] = []
        for position, given in enumerate(self._record["events"]):
            # The prompt comes from `shown`, so it need not be checked here.
            event = _typed({**given, "messages": None, "tools": None}, Event)
            if isinstance(event, ToolCall):
                waiting.append(event)
            elif not isinstance(event, SpanEvent) or not (event.span_id or self._is_bare):
                continue
            elif isinstance(event, LlmPrompt | Embedding):
                attributes = _call_attributes(event)
                if position in shown:
                    attributes |= _content_attributes(shown[position], encode)
                yield (
                    position,
                    event,
                    f"{attributes[names.OPERATION]} {event.model}",
                    SpanKind.CLIENT,
                    attributes,
                )
            elif isinstance(event, ToolResult):
                attributes = _tool_attributes(event, waiting)
                yield position, event, f"execute_tool {event.tool_name}", SpanKind.INTERNAL, attributes
            elif isinstance(event, StepEvent):
                yield position, event, event.name, SpanKind.INTERNAL, {}

    def _root(self, span_id: str, start: float, steps_s: float) -> ReadableSpan:
        totals = self._totals
        attributes = {
            names.OPERATION: "invoke_agent",
            names.AGENT_NAME: totals.name,
            **turns.total_attributes(totals),
        }
        failure = totals.error or (Failure("interrupted") if totals.status == "interrupted" else None)
        name, duration = f"invoke_agent {totals.name or ''}", totals.duration_s or steps_s
        return self._span(name, span_id, None, SpanKind.INTERNAL, attributes, start, duration, failure)

    def _span(
        self,
        name: str,
        span_id: str,
        parent_id: str | None,
        kind: SpanKind,
        attributes: Json,
        start: float,
        duration: float,
        failure: Failure | None,
    ) -> ReadableSpan:
        status = Status()
        if failure is not None:
            attributes[names.ERROR_TYPE] = failure.type
            shown = settings.current.capture_content.span
            status = Status(StatusCode.ERROR, content.text(failure.message) if shown else None)
        start_ns = round(start * 1e6) * 1000
        return ReadableSpan(
            name.strip(),
            self._context(span_id),
            self._context(parent_id) if parent_id else None,
            self._resource,
            {key: value for key, value in (attributes | self._labels).items() if value is not None},
            kind=kind,
            status=status,
            start_time=start_ns,
            end_time=start_ns + round(min(max(duration, 0), _LONGEST_S) * 1e6) * 1000,
            instrumentation_scope=_SCOPE,
        )

    def _context(self, span_id: str) -> SpanContext:
        return SpanContext(self.trace_id, _id(span_id, 16), False, _SAMPLED)
