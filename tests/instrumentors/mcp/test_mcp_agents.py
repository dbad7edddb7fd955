"""The main job: unmodified agents with a real stdio server, under the real launcher."""

import asyncio
import json
import re
import subprocess
import sys
import textwrap
from collections import Counter, defaultdict

import openai
import pytest

from tests.instrumentors.mcp import shop, ways
from tests.instrumentors.mcp.ways import Way, connect, traffic
from tests.support.collector import Collector
from tests.support.frameworks import TOOL_TURN
from tests.support.recording import events, logged, run, types
from tests.support.wire import Answer

COST = 80 * 0.15e-6 + 20 * 0.6e-6

FRAME = """
import asyncio, json, re, sys
import mcp, openai

model = openai.OpenAI()

def complete(messages, **options):
    return model.chat.completions.create(model="gpt-4o-mini", messages=messages, **options).choices[0].message

def shout(text):
    return {shout}

async def run_tool(session, name, arguments):
    if name == "shout":
        return shout(**arguments)
    return (await session.call_tool(name, arguments)).content[0].text

{answer}

async def main():
    server = mcp.StdioServerParameters(command=sys.executable, args=[{shop!r}, "sdk"])
    async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        names = [tool.name for tool in (await session.list_tools()).tools] + ["shout"]
        messages = [{{"role": "system", "content": "Your tools: " + ", ".join(names)}}]
        for question in ("What is 2 + 3, private?", "Add 4, and shout it."):
            messages.append({{"role": "user", "content": question}})
            print(await answer(session, names, messages))

asyncio.run(main())
"""

NATIVE = """
async def answer(session, names, messages):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    while True:
        messages.append(reply := complete(messages, tools=tools))
        if not reply.tool_calls:
            return reply.content
        for call in reply.tool_calls:
            result = await run_tool(session, call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
"""

IN_TEXT = """
async def answer(session, names, messages):
    while True:
        reply = complete(messages).content
        messages.append({"role": "assistant", "content": reply})
        if not (asked := re.search(%r, reply, re.DOTALL)):
            return reply
        result = await run_tool(session, asked["name"], json.loads(asked["arguments"]))
        messages.append({"role": %r, "content": %r %% result})
"""
TAGGED = (
    r'<mcp_tool_call>\s*{"tool_name": "(?P<name>\w+)", "arguments": (?P<arguments>.*)}\s*</mcp_tool_call>'
)


def tagged(name, arguments):
    return f"Let me see.\n<mcp_tool_call>\n{json.dumps({'tool_name': name, 'arguments': arguments})}\n</mcp_tool_call>"


STYLES = {
    "native": (NATIVE, lambda name, arguments: Answer(calls=[("call_0", name, arguments)])),
    "react": (
        IN_TEXT % (r"Action: (?P<name>\w+)\nAction Input: (?P<arguments>.*)", "user", "Observation: %s"),
        lambda name, arguments: (
            f"Thought: I need a tool.\nAction: {name}\nAction Input: {json.dumps(arguments)}"
        ),
    ),
    "jiki": (IN_TEXT % (TAGGED, "system", "<mcp_tool_result>\n%s\n</mcp_tool_result>"), tagged),
    "jiki-as-user": (IN_TEXT % (TAGGED, "user", "<mcp_tool_result>\n%s\n</mcp_tool_result>"), tagged),
}
ASKS_A_MODEL = 'complete([{"role": "user", "content": "In capitals: " + text}]).content'


def run_agent(style, server, tmp_path, env=None, tool_asks_a_model=False):
    answer, ask = STYLES[style]
    server.queue(ask("add", {"a": 2, "b": 3}), "It is five.", ask("add", {"a": 5, "b": 4}))
    server.queue(ask("shout", {"text": "nine"}), *(["NINE"] if tool_asks_a_model else []), "NINE!")
    program = FRAME.format(
        answer=answer, shop=shop.__file__, shout=ASKS_A_MODEL if tool_asks_a_model else "text.upper()"
    )
    done = run(program, tmp_path, env)
    assert (done.stdout, done.stderr) == ("It is five.\nNINE!\n", "")
    return logged(tmp_path / "interaction_traces")


def check_records(records, calls):
    first, second = records
    assert first["conversation_id"] == second["conversation_id"]
    assert [[each["content"] for each in events(record, "user_input")] for record in records] == [
        ["What is 2 + 3, private?"],
        ["Add 4, and shout it."],
    ]
    assert [
        [(each["tool_name"], each["arguments"]) for each in events(record, "tool_call")] for record in records
    ] == [
        [("add", {"a": 2, "b": 3})],
        [("add", {"a": 5, "b": 4}), ("shout", {"text": "nine"})],
    ]
    assert [[each["content"] for each in events(record, "tool_result")] for record in records] == [
        ["5"],
        ["9", "NINE"],
    ]
    assert [record["metadata"]["cost_usd"] for record in records] == pytest.approx(
        [each * COST for each in calls]
    )
    assert [record["metadata"]["status"] for record in records] == ["ok", "ok"]
    call = ["sent tools/call", "received notifications/message", "received reply to tools/call"]
    assert (traffic(first)[0], traffic(first)[-3:], traffic(second)) == ("sent initialize", call, call)
    assert [ways.logs(record) for record in records] == [["adding 2 and 3"], ["adding 5 and 4"]]


