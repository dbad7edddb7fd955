"""What the front end must work out by itself, it works out as the commands do."""

import pytest

from tests.support import logs
from tests.viewer.running import record_of, write_log
from turntrace_exporters.index import Filter, Index
from turntrace_exporters.reader.prompts import model_calls

PROMPTS = """async (record) => {
    const [{ readTurn }, { wholePrompt }] = [await import("steps.js"), await import("prompts.js")];
    const calls = readTurn(record).steps.filter((step) => step.kind === "model");
    return calls.sort((a, b) => a.key - b.key).map((call) => [wholePrompt(call), call.tools]);
}"""
FOUND = """async (text) => {
    const { items } = await (await import("source.js")).source.turns({ text });
    return items.map((turn) => turn.run_id).sort();
}"""
WORDS = ["LEIPZIG", "größe", "ΟΔΟΣ", "parcel", "boxed", "4711", "ok", "local", "error", "true", "0a", "sent"]


def message(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def prompt(span, kept, *said, **more):
    return logs.call(span_id=span, messages_from=kept, messages=list(map(message, said)), **more)


@pytest.fixture
def runs(page, sample_log, tmp_path):
    """The turns of the exported page that is open."""
    log = tmp_path / "log.jsonl"
    logs.cli("export", sample_log, "-o", log)
    branching = [
        prompt("a", 0, "1", "2", "3", tools=[{"name": "one"}]),
        prompt("b", 2, "4", tools=[]),
        prompt("c", 3, "5", messages_base="a"),
        prompt("d", 1, "6"),
        prompt("e", 3, messages_base="b", messages_replaced={"1": message("boxed")}),
        prompt("f", 2, "7", messages_replaced={"0": message("8")}),
    ]
    asked = {"type": "tool_call", "tool_name": "pack", "arguments": {"type": "boxed", "count": 4711}}
    write_log(log, record_of(1, *branching), record_of(2, asked, name="ΟΔΟΣΤΡΩΜΑ"))
    logs.cli("export", log, "-o", tmp_path / "turns.html")
    page.goto((tmp_path / "turns.html").as_uri())
    with Index(log) as index:
        yield index.runs


def test_prompts_are_rebuilt_alike(page, runs):
    for run in runs():
        expected = [[call.messages, call.tools] for call in model_calls(run.record)]
        assert page.evaluate(PROMPTS, run.record) == expected


def test_an_exported_page_finds_the_same_turns(page, runs):
    expected = {text: sorted(run.run_id for run in runs(Filter(text=text))) for text in WORDS}
    assert {text: page.evaluate(FOUND, text) for text in WORDS} == expected
    assert expected["boxed"] == expected["ΟΔΟΣ"] == ["turn_2"]
