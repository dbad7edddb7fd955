"""What each kind of request and ending leaves, and that the app sees what it would without us."""

import asyncio
import json
from datetime import timedelta

import pytest
from mcp import types as mcp_types
from opentelemetry import baggage, context, trace
from opentelemetry.trace import SpanKind, StatusCode

import turntrace
from tests.instrumentors.mcp import shop
from tests.instrumentors.mcp.ways import (
    IS_V1,
    SESSION,
    McpError,
    call,
    connect,
    each,
    ignore,
    needs_v2,
    run,
    traffic,
)
from tests.support.recording import events, types
from tests.support.recording import run as run_program
from turntrace_core import turns
from turntrace_instrumentors.mcp import requests


@each("memory")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("add", {"a": 1, "b": 2}), ("add", {"a": "x"}), ("refuse", {"text": "way"}), ("missing", {})],
)
def test_the_result_is_as_without_us(way, name, arguments, request):
    plain = run(call(way, name, arguments))
    recording = request.getfixturevalue("recording")
    assert run(call(way, name, arguments)) == plain
    [record] = recording.exit()
    assert record["metadata"]["status"] == ("error" if plain.get("isError") else "ok")
    assert events(record, "tool_result")[0]["content"] == plain["content"][0]["text"]


@each("memory")
@pytest.mark.parametrize("given", [None, {"tenant": "acme", "nested": {"a": [1]}}])
def test_context_is_sent_and_the_callers_keys_stay(way, given, recording):
    async def main():
        token = context.attach(baggage.set_baggage("plan", "free"))
        before = context.get_current()
        result = await call(way, "meta", {}, meta=given)
        assert context.get_current() is before
        context.detach(token)
        return json.loads(result["content"][0]["text"])

    copy = json.loads(json.dumps(given))
    seen = run(main())
    sent = recording.spans("execute_tool")[-1].context
    assert seen["traceparent"].startswith(f"00-{sent.trace_id:032x}-{sent.span_id:016x}-")
    assert seen["baggage"] == "plan=free"
    assert seen.items() >= (given or {}).items()
    assert given == copy


@each("memory", clients=("session", "client"))
def test_an_error_result_that_starts_with_an_image(way, recording):
    result = run(call(way, "show", {"size": 256, "fail": True}))
    assert (result["isError"], result["content"][0]["data"]) == (True, shop.picture(256))
    [record] = recording.exit()
    [event] = events(record, "tool_result")
    assert (event["content"], event["error"]["type"]) == ("[image: image/png]\na cat", "tool_error")
    assert [
        (span.status.status_code, span.attributes["error.type"]) for span in recording.spans("execute_tool")
    ] == [(StatusCode.ERROR, "tool_error")] * 2


@each("memory")
def test_other_requests_are_turns_of_their_own(way, recording):
    async def main():
        async with connect(way) as client:
            await client.read_resource("shop://hours")
            await client.get_prompt("greet", {"name": "world"})
            with pytest.raises(McpError) as caught:
                await client.read_resource("shop://user:secret@nowhere/x?token=secret")
            return caught.value.error.code

    code = run(main())
    read, prompt, failed = recording.exit()
    assert [(each["name"], each["kind"]) for each in read["events"] + prompt["events"]] == [
        ("resources/read", "mcp"),
        ("prompts/get greet", "mcp"),
    ]
    assert read["events"][0]["output"]["contents"][0]["text"] == "nine to five"
    assert prompt["events"][0]["input"] == {"name": "greet", "arguments": {"name": "world"}}
    assert traffic(prompt) == ["sent prompts/get", "received reply to prompts/get"]
    assert (failed["metadata"]["status"], failed["metadata"]["error"]["type"]) == ("error", str(code))
    assert failed["mcp_traces"][-1]["message"]["error"]["code"] == code
    spans = [span.attributes for span in recording.spans() if span.kind is SpanKind.CLIENT][-3:]
    assert (spans[0]["mcp.resource.uri"], spans[1]["gen_ai.prompt.name"]) == ("shop://hours", "greet")
    assert (spans[2]["rpc.response.status_code"], spans[2]["mcp.resource.uri"]) == (
        str(code),
        "shop://nowhere/x",
    )
    assert not recording.spans("execute_tool")


