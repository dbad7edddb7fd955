"""Other instrumentation's spans become turns, through a simple and a batch processor."""

import json
import random

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.exporters.foreign.other import ask, result, say
from tests.support.frameworks import TOOL_TURN
from tests.support.recording import events, logged, run, types
from turntrace_core import turns
from turntrace_exporters import CallExporter, TurnExporter, foreign, journal
from turntrace_exporters.foreign import ours


def test_a_call_becomes_a_priced_record(library):
    counts = {"input_tokens": 1200, "cache_read.input_tokens": 1024, "output_tokens": 300}
    more = {f"gen_ai.usage.{key}": count for key, count in counts.items()} | {
        "gen_ai.request.temperature": 0.5
    }
    with library.call([say("user", "Hi")], say("assistant", "Hello"), more) as span:
        pass
    [record] = library.records()
    assert [event["content"] for event in record["events"]] == ["Hi", "user: Hi", "Hello"]
    assert record["events"][1]["parameters"] == {"temperature": 0.5}
    totals = record["metadata"]
    assert (totals["status"], totals["cost_usd"]) == ("ok", 0.0002832)
    assert totals["trace_id"] == f"{span.context.trace_id:032x}"
    assert totals["duration_s"] == record["events"][1]["duration_s"]


def test_an_agent_with_its_descendants_is_one_turn_and_counts_once(library):
    agent = {
        "gen_ai.agent.name": "calc",
        "gen_ai.conversation.id": "chat-7",
        "gen_ai.usage.input_tokens": 160,
    }
    with library.span(), library.span("invoke_agent", agent) as span, library.span():
        library.loop()
    [record] = library.records()
    assert types(record) == TOOL_TURN
    assert "inferred" not in events(record, "tool_result")[0]
    assert [event["messages_from"] for event in events(record, "llm_prompt")] == [0, 1]
    assert record["conversation_id"] == "chat-7"
    totals = record["metadata"]
    assert totals["usage"] == {"input_tokens": 160, "output_tokens": 40}
    assert (totals["name"], totals["span_id"]) == ("calc", f"{span.context.span_id:016x}")


@pytest.mark.parametrize("with_tool_span", [True, False])
def test_a_loop_of_unrelated_traces_is_grouped_by_its_history(library, with_tool_span):
    history = library.loop(with_tool_span=with_tool_span)
    library.loop("And again?", history, with_tool_span)
    first, second = library.records()
    assert types(first) == types(second) == TOOL_TURN
    assert first["conversation_id"] == second["conversation_id"]
    assert events(second, "user_input")[0]["content"] == "And again?"
    assert events(second, "tool_result")[0].get("inferred", False) is not with_tool_span


def test_interleaved_users_under_one_span_stay_apart(library):
    with library.span():
        for user in "ab":
            library.chat([say("user", user)], ask())
        for user in "ab":
            library.chat([say("user", user), ask(), result(user * 2)], say("assistant", user * 3))
    records = library.records()
    said = [[each["content"] for each in record["events"][::3] + record["events"][-1:]] for record in records]
    assert said == [["a", "aa", "aaa"], ["b", "bb", "bbb"]]


def test_a_new_question_after_the_results_opens_another_turn(library):
    library.chat([say("user", "one")], ask())
    library.chat([say("user", "one"), ask(), result("3"), say("user", "two")], say("assistant", "Yes"))
    first, second = library.records()
    assert (types(first), first["metadata"]["status"]) == (TOOL_TURN[:4], "ok")
    assert first["conversation_id"] == second["conversation_id"]


def test_an_agent_inside_a_tool_is_part_of_the_outer_turn(library):
    with library.span("invoke_agent", {"gen_ai.agent.name": "outer"}):
        library.chat([say("user", "Q")], ask())
        with library.tool(), library.span("invoke_agent", {"gen_ai.agent.name": "inner"}):
            library.chat([say("user", "inner question")], say("assistant", "3"))
        library.chat([say("user", "Q"), ask(), result("3")], say("assistant", "A"))
    [record] = library.records()
    assert types(record) == [*TOOL_TURN[:3], "llm_prompt", "llm_response", *TOOL_TURN[3:]]
    assert (record["metadata"]["name"], record["metadata"]["usage"]["input_tokens"]) == ("outer", 240)


def test_without_content_the_agent_span_does_the_grouping(library):
    with library.span("invoke_agent"):
        library.chat(more={"gen_ai.response.finish_reasons": ["tool_calls"]})
        with library.tool(""):
            pass
        library.chat()
    [record] = library.records()
    assert types(record) == TOOL_TURN[1:]
    assert record["metadata"]["cost_usd"] == 0.000048


