"""Turn and conversation inference, on the real openai SDK."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import turntrace
from tests.core.talking import MODEL, TOOLS, asks, result, run_turn, user
from tests.support.frameworks import TOOL_TURN
from tests.support.recording import events, types
from tests.support.server import failure
from tests.support.wire import Answer
from turntrace_core import turns


def test_a_tool_loop_is_one_record_and_one_trace(server, recording, say):
    server.queue(asks(), Answer("It is sunny.", input_tokens=120, output_tokens=10))
    run_turn(say, [], "Weather?")
    (record,) = recording.records()
    assert types(record) == TOOL_TURN
    question, first, call, answer, second, reply = record["events"]
    assert (question["content"], first["content"], second["content"]) == (
        "Weather?",
        "user: Weather?",
        "tool: sunny",
    )
    assert (call["tool_name"], call["arguments"], call["call_id"]) == ("lookup", {"city": "Paris"}, "call_0")
    assert (answer["content"], answer["inferred"], reply["content"]) == ("sunny", True, "It is sunny.")
    assert (first["messages_from"], second["messages_from"], len(second["messages"])) == (0, 1, 2)
    assert "tools" in first and "tools" not in second
    assert record["metadata"]["usage"] == {"input_tokens": 200, "output_tokens": 30}
    assert (record["metadata"]["cost_usd"], record["metadata"]["status"]) == (0.000048, "ok")
    *steps, root = recording.spans()
    assert [span.name for span in steps] == [f"chat {MODEL}", "execute_tool lookup", f"chat {MODEL}"]
    assert {span.parent.span_id for span in steps} == {root.context.span_id}
    assert root.attributes["turntrace.turn.cost_usd"] == 0.000048
    assert "gen_ai.usage.input_tokens" not in root.attributes


def test_a_call_without_tools_has_no_root(recording, say):
    say([user("Hi")])
    assert [span.name for span in recording.spans()] == [f"chat {MODEL}"]
    assert types(recording.records()[0]) == ["user_input", "llm_prompt", "llm_response"]


@pytest.mark.parametrize("change", ["none", "trimmed", "system", "no tool traffic"])
@pytest.mark.parametrize("same_task", [True, False])
def test_later_turns_join_the_conversation(server, recording, say, change, same_task):
    server.queue("One.", asks(), "Two.", "Three.")
    history = [{"role": "system", "content": "It is 9:00."}]
    run_turn(say, history, "First?")
    run_turn(say, history, "Second?")
    if change == "trimmed":
        del history[1:3]
    elif change == "system":
        history[0] = {"role": "system", "content": "It is 9:01."}
    elif change == "no tool traffic":
        del history[4:6]
    if same_task:
        run_turn(say, history, "Third?")
    else:
        ThreadPoolExecutor().submit(run_turn, say, history, "Third?").result()
    records = recording.records()
    assert len({record["conversation_id"] for record in records}) == 1
    assert [events(record, "user_input")[0]["content"] for record in records] == [
        "First?",
        "Second?",
        "Third?",
    ]


def test_another_history_or_user_is_another_conversation(server, recording, say):
    server.policy = lambda body: "OK"
    say([user("A")], user="ann")
    say([user("B"), {"role": "assistant", "content": "OK"}, user("C")], user="ann")
    say([user("A"), {"role": "assistant", "content": "OK"}, user("C")], user="bob")
    assert len({record["conversation_id"] for record in recording.records()}) == 3


def test_two_equal_endings_from_another_task_split(server, recording, say):
    first, second = [user("Hi")], [user("Hi")]
    say(first), say(second)
    ThreadPoolExecutor().submit(say, [*first, user("More")]).result()
    assert len({record["conversation_id"] for record in recording.records()}) == 3


@pytest.mark.parametrize("kind", ["decorated", "same name", "other name"])
def test_a_tool_that_calls_a_model_stays_in_the_turn(server, recording, say, kind):
    server.queue(asks("translate", text="good morning"), "bonjour", "It is bonjour.")

    def translate(text):
        return say([user(f"In French: {text}")]).content

    def helper(text):
        return json.dumps({"french": say([user(f"In French: {text}")]).content})

    run = {"decorated": turntrace.tool(translate), "same name": translate, "other name": helper}[kind]
    run_turn(say, [], "Translate it", run)
    (record,) = recording.exit()
    assert types(record) == [*TOOL_TURN[:3], "llm_prompt", "llm_response", *TOOL_TURN[3:]]
    assert record["metadata"]["usage"]["input_tokens"] == 240
    (tool,), inner = recording.spans("execute_tool"), recording.spans("chat")[1]
    assert inner.parent.span_id == tool.context.span_id
    assert len({span.context.trace_id for span in recording.spans()}) == 1


def test_another_users_call_while_a_tool_is_due_is_not_taken_in(server, recording, say):
    server.queue(asks(), "Paris is in France.", "Sunny.")
    history = [user("Weather?")]
    say(history, tools=TOOLS)
    say([user("Where is Paris?")])
    say([*history, result("21 degrees")], tools=TOOLS)
    assert sorted(map(types, recording.exit())) == [["user_input", "llm_prompt", "llm_response"], TOOL_TURN]


def test_a_tool_run_that_lost_its_context_joins_once_its_result_is_sent(server, recording, say):
    server.queue(asks(), "Sunny.")
    lookup = turntrace.tool("lookup")(lambda city: "21 degrees")
    run_turn(say, [], "Weather?", lambda city: ThreadPoolExecutor().submit(lookup, city).result())
    (record,) = recording.exit()
    assert types(record) == TOOL_TURN
    assert "inferred" not in events(record, "tool_result")[0]
    assert len(recording.spans("execute_tool")) == 1
    assert len({span.context.trace_id for span in recording.spans()}) == 1


def test_parallel_runs_find_their_calls_by_arguments(server, recording, say):
    server.queue(
        Answer(calls=[("a", "weather__lookup", {"city": "Oslo"}), ("b", "weather__lookup", {"city": "Rome"})])
    )
    lookup = turntrace.tool("lookup")(lambda city, units="C": city)
    say([user("Weather?")], tools=TOOLS)
    lookup("Rome", units="F"), lookup("Oslo")
    (record,) = recording.exit()
    assert [(each["call_id"], each["content"]) for each in events(record, "tool_result")] == [
        ("b", "Rome"),
        ("a", "Oslo"),
    ]
    assert len(events(record, "tool_call")) == 2


REACT = "Use lookup. Answer with Action and Action Input; you then get an Observation."
ACTION = 'Thought: I should look.\nAction: lookup\nAction Input: {"city": "Paris"}'


@pytest.mark.parametrize("seen", [True, False])
@pytest.mark.parametrize("scratchpad", [True, False])
def test_tools_asked_for_in_plain_text(server, recording, say, seen, scratchpad):
    server.queue(ACTION, "Final Answer: sunny", "You are welcome.")
    lookup = (turntrace.tool("lookup") if seen else lambda function: function)(lambda city: "21 degrees")
    history = (
        [user(f"{REACT}\nWeather?")]
        if scratchpad
        else [{"role": "system", "content": REACT}, user("Weather?")]
    )
    reply = say(history).content
    observation = f"Observation: {lookup('Paris')}"
    history = (
        [user(f"{history[0]['content']}\n{reply}\n{observation}")]
        if scratchpad
        else [*history, user(observation)]
    )
    say(history)
    say([*history, user("Thanks")])
    record, thanks = recording.exit()
    assert types(record) == [*TOOL_TURN[:2], "llm_response", *TOOL_TURN[2:]]
    assert events(record, "tool_call")[0]["arguments"] == {"city": "Paris"}
    assert events(record, "tool_result")[0]["content"] == "21 degrees"
    assert thanks["conversation_id"] == record["conversation_id"]
    own = [span for span in recording.spans() if span.attributes["turntrace.turn.id"] == record["turn_id"]]
    assert len(own) == 4
    assert len({span.context.trace_id for span in own}) == 1


def test_a_tool_that_is_only_mentioned_ends_nothing_and_merges_nothing(server, recording, say):
    turntrace.tool("lookup")(lambda: None)
    server.queue("I could use lookup for that.", "Fine.")
    history = [user("What can you do?")]
    say(history)
    say([*history, user("No need")])
    first, second = recording.exit()
    assert (first["metadata"]["status"], first["conversation_id"]) == ("ok", second["conversation_id"])
    assert types(first) == types(second) == ["user_input", "llm_prompt", "llm_response"]


def test_a_failed_call_leaves_the_turn_open_for_a_retry(server, recording, say):
    server.queue(asks(), failure(500), "Sunny.")
    history = [user("Weather?")]
    say(history, tools=TOOLS)
    history.append(result("21"))
    with pytest.raises(openai.InternalServerError):
        say(history, tools=TOOLS)
    say(history, tools=TOOLS)
    (record,) = recording.records()
    assert types(record) == [*TOOL_TURN[:5], *TOOL_TURN[4:]]
    assert (record["metadata"]["status"], record["metadata"]["error"]) == ("ok", None)
    assert record["events"][4]["error"]["type"] == "openai.InternalServerError"
    assert record["metadata"]["unpriced_calls"] == 0


def test_a_new_user_message_after_the_results_opens_another_turn(server, recording, say):
    server.queue(asks(), "Fine.")
    history = [user("Weather?")]
    say(history, tools=TOOLS)
    say([*history, result("21"), user("Never mind")], tools=TOOLS)
    first, second = recording.records()
    assert (types(first), types(second)) == (TOOL_TURN[:4], ["user_input", "llm_prompt", "llm_response"])
    assert first["conversation_id"] == second["conversation_id"]


@pytest.mark.parametrize(("choice", "status"), [("auto", "unanswered"), (TOOLS[0], "ok")])
def test_a_waiting_turn_is_written_at_exit(server, recording, say, choice, status):
    server.queue(asks())
    say([user("Weather?")], tools=TOOLS, tool_choice=choice)
    assert recording.records() == []
    assert recording.exit()[0]["metadata"]["status"] == status


def test_results_after_the_idle_limit_open_a_new_record(server, recording, say, monkeypatch):
    server.queue(asks(), "Sunny.")
    history = [user("Weather?")]
    say(history, tools=TOOLS)
    monkeypatch.setattr(turns, "IDLE_S", 0)
    turns.close_idle()
    say([*history, result("21")], tools=TOOLS)
    first, second = recording.records()
    assert (first["metadata"]["status"], types(second)) == ("unanswered", TOOL_TURN[3:])
    assert first["conversation_id"] == second["conversation_id"]


def test_the_cap_writes_the_stalest_turn(server, recording, say, monkeypatch):
    monkeypatch.setattr(turns, "MAX_OPEN_TURNS", 3)
    server.policy = lambda body: asks()
    for number in range(5):
        say([user(str(number))], tools=TOOLS)
    assert [record["events"][0]["content"] for record in recording.records()] == ["0", "1"]


def test_a_tool_that_runs_while_its_stream_is_open(server, recording):
    server.queue(asks(), "Sunny.")
    client, history = openai.OpenAI(), [user("Weather?")]
    options = {"model": MODEL, "tools": TOOLS, "stream": True, "stream_options": {"include_usage": True}}
    for chunk in client.chat.completions.create(messages=history, **options):
        if chunk.choices and chunk.choices[0].finish_reason:
            answer = turntrace.tool("lookup")(lambda city: "21")("Paris")
            call = {"id": "call_0", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
            history += [{"role": "assistant", "tool_calls": [call]}, result(answer)]
            list(client.chat.completions.create(messages=history, **options))
    (record,) = recording.records()
    assert types(record) == TOOL_TURN
    assert record["metadata"]["usage"]["input_tokens"] == 160
    assert [prompt["usage"]["input_tokens"] for prompt in events(record, "llm_prompt")] == [80, 80]


def test_previous_response_id_continues_the_turn_and_the_conversation(server, recording):
    server.queue(asks(), "Sunny.", "Bye.")
    create, tools = openai.OpenAI().responses.create, [{"type": "function", "name": "lookup"}]
    first = create(model=MODEL, input="Weather?", tools=tools)
    output = [{"type": "function_call_output", "call_id": "call_0", "output": "21"}]
    pool = ThreadPoolExecutor()
    second = pool.submit(
        create, model=MODEL, input=output, tools=tools, previous_response_id=first.id
    ).result()
    create(model=MODEL, input="Thanks", previous_response_id=second.id)
    record, thanks = recording.records()
    assert (types(record), record["conversation_id"]) == (TOOL_TURN, thanks["conversation_id"])


def test_declared_turns_and_conversations_win(server, recording, say):
    with turntrace.conversation("chat-7", tenant="acme"):
        with turntrace.turn("Do both", attempt=1) as both:
            say([user("One")]), say([user("Two")])
        say([user("Three")])
    first, second = recording.records()
    assert types(first) == ["user_input", *["llm_prompt", "llm_response"] * 2]
    assert (first["turn_id"], both.cost_usd, both.usage["input_tokens"]) == (both.id, 0.000048, 160)
    assert (first["metadata"]["app"], second["metadata"]["app"]) == (
        {"tenant": "acme", "attempt": 1},
        {"tenant": "acme"},
    )
    assert {first["conversation_id"], second["conversation_id"]} == {"chat-7"}
    assert {span.attributes["gen_ai.conversation.id"] for span in recording.spans()} == {"chat-7"}


def test_a_step_around_each_call_keeps_the_turn_and_another_user_gets_a_new_one(server, recording, say):
    server.queue(asks(), "Sunny.", asks(), "Hello.")
    think = turntrace.step("think")(say)
    run_turn(think, [], "Weather?")
    think([user("Abandoned")], tools=TOOLS)
    think([user("Someone else")], tools=TOOLS)
    whole, other, abandoned = recording.exit()
    assert [kind for kind in types(whole) if kind != "step"] == TOOL_TURN
    assert "Someone else" not in json.dumps(abandoned)
    assert types(other) == ["user_input", "llm_prompt", "llm_response", "step"]


def test_a_pooled_threads_last_exchange_does_not_take_another_users_request(server, recording, say):
    server.policy = lambda body: asks()
    pool, ann, bob = ThreadPoolExecutor(1), [user("Weather?")], [user("Weather?")]
    say(ann, tools=TOOLS)
    ann.append(result("for ann"))
    say(ann, tools=TOOLS)
    pool.submit(say, bob, tools=TOOLS).result()
    say([*bob, result("for bob")], tools=TOOLS)
    assert [len(events(record, "tool_result")) for record in recording.exit()] == [1, 1]


@pytest.mark.parametrize("rewrite", ["old results emptied", "one call a message", "text apart"])
def test_an_app_that_rewrites_tool_traffic_keeps_its_turn(server, recording, say, rewrite):
    ids = [f"call_{number:024}" if rewrite == "old results emptied" else f"c{number}" for number in range(3)]
    calls = [(each, "lookup", {}) for each in ids]
    server.queue(Answer(calls=calls[:1]), Answer("Two more.", calls[1:]), Answer(calls=calls[:1]), "Done.")
    history = [user("Weather?")]
    while made := (reply := say(history, tools=TOOLS)).tool_calls:
        if rewrite == "old results emptied":
            history[2:3] = [result("[omitted]", ids[0])] * (len(history) > 2)
        elif rewrite == "text apart" and reply.content:
            history[-1:] = [
                {"role": "assistant", "content": reply.content},
                {"role": "assistant", "tool_calls": made},
            ]
        if rewrite == "one call a message":
            history[-1:] = [
                each
                for call in made
                for each in ({"role": "assistant", "tool_calls": [call]}, result("21", call.id))
            ]
        else:
            history += [result("21", call.id) for call in made]
    (record,) = recording.exit()
    assert len(events(record, "tool_call")) == len(events(record, "tool_result")) == 4