@each("memory")
def test_a_cancelled_call(way, recording):
    async def main():
        started = asyncio.Event()

        async def progress(*_):
            started.set()

        async with connect(way) as client:
            task = asyncio.create_task(client.call_tool("hang", {}, progress_callback=progress))
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    run(main())
    record = recording.records()[0]
    assert record["metadata"]["status"] == "error"
    assert events(record, "tool_result")[0]["error"]["type"] == "asyncio.exceptions.CancelledError"
    assert {"sent tools/call", "received notifications/progress"} <= set(traffic(record))
    assert [span.status.status_code for span in recording.spans("execute_tool")] == [StatusCode.ERROR] * 2
    assert not requests.sent_from_here
    assert not turns.open_turns


def test_a_call_that_times_out_keeps_its_turn(recording):
    async def main():
        async with connect(SESSION) as client:
            with turntrace.turn("wait"):
                with pytest.raises(McpError):
                    await client.call_tool("hang", {}, timedelta(milliseconds=50) if IS_V1 else 0.05)
                await client.call_tool("echo", {"text": "next"})

    run(main())
    [record] = recording.exit()
    assert [bool(each.get("error")) for each in events(record, "tool_result")] == [True, False]
    assert ("sent notifications/cancelled" in traffic(record)) != IS_V1


def test_a_call_in_flight_at_exit_is_written(recording):
    async def main():
        started = asyncio.Event()

        async def progress(*_):
            started.set()

        async with connect(SESSION) as client:
            task = asyncio.create_task(client.call_tool("hang", {}, progress_callback=progress))
            await started.wait()
            [record] = recording.exit()
            task.cancel()
            return record

    record = run(main())
    assert events(record, "tool_result")[0]["error"]["type"] == "unfinished"
    assert "sent tools/call" in traffic(record)


@each("memory", "stdio", clients=("session",))
def test_sampling_is_a_step_of_the_call_that_caused_it(way, recording, server):
    import openai

    async def sample(_, params):
        async with openai.AsyncOpenAI() as model:
            messages = [{"role": "user", "content": params.messages[0].content.text}]
            reply = await model.chat.completions.create(model="gpt-4o-mini", messages=messages)
        text = mcp_types.TextContent(type="text", text=reply.choices[0].message.content)
        return mcp_types.CreateMessageResult(role="assistant", content=text, model="gpt-4o-mini")

    result = run(call(way, "sample", {"text": "Hi"}, {"sampling_callback": sample}))
    assert result["content"][0]["text"] == "Hello there, friend."
    [record] = recording.exit()
    assert types(record) == ["tool_call", "llm_prompt", "llm_response", "step", "tool_result"]
    assert record["events"][1]["parent_span_id"] == record["events"][3]["span_id"]
    assert record["events"][3]["parent_span_id"] == record["events"][4]["span_id"]
    assert traffic(record).count("received sampling/createMessage") == 1
    assert traffic(record).count("sent reply to sampling/createMessage") == 1
    assert record["metadata"]["usage"]["input_tokens"] == 80
    assert [each["timestamp"] for each in record["mcp_traces"]] == sorted(
        each["timestamp"] for each in record["mcp_traces"]
    )


@each("memory")
def test_a_model_call_in_an_in_process_tool_joins_the_clients_turn(way, recording, server):
    run(call(way, "think", {"text": "Hi"}))
    [record], [chat], [_, sent] = recording.exit(), recording.spans("chat"), recording.spans("execute_tool")
    assert types(record) == ["tool_call", "llm_prompt", "llm_response", "tool_result"]
    assert chat.parent.span_id == sent.context.span_id
    assert record["events"][1]["parent_span_id"] == record["events"][-1]["span_id"]


