"""Real instrumentation, alone and switched on together with ours: one record, and each token counted once."""

import json
from importlib.util import find_spec

import anthropic
import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import turntrace
from tests.support.frameworks import TOOL_TURN
from tests.support.recording import logged, run, types
from tests.support.wire import Answer
from turntrace_exporters import TurnExporter

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
QUESTION = [{"role": "user", "content": "1 + 2?"}]


class Traced:
    def __init__(self, folder, processor):
        self.folder, self.spans = folder, InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.spans))
        self.provider.add_span_processor(processor(TurnExporter(folder)))

    def with_ours(self):
        turntrace.instrument(trace_dir=self.folder, tracer_provider=self.provider)

    def finish(self):
        """All records, and the input tokens summed over all spans."""
        turntrace.uninstrument()
        self.provider.shutdown()
        counts = [
            span.attributes.get("gen_ai.usage.input_tokens", 0) for span in self.spans.get_finished_spans()
        ]
        return logged(self.folder), sum(counts)


@pytest.fixture(params=[SimpleSpanProcessor, BatchSpanProcessor], ids=["simple", "batch"])
def traced(request, tmp_path):
    return Traced(tmp_path / "traces", request.param)


@pytest.fixture
def one_tool_call(server):
    server.queue(Answer(calls=[("c1", "add", {"a": 1, "b": 2})]), "It is 3.")


def add(a: int, b: int) -> str:
    """Add two numbers."""
    return str(a + b)


def pydantic_agent(provider, **options):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    agent = pydantic_ai.Agent("openai-chat:gpt-4o-mini", instructions="Be brief.", name="calc", **options)
    agent.instrument = pydantic_ai.InstrumentationSettings(tracer_provider=provider)
    return agent


@pytest.mark.parametrize("together", [False, True])
def test_pydantic_ai(traced, one_tool_call, together):
    if together:
        traced.with_ours()
    agent = pydantic_agent(traced.provider, tools=[add])
    agent.run_sync("And now?", message_history=agent.run_sync("1 + 2?").all_messages())
    (first, second), tokens = traced.finish()
    assert (types(first), tokens, first["metadata"]["cost_usd"]) == (TOOL_TURN, 240, 0.000048)
    assert [first["events"][at]["content"] for at in (0, 3, 5)] == ["1 + 2?", "3", "It is 3."]
    assert first["conversation_id"] == second["conversation_id"]


def test_pydantic_ai_around_our_mcp_call(traced, one_tool_call):
    fastmcp = pytest.importorskip("fastmcp")
    traced.with_ours()
    calculator = fastmcp.FastMCP("calculator", tools=[add])

    async def through_mcp(a: int, b: int) -> str:
        async with fastmcp.Client(calculator) as client:
            return (await client.call_tool("add", {"a": a, "b": b})).data

    through_mcp.__name__ = "add"
    pydantic_agent(traced.provider, tools=[through_mcp]).run_sync("1 + 2?")
    records, tokens = traced.finish()
    told = [kind for record in records for kind in types(record) if kind != "step"]
    assert (told, tokens) == (TOOL_TURN, 160)


@pytest.mark.parametrize("together", [False, True])
def test_anthropics_tool_runner(traced, one_tool_call, together):
    if together:
        traced.with_ours()
    client = anthropic.Anthropic(open_telemetry={"tracer_provider": traced.provider})
    tools = [anthropic.beta_tool(add)]
    client.beta.messages.tool_runner(
        model="claude-haiku-4-5", max_tokens=99, tools=tools, messages=QUESTION
    ).until_done()
    [record], tokens = traced.finish()
    assert types(record) == TOOL_TURN[not together :]  # By default its spans have no content.
    assert (tokens, record["metadata"]["cost_usd"]) == (160, 0.00036)


