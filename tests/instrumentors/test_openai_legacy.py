"""openai 0.28. These tests run only in an environment that has it."""

import asyncio
import inspect
import json

import openai
import pytest
from opentelemetry import context

import turntrace
from tests.support.frameworks import TOOL_TURN
from tests.support.recording import Recording, events, logged, run, types
from tests.support.server import Raw, failure
from tests.support.wire import Answer

pytestmark = pytest.mark.skipif(not openai.version.VERSION.startswith("0.28"), reason="needs openai 0.28")

QUESTION = [{"role": "user", "content": "Hi"}]
TEXT = "Hello there, friend."
COST = "gen_ai.usage.cost.amount"
ASKED = {
    "ChatCompletion": {"model": "gpt-4o-mini", "messages": QUESTION},
    "Completion": {"model": "gpt-3.5-turbo-instruct", "prompt": "Hi"},
    "Embedding": {"model": "text-embedding-3-small", "input": "Hi"},
}

each_mode = pytest.mark.parametrize("is_async", [False, True])


@pytest.fixture(autouse=True)
def _pointed_at(server, monkeypatch):
    monkeypatch.setattr(openai, "api_base", f"{server.url}/v1")
    monkeypatch.setattr(openai, "api_key", "test-key")


async def create(is_async, resource="ChatCompletion", **keywords):
    keywords = {key: value for key, value in (ASKED[resource] | keywords).items() if value is not None}
    resource = getattr(openai, resource)
    return await resource.acreate(**keywords) if is_async else resource.create(**keywords)


async def step(stream):
    return await anext(stream, None) if inspect.isasyncgen(stream) else next(stream, None)


async def whole(is_async, resource="ChatCompletion", **keywords):
    result = await create(is_async, resource, **keywords)
    seen = [type(result)]
    while keywords.get("stream") and (chunk := await step(result)) is not None:
        seen.append(chunk)
    return seen if keywords.get("stream") else [*seen, result]


@pytest.fixture
def compared(server, tmp_path):
    """Plays a scenario without turntrace and with it. The app and the server must see the same."""

    def compared(scenario, reply=None):
        runs, reply = [], reply or Answer(TEXT)
        for is_traced in (False, True):
            recording = Recording(tmp_path / "traces") if is_traced else None
            server.requests.clear()
            server.queue(reply)
            try:
                seen = asyncio.run(scenario())
            except (Exception, asyncio.CancelledError) as error:
                seen = type(error)
            runs.append((seen, server.requests[:]))
        assert runs[1] == runs[0]
        assert not context.get_current()
        return recording

    return compared


@each_mode
@pytest.mark.parametrize(
    ("resource", "stream"),
    [(name, mode) for name in ASKED for mode in (None, True) if not mode or name != "Embedding"],
)
def test_a_call_is_one_costed_span(server, compared, is_async, resource, stream):
    options = {"stream": stream, "stream_options": stream and {"include_usage": True}}
    recording = compared(lambda: whole(is_async, resource, **options))

    (span,) = recording.spans()
    assert span.attributes["gen_ai.provider.name"] == "openai"
    assert span.attributes["gen_ai.request.model"] == ASKED[resource]["model"]
    assert (span.attributes["gen_ai.usage.input_tokens"], span.attributes["server.port"]) == (
        80,
        server.server_port,
    )
    assert span.attributes[COST] > 0
    assert recording.records()[0]["events"][-1]["content"] == ("Hi" if resource == "Embedding" else TEXT)


@each_mode
@pytest.mark.parametrize("way", ["close", "drop", "hold", "unread"])
def test_a_stream_that_is_left_is_incomplete(compared, is_async, way):
    held = []

    async def scenario():
        stream = await create(is_async, stream=True)
        seen = [await step(stream) for _ in range(0 if way == "unread" else 3)]
        if way == "close":
            await stream.aclose() if is_async else stream.close()
        if way in ("close", "hold"):
            held.append(stream)
        return seen

    recording = compared(scenario)
    assert way == "hold" or recording.spans()
    assert recording.exit()[0]["events"][-1]["content"] == ("" if way == "unread" else TEXT[:8])
    (span,) = recording.spans()
    assert span.attributes["turntrace.stream.incomplete"]
    assert span.status.is_ok


@each_mode
@pytest.mark.parametrize(
    "reply",
    [failure(401), Raw(Answer(TEXT), drop_after=3), [{"error": {"message": "overloaded"}}]],
    ids=["401", "cut", "error event"],
)
def test_a_failure_is_the_sdks_own_exception(compared, is_async, reply):
    (span,) = compared(lambda: whole(is_async, stream=True), reply).spans()

    assert not span.status.is_ok
    assert span.attributes["error.type"].startswith(("openai.error.", "requests.", "aiohttp."))


