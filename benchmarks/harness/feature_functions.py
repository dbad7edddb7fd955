"""What the app declares itself: `@tool`, `@step`, `@llm`, `turn()`, `log()` and `@endpoint`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from harness.apis import GPT
from harness.feature_batch import NON_LATIN, REDACT, Batch, Case, caller, queued
from harness.timing import Work
from harness.workloads import Scripted

Value = Callable[[Batch], Any]


def _in_a_turn(batch: Batch, run: Callable[[int], object]) -> Work:
    def work() -> None:
        with batch.kit.turn("Look it up"):
            for number in range(batch.size):
                run(number)

    return work


def _echo(decorator: str, make: Value) -> Callable[[Batch], Work]:
    def prepare(batch: Batch) -> Work:
        @getattr(batch.kit, decorator)
        def lookup(query: str, value: Any) -> Any:
            return value

        value = make(batch)
        return _in_a_turn(batch, lambda number: lookup(f"order {number}", value))

    return prepare


def _log(make: Value) -> Callable[[Batch], Work]:
    def prepare(batch: Batch) -> Work:
        value = make(batch)
        return _in_a_turn(batch, lambda number: batch.kit.log(value, "found"))

    return prepare


def _models(batch: Batch) -> list[Any]:
    from pydantic import create_model

    row = create_model("Row", id=int, text=str)
    return [row(**each) for each in batch.rows(1000)]


def _generator(batch: Batch) -> Work:
    @batch.kit.step
    def words() -> Iterator[str]:
        yield from ["word "] * batch.size

    return lambda: list(words())


def _turns(batch: Batch) -> Work:
    def work() -> None:
        with batch.kit.conversation("chat-7", user="u1"):
            for number in range(batch.size):
                with batch.kit.turn(f"Question {number}", channel="web"):
                    pass

    return work


def _tool_loop(batch: Batch) -> Work:
    """The model asks for the tool, which returns 1,000 rows. The app sends back only a summary."""
    script, rows = batch.growing(batch.size), batch.rows(1000)
    lookup = batch.kit.tool(lambda query: rows, name="lookup_0")
    requests = queued(script)

    def work() -> None:
        for request, (_, answer) in zip(requests, script, strict=True):
            caller("chat").create(**request)
            for _, _, arguments in answer.calls:
                lookup(**arguments)

    return work


def _llm(batch: Batch, make: Callable[[Batch], Scripted]) -> Work:
    calls = [make(batch) for _ in range(batch.size)]
    answers = (call.answer for call in calls)

    @batch.kit.llm(model=GPT)
    def ask(messages: list[dict], tools: list[dict] | None) -> dict:
        answer = next(answers)
        usage = {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens}
        return {"message": answer.text, "usage": usage}

    return lambda: [ask(call.messages, call.tools) for call in calls]


def _llm_stream(batch: Batch) -> Work:
    @batch.kit.llm(model=GPT)
    def ask(prompt: str) -> Iterator[str]:
        yield from ["word "] * batch.shrink(300)

    prompts = [batch.text(100) for _ in range(batch.size)]
    return lambda: [list(ask(prompt)) for prompt in prompts]


def _endpoint(batch: Batch, make: Callable[[Batch], Scripted], content: bool = False) -> Work:
    @batch.kit.endpoint(content=content)
    def handle(request: dict, **_: object) -> str:
        batch.kit.log("asking the model")
        return caller("chat").create(**request).choices[0].message.content

    requests = caller("chat").prepare([make(batch) for _ in range(batch.size)])
    return lambda: [handle(request, verbose=True) for request in requests]


_ROW, _ROWS = partial(Batch.rows, count=1), partial(Batch.rows, count=1000)
_PAGE = partial(Batch.long_text, length=2**20, words=NON_LATIN)

CASES = {
    "tool": Case("@tool, one row in and out", "run", 500, _echo("tool", _ROW)),
    "large-tool": Case("@tool, 1,000 rows in and out", "run", 10, _echo("tool", _ROWS)),
    "model-tool": Case("@tool, 1,000 pydantic rows in and out", "run", 10, _echo("tool", _models)),
    "text-tool": Case("@tool, 1 M non-Latin characters in and out", "run", 3, _echo("tool", _PAGE)),
    "redact-tool": Case("redaction, @tool with 1,000 rows", "run", 10, _echo("tool", _ROWS), REDACT),
    "tool-loop": Case("small call, then @tool with 1,000 rows out", "step", 20, _tool_loop),
    "step": Case("@step, one row in and out", "run", 500, _echo("step", _ROW)),
    "deep-step": Case(
        "@step, a tree of 1,023 nodes in and out", "run", 5, _echo("step", lambda b: b.tree(9))
    ),
    "generator": Case("@step, a generator of 10,000 words", "word", 10_000, _generator),
    "log": Case("log(), one row", "entry", 1000, _log(_ROW)),
    "large-log": Case("log(), 1,000 rows", "entry", 20, _log(_ROWS)),
    "empty-turn": Case("turn(), empty", "turn", 500, _turns),
    "llm": Case("@llm, small call", "call", 200, partial(_llm, make=Batch.small_call)),
    "llm-agent": Case("@llm, 42 messages", "call", 40, partial(_llm, make=Batch.agent_call)),
    "llm-stream": Case("@llm, 300 chunks", "call", 20, _llm_stream),
    "endpoint": Case("@endpoint, small call", "request", 200, partial(_endpoint, make=Batch.small_call)),
    "endpoint-agent": Case(
        "@endpoint with content, agent call",
        "request",
        40,
        partial(_endpoint, make=Batch.agent_call, content=True),
    ),
}
