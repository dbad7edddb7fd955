"""A program that was written for openai, on another model or another provider."""

import asyncio
import json
import socket

import anthropic
import httpx
import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import turntrace
from tests.support.frameworks import TOOL_TURN
from tests.support.litellm_calls import CACHED, QUESTION, another_provider, awaited, read, tokens
from tests.support.recording import events, logged, run, types
from tests.support.server import Raw, failure
from tests.support.wire import Answer
from turntrace_core import wire
from turntrace_instrumentors import LiteLLMInstrumentor, swap

CLAUDE = "anthropic/claude-haiku-4-5"
TEXT = "Hello there, friend."
COST = "gen_ai.usage.cost.amount"
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]

each_mode = pytest.mark.parametrize("is_async", [False, True])


@pytest.fixture
def elsewhere(monkeypatch, server, recording):
    turntrace.instrument(model=CLAUDE)
    yield from another_provider(monkeypatch)


def ask(is_async, client=None, **keywords):
    """The reply, or a stream and its chunks."""

    async def app():
        made = (openai.AsyncOpenAI if is_async else openai.OpenAI)(**client or {})
        keywords.setdefault("messages", QUESTION)
        result = await awaited(lambda: made.chat.completions.create(model="gpt-4o-mini", **keywords))
        return (result, await read(result, is_async)) if keywords.get("stream") else result

    return asyncio.run(app())


@pytest.mark.parametrize(
    ("provider", "before", "model", "local"),
    [
        ("openai", "gpt-4o", "gpt-5", "gpt-5"),
        ("openai", "gpt-4o", "openai/gpt-5", "gpt-5"),
        ("openai", "gpt-4o", CLAUDE, None),
        ("openai", "gpt-4o", "litellm/openai/gpt-5", None),
        ("openai", "my-tune", "Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("openai", "my-tune", "openai/openai/gpt-oss-20b", "openai/gpt-oss-20b"),
        ("openai", "meta-llama/Llama-3.1-8B", "openai/gpt-oss-20b", "openai/gpt-oss-20b"),
        ("openrouter", "openai/gpt-4o", CLAUDE, CLAUDE),
        ("openrouter", "openai/gpt-4o", f"litellm/{CLAUDE}", None),
        ("groq", "llama-3.3-70b-versatile", "openai/gpt-oss-120b", "openai/gpt-oss-120b"),
        ("azure.ai.openai", "team-chat", "azure/team-fast", "team-fast"),
        ("azure.ai.openai", "team-chat", "openai/gpt-5", None),
        ("anthropic", "claude-opus-4-1", CLAUDE, "claude-haiku-4-5"),
    ],
)
def test_which_names_stay_with_the_apps_server(provider, before, model, local):
    assert swap.local_name(model, before, wire.origin(provider)) == local


@pytest.mark.parametrize(
    ("model", "sent"), [("openai/gpt-5", "gpt-5"), ("meta-llama/llama-3", "meta-llama/llama-3")]
)
def test_a_name_that_stays_is_sent_with_the_apps_key(server, elsewhere, model, sent):
    turntrace.instrument(model=model)
    openai.OpenAI().responses.create(model="gpt-4o-mini", input="Hi")

    (request,) = server.requests
    assert (request.body["model"], request.headers["authorization"]) == (sent, "Bearer test-key")


@each_mode
@pytest.mark.parametrize("litellm_is_traced", [True, False])
def test_the_app_gets_openais_objects_and_the_span_names_who_answered(
    server, elsewhere, recording, is_async, litellm_is_traced
):
    if not litellm_is_traced:
        LiteLLMInstrumentor().uninstrument()
    elsewhere.queue(Answer("Adding.", [("toolu_1", "add", {"a": 1})], usage=CACHED))
    reply = ask(is_async, tools=TOOLS)

    ChatCompletion.model_validate(reply.model_dump())
    assert type(reply) is ChatCompletion
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("Adding.", "tool_calls")
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"a": 1}
    assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (12100, 10000)
    (span,) = recording.spans("chat")
    assert (span.name, span.attributes["gen_ai.provider.name"]) == ("chat claude-haiku-4-5", "anthropic")
    assert span.attributes["server.port"] == elsewhere.server_port
    assert span.attributes[COST] == pytest.approx(0.004975)
    assert tokens(recording) == (12100, 200)
    assert events(recording.exit()[0], "llm_prompt")[0]["original"] == {"model": "gpt-4o-mini"}
    assert server.requests == []


