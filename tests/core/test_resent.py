"""History that is sent again is read once, and that never shows in a record."""

import copy
import dataclasses
import enum
import json
import tracemalloc
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turntrace
from tests.support import apis
from tests.support.wire import Answer
from turntrace_core import content, resent, wire
from turntrace_core.calls import Call
from turntrace_core.inference.history import History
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


@dataclasses.dataclass
class Account:
    name: str
    key: str = dataclasses.field(repr=False)


class Kind(str, enum.Enum):  # noqa: UP042
    FOUND = "search_result"


@pytest.mark.parametrize(
    "block",
    [
        Account("one", "sk-hidden"),
        {"type": Kind.FOUND},
        {"type": "note", "at": datetime(2027, 1, 4, 2, tzinfo=timezone(timedelta(hours=9)))},
    ],
)
def test_what_is_not_json_reads_the_same_each_time(block):
    def read(block):
        given = [{"role": "user", "content": [block]}, {"role": "user", "content": "Go on"}]
        messages = chat.read_request({"messages": given}).messages
        return content.messages(messages), History(messages).marks

    first = read(block)
    for _ in range(2):
        read({"type": "search_result"})
    assert [read(block) for _ in range(3)] == [first] * 3
    assert b"sk-hidden" not in b"".join(first[0])


def test_the_call_log_leaves_out_what_a_dataclass_hides():
    (sent,) = content.chat_messages([{"role": "user", "account": Account("one", "sk-hidden")}])
    assert json.loads(bytes(sent)) == {"role": "user", "account": {"name": "one"}}


@pytest.mark.parametrize("value", ["text " * 200, [{"a": 1.5}] * 100, [[]] * 300, ["ab"] * 200])
def test_the_cap_counts_what_parsed_arguments_hold(monkeypatch, value):
    monkeypatch.setattr(resent, "MAX_BYTES", 2**20)
    resent.forget()
    tracemalloc.start()
    for number in range(1200):
        call = {"id": str(number // 2), "function": {"name": "f", "arguments": json.dumps({"value": value})}}
        resent.translated(chat.message, [{"role": "assistant", "tool_calls": [call]}])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * resent.MAX_BYTES