@pytest.mark.parametrize("stall_after", [-1, 2])
def test_cancellation_propagates(server, compared, stall_after):
    async def scenario():
        task = asyncio.create_task(whole(True, stream=True))
        while not server.requests:
            await asyncio.sleep(0.005)
        task.cancel()
        await task

    (span,) = compared(scenario, Raw(Answer(TEXT), stall_after=stall_after)).spans()
    assert span.attributes["error.type"] == "asyncio.exceptions.CancelledError"


@each_mode
def test_stream_usage_is_asked_for_and_hidden(server, recording, is_async):
    server.queue(*[Answer(TEXT)] * 2)
    plain = asyncio.run(whole(is_async, stream=True))
    turntrace.instrument(stream_usage="always")

    assert asyncio.run(whole(is_async, stream=True)) == plain
    assert [span.attributes.get(COST) for span in recording.spans()] == [None, pytest.approx(24e-6)]


@each_mode
def test_edits_and_another_model(server, recording, is_async):
    turntrace.instrument(model="openai/gpt-5")
    turntrace.patch_openai(lambda messages: [{"role": "system", "content": "In French."}, *messages])
    asyncio.run(whole(is_async))
    asyncio.run(whole(is_async, "Embedding"))

    assert server.requests[0].body == {
        "model": "gpt-5",
        "messages": [{"role": "system", "content": "In French."}, *QUESTION],
    }
    assert server.requests[1].body["model"] == "text-embedding-3-small"
    assert events(recording.records()[0], "llm_prompt")[0]["original"]["model"] == "gpt-4o-mini"


def test_a_failing_hook_or_another_provider_sends_nothing(server):
    turntrace.patch_openai(lambda messages: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(whole(False))
    turntrace.instrument(edit=None, model="anthropic/claude-haiku-4-5", trace=False)
    with pytest.raises(RuntimeError, match=r"does not run with openai 0\.28"):
        asyncio.run(whole(False))

    assert server.requests == []


def test_an_azure_deployment_is_the_model(server, recording):
    azure = {"api_type": "azure", "api_base": server.url, "api_version": "2024-02-01", "model": None}
    server.queue(Answer(TEXT, model="gpt-4o-2024-08-06"))
    asyncio.run(whole(False, engine="team-chat", **azure))
    turntrace.instrument(model="team-fast")
    asyncio.run(whole(False, engine="team-chat", **azure))

    span = recording.spans()[0]
    assert (span.name, span.attributes["gen_ai.provider.name"]) == ("chat team-chat", "azure.ai.openai")
    assert span.attributes[COST] == pytest.approx(400e-6)
    assert server.requests[1].path == "/openai/deployments/team-fast/chat/completions"
    assert server.requests[1].data == server.requests[0].data


def test_credentials_are_recorded_nowhere(server, recording):
    server.queue(failure(401, "neither MARKER1 nor MARKER2"))
    with pytest.raises(openai.error.AuthenticationError):
        asyncio.run(whole(False, api_key="MARKER1", headers={"x-team": "MARKER2"}))

    recorded = json.dumps(recording.records()) + recording.spans()[0].to_json()
    assert "neither [hidden] nor [hidden]" in recorded
    assert "MARKER" not in recorded


def test_an_unmodified_agent_that_calls_functions(server, tmp_path):
    program = """
        import json, openai

        messages, functions = [], [{"name": "add", "parameters": {"type": "object"}}]
        for question in ("What is 1 + 2?", "And again?"):
            messages.append({"role": "user", "content": question})
            while True:
                reply = openai.ChatCompletion.create(model="gpt-4o-mini", messages=messages, functions=functions)
                messages.append(message := reply.choices[0].message)
                if "function_call" not in message:
                    break
                total = sum(json.loads(message.function_call.arguments).values())
                messages.append({"role": "function", "name": "add", "content": str(total)})
            print(message.content)
    """
    asks = {
        "role": "assistant",
        "content": None,
        "function_call": {"name": "add", "arguments": '{"a": 1, "b": 2}'},
    }
    choices = [{"index": 0, "message": asks, "finish_reason": "function_call"}]
    server.queue(
        Answer(extra={"choices": choices}), "It is 3.", Answer(extra={"choices": choices}), "Still 3."
    )
    done = run(program, tmp_path)

    assert (done.stdout, done.stderr) == ("It is 3.\nStill 3.\n", "")
    first, second = records = logged(tmp_path / "interaction_traces")
    assert first["conversation_id"] == second["conversation_id"]
    for record in records:
        assert types(record) == TOOL_TURN
        assert record["metadata"]["cost_usd"] == pytest.approx(48e-6)