def test_two_turns_with_no_variable_set(server, tmp_path):
    records = run_agent("native", server, tmp_path)
    check_records(records, calls=(2, 3))
    step = ["llm_prompt", "tool_call", "tool_result"]
    assert [types(record) for record in records] == [
        ["user_input", *step * count, "llm_prompt", "llm_response"] for count in (1, 2)
    ]


@pytest.mark.parametrize(
    ("style", "tool_asks_a_model"), [*((style, False) for style in STYLES), ("native", True), ("react", True)]
)
def test_each_turn_is_one_trace_with_no_content(style, tool_asks_a_model, server, tmp_path):
    with Collector() as collector:
        records = run_agent(
            style, server, tmp_path, {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}, tool_asks_a_model
        )
    check_records(records, calls=(2, 3 + tool_asks_a_model))
    traces = defaultdict(Counter)
    for span in collector.spans:
        traces[span.trace_id][span.name] += 1
    assert [traces.pop(record["metadata"]["trace_id"]) for record in records] == [
        {"invoke_agent": 1, "chat gpt-4o-mini": 2, "tools/call add": 1},
        {
            "invoke_agent": 1,
            "chat gpt-4o-mini": 3 + tool_asks_a_model,
            "tools/call add": 1,
            "execute_tool shout": 1,
        },
    ]
    assert list(traces.values()) == [{"initialize": 1, "notifications/initialized": 1, "tools/list": 1}]
    known = {span.span_id for span in collector.spans}
    assert all(span.parent_id in known for span in collector.spans if span.parent_id)
    assert not re.search(b"private|nine|NINE|adding", collector.data)