def test_a_hosted_agent_counts_as_its_own_call(library):
    with library.span("invoke_agent", {"gen_ai.usage.input_tokens": 7, "gen_ai.usage.output_tokens": 3}):
        pass
    [record] = library.records()
    assert record["metadata"]["usage"] == {"input_tokens": 7, "output_tokens": 3}
    assert (record["metadata"]["cost_usd"], record["metadata"]["unpriced_calls"]) == (None, 1)


@pytest.mark.parametrize("content_on", ["outer", "inner", "both", "neither"])
def test_two_libraries_on_one_call_count_once(library, tmp_path, content_on):
    library.add(CallExporter(tmp_path / "calls.log"))
    told = [say("user", "Hi")], say("assistant", "Hello")
    with library.call(*told * (content_on in ("outer", "both"))), library.span():
        library.chat(*told * (content_on in ("inner", "both")))
    [record] = library.records()
    assert record["metadata"]["usage"]["input_tokens"] == 80
    if content_on != "neither":
        assert record["events"][-1]["content"] == "Hello"
        assert len((tmp_path / "calls.log").read_text().splitlines()) == 1


def test_a_span_that_comes_twice_is_written_once(library):
    library.provider.add_span_processor(BatchSpanProcessor(TurnExporter(library.folder)))
    with library.span("invoke_agent"):
        library.loop()
    assert list(map(types, library.records())) == [TOOL_TURN]


def test_an_app_that_seeds_the_random_module_loses_nothing(library):
    for _ in range(2):
        random.seed(0)
        library.chat()
    random.seed()
    assert len(library.records()) == 2


@pytest.mark.parametrize("is_ours", [False, True])
def test_logfires_two_spans_for_a_stream_are_one_call(library, is_ours):
    sent = [say("user", f"Hi, {is_ours}")]
    opening = {"logfire.span_type": "span", "request_data": "{}", "gen_ai.input.messages": json.dumps(sent)}
    with library.span("chat", opening | ({"turntrace.recorded": True} if is_ours else {})):
        pass
    library.chat(sent, say("assistant", "Hello"), {"logfire.span_type": "log"})
    assert [record["events"][-1]["content"] for record in library.records()] == ["Hello"] * (not is_ours)


def test_two_libraries_side_by_side_count_once_but_a_repeated_id_is_another_call(library):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.response.id": "always-the-same"}
    for _ in range(2):
        both = [library.provider.get_tracer(name).start_span("chat", attributes=attributes) for name in "ab"]
        for span in both:
            span.end()
    assert len(library.records()) == 2


def test_the_call_log_alone(bare_library, tmp_path):
    bare_library.add(CallExporter(tmp_path / "calls.log"))
    bare_library.loop()
    bare_library.chat()
    assert bare_library.records() == []
    lines = map(json.loads, (tmp_path / "calls.log").read_text().splitlines())
    roles = [[message["role"] for message in line["messages"]] for line in lines]
    assert roles == [["user", "assistant"], ["user", "assistant", "tool", "assistant"]]


def test_nothing_is_kept_without_a_local_log(bare_library):
    with bare_library.span(), bare_library.call() as span:
        pass
    foreign.take(span)
    assert not turns.open_turns
    assert span.parent.span_id not in foreign.awaited


def test_other_spans_leave_nothing(library):
    with (
        library.span(),
        library.span("execute_tool", {"mcp.method.name": "tools/call"}),
        library.span("retrieval"),
    ):
        pass
    assert library.records() == []
    assert not turns.open_turns


def test_memory_is_bounded_when_parents_never_end(library, monkeypatch):
    monkeypatch.setattr(ours, "MAX_KEPT", 8)
    monkeypatch.setattr(turns, "MAX_OPEN_TURNS", 8)
    foreign.awaited.clear()
    for _ in range(30):
        with trace.use_span(library.tracer.start_span("endless")):
            library.chat()
    assert len(library.records()) == 22
    assert (len(foreign.awaited), len(turns.open_turns)) == (8, 8)


def test_finished_steps_survive_a_crash(tmp_path):
    program = """
        import os
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from turntrace_exporters import TurnExporter

        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(TurnExporter("traces")))
        tracer = provider.get_tracer("other")
        with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}):
            tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat", "gen_ai.prompt": "Hi"}).end()
            os._exit(0)
    """
    run(program, tmp_path, launcher=False)
    journal.recover(tmp_path / "traces")
    [record] = logged(tmp_path / "traces")
    assert (record["metadata"]["status"], record["events"][0]["content"]) == ("interrupted", "Hi")
