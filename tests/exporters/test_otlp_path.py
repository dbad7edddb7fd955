"""From a span's end to the receiver: what is stripped, how batches are cut, and what is said when some are lost."""

import json
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import SpanContext, StatusCode, get_current_span

import turntrace
from tests.support.collector import PROTOCOLS, Collector, attributes, closed_port
from tests.support.recording import logged, run
from tests.support.server import failure
from turntrace_exporters import OTLPExporter
from turntrace_exporters.otlp import fitting, outbox
from turntrace_exporters.otlp.processor import probe
from turntrace_exporters.otlp.targets import resolve

ENDPOINT, PROTOCOL = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_PROTOCOL"


@pytest.fixture
def connect(monkeypatch):
    """Gives a provider of the user's own with our exporter on it."""
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    providers, handler = [], signal.getsignal(signal.SIGTERM)

    def connect(url, protocol=None):
        providers.append(provider := TracerProvider(shutdown_on_exit=False))
        provider.add_span_processor(SimpleSpanProcessor(exporter := OTLPExporter(url, protocol)))
        provider.force_flush = lambda: exporter.force_flush(120_000)
        return provider

    yield connect
    for provider in providers:
        provider.shutdown()
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def collector():
    with Collector() as running:
        yield running


def emit(provider, count=1, scope="app", **attributes):
    for number in range(count):
        provider.get_tracer(scope).start_span(f"span {number}", attributes=attributes).end()


def fail(provider, scope, attributes, text):
    with (
        pytest.raises(ValueError),
        provider.get_tracer(scope).start_as_current_span("it", attributes=attributes),
    ):
        raise ValueError(text)


@pytest.mark.parametrize(
    ("scope", "kept", "content"),
    [
        ("mcp-python-sdk", {}, []),
        ("fastmcp", {"fastmcp.component.key": "tool:add"}, []),
        ("any", {"mcp.method.name": "tools/call"}, ["gen_ai.tool.call.arguments", "gen_ai.tool.call.result"]),
        (
            "any",
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.prompt.name": "greeting",
                "gen_ai.usage.input_tokens": 3,
            },
            [
                "gen_ai.input.messages",
                "gen_ai.output.messages",
                "gen_ai.system_instructions",
                "error.message",
            ],
        ),
        ("any", {"llm.request.type": "chat"}, ["gen_ai.prompt.0.content", "gen_ai.completion.0.content"]),
        (
            "any",
            {"llm.model_name": "m"},
            ["input.value", "output.value", "llm.input_messages.0.message.content"],
        ),
        ("pydantic-ai", {"agent_name": "a"}, ["pydantic_ai.all_messages", "final_result", "tool_response"]),
    ],
)
def test_with_content_off_spans_of_every_scope_are_stripped(scope, kept, content, connect, collector):
    provider = connect(collector.url)
    fail(provider, scope, kept | dict.fromkeys(content, "MARKER"), "it echoes MARKER")
    assert provider.force_flush()
    (span,) = collector.spans
    assert b"MARKER" not in collector.data
    assert (span.attributes, span.failed, span.scope) == (kept, True, scope)
    assert attributes(span.raw.events[0].attributes)["exception.type"] == "ValueError"


def test_the_apps_other_spans_are_sent_as_they_are(connect, collector):
    provider = connect(collector.url)
    fail(provider, "app", {"input.value": "its own"}, "its own error")
    provider.force_flush()
    (span,) = collector.spans
    assert (span.attributes, span.raw.status.message) == (
        {"input.value": "its own"},
        "ValueError: its own error",
    )


def test_what_the_app_puts_on_our_span_is_stripped_too(connect, collector):
    turntrace.instrument(tracer_provider=(provider := connect(collector.url)))

    @turntrace.tool
    def noisy():
        get_current_span().record_exception(ValueError("MARKER"))
        get_current_span().set_status(StatusCode.ERROR, "MARKER")

    noisy()
    provider.force_flush()
    assert collector.spans[0].failed and b"MARKER" not in collector.data