@pytest.mark.parametrize("on_threads", [False, True])
def test_200_conversations_on_one_connection_never_mix(on_threads, recording, server):
    """All ask the same questions, and the model gives every tool call the same id and arguments."""

    def policy(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return f"Done: {last['content']}"
        return Answer(calls=[("call_0", "echo", {"text": "same"})])

    server.policy = policy
    options = {"model": "gpt-4o-mini", "tools": [{"type": "function", "function": {"name": "echo"}}]}

    async def converse(number, complete, call_tool):
        messages = []
        for turn in range(2):
            messages.append({"role": "user", "content": "Echo it."})
            messages.append((await complete(messages=messages, **options)).choices[0].message)
            result = await call_tool("echo", {"text": f"user-{number}-{turn}."})
            messages.append({"role": "tool", "tool_call_id": "call_0", "content": result.content[0].text})
            messages.append((await complete(messages=messages, **options)).choices[0].message)

    async def main():
        from concurrent.futures import ThreadPoolExecutor

        async with connect(Way("session", "stdio")) as session, openai.AsyncOpenAI() as model:
            await session.list_tools()
            if not on_threads:
                await asyncio.gather(
                    *(converse(each, model.chat.completions.create, session.call_tool) for each in range(200))
                )
                return
            loop, blocking = asyncio.get_running_loop(), openai.OpenAI()

            async def complete(**request):
                return blocking.chat.completions.create(**request)

            async def call_tool(*arguments):
                return asyncio.run_coroutine_threadsafe(session.call_tool(*arguments), loop).result()

            with blocking, ThreadPoolExecutor(200) as pool:
                work = [converse(each, complete, call_tool) for each in range(200)]
                await asyncio.gather(*(loop.run_in_executor(pool, asyncio.run, each) for each in work))

    ways.run(main())
    conversations = defaultdict(list)
    for record in recording.exit():
        assert types(record) == TOOL_TURN
        assert traffic(record)[-2:] == ["sent tools/call", "received reply to tools/call"]
        [mark] = set(re.findall(r"user-\d+-\d", json.dumps([record["mcp_traces"], record["events"][3]])))
        assert record["events"][-1]["content"] == f"Done: {mark}."
        conversations[record["conversation_id"]].append(mark)
    assert sorted(conversations.values()) == sorted(
        [f"user-{each}-0", f"user-{each}-1"] for each in range(200)
    )
    assert set(
        Counter(
            span.context.trace_id
            for span in recording.spans()
            if "turntrace.turn.id" in span.attributes or span.name == "invoke_agent"
        ).values()
    ) == {4}


def test_a_tool_that_connects_for_each_call_is_one_run(recording, server):
    server.queue(Answer(calls=[("call_1", "echo", {"text": "hi"})]), "Done.")

    async def echo(text):
        async with connect(Way("session", "memory")) as session:
            return (await session.call_tool("echo", {"text": text})).content[0].text

    async def main():
        options = {"model": "gpt-4o-mini", "tools": [{"type": "function", "function": {"name": "echo"}}]}
        messages = [{"role": "user", "content": "Echo hi."}]
        async with openai.AsyncOpenAI() as model:
            messages.append(
                (await model.chat.completions.create(messages=messages, **options)).choices[0].message
            )
            messages.append({"role": "tool", "tool_call_id": "call_1", "content": await echo("hi")})
            await model.chat.completions.create(messages=messages, **options)

    ways.run(main())
    [record] = recording.exit()
    assert types(record) == TOOL_TURN
    assert traffic(record)[0] == "sent initialize"
    assert len(recording.spans("execute_tool")) == 2
    assert len({span.context.trace_id for span in recording.spans()}) == 1


def test_anthropics_tool_runner_makes_one_span_on_each_side(recording, server):
    anthropic = pytest.importorskip("anthropic")
    helpers = pytest.importorskip("anthropic.lib.tools.mcp")
    server.queue(Answer(calls=[("toolu_1", "echo", {"text": "hi"})]), "Done.")

    async def main():
        async with connect(Way("session", "memory")) as session, anthropic.AsyncAnthropic() as model:
            tools = [helpers.async_mcp_tool(tool, session) for tool in (await session.list_tools()).tools]
            messages = [{"role": "user", "content": "Echo hi."}]
            runner = model.beta.messages.tool_runner(
                model="claude-haiku-4-5", max_tokens=9, tools=tools, messages=messages
            )
            await runner.until_done()

    ways.run(main())
    [record], [served, sent] = recording.exit(), recording.spans("execute_tool")
    assert (len(events(record, "tool_call")), len(events(record, "tool_result"))) == (1, 1)
    assert (sent.attributes["mcp.method.name"], sent.attributes["gen_ai.tool.call.id"]) == (
        "tools/call",
        "toolu_1",
    )
    assert {f"{span.context.trace_id:032x}" for span in (served, sent)} == {record["metadata"]["trace_id"]}


def test_a_traced_server_writes_only_protocol_on_stdout_and_logs_each_call(server, tmp_path):
    (tmp_path / "noisy.py").write_text(
        textwrap.dedent(f"""
        import logging, runpy, sys
        logging.basicConfig(level=logging.DEBUG)
        sys.argv[1:] = ["sdk"]
        runpy.run_path({shop.__file__!r}, run_name="__main__")
        """)
    )
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "think", "arguments": {"text": "Hi"}}},
        {"id": "x", "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "Hi"}}},
    ]
    command = [ways.command("sdk", traced=True)[0], sys.executable, "noisy.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            for message in messages:
                print(json.dumps({"jsonrpc": "2.0"} | message), file=process.stdin, flush=True)
                if "id" in message:
                    assert json.loads(process.stdout.readline())["id"] == message["id"]
        finally:
            process.kill()  # Each call is on disk before its reply leaves.
        assert process.stdout.read() == ""
    thought, echoed = logged(tmp_path / "interaction_traces")
    assert types(thought) == ["tool_call", "llm_prompt", "llm_response", "tool_result"]
    assert thought["metadata"]["cost_usd"] == pytest.approx(COST)
    assert traffic(thought)[0] == "received initialize"
    assert traffic(echoed) == ["received tools/call", "sent reply to tools/call"]


async def on_agents_sdk():
    agents = pytest.importorskip("agents")
    from agents.mcp import MCPServerStdio

    program, *arguments = ways.command("sdk", traced=False)
    async with MCPServerStdio(
        {"command": program, "args": arguments}, client_session_timeout_seconds=120
    ) as tools:
        model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", openai.AsyncOpenAI())
        agent, history = agents.Agent("clerk", model=model, mcp_servers=[tools]), []
        for question in ("Echo one.", "Echo two."):
            done = await agents.Runner.run(agent, [*history, {"role": "user", "content": question}])
            history = done.to_input_list()


async def on_pydantic_ai():
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.mcp import MCPToolset

    agent, history = (
        pydantic_ai.Agent("openai-chat:gpt-4o-mini", toolsets=[MCPToolset(shop.build("fastmcp"))]),
        [],
    )
    async with agent:
        for question in ("Echo one.", "Echo two."):
            history = (await agent.run(question, message_history=history)).all_messages()


@ways.needs_fastmcp
@pytest.mark.parametrize("talk", [on_agents_sdk, on_pydantic_ai])
def test_a_frameworks_mcp_tools_join_its_turns(talk, recording, server):
    for word in ("one", "two"):
        server.queue(Answer(calls=[(f"call_{word}", "echo", {"text": word})]), f"It said {word}.")
    ways.run(talk())
    first, second = recording.exit()
    assert first["conversation_id"] == second["conversation_id"]
    for record in (first, second):
        assert types(record) == TOOL_TURN
        assert "inferred" not in events(record, "tool_result")[0]
        assert traffic(record).count("sent tools/call") == 1
