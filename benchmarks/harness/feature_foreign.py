"""Other instrumentation's spans. Their attributes are ready beforehand, so the bare work is the SDK's span."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.apis import GPT
from harness.feature_batch import Batch, Case
from harness.timing import Work
from harness.workloads import Scripted, tool_round
from tests.support.wire import Answer


def _message(given: dict) -> dict:
    if given["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": given["tool_call_id"], "response": given["content"]}]
    elif calls := given.get("tool_calls"):
        parts = [{"type": "tool_call", "id": each["id"], **each["function"]} for each in calls]
    else:
        parts = [{"type": "text", "content": given["content"]}]
    return {"role": given["role"], "parts": parts}


def _call(messages: list[dict], answer: Answer, tools: list[dict] | None) -> dict:
    said = (
        tool_round(*answer.calls[0], "")[0] if answer.calls else {"role": "assistant", "content": answer.text}
    )
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": GPT,
        "gen_ai.usage.input_tokens": answer.input_tokens,
        "gen_ai.usage.output_tokens": answer.output_tokens,
        "gen_ai.input.messages": json.dumps(list(map(_message, messages))),
        "gen_ai.output.messages": json.dumps([_message(said)]),
    } | ({"gen_ai.tool.definitions": json.dumps(tools)} if tools else {})


def _run(call_id: str, name: str, arguments: dict) -> dict:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}


def _tracer(batch: Batch) -> Any:
    from opentelemetry.sdk.trace import TracerProvider

    provider = TracerProvider()
    batch.kit.instrument(tracer_provider=provider)
    return provider.get_tracer("other")


def _ended(batch: Batch, spans: list[dict]) -> Work:
    tracer = _tracer(batch)
    return lambda: [tracer.start_span("work", attributes=each).end() for each in spans]


def _each(batch: Batch, make: Callable[[Batch], Scripted]) -> Work:
    calls = [make(batch) for _ in range(batch.size)]
    return _ended(batch, [_call(call.messages, call.answer, call.tools) for call in calls])


def _loops(batch: Batch, steps: int) -> Work:
    """Tool loops in which each span is a trace of its own. All of them take their next step together."""
    steps, spans = min(steps, batch.size), []
    for step in zip(*(batch.growing(steps) for _ in range(batch.size // steps)), strict=True):
        spans += [_call(request["messages"], answer, request["tools"]) for request, answer in step]
        spans += [_run(*asked) for _, answer in step for asked in answer.calls]
    return _ended(batch, spans)


def _under_one_span(batch: Batch) -> Work:
    """As in a batch job, whose span stays open while agents come and go beneath it."""
    calls = [batch.small_call() for _ in range(batch.size)]
    spans, tracer = [_call(call.messages, call.answer, None) for call in calls], _tracer(batch)

    def work() -> None:
        with tracer.start_as_current_span("job"):
            for each in spans:
                with tracer.start_as_current_span(
                    "agent", attributes={"gen_ai.operation.name": "invoke_agent"}
                ):
                    tracer.start_span("chat", attributes=each).end()

    return work


def _unrelated(batch: Batch) -> Work:
    ended = _ended(batch, [{"http.request.method": "GET", "url.path": "/"}] * batch.size)
    return lambda: (ended(), batch.kit.log("Each case must leave a record."))


CASES = {
    "foreign-small": Case(
        "another library's span, small call", "span", 200, partial(_each, make=Batch.small_call)
    ),
    "foreign": Case("another library's span, 42 messages", "span", 40, partial(_each, make=Batch.agent_call)),
    "foreign-turn": Case("another library's turn of 100 steps", "step", 100, partial(_loops, steps=100)),
    "foreign-at-once": Case(
        "another library's 200 turns at once", "step", 800, partial(_loops, steps=4), rounds=2
    ),
    "foreign-job": Case(
        "another library's 1,000 agents in one trace", "agent", 1000, _under_one_span, rounds=2
    ),
    "unrelated": Case("a span that is not about a model", "span", 2000, _unrelated),
}
