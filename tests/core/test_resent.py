"""History that is sent again is read once, and that never shows in a record."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turntrace
from tests.support import apis
from tests.support.wire import Answer
from turntrace_core import content, resent, wire
from turntrace_core.calls import Call
from turntrace_instrumentors.translators import anthropic, chat

JSON = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, 1, 0.0, 1.0, 2**70]) | st.text("a\ud800é", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


def using(arguments):
    use = {"type": "tool_use", "id": "call_0", "name": "f", "input": {"value": arguments}}
    return {"messages": [{"role": "assistant", "content": [use]}, {"role": "user", "content": "Go on"}]}


@given(st.lists(JSON, max_size=6))
def test_values_that_compare_equal_are_still_told_apart(values):
    for value in [*values, 1, True, 1.0, {"x": 1, "y": 2}, {"y": 2, "x": 1}] * 3:
        body = using(value)
        afresh = [anthropic._message(each) for each in body["messages"]]
        assert content.messages(anthropic.read_request(body).messages) == content.messages(afresh)


@pytest.mark.parametrize("redact", [None, str.upper])
def test_a_history_that_is_edited_in_place_is_recorded_as_it_was_sent(redact):
    body = using(["first"])
    sent_by_another = copy.deepcopy(body)
    for _ in range(2):
        anthropic.read_request(body)
    body["messages"][0]["content"][0]["input"]["value"][0] = "second"
    turntrace.instrument(trace_dir=None, redact=redact)
    for each in (sent_by_another, body):
        made = Call(anthropic.API, anthropic.read_request(each), wire.origin("anthropic"))
        made.bodies.append(apis.MESSAGES.render(Answer("Done")))
        made.finish()
    lines = [json.dumps(record).lower() for record in turntrace.get_traces()]
    assert [("first" in line, "second" in line) for line in lines] == [(True, False), (False, True)]


def test_a_message_that_came_twice_is_known_until_the_cap_is_reached(monkeypatch):
    def read(text):
        return resent.translated(chat.message, [{"role": "user", "content": text}])[0]

    resent.forget()
    monkeypatch.setattr(resent, "MAX_BYTES", 50_000)
    first, second, third = (read("Hello") for _ in range(3))
    assert first == second and first is not second and second is third
    for number in range(60):
        read(f"{number // 2}" * 999)
    assert read("Hello") is not third
