"""Our OTLP message holds what the stock encoder's does."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    TraceState,
    set_span_in_context,
)

from turntrace_exporters.otlp import encoding

SCALARS = st.booleans() | st.integers(-(2**64), 2**64) | st.floats() | st.text("a é\ud800", max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.sampled_from([b"bytes", {"nested": [1]}, None])
PARENTS = [
    SpanContext(7, 9, is_remote, TraceFlags(1), TraceState(state))
    for is_remote in (False, True)
    for state in ([], [("vendor", "x")])
]
SPANS = st.fixed_dictionaries(
    {
        "service": st.integers(0, 1),
        "scope": st.sampled_from(["one", "two"]),
        "kind": st.sampled_from(SpanKind),
        "parent": st.sampled_from([None, *PARENTS]),
        "attributes": st.dictionaries(st.sampled_from("abcd"), VALUES),
        "status": st.sampled_from([*map(Status, StatusCode), Status(StatusCode.ERROR, "why")]),
        "extra": st.sampled_from([None, None, None, None, "event", "link"]),
    }
)


def flat(request):
    """Each span with its resource and scope, in no order."""
    return Counter(
        tuple(map(str, (group.resource, group.schema_url, scoped.scope, scoped.schema_url, span)))
        for group in request.resource_spans
        for scoped in group.scope_spans
        for span in scoped.spans
    )


@given(st.lists(SPANS, min_size=6, max_size=12))
def test_any_batch_encodes_as_with_the_stock_encoder(wanted):
    kept, providers = InMemorySpanExporter(), []
    for name in ("first", "second"):
        resource, limits = Resource({"service.name": name}, "schema"), SpanLimits(max_span_attributes=3)
        providers.append(TracerProvider(resource=resource, span_limits=limits, shutdown_on_exit=False))
        providers[-1].add_span_processor(SimpleSpanProcessor(kept))
    for each in wanted:
        span = (
            providers[each["service"]]
            .get_tracer(each["scope"], "1.0")
            .start_span(
                "é",
                each["parent"] and set_span_in_context(NonRecordingSpan(each["parent"])),
                each["kind"],
                each["attributes"],
                [Link(PARENTS[0])] if each["extra"] == "link" else [],
            )
        )
        span.set_status(each["status"])
        if each["extra"] == "event":
            span.add_event("it happened")
        span.end()
    spans = kept.get_finished_spans()
    assert flat(encoding.request(spans)) == flat(encode_spans(spans))