def test_util_genai(traced, monkeypatch):
    monkeypatch.setenv(CAPTURE, "SPAN_ONLY")
    made = pytest.importorskip("opentelemetry.util.genai.types")
    from opentelemetry.util.genai.handler import TelemetryHandler

    handler = TelemetryHandler(tracer_provider=traced.provider)
    with handler.invoke_local_agent(agent_name="greeter"):
        with handler.tool("clock") as tool:
            tool.arguments, tool.tool_result = {"zone": "UTC"}, "noon"
        with handler.inference("gcp.gemini", request_model="gemini-2.5-flash") as call:
            call.input_messages = [made.InputMessage("user", [made.TextPart("Hi")])]
            call.output_messages = [made.OutputMessage("assistant", [made.TextPart("Good day")], "stop")]
            call.input_tokens, call.output_tokens = 1000, 100
    [record], _ = traced.finish()
    assert types(record) == ["tool_call", "tool_result", "user_input", "llm_prompt", "llm_response"]
    assert (record["events"][0]["arguments"], record["events"][-1]["content"]) == (
        {"zone": "UTC"},
        "Good day",
    )
    assert (record["metadata"]["name"], record["metadata"]["cost_usd"] > 0) == ("greeter", True)


@pytest.mark.parametrize("where", ["inside ours", "beside ours"])
def test_a_span_for_our_call_that_is_not_around_it(traced, server, where):
    """As under litellm, and as with a library that makes its span once the reply is in."""
    traced.with_ours()
    tracer, attributes = traced.provider.get_tracer("other"), {"gen_ai.operation.name": "chat"}
    hooks = [lambda _: tracer.start_span("chat", attributes=attributes).end()] * (where == "inside ours")
    client = openai.OpenAI(http_client=openai.DefaultHttpxClient(event_hooks={"response": hooks}))
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=QUESTION)
    if where == "beside ours":
        tracer.start_span("chat", attributes=attributes | {"gen_ai.response.id": reply.id}).end()
    assert len(traced.finish()[0]) == 1


def test_under_the_launcher(tmp_path):
    program = """
        from opentelemetry import trace

        attributes = {"gen_ai.operation.name": "chat", "gen_ai.prompt": "Hi", "gen_ai.completion": "Hello"}
        trace.get_tracer("other").start_span("chat", attributes=attributes).end()
    """
    run(program, tmp_path, {"OTEL_TRACES_EXPORTER": "turntrace_jsonl"})
    assert list(map(types, logged(tmp_path / "interaction_traces"))) == [
        ["user_input", "llm_prompt", "llm_response"]
    ]


def has_official():
    return all(find_spec(f"opentelemetry.instrumentation.{name}") for name in ("genai", "genai.openai"))


@pytest.mark.skipif(not has_official(), reason="opentelemetry-instrumentation-genai-openai is not installed")
@pytest.mark.parametrize("ours", ["before", "after", "off"])
def test_the_official_instrumentor(server, tmp_path, ours):
    program = f"""
        import json, openai, turntrace
        from opentelemetry import trace
        from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from turntrace_exporters import TurnExporter

        provider, spans = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(spans))
        provider.add_span_processor(BatchSpanProcessor(TurnExporter()))
        trace.set_tracer_provider(provider)
        if {ours == "before"}:
            turntrace.instrument()
        OpenAIInstrumentor().instrument()
        if {ours == "after"}:
            turntrace.instrument()

        client, asked = openai.OpenAI(), dict(model="gpt-4o-mini", messages={QUESTION})
        client.chat.completions.create(**asked)
        list(client.chat.completions.create(**asked, stream=True, stream_options=dict(include_usage=True)))
        client.responses.create(model="gpt-4o-mini", input="Hi")
        list(client.responses.create(model="gpt-4o-mini", input="Hi", stream=True))
        if {ours != "off"}:
            import litellm

            litellm.completion(**asked)
        print(json.dumps([span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans.get_finished_spans()]))
    """
    counted = json.loads(run(program, tmp_path, {CAPTURE: "SPAN_ONLY"}, launcher=False).stdout)
    billed = [answer.input_tokens for answer in server.billed]
    records = logged(tmp_path / "interaction_traces")
    assert sum(counted) == sum(billed)
    assert [record["metadata"]["usage"]["input_tokens"] for record in records] == billed
    assert {record["events"][-1]["content"] for record in records} == {"Hello there, friend."}
