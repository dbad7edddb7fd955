"""Other instrumentation's spans among our own turns, steps and tools."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client
from mcp.server import MCPServer
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import turntrace
from tests.exporters.foreign.other import Library, ask, result, say
from tests.support.frameworks import TOOL_TURN, said
from tests.support.recording import events, types
from turntrace_core.inference import exchanges


def test_an_agents_totals_are_not_counted_beside_the_calls_in_our_step(library):
    turntrace.instrument(trace_dir=library.folder, tracer_provider=library.provider)
    with library.span("invoke_agent", {"gen_ai.usage.input_tokens": 80}):
        turntrace.step(library.chat)()
    assert [record["metadata"]["usage"]["input_tokens"] for record in library.records()] == [80]


def test_a_live_span_joins_the_declared_turn_and_a_flushed_one_does_not(library):
    turntrace.instrument(trace_dir=library.folder, tracer_provider=library.provider)
    library.chat([say("user", "not mine")], say("assistant", "No"))
    with turntrace.conversation("mine"), turntrace.turn():
        library.provider.force_flush()
        library.loop()
    records = library.records()
    assert records[0]["conversation_id"] != "mine"
    assert types(records[-1]) == TOOL_TURN
    assert sum(record["metadata"]["usage"].get("input_tokens", 0) for record in records) == 240
    if library.processor is SimpleSpanProcessor:
        assert (len(records), records[1]["conversation_id"]) == (2, "mine")


@pytest.fixture
def live(tmp_path):
    """Only a span that is read as it ends can join the turn that it ran in."""
    library = Library(tmp_path / "traces", SimpleSpanProcessor)
    turntrace.instrument(trace_dir=library.folder, tracer_provider=library.provider)
    return library


def add(a):
    return 3


def alone(library):
    turntrace.tool(add)(1)


def inside_their_span(library):
    with library.tool():
        alone(library)


def around_their_span(library):
    @turntrace.tool
    def add(a):
        with library.tool():
            return 3

    add(1)


def in_a_thread_without_the_context(library):
    with ThreadPoolExecutor() as pool:
        pool.submit(alone, library).result()


def over_mcp(library):
    async def call():
        server = MCPServer("calc")
        server.tool()(add)
        async with Client(server) as client:
            await client.call_tool("add", {"a": 1})

    asyncio.run(call())


@pytest.mark.parametrize(
    "run", [alone, inside_their_span, around_their_span, in_a_thread_without_the_context, over_mcp]
)
@pytest.mark.parametrize("around", [lambda function: function, turntrace.step], ids=["turn", "step"])
def test_our_run_of_a_tool_that_their_call_asked_for_shows_once(live, around, run):
    def agent():
        live.chat([say("user", "1 + 2?")], ask())
        run(live)
        live.chat([say("user", "1 + 2?"), ask(), result("3")], say("assistant", "It is 3."))

    turntrace.turn(around(agent))()
    [record] = live.records()
    assert said(record) == TOOL_TURN
    [ran] = events(record, "tool_result")
    assert (ran["call_id"], ran["content"], ran.get("inferred")) == ("c1", "3", None)
    assert not exchanges.all_waiting()


def test_each_of_their_parallel_calls_gets_its_own_run(live):
    both = {"role": "assistant", "parts": ask("c1")["parts"] + ask("c2")["parts"]}
    both["parts"][1]["arguments"] = {"a": 2}
    with turntrace.turn():
        live.chat([say("user", "Both?")], both)
        turntrace.tool(add)(2)
        live.chat([say("user", "Both?"), both, result("4"), result("3", "c2")], say("assistant", "Done."))
    [record] = live.records()
    assert [each["call_id"] for each in events(record, "tool_call")] == ["c1", "c2"]
    results = [
        (each["call_id"], each["content"], "inferred" in each) for each in events(record, "tool_result")
    ]
    assert results == [("c2", "3", False), ("c1", "4", True)]


def test_their_call_need_not_show_its_prompt_for_our_run_to_answer_it(live):
    with turntrace.turn():
        live.chat(more={"gen_ai.output.messages": json.dumps([ask()])})
        alone(live)
    assert list(map(types, live.records())) == [["llm_prompt", "tool_call", "tool_result"]]


def test_a_run_after_their_span_answered_the_call_is_another_call(live):
    with turntrace.turn():
        live.chat([say("user", "1 + 2?")], ask())
        with live.tool():
            pass
        alone(live)
    [record] = live.records()
    assert types(record)[2:] == ["tool_call", "tool_result"] * 2


def test_outside_a_declared_turn_our_run_is_a_record_of_its_own(live):
    live.chat([say("user", "1 + 2?")], ask())
    alone(live)
    live.chat([say("user", "1 + 2?"), ask(), result("3")], say("assistant", "It is 3."))
    assert list(map(types, live.records())) == [["tool_call", "tool_result"], TOOL_TURN]
