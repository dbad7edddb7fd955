"""`@endpoint` by itself."""

from __future__ import annotations

import asyncio
import inspect
import json

import pytest

import turntrace
from tests.api.endpoint.billed import COST, MODEL, TOKENS
from tests.support.recording import logged, run, types


def test_the_reply_has_the_fixed_keys(server, recording, ask):
    server.policy = lambda body: "Hi."
    handler = turntrace.endpoint(ask)
    assert handler("Hello") == {"message": "Hi."}
    reply = handler("Hello", verbose=True)
    assert list(reply) == ["message", "logs", "tokens", "costs"]
    assert (reply["tokens"], reply["costs"]) == (TOKENS, COST)
    assert [types(record) for record in recording.records()] == [
        ["user_input", "llm_prompt", "llm_response"]
    ] * 2


@pytest.mark.parametrize("content", [False, True])
def test_logs_hold_prompts_and_tool_data_only_when_the_app_allows_it(server, recording, ask, content):
    server.queue("secret-reply")

    @turntrace.tool
    def lookup(word):
        raise KeyError("secret-error")

    @turntrace.step
    def prepare(text):
        with pytest.raises(KeyError):
            lookup("secret-argument")
        return "secret-output"

    @turntrace.endpoint(content=content)
    def handler():
        turntrace.log({"shown": 1}, name="note")
        turntrace.log(None)
        prepare("secret-input")
        ask("secret-prompt")
        return "done"

    logs = handler(verbose=True)["logs"]
    (record,) = recording.records()
    assert [each["type"] for each in logs] == types(record)
    if content:
        assert logs == record["events"]
        return
    assert "secret" not in json.dumps(logs)
    note, nothing, _, result, step, _, call, _ = logs
    assert (note["name"], note["value"], nothing["value"]) == ("note", {"shown": 1}, None)
    assert (result["tool_name"], result["error"], step["name"]) == ("lookup", {"type": "KeyError"}, "prepare")
    assert (call["model"], call["usage"]["input_tokens"], call["cost_usd"]) == (MODEL, 80, COST)
    assert call["duration_s"] > 0


def test_costs_are_null_if_any_call_has_no_price(recording, ask):
    handler = turntrace.endpoint(lambda *models: [ask("Hi", model) for model in models])
    assert handler(verbose=True)["costs"] == 0
    reply = handler(MODEL, "home-made", verbose=True)
    assert (reply["costs"], reply["tokens"]["total_tokens"]) == (None, 200)


def test_a_stream_that_is_still_open_has_no_price_yet(recording, ask):
    @turntrace.endpoint
    def handler():
        stream = ask("Hi", stream=True)
        next(stream), next(stream)
        return stream

    assert handler(verbose=True)["costs"] is None


def test_turns_and_endpoints_inside_count_once(recording, ask):
    @turntrace.endpoint
    def inner():
        turntrace.log("inner")
        return ask("Two")

    @turntrace.endpoint
    def outer():
        turntrace.log("first")
        with turntrace.turn("One"):
            ask("One")
        assert inner(verbose=True)["tokens"] == TOKENS
        turntrace.log("last")

    reply = outer(verbose=True)
    assert (reply["tokens"]["total_tokens"], reply["costs"]) == (200, 2 * COST)
    assert [each["value"] for each in reply["logs"] if each["type"] == "log"] == ["first", "inner", "last"]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_exception_propagates_and_the_turn_is_an_error(recording, is_async):
    error = ValueError("no good")

    def fail():
        raise error

    async def fail_later():
        fail()

    with pytest.raises(ValueError) as raised:
        asyncio.run(turntrace.endpoint(fail_later)()) if is_async else turntrace.endpoint(fail)()
    assert raised.value is error
    (record,) = recording.records()
    assert (record["metadata"]["status"], record["metadata"]["error"]["message"]) == ("error", "no good")


def test_signatures(recording):
    @turntrace.endpoint
    def spread(first, /, second=2, *rest, third, **others):
        """Its own words."""
        return [first, second, rest, third, others]

    @turntrace.endpoint
    def knows(verbose=False):
        return verbose

    class Service:
        @turntrace.endpoint
        def method(self):
            return 1

        @turntrace.endpoint
        @classmethod
        def of_class(cls):
            return cls.__name__

    assert (
        str(inspect.signature(spread))
        == "(first, /, second=2, *rest, third, verbose: bool = False, **others)"
    )
    assert (spread.__name__, spread.__doc__) == ("spread", "Its own words.")
    assert spread(1, 2, 3, third=4, fifth=5, verbose=True)["message"] == [1, 2, (3,), 4, {"fifth": 5}]
    assert knows() == {"message": False}
    assert knows(True)["message"] is True and "logs" in knows(verbose=True)
    assert (Service().method(), Service.of_class()) == ({"message": 1}, {"message": "Service"})
    with pytest.raises(TypeError, match="keywords"):
        turntrace.endpoint(True)


@pytest.mark.parametrize(
    "annotation", ["Later", "list[Later] | None", "not a type", "json.missing", "None", 3]
)
def test_any_return_annotation_is_accepted(recording, annotation):
    def handler():
        return None

    handler.__annotations__["return"] = annotation
    assert turntrace.endpoint(handler)() == {"message": None}


def test_a_coroutine_behind_another_decorator_is_one_turn(recording):
    async def work():
        turntrace.log("inside")
        return 1

    reply = asyncio.run(turntrace.endpoint(lambda: work())(verbose=True))
    assert (reply["message"], reply["logs"][0]["value"], len(recording.records())) == (1, "inside", 1)


def test_it_sets_turntrace_up_if_nothing_has(server, tmp_path):
    program = """
        import json, openai, turntrace
        from concurrent.futures import ThreadPoolExecutor

        client = openai.OpenAI()

        @turntrace.endpoint(run_id=True)
        def handler():
            client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])

        print(json.dumps(list(ThreadPoolExecutor(8).map(lambda _: handler(verbose=True), range(8)))))
    """
    replies = json.loads(run(program, tmp_path, launcher=False).stdout)
    assert [reply["costs"] for reply in replies] == [COST] * 8
    stored = {record["turn_id"] for record in logged(tmp_path / "interaction_traces")}
    assert stored == {reply["run_id"] for reply in replies}


def test_a_run_resolves_at_once_and_from_another_process(recording, ask, tmp_path):
    run_id = turntrace.endpoint(ask, run_id=True)("Hello")["run_id"]
    program = f"import turntrace; print(turntrace.get_run({run_id!r})['metadata']['cost_usd'])"
    assert (
        float(run(program, tmp_path, {"TURNTRACE_DIR": str(recording.folder)}, launcher=False).stdout) == COST
    )
    assert turntrace.get_run(run_id)["metadata"]["name"] == "ask"


def test_a_stream_that_is_never_read_still_ends_its_turn(recording):
    turntrace.endpoint(lambda: (piece for piece in "ab"))()
    assert [record["metadata"]["status"] for record in recording.records()] == ["ok"]