@each_mode
@pytest.mark.parametrize("asks_for_usage", [False, True])
def test_a_stream(elsewhere, recording, is_async, asks_for_usage):
    elsewhere.queue(Answer(TEXT, [("toolu_1", "add", {"a": 1}), ("toolu_2", "add", {"b": 2})], usage=CACHED))
    options = {"stream_options": {"include_usage": True}} if asks_for_usage else {}
    stream, chunks = ask(is_async, stream=True, tools=TOOLS, **options)

    assert type(stream) is (openai.AsyncStream if is_async else openai.Stream)
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk.model_dump())
    if asks_for_usage:
        last = chunks.pop()
        assert (last.choices, last.usage.completion_tokens) == ([], 200)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == TEXT
    assert chunks[-1].choices[0].finish_reason == "tool_calls"
    assert tokens(recording) == (12100, 200)
    assert recording.spans("chat")[0].attributes[COST] == pytest.approx(0.004975)
    assert [call["arguments"] for call in events(recording.exit()[0], "tool_call")] == [{"a": 1}, {"b": 2}]


def test_an_app_that_stops_at_the_finish_reason_still_has_its_cost(elsewhere, recording):
    with openai.OpenAI().chat.completions.create(
        model="gpt-4o-mini", messages=QUESTION, stream=True
    ) as stream:
        next(chunk for chunk in stream if chunk.choices[0].finish_reason)

    assert recording.spans()[0].attributes[COST] == pytest.approx(180e-6)


@each_mode
def test_a_stream_that_is_closed_early(elsewhere, recording, is_async):
    elsewhere.queue(Raw(Answer("word" * 20), stall_after=8))

    async def app():
        client = openai.AsyncOpenAI() if is_async else openai.OpenAI()
        stream = await awaited(
            lambda: client.chat.completions.create(model="a", messages=QUESTION, stream=True)
        )
        await read(stream, is_async, 3)
        await awaited(stream.close)

    asyncio.run(app())
    assert recording.spans()[0].attributes["turntrace.stream.incomplete"]
    assert recording.records()[0]["events"][-1]["content"].startswith("wordword")


def test_the_sdks_helpers_and_raw_responses(elsewhere, recording):
    class Sum(pydantic.BaseModel):
        total: int

    completions, asked = openai.OpenAI().chat.completions, {"model": "gpt-4o-mini", "messages": QUESTION}
    assert completions.with_raw_response.create(**asked).parse().choices[0].message.content == TEXT
    with completions.with_streaming_response.create(**asked) as response:
        assert response.json()["choices"][0]["message"]["content"] == TEXT
    with completions.with_streaming_response.create(**asked, stream=True) as response:
        assert [line for line in response.iter_lines() if line][-1] == "data: [DONE]"
    elsewhere.queue(Answer(calls=[("toolu_1", "add", {"a": 1})]), '{"total": 3}')
    with completions.stream(**asked, tools=TOOLS) as stream:
        assert stream.get_final_completion().choices[0].message.tool_calls[0].function.arguments == '{"a": 1}'
    assert completions.parse(**asked, response_format=Sum).choices[0].message.parsed == Sum(total=3)

    assert tokens(recording) == (5 * 80, 5 * 20)


@each_mode
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, openai.BadRequestError), (401, openai.AuthenticationError), (429, openai.RateLimitError)],
)
def test_errors_have_openais_types(elsewhere, recording, is_async, stream, status, kind):
    elsewhere.queue(failure(status, "not with key-for-anthropic"))
    with pytest.raises(kind, match="not with") as raised:
        ask(is_async, {"max_retries": 0}, stream=stream)

    assert type(raised.value) is kind
    assert recording.spans()[0].attributes["error.type"] == f"openai.{kind.__name__}"
    assert "key-for-anthropic" not in json.dumps(recording.records())


@each_mode
def test_the_sdk_retries_by_its_own_rules(elsewhere, recording, is_async):
    elsewhere.queue(failure(429))
    assert ask(is_async).choices[0].message.content == TEXT

    assert len(elsewhere.requests) == 2
    assert recording.spans()[0].attributes["turntrace.retries"] == 1
    assert tokens(recording) == (80, 20)


@each_mode
def test_a_broken_connection_and_a_timeout(elsewhere, recording, monkeypatch, is_async):
    elsewhere.queue(Raw(Answer("word" * 20), drop_after=6), Raw(Answer(TEXT), stall_after=-1))
    # Before version 3, openai lets its HTTP library's error out of a stream.
    with pytest.raises(openai.APIConnectionError if openai.__version__ >= "3" else httpx.TransportError):
        ask(is_async, stream=True)
    with pytest.raises(openai.APITimeoutError):
        ask(is_async, {"max_retries": 0, "timeout": 0.2})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ANTHROPIC_API_BASE", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(openai.APIConnectionError):
            ask(is_async, {"max_retries": 0})

    assert [record["metadata"]["status"] for record in recording.records()] == ["error"] * 3


