"""LangChain's tools and LangGraph's agents, on the real frameworks."""

import asyncio

import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import turntrace
from tests.instrumentors.langchain.runnables import (
    COST,
    MODEL,
    WAYS,
    Unseen,
    agent,
    drive,
    weather,
)
from tests.support.frameworks import TOOL_TURN, ancestors, said
from tests.support.recording import events


@pytest.mark.parametrize("way", WAYS[:5])
def test_two_runs_of_an_agent_are_one_conversation(model, recording, way):
    options = {"stream_mode": "messages"} if way.endswith("stream") else {}
    questions = [{"messages": [("user", city)]} for city in ("Paris", "Oslo")]
    graph = agent(model, checkpointer=InMemorySaver())
    asyncio.run(drive(graph, way, questions, config={"configurable": {"thread_id": "1"}}, **options))
    first, second = records = recording.records()
    assert first["conversation_id"] == second["conversation_id"] == "1"
    for city, record in zip(("Paris", "Oslo"), records, strict=True):
        assert said(record) == TOOL_TURN
        (question,), (result,), (log,) = (
            events(record, kind) for kind in ("user_input", "tool_result", "log")
        )
        assert (question["content"], result["content"], result["call_id"]) == (
            city,
            f"sunny in {city}",
            "call_1",
        )
        assert "inferred" not in result
        assert ancestors(record, log) == ["weather", "tools", "LangGraph"]
        assert record["metadata"]["cost_usd"] == 2 * COST


@pytest.mark.parametrize("way", ["batch", "abatch"])
def test_runs_at_once_never_mix(model, recording, way):
    cities = [f"City{number}" for number in range(12)]
    asyncio.run(drive(agent(model), way, [{"messages": [("user", city)]} for city in cities]))
    records = recording.records()
    assert [said(record) for record in records] == [TOOL_TURN] * 12
    assert len({record["conversation_id"] for record in records}) == 12
    for record in records:
        city = events(record, "user_input")[0]["content"]
        assert (events(record, "log")[0]["value"], events(record, "tool_result")[0]["content"]) == (
            city,
            f"sunny in {city}",
        )


def test_a_tool_loop_written_by_hand_is_one_turn(model, recording):
    bound, history = model.bind_tools([weather]), [HumanMessage("Paris")]
    history.append(bound.invoke(history))
    history.append(weather.invoke(history[-1].tool_calls[0]))
    bound.invoke(history)
    assert [said(record) for record in recording.records()] == [TOOL_TURN]


def test_a_tool_that_is_also_ours_and_calls_a_model_is_one_run(model, recording):
    @tool
    @turntrace.tool
    def weather(city: str) -> str:
        """Today's weather."""
        return model.invoke("Guess").content

    agent(model, [weather]).invoke({"messages": [("user", "Paris")]})
    (record,) = recording.records()
    assert (len(events(record, "tool_call")), len(events(record, "tool_result"))) == (1, 1)
    assert ancestors(record, events(record, "llm_prompt")[1])[0] == "weather"
    assert record["metadata"]["cost_usd"] == 3 * COST


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_parallel_branches_keep_their_own_calls(model, recording, way):
    @turntrace.step
    def consult(name):
        openai.OpenAI().chat.completions.create(model=MODEL, messages=[{"role": "user", "content": name}])
        return {"messages": model.invoke(name)}

    graph = StateGraph(MessagesState)
    for name in ("left", "right"):
        graph.add_node(name, lambda state, name=name: consult(name)).add_edge(START, name).add_edge(name, END)
    asyncio.run(drive(graph.compile(), way, [{"messages": []}]))
    (record,) = recording.records()
    placed = sorted((call["content"], *ancestors(record, call)) for call in events(record, "llm_prompt"))
    assert placed == [
        (f"user: {name}", "consult", name, "LangGraph") for name in ("left", "left", "right", "right")
    ]


def test_a_tool_that_forwards_to_mcp_is_one_run(recording):
    fastmcp = pytest.importorskip("fastmcp")
    remote = fastmcp.FastMCP("weather")
    remote.tool(weather.func)

    @tool("weather")
    async def forwarded(city: str) -> str:
        """Today's weather."""
        async with fastmcp.Client(remote) as client:
            return (await client.call_tool("weather", {"city": city})).data

    asyncio.run(agent(Unseen(), [forwarded]).ainvoke({"messages": [("user", "Paris")]}))
    (record,) = recording.exit()
    assert said(record) == TOOL_TURN
    assert "tools/call" in [each["message"].get("method") for each in record["mcp_traces"]]


def test_a_tool_error_that_is_handled_is_marked(recording):
    @tool
    def broken(city: str) -> str:
        """Always fails."""
        raise ToolException("no such city")

    broken.handle_tool_error = True
    broken.invoke({"type": "tool_call", "id": "call_1", "name": "broken", "args": {"city": "X"}})
    (result,) = events(recording.records()[0], "tool_result")
    assert (result["content"], result["error"]["type"]) == ("no such city", "tool_error")


def test_an_interrupt_is_no_error(recording):
    graph = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": interrupt("Sure?")})
    graph, config = (
        graph.add_edge(START, "ask").compile(InMemorySaver()),
        {"configurable": {"thread_id": "1"}},
    )
    graph.invoke({"messages": []}, config)
    graph.invoke(Command(resume="yes"), config)
    assert [record["metadata"]["status"] for record in recording.records()] == ["ok", "ok"]
    assert not any("error" in event for record in recording.records() for event in record["events"])