def test_with_content_on_other_spans_lose_credentials_and_what_is_redacted(connect, collector):
    provider = connect(collector.url)
    turntrace.instrument(
        tracer_provider=provider,
        trace=False,
        capture_content=True,
        redact=lambda text: text.replace("MARKER", "*"),
    )
    given = {"gen_ai.input.messages": '["a MARKER"]', "gen_ai.prompt": ("MARKER", "b")}
    fail(provider, "any", given, "MARKER at https://me:hunter2@host/path with sk-abcdefghijklmnop")
    provider.force_flush()
    (span,) = collector.spans
    assert span.attributes == {"gen_ai.input.messages": '["a *"]', "gen_ai.prompt": ["*", "b"]}
    assert span.raw.status.message == "ValueError: * at https://host/path with [hidden]"
    assert not any(secret in collector.data for secret in (b"MARKER", b"hunter2", b"sk-abc"))


def test_real_errors_that_echo_content_stay_in_the_local_log(server, collector, tmp_path):
    pytest.importorskip("fastmcp")
    text = """
    import asyncio, contextlib, fastmcp, openai

    tools = fastmcp.FastMCP("tools")

    @tools.tool
    def explode(text: str) -> str:
        raise ValueError(f"TOOL {text}")

    async def main():
        async with fastmcp.Client(tools) as client:
            await client.call_tool("explode", {"text": "MARKER"}, raise_on_error=False)

    asyncio.run(main())
    with contextlib.suppress(openai.BadRequestError):
        openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "MARKER"}])
    """
    server.queue(failure(400, "MODEL MARKER"))
    run(text, tmp_path, collector.env)
    assert sum(span.failed for span in collector.spans) >= 2 and b"MARKER" not in collector.data
    log = json.dumps(logged(tmp_path / "interaction_traces"))
    assert "TOOL MARKER" in log and "MODEL MARKER" in log


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("text", ["x" * 40_000, "é" * 20_000, "你" * 13_400], ids=["ascii", "latin", "cjk"])
def test_600_spans_of_40_kb_all_arrive(protocol, text, connect):
    with Collector(protocol) as collector:
        emit(provider := connect(collector.url, protocol), 600, text=text)
        assert provider.force_flush()
    assert [span.name for span in collector.spans] == [f"span {number}" for number in range(600)]
    assert max(len(data) for _, data in collector.requests) < 4 * 2**20


def test_a_span_that_no_receiver_takes_loses_only_its_largest_value(connect):
    with Collector("grpc") as collector:
        provider = connect(collector.url, "grpc")
        emit(provider, huge="x" * 6_000_000, large="y" * 3_000_000)
        emit(provider, 2)
        assert provider.force_flush()
    first, _, _ = collector.spans
    assert first.attributes == {
        "huge": "[cut: 6000000 bytes are too many for OTLP]",
        "large": "y" * 3_000_000,
    }


def test_a_lone_surrogate_costs_no_batch(connect, collector):
    provider = connect(collector.url)
    span = provider.get_tracer("app").start_span("bad \ud800")
    span.set_status(StatusCode.ERROR, "worse \ud800")
    span.end()
    emit(provider)
    assert provider.force_flush()
    assert [span.name for span in collector.spans] == ["bad \ufffd", "span 0"]


_texts = st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(0, 2000))
_values = st.recursive(
    _texts | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.binary(),
    lambda inner: st.lists(inner).map(tuple) | st.dictionaries(_texts, inner),
    max_leaves=8,
)


@given(st.dictionaries(st.text(min_size=1), _values, max_size=5))
def test_a_span_on_the_wire_is_at_most_twice_its_size(given_attributes):
    span = ReadableSpan("name", SpanContext(1, 1, False), None, Resource({}), given_attributes)
    same, size = fitting.outgoing(span)
    assert same is span and encode_spans([span]).ByteSize() <= 2 * size


def test_equal_values_of_different_types_keep_their_types(connect, collector):
    provider, values = connect(collector.url), [1, True, 1.0, "1", (1,), (True,)] * 2
    for value in values:
        emit(provider, value=value)
    provider.force_flush()
    arrived = [span.attributes["value"] for span in collector.spans]
    assert repr(arrived) == repr([list(value) if isinstance(value, tuple) else value for value in values])