@pytest.mark.parametrize("model", [CLAUDE, "together_ai/some/model", "deepinfra/some/model"])
def test_nothing_that_was_meant_for_openai_goes_elsewhere(server, elsewhere, recording, monkeypatch, model):
    """Where a provider has no key of its own, litellm would take OPENAI_API_KEY."""
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "MARKER")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-gateway: MARKER")
    turntrace.instrument(model=model)
    extras = {"extra_headers": {"x-user": "MARKER"}, "extra_query": {"key": "MARKER"}}
    ask(False, {"default_headers": {"x-team": "MARKER"}}, extra_body={"api_key": "MARKER"}, **extras)

    (request,) = elsewhere.requests
    assert "MARKER" not in json.dumps(request.headers) + request.data.decode()
    assert (server.requests, tokens(recording)) == ([], (80, 20))


def test_an_azure_client_is_swapped_too(server, elsewhere):
    client = openai.AzureOpenAI(azure_endpoint=server.url, api_key="MARKER", api_version="2024-10-21")
    client.chat.completions.create(model="team-chat", messages=QUESTION)

    assert "MARKER" not in json.dumps(elsewhere.requests[0].headers)


def test_a_parameter_that_the_provider_lacks_is_left_out_with_a_notice(elsewhere, caplog):
    for _ in range(2):
        ask(False, frequency_penalty=0.5, temperature=0.25)

    assert elsewhere.requests[0].body["temperature"] == 0.25
    assert [record.message for record in caplog.records if record.name == "turntrace"] == [
        f"turntrace: {CLAUDE} does not take `frequency_penalty`, so it is left out"
    ]


def test_other_apis_get_a_clear_error_and_embeddings_stay(server, elsewhere):
    with pytest.raises(RuntimeError, match="this call uses the responses API"):
        openai.OpenAI().responses.create(model="gpt-4o-mini", input="Hi")
    openai.OpenAI().embeddings.create(model="text-embedding-3-small", input="Hi", encoding_format="float")
    turntrace.instrument(model="openai/gpt-5")
    with pytest.raises(RuntimeError, match="this call uses the messages API"):
        anthropic.Anthropic().messages.create(model="claude-haiku-4-5", messages=QUESTION, max_tokens=5)
    turntrace.instrument(model="litellm/antropic/claude")
    with pytest.raises(RuntimeError, match="does not start with one of litellm's providers"):
        ask(False)

    assert [request.body["model"] for request in server.requests + elsewhere.requests] == [
        "text-embedding-3-small"
    ]


def test_without_litellm_the_error_says_what_to_install(server, elsewhere, monkeypatch):
    monkeypatch.setattr(swap, "find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match=r"Install `turntrace\[litellm\]`"):
        ask(False)

    assert server.requests == elsewhere.requests == []


def test_an_unmodified_agent_runs_on_another_provider(server, elsewhere, tmp_path):
    program = f"""
        import os, openai

        client, messages = openai.OpenAI(), {QUESTION}
        while True:
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools={TOOLS})
            messages.append(message := reply.choices[0].message)
            if not message.tool_calls:
                break
            messages += [{{"role": "tool", "tool_call_id": call.id, "content": "3"}} for call in message.tool_calls]
        try:
            client.chat.completions.create(model="gpt-4o", messages=messages)
        except openai.BadRequestError:
            print(message.content, os.getenv("FROM_DOTENV"), os.getenv("LITELLM_MODE"))
    """
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    elsewhere.queue(Answer(calls=[("toolu_1", "add", {"a": 1, "b": 2})]), "It is 3.", failure(400))
    done = run(program, tmp_path, {"TURNTRACE_MODEL": CLAUDE})

    assert (done.stdout, done.stderr) == ("It is 3. None None\n", "")
    assert elsewhere.requests[1].body["messages"][-1]["content"][0]["tool_use_id"] == "toolu_1"
    record = logged(tmp_path / "interaction_traces")[0]
    assert types(record) == TOOL_TURN
    assert record["metadata"]["cost_usd"] == pytest.approx(360e-6)


def test_the_litellm_that_a_swap_imports_asks_no_other_host(server, elsewhere, tmp_path, monkeypatch):
    program = """
        import os, socket, openai
        resolve = socket.getaddrinfo
        def only_loopback(host, *more, **options):
            if host != "127.0.0.1":
                print("asked for", host)
                raise OSError(host)
            return resolve(host, *more, **options)
        socket.getaddrinfo = only_loopback
        openai.OpenAI().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
        print(os.getenv("LITELLM_OFFLINE_MODE"))
    """
    for name in ("LITELLM_OFFLINE_MODE", "LITELLM_LOCAL_MODEL_COST_MAP"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    done = run(program, tmp_path, {"TURNTRACE_MODEL": CLAUDE})
    assert (done.stdout, done.stderr, len(elsewhere.requests)) == ("None\n", "", 1)
