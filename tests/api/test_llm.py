"""`@llm`, for models that we do not instrument."""

import asyncio
import inspect
import json

import openai
import pytest

import turntrace
from tests.support import wire
from tests.support.frameworks import TOOL_TURN
from tests.support.recording import events, types

USAGE = {"prompt_tokens": 80, "completion_tokens": 20, "total_tokens": 100}
REPORT = {"message": "Hi there.", "usage": USAGE, "cost": 0.5}


def only_call(recording):
    (record,) = recording.records()
    (call,) = events(record, "llm_prompt")
    return record, call


def plain(prompt):
    return REPORT


async def coroutine(prompt):
    return REPORT


def generator(prompt):
    yield from ("Hi ", "there.", {"usage": USAGE, "cost": 0.5})


async def async_generator(prompt):
    for piece in generator(prompt):
        yield piece


def returns_generator(prompt):
    return generator(prompt)


async def returns_async_generator(prompt):
    return async_generator(prompt)


async def outcome(result):
    result = await result if inspect.iscoroutine(result) else result
    if hasattr(result, "__aiter__"):
        return [piece async for piece in result]
    return result if isinstance(result, dict) else list(result)


@pytest.mark.parametrize(
    "function", [plain, coroutine, generator, async_generator, returns_generator, returns_async_generator]
)
def test_each_kind_of_function_reports_usage_and_cost(recording, function):
    traced = turntrace.llm(model="home-made", provider="acme")(function)
    assert asyncio.run(outcome(traced("Hello"))) == asyncio.run(outcome(function("Hello")))
    record, call = only_call(recording)
    assert [event["content"] for event in record["events"]] == ["Hello", "user: Hello", "Hi there."]
    assert (call["model"], call["provider"], call["finish_reason"]) == ("home-made", "acme", "stop")
    assert (call["usage"], call["cost_usd"]) == ({"input_tokens": 80, "output_tokens": 20}, 0.5)
    assert ("time_to_first_chunk_s" in call) == ("generator" in function.__name__)
    (span,) = recording.spans()
    assert (span.name, span.attributes["gen_ai.usage.input_tokens"]) == ("chat home-made", 80)


@pytest.mark.parametrize(
    ("result", "said", "cost"),
    [
        ("Hi.", "Hi.", None),
        (False, "false", None),
        ({"label": "spam"}, '{"label":"spam"}', None),
        ({"message": "Hi.", "usage": {"input_tokens": 80, "output_tokens": 20}}, "Hi.", 0.000024),
        ({"message": "Hi.", "usage": USAGE, "model": "gpt-4o"}, "Hi.", 0.0004),
        ({"message": {"role": "assistant", "content": "Hi."}, "cost": 0}, "Hi.", 0),
        ({"message": "Hi.", "usage": "lots", "cost": -1}, "Hi.", None),
        (wire.chat(wire.Answer("Hi."), {"model": "gpt-4o-mini"}), "Hi.", 0.000024),
    ],
)
def test_what_a_result_says(recording, result, said, cost):
    assert turntrace.llm("gpt-4o-mini")(lambda prompt: result)("Hello") is result
    record, call = only_call(recording)
    assert (events(record, "llm_response")[0]["content"], call.get("cost_usd")) == (said, cost)
    assert record["metadata"]["unpriced_calls"] == (cost is None)


def test_arguments_give_the_request_and_no_credential(recording):
    @turntrace.llm
    def ask(api_key, messages, system="Be brief.", model="home-made", temperature=0.5, headers=None):
        messages.append({"role": "assistant", "content": "changed later"})
        return "Hi."

    @turntrace.llm
    def unnamed(access_token, words):
        return "Hi."

    ask("secret-1", [{"role": "user", "content": "Hello"}], headers={"x": "secret-2"})
    _, call = only_call(recording)
    assert (call["model"], call["content"]) == ("home-made", "system: Be brief.\nuser: Hello")
    assert call["parameters"] == {"temperature": 0.5}
    unnamed("secret-3", "Hello")
    assert events(recording.records()[1], "llm_prompt")[0]["model"] == "unnamed"
    assert "secret" not in json.dumps(recording.records())


def test_a_call_that_an_sdk_adapter_saw_counts_once(server, recording):
    @turntrace.llm
    def inner(prompt):
        openai.OpenAI().chat.completions.create(
            model="gpt-4o-mini", messages=[{"role": "user", "content": prompt}]
        )
        return REPORT

    turntrace.llm(lambda prompt: inner(prompt))("Hello")
    _, call = only_call(recording)
    assert (call["model"], call["cost_usd"], len(recording.spans())) == ("gpt-4o-mini", 0.000024, 1)


def test_an_embedding_inside_does_not_stand_for_the_call(server, recording):
    @turntrace.llm
    def ask(prompt):
        openai.OpenAI().embeddings.create(model="text-embedding-3-small", input=prompt)
        return REPORT

    with turntrace.turn():
        ask("Hello")
    record, _ = only_call(recording)
    assert types(record) == ["embedding", "user_input", "llm_prompt", "llm_response"]


def test_the_readers_own_calls_between_chunks_do_not_stand_for_it(server, recording):
    for _ in turntrace.llm(generator)("Hello"):
        openai.OpenAI().completions.create(model="gpt-4o-mini", prompt="Aside")
    assert [record["metadata"]["cost_usd"] for record in recording.records()] == [0.000024] * 3 + [0.5]


def test_a_failure_is_recorded_and_not_billed(recording):
    @turntrace.llm
    def ask(prompt):
        raise TimeoutError("slow")

    with pytest.raises(TimeoutError):
        ask("Hello")
    record, call = only_call(recording)
    assert (record["metadata"]["status"], record["metadata"]["unpriced_calls"]) == ("error", 0)
    assert call["error"] == {"type": "TimeoutError", "message": "slow"}


def test_a_stream_that_is_left_keeps_its_text_and_its_turn(recording):
    with turntrace.turn():
        pieces = turntrace.llm(returns_generator)("Hello")
    next(pieces)
    del pieces
    record, call = only_call(recording)
    assert (call["incomplete"], record["events"][-1]["content"], record["metadata"]["status"]) == (
        True,
        "Hi ",
        "ok",
    )


def test_a_tool_loop_and_a_growing_history_are_inferred(recording):
    asked = wire.chat(wire.Answer(calls=[("call_1", "lookup", {})]), {})["choices"][0]["message"]
    replies = iter([asked, "Sunny.", "Bye."])
    ask = turntrace.llm(lambda messages: {"message": next(replies)})
    history = [{"role": "user", "content": "Weather?"}]
    history += [ask(history)["message"], {"role": "tool", "tool_call_id": "call_1", "content": "sun"}]
    history += [
        {"role": "assistant", "content": ask(history)["message"]},
        {"role": "user", "content": "Thanks"},
    ]
    ask(history)
    first, second = recording.records()
    assert types(first) == TOOL_TURN
    assert first["conversation_id"] == second["conversation_id"]


def test_it_does_nothing_while_turntrace_is_off(tmp_path):
    assert turntrace.llm(plain)("Hello") is REPORT
    assert not list(tmp_path.iterdir())