@pytest.mark.parametrize(
    ("name", "arguments", "is_covered"),
    [
        ("echo", {"words": "hi"}, True),
        ("shop_echo", {"words": "hi"}, True),
        ("repeat", {"text": "hi"}, True),
        ("call_any", {"tool": "echo", "arguments": {"text": "hi"}}, True),
        ("echo_all", {"words": ["hi"]}, False),
    ],
)
def test_a_tool_function_that_wraps_the_call_is_the_one_run(name, arguments, is_covered, recording):
    async def main():
        async with connect(SESSION) as client:

            @turntrace.tool(name)
            async def wrapper(words=None, text=None, tool=None, arguments=None):
                return (await client.call_tool("echo", {"text": "hi"})).content[0].text

            await wrapper(**arguments)

    run(main())
    [record] = recording.exit()
    ours = [span for span in recording.spans("execute_tool") if span.kind is not SpanKind.SERVER]
    expected = [name] if is_covered else [name, "echo"]
    assert [each["tool_name"] for each in events(record, "tool_call")] == expected
    assert [span.attributes["gen_ai.tool.name"] for span in reversed(ours)] == expected
    assert (ours[0].attributes["mcp.method.name"], ours[0].attributes["jsonrpc.request.id"]) == (
        "tools/call",
        "1" if IS_V1 else "2",
    )
    assert traffic(record).count("sent tools/call") == 1


def test_a_function_that_passes_a_secret_on_is_still_one_run(recording):
    async def main():
        async with connect(SESSION) as client:

            @turntrace.tool
            async def say(**arguments):
                await client.call_tool("echo", arguments)

            await say(text="hi", api_key="k-123456")

    run(main())
    [record] = recording.exit()
    assert [each["tool_name"] for each in events(record, "tool_call")] == ["say"]


@each("memory")
def test_a_served_function_may_have_our_decorator_too(way, recording):
    server, _ = shop.framework(way.flavour)

    @server.tool()
    @turntrace.tool
    def double(number: int) -> int:
        turntrace.log("doubling")
        return number * 2

    run(call(way, "double", {"number": 4}, {"server": server}))
    assert [types(record) for record in recording.exit()] == [["tool_call", "log", "tool_result"]]
    assert len(recording.spans("execute_tool")) == 2


@each("memory", clients=("client", "fastmcp"))
def test_rounds_that_ask_for_input_are_one_run(way, recording):
    server, Context = shop.framework(way.flavour)

    @server.tool()
    async def book(ctx: Context) -> str | mcp_types.InputRequiredResult:
        if ctx.input_responses:
            return "booked"
        schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}}
        params = mcp_types.ElicitRequestFormParams(message="Sure?", requested_schema=schema)
        return mcp_types.InputRequiredResult(input_requests={"sure": mcp_types.ElicitRequest(params=params)})

    async def agree(*_):
        return (
            {"sure": True} if way.client == "fastmcp" else mcp_types.ElicitResult(action="accept", content={})
        )

    option = "elicitation_handler" if way.client == "fastmcp" else "elicitation_callback"
    run(call(way, "book", {}, {"server": server, option: agree}))
    [record] = recording.exit()
    assert (types(record), record["events"][1]["content"]) == (["tool_call", "tool_result"], "booked")
    assert traffic(record).count("sent tools/call") == 2
    assert [span.kind for span in recording.spans("execute_tool")].count(SpanKind.CLIENT) == 1


@needs_v2
def test_client_middleware_adds_no_span_and_its_changes_are_recorded(recording):
    async def tag(message, call_next):
        return await call_next(message.with_meta({"tenant": "acme"}))

    run(call(SESSION, "echo", {"text": "hi"}, {"middleware": [tag]}))
    [record] = recording.exit()
    [sent] = [
        each["message"] for each in record["mcp_traces"] if each["message"].get("method") == "tools/call"
    ]
    assert sent["params"]["_meta"].keys() == {"tenant", "traceparent"}
    assert {span.instrumentation_scope.name for span in recording.spans()} == {"turntrace"}


@each("memory")
def test_nothing_is_sent_or_recorded_after_uninstrument(way, recording):
    turntrace.uninstrument()
    turntrace.intercept(lambda request: None)  # An edit hook sets all hooks, but records nothing.
    run(call(way, "add", {"a": 1, "b": 2}, progress_callback=ignore))
    assert recording.exit() == []
    assert "turntrace" not in {span.instrumentation_scope.name for span in recording.spans()}
    assert not trace.get_current_span().get_span_context().is_valid


def test_an_apps_own_module_named_mcp_is_left_alone(tmp_path):
    (tmp_path / "mcp.py").write_text("PORT = 1")
    done = run_program("import mcp; print(mcp.PORT)", tmp_path)
    assert (done.stdout, done.stderr) == ("1\n", "")
