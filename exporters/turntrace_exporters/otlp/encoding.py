"""Builds a batch's OTLP message in place.

The stock encoder makes a message for each value and copies it into the next, seven levels deep, which costs more
than all else that is done for a call. It still encodes each group's resource and scope, and any unusual span.
"""

from collections.abc import Sequence
from typing import Any

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind

_KINDS = {kind: Span.SpanKind.Value(f"SPAN_KIND_{kind.name}") for kind in SpanKind}
_FIELDS = {str: "string_value", int: "int_value", float: "double_value", bool: "bool_value"}
_LOCAL = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def _is_usual(span: Any) -> bool:
    """The public properties for events and links copy them under a lock."""
    has_more = span._events or span._links or span.context.trace_state or span.status.description
    return not (has_more or span.dropped_attributes or span.dropped_events or span.dropped_links)


def _fill(message: Any, span: Any) -> None:
    ids, parent = span.context, span.parent
    message.trace_id, message.span_id = ids.trace_id.to_bytes(16), ids.span_id.to_bytes(8)
    if parent:
        message.parent_span_id = parent.span_id.to_bytes(8)
    message.flags = _REMOTE if parent and parent.is_remote else _LOCAL
    message.name, message.kind = span.name, _KINDS[span.kind]
    message.start_time_unix_nano, message.end_time_unix_nano = span.start_time, span.end_time
    message.status.code = span.status.status_code.value
    add = message.attributes.add
    for key, value in span.attributes.copy().items():
        pair = add()
        pair.key = key
        if (kind := type(value)) is str:
            pair.value.string_value = value
        elif kind is tuple and value:
            for item in value:
                setattr(pair.value.array_value.values.add(), _FIELDS[type(item)], item)
        else:
            setattr(pair.value, _FIELDS[kind], value)


def request(spans: Sequence[ReadableSpan]) -> ExportTraceServiceRequest:
    whole = ExportTraceServiceRequest()
    groups: dict[object, Any] = {}
    unusual = []
    for span in spans:
        key = id(span.resource), span.instrumentation_scope
        if (group := groups.get(key)) is None:
            whole.MergeFrom(encode_spans([span]))
            groups[key] = whole.resource_spans[-1].scope_spans[-1].spans
        elif not _is_usual(span):
            unusual.append(span)
        else:
            try:
                _fill(group.add(), span)
            except (KeyError, TypeError, ValueError):  # A nested value, a huge number or a lone surrogate.
                del group[-1]
                unusual.append(span)
    whole.MergeFrom(encode_spans(unusual))
    return whole
