"""Many users' conversations in one process never mix."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import turntrace
from tests.core.talking import MODEL, TOOLS, asks, result, run_turn, user
from tests.support.frameworks import TOOL_TURN
from tests.support.recording import events, types


def echoing(body):
    """Every conversation gets the same call with the same id; only the tool's result tells them apart."""
    last = body["messages"][-1]
    return f"Got {last['content']}" if last["role"] == "tool" else asks()


def assert_unmixed(records):
    assert len(records) == 400
    by_conversation = {}
    for record in records:
        assert types(record) == TOOL_TURN
        own = events(record, "tool_result")[0]["content"]
        assert events(record, "llm_response")[0]["content"] == f"Got {own}"
        by_conversation.setdefault(record["conversation_id"], []).append(own)
    assert sorted(by_conversation.values()) == sorted([f"user {number}"] * 2 for number in range(200))


@pytest.mark.parametrize(
    "decorate", [turntrace.tool("lookup"), lambda function: function], ids=["seen", "unseen"]
)
def test_200_conversations_on_threads_never_mix(server, recording, say, decorate):
    server.policy = echoing

    def converse(number):
        history = []
        for question in ("Weather?", "And now?"):
            run_turn(say, history, question, decorate(lambda city: f"user {number}"))

    list(ThreadPoolExecutor(200).map(converse, range(200)))
    assert_unmixed(recording.records())


@pytest.mark.parametrize(
    "decorate", [turntrace.tool("lookup"), lambda function: function], ids=["seen", "unseen"]
)
def test_200_conversations_on_asyncio_never_mix(server, recording, decorate):
    server.policy = echoing

    async def converse(client, number):
        @decorate
        async def run(city):
            await asyncio.sleep(0)
            return f"user {number}"

        history = []
        for question in ("Weather?", "And now?"):
            history.append(user(question))
            for _ in range(2):
                reply = await client.chat.completions.create(model=MODEL, messages=history, tools=TOOLS)
                history.append(reply.choices[0].message)
                if history[-1].tool_calls:
                    history += map(result, await asyncio.gather(run(city="Paris")))

    async def main():
        async with openai.AsyncOpenAI() as client:
            await asyncio.gather(*(converse(client, number) for number in range(200)))

    asyncio.run(main())
    assert_unmixed(recording.records())


def test_conversations_that_take_turns_in_one_task_never_mix(server, recording, say):
    server.policy = echoing
    histories = [[user(f"Question {number}")] for number in range(5)]
    for history in histories:
        say(history, tools=TOOLS)
    for number, history in enumerate(histories):
        history.append(
            result(turntrace.tool("lookup")(lambda city, text=f"secret{number}": text)(city="Paris"))
        )
    for history in histories:
        say(history, tools=TOOLS)
    for record in recording.exit():
        numbers = {
            text[-1] for event in record["events"] if (text := event.get("content", ""))[-1:].isdigit()
        }
        assert len(numbers) == 1
