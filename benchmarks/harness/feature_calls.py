"""Model calls: plain ones, and those under an edit hook, a model swap, the call log or redaction."""

import asyncio
import base64
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from harness.apis import Caller, reply_to
from harness.feature_batch import NON_LATIN, REDACT, Batch, Case, Script, caller, queued
from harness.timing import Work
from harness.workloads import Scripted

_OTHER_MODEL = "openai/gpt-4.1-nano"


def _each(make: Callable[..., Scripted], **options: Any) -> Callable[[Batch], Work]:
    def prepare(batch: Batch) -> Work:
        calls = [make(batch, **options) for _ in range(batch.size)]
        return partial(caller("chat").run, caller("chat").prepare(calls))

    return prepare


def _stream(batch: Batch, chunks: int) -> Scripted:
    return Scripted([batch.question()], batch.answer(4 * batch.shrink(chunks)), stream=True)


def _long_prompt(batch: Batch) -> Scripted:
    return Scripted([{"role": "user", "content": batch.long_text(2**20)}], batch.answer())


def _image(batch: Batch) -> Scripted:
    data = base64.b64encode(batch.chance.randbytes(batch.shrink(6 * 2**20))).decode()
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]
    return Scripted([{"role": "user", "content": parts}], batch.answer())


def _one_history(batch: Batch, with_tools: bool = True) -> Work:
    return partial(caller("chat").run, queued(batch.growing(batch.size, with_tools)))


def _at_once(batch: Batch, api: str, with_runs: bool = False) -> Work:
    """Turns of four calls, which all wait for their tools at the same time."""
    turns = [batch.growing(4) for _ in range(max(batch.size // 4, 1))]
    own = Caller(api)
    # Replies cannot be queued here: calls arrive in any order.
    replies = {
        request["messages"][-1]["content"]: reply_to(request, answer)
        for turn in turns
        for request, answer in turn
    }
    own.transport.handler = lambda request: replies[json.loads(request.content)["messages"][-1]["content"]]
    lookup = batch.kit.tool(lambda query, result: result, name="lookup_0")

    def run_tool(request: dict) -> None:
        if with_runs and len(sent := request["messages"]) > 1:
            arguments = json.loads(sent[-2]["tool_calls"][0]["function"]["arguments"])
            lookup(**arguments, result=sent[-1]["content"])

    async def talk(turn: Script) -> None:
        for request, _ in turn:
            run_tool(request)
            await own.create(**request)
            await asyncio.sleep(0)

    async def tasks() -> None:
        await asyncio.gather(*map(talk, turns))

    def threads() -> None:
        with ThreadPoolExecutor(16) as pool:
            for steps in zip(*turns, strict=True):
                list(pool.map(lambda step: run_tool(step[0]), steps))
                list(pool.map(lambda step: own.create(**step[0]), steps))

    return (lambda: asyncio.run(tasks())) if api == "async" else threads


@cache
def _litellm() -> Any:
    import httpx2
    import litellm

    os.environ["OPENAI_API_KEY"] = "none"
    litellm.client_session = httpx2.Client(transport=caller("chat").transport)
    return litellm


def _swapped(batch: Batch, make: Callable[[Batch], Scripted]) -> Work:
    """The bare worker calls litellm itself, so that litellm's own work does not count as added."""
    direct = partial(_litellm().completion, model=_OTHER_MODEL)
    create = (
        caller("chat").create if batch.kit.__name__ == "turntrace" else lambda model, **rest: direct(**rest)
    )
    requests = caller("chat").prepare([make(batch) for _ in range(batch.size)])

    def work() -> None:
        for request in requests:
            reply = create(**request)
            if "stream" in request:
                list(reply)

    return work


def _be_brief(messages: list[dict]) -> None:
    messages[0]["content"] += " Be brief."


_small, _agent = _each(Batch.small_call), _each(Batch.agent_call)
_EDIT, _CALL_LOG = {"edit": _be_brief}, {"call_log": "calls.jsonl"}
_ELSEWHERE = {"model": f"litellm/{_OTHER_MODEL}"}

CASES = {
    "small": Case("small call", "call", 200, _small),
    "agent": Case("agent call, 42 messages", "call", 40, _agent),
    "history": Case("agent call, 402 messages", "call", 8, _each(Batch.agent_call, turns=100)),
    "non-latin": Case("agent call, non-Latin text", "call", 40, _each(Batch.agent_call, words=NON_LATIN)),
    "stream": Case("stream of 300 chunks", "call", 12, _each(_stream, chunks=300)),
    "long-stream": Case("stream of 10,000 chunks", "call", 1, _each(_stream, chunks=10_000)),
    "long-prompt": Case("prompt of 1 MB", "call", 5, _each(_long_prompt)),
    "image": Case("image of 6 MB", "call", 2, _each(_image)),
    "conversation": Case("conversation of 100 turns", "call", 100, partial(_one_history, with_tools=False)),
    "turn": Case("turn of 100 steps", "call", 100, _one_history),
    "long-turn": Case("turn of 1,000 steps", "call", 1000, _one_history, rounds=1),
    "tasks": Case("200 turns at once, on asyncio", "call", 800, partial(_at_once, api="async"), rounds=2),
    "threads": Case("200 turns at once, on threads", "call", 800, partial(_at_once, api="chat"), rounds=2),
    "tool-tasks": Case(
        "200 turns with @tool, on asyncio",
        "call",
        800,
        partial(_at_once, api="async", with_runs=True),
        rounds=2,
    ),
    "tool-threads": Case(
        "200 turns with @tool, on threads",
        "call",
        800,
        partial(_at_once, api="chat", with_runs=True),
        rounds=2,
    ),
    "edit": Case("edit hook, small call", "call", 200, _small, _EDIT),
    "edit-agent": Case("edit hook, agent call", "call", 40, _agent, _EDIT),
    "edit-turn": Case("edit hook, turn of 100 steps", "call", 100, _one_history, _EDIT),
    "swap": Case("model swap, agent call", "call", 40, _agent, {"model": "gpt-4.1-nano"}),
    "swap-litellm": Case(
        "swap through litellm, small call", "call", 30, partial(_swapped, make=Batch.small_call), _ELSEWHERE
    ),
    "swap-stream": Case(
        "swap through litellm, 300 chunks",
        "call",
        1,
        partial(_swapped, make=partial(_stream, chunks=300)),
        _ELSEWHERE,
    ),
    "call-log": Case("call log, small call", "call", 200, _small, _CALL_LOG),
    "call-log-agent": Case("call log, agent call", "call", 40, _agent, _CALL_LOG),
    "redact": Case("redaction, small call", "call", 200, _small, REDACT),
    "redact-agent": Case("redaction, agent call", "call", 40, _agent, REDACT),
    "redact-turn": Case("redaction, turn of 100 steps", "call", 100, _one_history, REDACT),
}