def test_spans_wait_for_a_collector_that_is_down_up_to_the_bound(connect, caplog, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_QUEUE_BYTES", 1_050_000)
    with closed_port() as port:
        emit(provider := connect(f"http://127.0.0.1:{port}"), 25, text="x" * 100_000)
        assert not provider.force_flush()
    with Collector(port=port) as collector:
        assert provider.force_flush()
        provider.shutdown()
    assert [span.name for span in collector.spans] == [f"span {number}" for number in range(10)]
    assert caplog.messages == [
        f"turntrace: dropped 15 spans for {collector.url}/v1/traces (HTTP): its queue was full"
    ]


def test_a_refused_batch_is_counted_with_its_cause_and_later_ones_go_on(connect, collector, caplog):
    collector.status = 401
    emit(provider := connect(collector.url), 3)
    assert not provider.force_flush()
    collector.status = 200
    emit(provider)
    assert provider.force_flush()
    provider.shutdown()
    (message,) = caplog.messages
    assert "dropped 3 spans" in message and "401" in message and len(collector.spans) == 1


@pytest.mark.parametrize(
    ("env", "signal", "protocol", "url"),
    [
        ({}, "traces", "http/protobuf", "http://localhost:4318/v1/traces"),
        ({PROTOCOL: "GRPC"}, "traces", "grpc", "http://localhost:4317"),
        ({ENDPOINT: "http://host:4317"}, "traces", "grpc", "http://host:4317"),
        ({ENDPOINT: " http://host:4318/ "}, "logs", "http/protobuf", "http://host:4318/v1/logs"),
        (
            {ENDPOINT: "http://host:4317", PROTOCOL: "http/protobuf"},
            "traces",
            "http/protobuf",
            "http://host:4317/v1/traces",
        ),
        (
            {ENDPOINT: "https://host/otel/v1/traces"},
            "metrics",
            "http/protobuf",
            "https://host/otel/v1/metrics",
        ),
        ({ENDPOINT: "localhost:4317"}, "traces", "grpc", "http://localhost:4317"),
        ({ENDPOINT: "[::1]:4318"}, "traces", "http/protobuf", "http://[::1]:4318/v1/traces"),
        ({ENDPOINT: "host:4317"}, "traces", "grpc", "https://host:4317"),
        (
            {ENDPOINT: "host:4317", "OTEL_EXPORTER_OTLP_INSECURE": "true"},
            "traces",
            "grpc",
            "http://host:4317",
        ),
        ({ENDPOINT: "unix:///run/otel.sock"}, "traces", "grpc", "unix:///run/otel.sock"),
        (
            {ENDPOINT: "http://a", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://b/in"},
            "traces",
            "http/protobuf",
            "http://b/in",
        ),
        (
            {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://b:4318"},
            "traces",
            "http/protobuf",
            "http://b:4318/v1/traces",
        ),
    ],
)
def test_endpoints_as_users_type_them(env, signal, protocol, url, monkeypatch):
    monkeypatch.setattr(os, "environ", env)
    target = resolve(signal)
    assert (target.protocol, target.url) == (protocol, url)


@pytest.mark.parametrize(
    "endpoint", ["http://", "http://host:port", "ftp://host", "http://[::1", "http://me:MARKER@:1"]
)
def test_a_bad_endpoint_is_named_but_not_quoted(endpoint, monkeypatch):
    monkeypatch.setenv(ENDPOINT, endpoint)
    assert probe() == ("an invalid endpoint", f"{ENDPOINT} must be a URL such as http://localhost:4318")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_probe(protocol, monkeypatch):
    assert probe() == (None, None)
    monkeypatch.setenv(PROTOCOL, protocol)
    with Collector(protocol) as good, Collector(protocol, signals=["logs"]) as wrong, closed_port() as port:
        found = []
        for url in (good.url, wrong.url, f"http://me:MARKER@127.0.0.1:{port}?key=MARKER"):
            monkeypatch.setenv(ENDPOINT, url)
            found.append(probe())
    assert found[0][0].startswith(good.url) and found[0][1] is None and good.spans == []
    assert ("UNIMPLEMENTED" if protocol == "grpc" else "404") in found[1][1]
    assert found[2][1] == "nothing listens there" and "MARKER" not in str(found)
