"""A record holds only what each prompt changes, and each can be rebuilt from it."""

import json
import random

import pytest

import turntrace
from tests.support import apis
from tests.support.recording import events
from tests.support.wire import Answer
from turntrace_core import wire
from turntrace_core.calls import Call
from turntrace_exporters.reader.prompts import model_calls
from turntrace_instrumentors.translators import chat


def said(text, role="user"):
    return {"role": role, "content": text}


def record_of(prompts, edit=None):
    turntrace.instrument(trace_dir=None)
    with turntrace.turn():
        for prompt in prompts:
            given = chat.read_request({"messages": prompt})
            sent = chat.read_request({"messages": edit(prompt)}) if edit else given
            call = Call(chat.API, sent, wire.origin("openai"), given if edit else None)
            call.bodies.append(apis.CHAT.render(Answer("Yes")))
            call.finish()
    return turntrace.get_traces()[-1]


def texts(messages):
    return [each["content"] if "content" in each else each["parts"][0]["content"] for each in messages]


def changing(chance):
    history = [said(f"first {at}") for at in range(12)]
    for step in range(30):
        history = [*history, said(f"step {step}")]
        at = chance.randrange(len(history))
        match chance.randrange(8):
            case 0 | 1 | 2:
                history[chance.choice([0, at])] = said(f"changed at {step}")
            case 3:
                del history[at]
            case 4:
                history = history[: max(at, 1)]
            case 5:
                yield [said("A call inside a tool")]
        yield history


@pytest.mark.parametrize("seed", range(20))
def test_every_prompt_is_rebuilt_however_the_history_changes(seed):
    prompts = list(changing(random.Random(seed)))
    calls = model_calls(record_of(prompts))
    assert [texts(call.messages) for call in calls] == list(map(texts, prompts))
    assert all(call.whole for call in calls)


@pytest.mark.parametrize("seed", range(10))
def test_what_the_program_gave_is_rebuilt_as_the_manual_says(seed):
    chance = random.Random(seed)
    prompts = list(changing(chance))
    record = record_of(prompts, lambda given: chance.choice([given, [said("Be brief"), *given], given[:-1]]))
    before = []
    for call, prompt in zip(model_calls(record), prompts, strict=True):
        if "messages" in (original := call.event["original"]):
            kept = enumerate(before[: original["messages_from"]])
            replaced = original.get("messages_replaced", {})
            before = [replaced.get(str(at), message) for at, message in kept] + original["messages"]
        else:
            before = call.messages
        assert texts(before) == texts(prompt)


def shouting(given):
    return [said(each["content"].upper(), each["role"]) for each in given]


@pytest.mark.parametrize("edit", [None, shouting, lambda given: [said("Be brief", "system"), *given]])
def test_a_turn_grows_in_step_with_its_calls_though_its_system_prompt_changes(edit):
    def bytes_per_call(count):
        history = [
            said(f"{at} " * 200, "assistant" if at % 2 else "user") for at in range(100, 101 + 2 * count)
        ]
        prompts = [[said(f"It is {at} o'clock", "system"), *history[: 2 * at + 1]] for at in range(count)]
        record = record_of(prompts, edit)
        assert len(events(record, "llm_prompt")) == count
        return len(json.dumps(record)) / count

    assert bytes_per_call(120) < 1.1 * bytes_per_call(30)
